"""The interface through which evaluations and analyses run a model, whatever its backend."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from synclm_fairseq.arrays import IntArray
from synclm_fairseq.batching import batch_by_length
from synclm_fairseq.hardware import get_precision_name

TokenIds = Sequence[int]
BATCH_TOKENS = {"cpu": 2048, "cuda": 16384}  # the most tokens in a batch, by device type


@dataclass
class InferenceModel(ABC):
    """A frozen masked or causal language model.

    Input sequences include their special tokens. Outputs are packed: the tokens of all sequences
    are concatenated, without padding.

    Attributes:
        name: The model's canonical name or path.
        checksum: A hash of its weights.
        tokenizer: Encodes plain text, and adds no special tokens.
        prefix_token_ids: The special tokens before a text.
        suffix_token_ids: The special tokens after a text.
        mask_id: The id of the mask token, or None for a causal model.
        max_positions: The maximum sequence length, special tokens included.
        num_layers: The number of transformer layers.
        device: The device that holds the weights.
        dtype: The compute dtype of the matmuls.
    """

    name: str
    checksum: str
    tokenizer: Tokenizer
    prefix_token_ids: tuple[int, ...]
    suffix_token_ids: tuple[int, ...]
    mask_id: int | None
    max_positions: int
    num_layers: int
    device: torch.device
    dtype: torch.dtype

    @property
    def max_text_tokens(self) -> int:
        """The maximum sequence length, special tokens excluded."""
        return self.max_positions - len(self.prefix_token_ids) - len(self.suffix_token_ids)

    @property
    def precision(self) -> str:
        """The `--precision` name of `dtype`."""
        return get_precision_name(self.dtype)

    def add_special_tokens(self, token_ids: TokenIds) -> tuple[int, ...]:
        """Return the input sequence for `token_ids`, the tokens of a text."""
        return (*self.prefix_token_ids, *token_ids, *self.suffix_token_ids)

    def split_into_batches(self, sequences: Sequence[TokenIds]) -> list[IntArray]:
        """Group the indices of `sequences` by length, within the device's `BATCH_TOKENS`."""
        lengths = np.array([len(sequence) for sequence in sequences], np.int64)
        return batch_by_length(lengths, BATCH_TOKENS[self.device.type])

    def compute_token_features(self, hidden_states: Tensor) -> Tensor:
        """Map a token classifier's last `hidden_states` to the input of its linear layer."""
        return hidden_states

    @abstractmethod
    def compute_hidden_states(self, sequences: Sequence[TokenIds]) -> Tensor:
        """Return (tokens, 1 + num_layers, hidden_size) for `sequences`; 0 is the embeddings."""

    @abstractmethod
    def compute_attention(self, sequences: Sequence[TokenIds]) -> Iterator[Tensor]:
        """Yield the weights (num_layers, num_heads, length, length) of each of `sequences`."""

    @abstractmethod
    def compute_logits(self, sequences: Sequence[TokenIds], token_indices: IntArray) -> Tensor:
        """Return fp32 logits (indices, vocabulary) at `token_indices` of packed `sequences`."""
