"""A pretrained encoder in memory, independent of its file format."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
import xxhash
from torch import Tensor

from synclm_fairseq.corpus.tokenizers.vocabulary import SAMPLE_TEXT, Vocabulary
from synclm_fairseq.errors import InputError, summarize_error
from synclm_fairseq.formats import FORMAT_VERSION, check_format_version
from synclm_fairseq.modeling.backends import build_encoder, freeze_model
from synclm_fairseq.modeling.checkpoints.key_mapping import map_parameter_keys
from synclm_fairseq.modeling.checkpoints.parity import compute_parity_bound
from synclm_fairseq.modeling.checkpoints.run_record import SavedRun
from synclm_fairseq.modeling.encoder.classifier import ENCODER_KEY_PREFIX, ClassifierConfig
from synclm_fairseq.modeling.encoder.config import HF_KEY_PREFIX, EncoderConfig, RuntimeConfig
from synclm_fairseq.modeling.encoder.interface import PretrainedEncoder
from synclm_fairseq.modeling.families.registry import get_family, get_fast_layout
from synclm_fairseq.syntax.symbols import BOS, EOS, PAD

_MAX_CAUSE_CHARACTERS = 300


def hash_weights(weights: Mapping[str, Tensor]) -> str:
    """Return a checksum of `weights`, which identifies a model whatever its name or location."""
    digest = xxhash.xxh3_64()
    for key in sorted(weights):
        flat_tensor = weights[key].detach().cpu().contiguous().flatten()
        digest.update(flat_tensor.view(torch.uint8).numpy().data)
    return digest.hexdigest()


@dataclass(frozen=True)
class PretrainedModel:
    """An imported MODEL.

    Attributes:
        name: The name or path that it was loaded from, for messages.
        config: The encoder's sizes and family.
        vocabulary: The tokenizer and fairseq's symbols.
        weights: fp32 tensors, by their keys in the state dict of the encoder.
        extra_weights: The imported tensors that are not trained, such as a pooler, by their keys
            in transformers. An export writes them back.
        saved_run: The run that trained it, if it is a checkpoint of `syntax_masked_lm`.
        detection_head: The result of `read_detection_head`, if it is an exported detector. Such a
            model has no LM head.
    """

    name: str
    config: EncoderConfig
    vocabulary: Vocabulary
    weights: dict[str, Tensor]
    extra_weights: dict[str, Tensor] = field(default_factory=dict)
    saved_run: SavedRun | None = None
    detection_head: dict[str, Tensor] | None = None

    def build_encoder(self, runtime_config: RuntimeConfig | None = None) -> PretrainedEncoder:
        """Return an encoder in evaluation mode, whose parameters share storage with `weights`.

        Args:
            runtime_config: The compute dtype and dropout. The default is fp32 without dropout.

        Raises:
            InputError: If a weight is missing, unexpected or of the wrong shape.
        """
        try:
            return build_encoder(
                self.config, self.weights, runtime_config or RuntimeConfig()
            ).eval()
        except RuntimeError as error:
            # The first line of `load_state_dict`'s message names no key.
            key_errors = RuntimeError(str(error).partition("\n")[2])
            cause = summarize_error(key_errors)[:_MAX_CAUSE_CHARACTERS]
            raise InputError(
                f"{self.name} does not have the weights that its architecture needs: {cause}"
            ) from error

    def build_frozen_encoder(self, device: torch.device, dtype: torch.dtype) -> PretrainedEncoder:
        """Return an encoder without gradients on `device`, whose matmuls are in `dtype`."""
        return freeze_model(self.build_encoder(RuntimeConfig(dtype)), device, dtype)

    def select_classifier_weights(self, config: ClassifierConfig) -> dict[str, Tensor]:
        """Return the pretrained weights of the classifier `config`: the encoder, and any pooler."""
        family = get_family(self.config.model_type)
        if self.config.uses_transformers:  # which ignores the keys that its classifier lacks
            return self.weights | {
                HF_KEY_PREFIX + key: weight
                for key, weight in self.extra_weights.items()
                if "pooler" in key or key.partition(".")[0] == family.token_head_module
            }
        weights = {
            key: weight
            for key, weight in self.weights.items()
            if key.startswith(ENCODER_KEY_PREFIX)
        }
        dense_module = get_fast_layout(self.config.model_type).sequence_head_modules["dense"]
        if config.has_pooler and "pooler" in dense_module:
            for key, hf_key in map_parameter_keys({"dense": dense_module}).items():
                if hf_key in self.extra_weights:
                    weights[key] = self.extra_weights[hf_key]
        return weights

    def to_metadata(self) -> dict[str, Any]:
        """Return the stored form of all but `weights`. It makes a checkpoint self-contained."""
        return {
            "format": FORMAT_VERSION,
            "architecture": self.config.to_dict(),
            "vocabulary": self.vocabulary.to_dict(),
            "extras": self.extra_weights,
        }

    @classmethod
    def from_metadata(
        cls, name: str, metadata: Mapping[str, Any], weights: dict[str, Tensor]
    ) -> "PretrainedModel":
        """Build the model `name` from `weights` and `metadata`, the result of `to_metadata`."""
        check_format_version(metadata["format"], name)
        return cls(
            name=name,
            config=EncoderConfig.from_dict(metadata["architecture"]),
            vocabulary=Vocabulary.from_dict(metadata["vocabulary"]),
            weights=weights,
            extra_weights=metadata["extras"],
        )

    def check_logits(self, reference: Callable[[Tensor], Tensor], reference_name: str) -> float:
        """Compare this model's fp32 logits on a sample text with another implementation's.

        Args:
            reference: Maps padded token ids (blocks, length) to logits
                (blocks, length, vocabulary_size), or without an MLM head to the hidden states.
            reference_name: Names `reference` in the error message.

        Returns:
            The largest absolute difference.

        Raises:
            InputError: If the difference exceeds `compute_parity_bound`, or is not finite.
        """
        tokens = self._build_sample_batch()
        with torch.no_grad():
            actual_logits = self.build_encoder().compute_logits(tokens)
            expected_logits = reference(tokens)[tokens != PAD]
        difference = float((actual_logits - expected_logits).abs().max())
        bound = compute_parity_bound(expected_logits, self.config)
        if not math.isfinite(difference) or difference > bound:
            raise InputError(
                f"{self.name}: our logits differ from those of {reference_name} by "
                f"{difference:.2g}, and rounding explains at most {bound:.2g}. Its weights are "
                "not finite, or its architecture is not the one that it names."
            )
        return difference

    def _build_sample_batch(self) -> Tensor:
        """Return token ids (2, length): a block with a `<mask>`, and a shorter, padded block."""
        text_ids = self.vocabulary.tokenizer.encode(SAMPLE_TEXT).ids
        max_text_length = self.config.max_positions - 3  # <s>, <mask> and </s>
        long_block = [BOS, self.vocabulary.mask_id, *text_ids[:max_text_length], EOS]
        short_block = [BOS, *long_block[-3:]]
        padding = [PAD] * (len(long_block) - len(short_block))
        return torch.tensor([long_block, short_block + padding])
