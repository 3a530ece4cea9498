"""What the objectives, the trainer and the importers require of an encoder, on either backend."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, Protocol, runtime_checkable

from torch import Tensor, nn

from synclm_fairseq.modeling.encoder.config import EncoderConfig
from synclm_fairseq.modeling.encoder.packing import Packing


class LayerOutput(NamedTuple):
    """The activations of one layer.

    Attributes:
        hidden_states: (tokens, hidden_size).
        qkv: (tokens, 3, num_heads, head_size) the queries, keys and values, in the compute dtype.
            It is empty for layer 0, the embeddings, and on the transformers backend.
        compute_attention: Where `qkv` is empty, returns the attention weights (tokens, max_length)
            before dropout, averaged over heads. None if the family cannot give them.
    """

    hidden_states: Tensor
    qkv: Tensor
    compute_attention: Callable[[], Tensor] | None = None

    def select_tokens(self, tokens: slice, max_length: int) -> "LayerOutput":
        """Return the activations of `tokens`, which are whole blocks of at most `max_length`."""
        compute_attention = self.compute_attention
        return LayerOutput(
            self.hidden_states[tokens],
            self.qkv[tokens],
            compute_attention and (lambda: compute_attention()[tokens, :max_length]),
        )


class PretrainedEncoder(nn.Module, ABC):
    """An encoder on packed blocks, with its MLM head if `config` has one."""

    config: EncoderConfig

    @abstractmethod
    def encode(
        self, tokens: Tensor, packing: Packing, output_layers: Collection[int]
    ) -> dict[int, LayerOutput]:
        """Run the packed `tokens` (tokens,), and return each of `output_layers` by its index."""

    @abstractmethod
    def compute_lm_logits(self, hidden_states: Tensor) -> Tensor:
        """Map `hidden_states` (rows, hidden_size) to fp32 logits (rows, vocabulary_size)."""

    @abstractmethod
    def get_token_embeddings(self) -> nn.Module:
        """Return the embedding table of the tokens."""

    def compute_logits(self, padded_tokens: Tensor) -> Tensor:
        """Map `padded_tokens` (blocks, length) to logits (tokens, vocabulary_size), unpadded.

        A model without an MLM head returns its last hidden states (tokens, hidden_size).
        """
        last_layer = self.config.num_layers
        layer_outputs = self.encode(*Packing.from_padded(padded_tokens), [last_layer])
        hidden_states = layer_outputs[last_layer].hidden_states
        return self.compute_lm_logits(hidden_states) if self.config.has_lm_head else hidden_states


@runtime_checkable
class StepEncoder(Protocol):
    """An encoder during one training step. It may run several times before its MLM loss."""

    def encode(
        self, tokens: Tensor, packing: Packing, output_layers: Collection[int]
    ) -> Mapping[int, LayerOutput]:
        """Run the packed `tokens` (tokens,), and return each of `output_layers` by its index."""

    def compute_token_features(self, hidden_states: Tensor) -> Tensor:
        """Map the last `hidden_states` to the input of the token classifier's linear layer."""

    def compute_mlm_loss(self, hidden_states: Tensor, targets: Tensor) -> Tensor:
        """Return the summed cross-entropy of `targets` given `hidden_states` of the last layer."""
