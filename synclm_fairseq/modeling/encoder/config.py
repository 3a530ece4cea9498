"""The configuration of the encoder: its sizes, and how it is executed."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import torch

from synclm_fairseq.corpus.tokenizers.renumbering import FAIRSEQ_SPECIAL_IDS, build_source_ids
from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.families.registry import get_family
from synclm_fairseq.syntax.symbols import PAD

HF_KEY_PREFIX = "hf_model."  # of every weight's key, on the transformers backend
# Each stores the attribute of the same name, unless that has its default, which is RoBERTa's.
_FAMILY_KEYS = (
    "model_type",
    "uses_transformers",
    "has_lm_head",
    "has_token_classifier",
    "first_position",
    "embedding_size",
    "num_token_types",
    "has_pair_token_types",
    "hf_config",
)


@dataclass(frozen=True)
class EncoderConfig:
    """The sizes and the family of an encoder.

    Attributes:
        vocabulary_size: The number of token embeddings.
        num_layers: The number of transformer layers.
        hidden_size: The size of a hidden state.
        intermediate_size: The inner size of each feed-forward network.
        num_heads: The number of attention heads in a layer.
        max_positions: The maximum sequence length, including special tokens.
        layer_norm_eps: The epsilon of every layer normalization.
        model_type: transformers' name for the family.
        uses_transformers: Whether transformers runs the model, instead of the fast encoder.
        has_lm_head: Whether it can predict masked tokens.
        has_token_classifier: Whether transformers' token classifier adds only a linear layer to it.
        first_position: The row of the position embeddings for a sequence's first token.
        embedding_size: The size of the embeddings if they are projected to `hidden_size`, else 0.
        num_token_types: The number of token type embeddings. RoBERTa's are part of its position
            embeddings, and do not count.
        has_pair_token_types: Whether the second text of a pair has the token type 1.
        special_ids: As in `Vocabulary`.
        hf_config: The config.json of the model that was imported, or "" for one from fairseq.
    """

    vocabulary_size: int
    num_layers: int
    hidden_size: int
    intermediate_size: int
    num_heads: int
    max_positions: int
    layer_norm_eps: float = 1e-5
    _: KW_ONLY
    model_type: str = "roberta"
    uses_transformers: bool = False
    has_lm_head: bool = True
    has_token_classifier: bool = True
    first_position: int = PAD + 1
    embedding_size: int = 0
    num_token_types: int = 0
    has_pair_token_types: bool = False
    special_ids: tuple[int, ...] = FAIRSEQ_SPECIAL_IDS
    hf_config: str = field(default="", repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, as checkpoints and fine-tuned models hold it."""
        return {
            "vocabulary_size": self.vocabulary_size,
            "layers": self.num_layers,
            "width": self.hidden_size,
            "ffn_width": self.intermediate_size,
            "heads": self.num_heads,
            "max_positions": self.max_positions,
            "layer_norm_eps": self.layer_norm_eps,
            **{
                key: getattr(self, key)
                for key in (*_FAMILY_KEYS, "special_ids")
                if getattr(self, key) != getattr(EncoderConfig, key)
            },
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "EncoderConfig":
        """Build a configuration from `stored`, the result of `to_dict`."""
        return cls(
            vocabulary_size=stored["vocabulary_size"],
            num_layers=stored["layers"],
            hidden_size=stored["width"],
            intermediate_size=stored["ffn_width"],
            num_heads=stored["heads"],
            max_positions=stored["max_positions"],
            layer_norm_eps=stored["layer_norm_eps"],
            special_ids=tuple(stored.get("special_ids", FAIRSEQ_SPECIAL_IDS)),
            **{key: stored[key] for key in _FAMILY_KEYS if key in stored},
        )

    @property
    def has_attention_weights(self) -> bool:
        """Whether the encoder can give its attention weights during training."""
        return bool(get_family(self.model_type).attention_module)

    def build_source_ids(self) -> torch.Tensor:
        """Return (vocabulary_size,) each token's id in the model's own tokenizer."""
        return torch.tensor(build_source_ids(self.special_ids, self.vocabulary_size))

    def count_training_flops(self, lengths: list[int], masked_count: int) -> int:
        """Count the matmul FLOPs of one forward and backward pass of MLM.

        Args:
            lengths: Each block's length.
            masked_count: The number of tokens to predict.
        """
        hidden_size = self.hidden_size
        # Multiply-accumulate operations (MACs) of the forward pass.
        linear_macs = sum(lengths) * (4 * hidden_size**2 + 2 * hidden_size * self.intermediate_size)
        attention_macs = 2 * hidden_size * sum(length**2 for length in lengths)
        head_macs = masked_count * hidden_size * (hidden_size + self.vocabulary_size)
        # A MAC is 2 FLOPs, and the backward pass costs twice the forward pass.
        return 6 * (self.num_layers * (linear_macs + attention_macs) + head_macs)


def resolve_layer(
    requested_layer: int, num_layers: int, lowest: int = 1, flag: str = "--layer"
) -> int:
    """Return the non-negative index of `requested_layer`. 0 is the embeddings, and -1 the last.

    Raises:
        InputError: If the index is outside `lowest` to `num_layers`. The message names `flag`.
    """
    layer_index = requested_layer if requested_layer >= 0 else num_layers + 1 + requested_layer
    if not lowest <= layer_index <= num_layers:
        raise InputError(
            f"{flag} {requested_layer} is not one of the model's layers, {lowest} to {num_layers}."
        )
    return layer_index


@dataclass(frozen=True)
class RuntimeConfig:
    """The settings of a forward pass that are not stored with the weights.

    Attributes:
        dtype: The dtype of the matmuls. Residual sums and normalization use that of the weights.
        compiled: Whether training passes use `torch.compile`.
        dropout: The dropout rate of the embeddings and of each sublayer's output.
        attention_dropout: The dropout rate of the attention weights.
        activation_dropout: The dropout rate after the feed-forward activation.
    """

    dtype: torch.dtype = torch.float32
    _: KW_ONLY
    compiled: bool = False
    dropout: float = 0.0
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0

    def without_dropout(self) -> "RuntimeConfig":
        """Return a copy for evaluation, with every dropout rate 0."""
        return replace(self, dropout=0, attention_dropout=0, activation_dropout=0)
