"""The encoder with a task's head, as in transformers' sequence and token classification models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.encoder.config import EncoderConfig, RuntimeConfig
from synclm_fairseq.modeling.encoder.dropout import dropout
from synclm_fairseq.modeling.encoder.meta_device import use_meta_device
from synclm_fairseq.modeling.encoder.packing import Packing
from synclm_fairseq.modeling.encoder.roberta import SentenceEncoder
from synclm_fairseq.modeling.families.registry import get_fast_layout
from synclm_fairseq.syntax.symbols import EOS

ENCODER_KEY_PREFIX = "sentence_encoder."
_INITIAL_WEIGHT_STD = 0.02
_MAX_LISTED_KEYS = 8


@dataclass(frozen=True)
class ClassifierConfig:
    """The architecture of a `Classifier`.

    Attributes:
        encoder: The encoder's architecture.
        num_labels: The number of outputs.
        has_pooler: Whether the head has a hidden layer. A sequence's head does; a word's does not.
        has_sla_gate: Whether each layer has syntax-aware local attention.
    """

    encoder: EncoderConfig
    num_labels: int
    has_pooler: bool
    has_sla_gate: bool

    @property
    def class_suffix(self) -> str:
        """The end of the name of the transformers class that has this head."""
        return "ForSequenceClassification" if self.has_pooler else "ForTokenClassification"

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, as a fine-tuned model holds it."""
        return {
            "architecture": self.encoder.to_dict(),
            "outputs": self.num_labels,
            "pooled": self.has_pooler,
            "gated": self.has_sla_gate,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "ClassifierConfig":
        """Build a configuration from `stored`, the result of `to_dict`."""
        return cls(
            encoder=EncoderConfig.from_dict(stored["architecture"]),
            num_labels=stored["outputs"],
            has_pooler=stored["pooled"],
            has_sla_gate=stored["gated"],
        )


class ClassifierBatch[Array](TypedDict):
    """Packed sequences. `Array` is a NumPy array in a data loader, and a tensor in the model.

    Attributes:
        tokens: (tokens,) the token ids of all sequences, concatenated.
        lengths: The number of tokens in each sequence.
        rows: (rows,) the indices in `tokens` at which the head predicts.
        local_mask: (sequences, max_length, max_length) the mask of local attention, for SLA.
    """

    tokens: Array
    lengths: list[int]
    rows: Array
    local_mask: NotRequired[Array]


def build_classifier_packing(batch: ClassifierBatch[Tensor], config: EncoderConfig) -> Packing:
    """Return the layout of `batch`. If `config` has token types, 1 follows the first `</s>`."""
    tokens = batch["tokens"]
    packing = Packing.from_lengths(batch["lengths"], tokens.device, batch.get("local_mask"))
    if config.has_pair_token_types:
        is_separator = (tokens == EOS).long()
        earlier_separator_counts = is_separator.cumsum(0) - is_separator
        sequence_starts = torch.arange(len(tokens), device=tokens.device) - packing.positions
        is_second_text = earlier_separator_counts > earlier_separator_counts[sequence_starts]
        packing.token_types = is_second_text.long()
    return packing


def make_missing_weights_error(missing_keys: Sequence[str]) -> InputError:
    """Return the error for a classifier whose weights lack `missing_keys`."""
    listed_keys = ", ".join(missing_keys[:_MAX_LISTED_KEYS])
    if len(missing_keys) > _MAX_LISTED_KEYS:
        listed_keys += f" and {len(missing_keys) - _MAX_LISTED_KEYS} more"
    return InputError(f"The classifier's weights lack {listed_keys}.")


def initialize_head_weights(config: ClassifierConfig) -> dict[str, Tensor]:
    """Sample the weights that `config` adds to a pretrained encoder, from torch's global RNG.

    These are the head and SLA's gates. Biases are zero. The head is sampled first, so a seed gives
    the same head with and without SLA.
    """
    hidden_size = config.encoder.hidden_size
    output_sizes = {"out_proj": config.num_labels}
    if config.has_pooler:
        output_sizes["dense"] = hidden_size
    if config.has_sla_gate:
        for layer_index in reversed(range(config.encoder.num_layers)):
            output_sizes[f"{ENCODER_KEY_PREFIX}layers.{layer_index}.gate"] = 1
    weights = {}
    for module_name, output_size in output_sizes.items():
        # The bias advances the RNG too. Without that, every seed would give different results.
        weights[f"{module_name}.bias"] = torch.randn(output_size).zero_()
        weights[f"{module_name}.weight"] = (
            torch.randn(output_size, hidden_size) * _INITIAL_WEIGHT_STD
        )
    return weights


class Classifier(nn.Module):
    """The encoder and a head. Fine-tuned models store the submodules' names in their keys."""

    def __init__(
        self, config: ClassifierConfig, weights: Mapping[str, Tensor], runtime_config: RuntimeConfig
    ) -> None:
        """Build the model around existing weights. Nothing is initialized at random.

        Args:
            config: The architecture.
            weights: The state dict, whose tensors are used without a copy. Other keys are ignored.
                For a new head, include `initialize_head_weights(config)`.
            runtime_config: The compute dtype and the dropout probabilities.

        Raises:
            InputError: If `weights` lacks a parameter.
        """
        super().__init__()
        self._runtime_config = runtime_config
        self._encoder_config = config.encoder
        self._pooler_activation = get_fast_layout(config.encoder.model_type).pooler_activation
        hidden_size = config.encoder.hidden_size
        with use_meta_device():
            self.sentence_encoder = SentenceEncoder(
                config.encoder, has_sla_gate=config.has_sla_gate
            )
            self.dense = nn.Linear(hidden_size, hidden_size) if config.has_pooler else None
            self.out_proj = nn.Linear(hidden_size, config.num_labels)
        self._assign_weights(weights)

    def _assign_weights(self, weights: Mapping[str, Tensor]) -> None:
        # A constant buffer is not on the meta device, and keeps its value if `weights` lacks it.
        state = {key: weights.get(key, tensor) for key, tensor in self.state_dict().items()}
        missing_keys = [key for key, _ in self.named_parameters() if key not in weights]
        if missing_keys:
            raise make_missing_weights_error(missing_keys)
        self.load_state_dict(state, assign=True)

    def forward(self, batch: ClassifierBatch[Tensor]) -> Tensor:
        """Return the fp32 logits (rows, num_labels) of `batch`."""
        runtime_config = self._runtime_config
        if not self.training:
            runtime_config = runtime_config.without_dropout()
        packing = build_classifier_packing(batch, self._encoder_config)
        hidden_states = self.sentence_encoder.encode_rows(  # (rows, hidden_size)
            batch["tokens"], packing, batch["rows"], runtime_config
        )
        if self.dense is None:
            return self.out_proj(dropout(hidden_states, runtime_config.dropout))
        activation = getattr(functional, self._pooler_activation)
        return self.out_proj(activation(self.dense(hidden_states)))
