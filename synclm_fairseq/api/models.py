"""Loads a MODEL for transformers, and scores sentences with one."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import transformers
from torch import nn

from synclm_fairseq.api.keywords import build_options
from synclm_fairseq.api.loss import unwrap_model
from synclm_fairseq.call_context import enter_call
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import validate_text
from synclm_fairseq.hardware import resolve_device_and_dtype
from synclm_fairseq.modeling.checkpoints import loading
from synclm_fairseq.modeling.checkpoints.hf_export import open_hf_location
from synclm_fairseq.modeling.checkpoints.hf_reference import load_hf_model
from synclm_fairseq.modeling.checkpoints.hub import load_pretrained
from synclm_fairseq.modeling.inference.base import InferenceModel
from synclm_fairseq.modeling.inference.likelihood import (
    build_sentence_queries,
    compute_log_probabilities,
)
from synclm_fairseq.modeling.inference.loading import load_inference_model
from synclm_fairseq.modeling.inference.transformers_backend import (
    TransformersBackend,
    validate_language_model,
)
from synclm_fairseq.options import DeviceOptions, PathLike


def load_model(model: PathLike) -> tuple[Any, Any]:
    """Load an encoder for use with transformers.

    Args:
        model: A Hugging Face name or directory, or a fairseq checkpoint or directory.

    Returns:
        transformers' masked language model, or its base model if there is no MLM head, and the
        tokenizer.
    """
    model_name = os.fspath(model)
    with enter_call():
        has_lm_head = loading.load_model(model_name).config.has_lm_head
        with open_hf_location(model_name) as location:
            hf_model, _ = load_hf_model(location, has_lm_head=has_lm_head)
            return hf_model, load_pretrained(transformers.AutoTokenizer, location)


def _load_source_tokenizer(hf_model: Any) -> Any:
    """Load the tokenizer from the directory or hub name that `hf_model` was loaded from."""
    source = hf_model.name_or_path
    # A model from fairseq was loaded from a temporary directory.
    if not source or (Path(source).is_absolute() and not Path(source).exists()):
        raise InputError("This model has no saved tokenizer. Pass Scorer(model, tokenizer=...).")
    return load_pretrained(transformers.AutoTokenizer, source)


def _wrap_model(hf_model: Any, tokenizer: Any, precision: str) -> InferenceModel:
    """Return a backend that runs `hf_model`, which is in memory, on its own device."""
    name = f"The {type(hf_model).__name__}"
    if hf_model.get_output_embeddings() is None:
        raise InputError(f"{name} has no language-model head, so it gives no probabilities.")
    validate_language_model(name, hf_model.config, tokenizer)
    _, dtype = resolve_device_and_dtype(precision, cpu=hf_model.device.type == "cpu")
    return TransformersBackend(name, hf_model, tokenizer, hf_model.device, dtype)


@contextmanager
def _disable_dropout(model: nn.Module) -> Iterator[None]:
    """Put `model` in evaluation mode for the block, and then restore the mode of each module."""
    training_modules = [module for module in model.modules() if module.training]
    model.eval()
    try:
        yield
    finally:
        for module in training_modules:
            module.training = True


class Scorer:
    """Computes the log-probabilities of sentences, as `synclm blimp` does.

    Args:
        model: A masked or causal Hugging Face model, or a fairseq checkpoint or directory. A
            transformers model in memory is not copied: each call scores its current weights, on
            its device and without dropout.
        precision: The compute dtype: "auto", "fp32", "bf16" or "fp16".
        cpu: Load the model on the CPU even where there is a GPU.
        tokenizer: The tokenizer of a model in memory. By default, the one saved beside the
            weights that it was loaded from.
    """

    def __init__(
        self,
        model: PathLike | nn.Module,
        precision: str = "auto",
        cpu: bool = False,
        *,
        tokenizer: Any = None,
    ) -> None:
        if isinstance(precision, transformers.PreTrainedTokenizerBase):
            raise TypeError("Pass the tokenizer by its name: Scorer(model, tokenizer=tokenizer).")
        options = build_options(DeviceOptions, {"precision": precision, "cpu": cpu})
        self._module = model if isinstance(model, nn.Module) else nn.Identity()
        with enter_call():
            if not isinstance(model, nn.Module):
                self._model = load_inference_model(os.fspath(model), options, with_head=True)
                return
            hf_model = unwrap_model(model)
            if tokenizer is None:
                tokenizer = _load_source_tokenizer(hf_model)
            self._model = _wrap_model(hf_model, tokenizer, precision)

    def __call__(self, sentences: Sequence[str], within_word: bool = False) -> list[float]:
        """Score sentences.

        Args:
            sentences: The texts to score.
            within_word: Also mask the later tokens of each predicted token's word. A causal model
                ignores it.

        Returns:
            For each sentence, in nats, a masked model's pseudo-log-likelihood or a causal model's
            log-likelihood.

        Raises:
            InputError: If `sentences` is one string, or a sentence is too long for the model.
        """
        if isinstance(sentences, str):
            raise InputError("sentences must be a list of strings, not one string.")
        model = self._model
        queries_by_sentence = []
        for sentence_number, sentence in enumerate(sentences, 1):
            validate_text(sentence, f"sentence {sentence_number}")
            encoding = model.tokenizer.encode(sentence)
            if len(encoding) > model.max_text_tokens:
                raise InputError(
                    f"sentence {sentence_number} has more tokens than the model's limit, "
                    f"{model.max_text_tokens}."
                )
            queries = build_sentence_queries(model, encoding, within_word=within_word)
            queries_by_sentence.append(queries)
        for parameter in islice(self._module.parameters(), 1):  # the caller may have moved it
            model.device = parameter.device
        with _disable_dropout(self._module):
            return compute_log_probabilities(model, queries_by_sentence).tolist()
