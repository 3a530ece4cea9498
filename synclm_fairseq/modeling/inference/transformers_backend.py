"""Runs any other masked or causal language model with transformers."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, override

import torch
import transformers
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from synclm_fairseq.arrays import IntArray
from synclm_fairseq.corpus.tokenizers.normalization import add_unicode_composition
from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.checkpoints.detection_head import has_detector_labels
from synclm_fairseq.modeling.checkpoints.hub import load_pretrained
from synclm_fairseq.modeling.checkpoints.pretrained_model import hash_weights
from synclm_fairseq.modeling.families.registry import get_family
from synclm_fairseq.modeling.inference.base import InferenceModel, TokenIds


class _SpecialTokens(NamedTuple):
    prefix_ids: tuple[int, ...]
    suffix_ids: tuple[int, ...]


class _PaddedBatch(NamedTuple):
    input_ids: Tensor  # (sequences, max_length)
    attention_mask: Tensor  # (sequences, max_length), False at padding


class TransformersBackend(InferenceModel):
    """A Hugging Face model, run under autocast.

    Args:
        name: The model's name in results and messages.
        hf_model: The model, in evaluation mode. `compute_logits` needs its language-model head,
            and `compute_attention` needs eager attention.
        tokenizer: Its fast tokenizer.
        device: The device to move it to.
        dtype: The autocast dtype.
        token_head: The layers between the encoder and a detector's linear layer, if it has any.

    Raises:
        InputError: If the tokenizer lacks a required special token.
    """

    def __init__(
        self,
        name: str,
        hf_model: Any,
        tokenizer: Any,
        device: torch.device,
        dtype: torch.dtype,
        token_head: nn.Module | None = None,
    ) -> None:
        self._model = hf_model
        config = hf_model.config
        is_masked = _is_masked(config)
        special_tokens = _find_special_tokens(name, tokenizer, is_masked=is_masked)

        text_config = config.get_text_config()  # a multimodal model nests its sizes
        max_positions = getattr(text_config, "max_position_embeddings", tokenizer.model_max_length)
        if is_masked:
            # RoBERTa's family leaves the position embeddings up to the padding index unused.
            embeddings = getattr(self._model.base_model, "embeddings", None)
            max_positions -= 1 + getattr(embeddings, "padding_idx", -1)
        super().__init__(
            name=name,
            checksum=hash_weights(self._model.state_dict()),
            tokenizer=_build_plain_tokenizer(tokenizer),
            prefix_token_ids=special_tokens.prefix_ids,
            suffix_token_ids=special_tokens.suffix_ids,
            mask_id=tokenizer.mask_token_id if is_masked else None,
            max_positions=max_positions,
            num_layers=text_config.num_hidden_layers,
            device=device,
            dtype=dtype,
        )
        self._model.to(device)
        self._pad_id = tokenizer.pad_token_id or 0
        self._token_head = token_head or nn.Identity()

    @override
    @torch.no_grad()
    def compute_token_features(self, hidden_states: Tensor) -> Tensor:
        return self._token_head(hidden_states)

    def _pad_sequences(self, sequences: Sequence[TokenIds]) -> _PaddedBatch:
        rows = [torch.tensor(sequence) for sequence in sequences]
        # Pad with -1 first, because the padding id may also occur in a text.
        input_ids = pad_sequence(rows, batch_first=True, padding_value=-1).to(self.device)
        return _PaddedBatch(input_ids.masked_fill(input_ids < 0, self._pad_id), input_ids >= 0)

    def _run_model(self, batch: _PaddedBatch, **output_flags: bool) -> Any:
        use_autocast = self.dtype != torch.float32
        with torch.no_grad(), torch.autocast(self.device.type, self.dtype, enabled=use_autocast):
            return self._model(
                input_ids=batch.input_ids,
                attention_mask=batch.attention_mask.long(),
                **output_flags,
            )

    @override
    def compute_hidden_states(self, sequences: Sequence[TokenIds]) -> Tensor:
        batch = self._pad_sequences(sequences)
        layer_outputs = self._run_model(batch, output_hidden_states=True).hidden_states
        return torch.stack([output[batch.attention_mask].float() for output in layer_outputs], 1)

    @override
    def compute_attention(self, sequences: Sequence[TokenIds]) -> Iterator[Tensor]:
        batch = self._pad_sequences(sequences)
        attentions = self._run_model(batch, output_attentions=True).attentions
        for index, length in enumerate(map(len, sequences)):
            yield torch.stack([layer[index, :, :length, :length] for layer in attentions]).float()

    @override
    def compute_logits(self, sequences: Sequence[TokenIds], token_indices: IntArray) -> Tensor:
        batch = self._pad_sequences(sequences)
        padded_indices = batch.attention_mask.flatten().nonzero()[token_indices, 0]
        hook_was_called = False

        def select_rows(module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
            """Give the output projection, the largest matmul, only the requested rows."""
            nonlocal hook_was_called
            hook_was_called = True
            return inputs[0].flatten(0, 1)[None, padded_indices]

        with self._model.get_output_embeddings().register_forward_pre_hook(select_rows):
            logits = self._run_model(batch).logits.flatten(0, 1)
        if not hook_was_called:  # the model uses the projection's weight without calling it
            logits = logits[padded_indices]
        return logits.float()


def load_transformers_backend(
    name: str, name_or_path: str, device: torch.device, dtype: torch.dtype, *, with_head: bool
) -> TransformersBackend:
    """Load a Hugging Face model with fp32 weights.

    Args:
        name: The model's name in results and messages.
        name_or_path: The argument of `from_pretrained`.
        device: The device to run on.
        dtype: The autocast dtype.
        with_head: Load the language-model head. Without it the model uses eager attention.

    Raises:
        InputError: If `validate_language_model` refuses the model, or it lacks a weight.
    """
    config = load_pretrained(transformers.AutoConfig, name_or_path)
    tokenizer = load_pretrained(transformers.AutoTokenizer, name_or_path)
    validate_language_model(name, config, tokenizer)
    hf_model = _load_weights(name, name_or_path, with_head=with_head, is_masked=_is_masked(config))
    token_head = None
    token_head_name = get_family(config.model_type).token_head_module
    if token_head_name and has_detector_labels(config.id2label):
        detector = load_pretrained(
            transformers.AutoModelForTokenClassification, name_or_path, dtype=torch.float32
        )
        token_head = detector.get_submodule(token_head_name).to(device)
    return TransformersBackend(name, hf_model, tokenizer, device, dtype, token_head)


def validate_language_model(name: str, config: Any, tokenizer: Any) -> None:
    """Raise `InputError` if the model `name` is an encoder-decoder, or has no fast `tokenizer`."""
    if len(tokenizer) <= len(tokenizer.all_special_ids) or not tokenizer.is_fast:
        raise InputError(f"{name} has no tokenizer.json. Save its tokenizer in that directory.")
    if getattr(config, "is_encoder_decoder", False):
        raise InputError(f"{name} is an encoder-decoder. Give a masked or a causal model.")


def _is_masked(config: Any) -> bool:
    is_decoder = getattr(config, "is_decoder", False)
    return type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not is_decoder


def _load_weights(name: str, name_or_path: str, *, with_head: bool, is_masked: bool) -> Any:
    """Return the transformers model in evaluation mode. A missing weight is an `InputError`."""
    model_options = {}
    if not with_head:
        model_class = transformers.AutoModel
        model_options["attn_implementation"] = "eager"  # which can return its attention weights
    elif is_masked:
        model_class = transformers.AutoModelForMaskedLM
    else:
        model_class = transformers.AutoModelForCausalLM
    model, loading_info = load_pretrained(
        model_class, name_or_path, dtype=torch.float32, output_loading_info=True, **model_options
    )
    missing_keys = sorted(key for key in loading_info["missing_keys"] if "pooler" not in key)
    if missing_keys:
        raise InputError(
            f"{name} has no {missing_keys[0]}, so its results would come from random weights. "
            "Use the language model that it was made from."
        )
    return model.eval()


def _build_plain_tokenizer(tokenizer: Any) -> Tokenizer:
    """Copy the backend of `tokenizer`, without padding, truncation or special tokens."""
    plain_tokenizer = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    plain_tokenizer.no_padding()
    plain_tokenizer.no_truncation()
    plain_tokenizer.post_processor = None
    plain_tokenizer.encode_special_tokens = True  # a literal "<mask>" in a text stays text
    add_unicode_composition(plain_tokenizer)
    return plain_tokenizer


def _find_special_tokens(name: str, tokenizer: Any, *, is_masked: bool) -> _SpecialTokens:
    """Return the tokens that the model expects before and after a text."""
    if is_masked:
        if tokenizer.mask_token_id is None:
            raise InputError(f"{name} has no mask_token in its tokenizer.")
        encoding = tokenizer("a", return_special_tokens_mask=True)
        token_ids = tuple(encoding["input_ids"])
        is_special = encoding["special_tokens_mask"]
        text_start = is_special.index(0)
        text_stop = len(token_ids) - is_special[::-1].index(0)
        return _SpecialTokens(token_ids[:text_start], token_ids[text_stop:])
    start_id = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    if start_id is None:
        raise InputError(f"{name} has no bos_token or eos_token to begin a text with.")
    return _SpecialTokens((start_id,), ())
