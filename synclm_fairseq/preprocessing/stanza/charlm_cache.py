"""A cache for Stanza's character language models, which halves their work.

They take two thirds of Stanza's time on a CPU, and the tagger and both parsers each run them over
the same sentences. The cache does not change their outputs.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn.utils import rnn

_ROOT_WORD = "\n"  # the dependency parser prepends it to each sentence
_CPU_BATCH_SIZE = 32


class _PaddedLstm(nn.Module):
    """Runs a unidirectional LSTM on padded instead of packed input, so that oneDNN can be used."""

    def __init__(self, lstm: nn.Module) -> None:
        super().__init__()
        self.lstm = lstm

    def forward(
        self, packed_input: rnn.PackedSequence, initial_state: Any
    ) -> tuple[rnn.PackedSequence, None]:
        """Return the packed outputs. The final state would include padding, so it is None."""
        padded_input, lengths = rnn.pad_packed_sequence(packed_input, batch_first=True)
        padded_output, _ = self.lstm(padded_input, initial_state)
        return rnn.pack_padded_sequence(padded_output, lengths, batch_first=True), None


class CharLmCache:
    """A memoizing replacement for a character language model's `build_char_representation`.

    Attributes:
        representations: (words, hidden_size) outputs by sentence.
    """

    def __init__(self, charlm: Any) -> None:
        """Install the cache in `charlm`, a `CharacterLanguageModel` of Stanza."""
        self.representations: dict[tuple[str, ...], Tensor] = {}
        self._build_representations = charlm.build_char_representation
        self._is_forward = charlm.is_forward_lm
        self._is_on_cpu = next(charlm.parameters()).is_cpu
        charlm.build_char_representation = self
        if self._is_on_cpu:
            charlm.charlstm.lstm = _PaddedLstm(charlm.charlstm.lstm)

    def __call__(self, sentences: Sequence[Sequence[str]]) -> list[Tensor]:
        """Return a (words, hidden_size) tensor for each of `sentences`."""
        keys = [self._make_key(words) for words in sentences]
        missing_keys = [key for key in dict.fromkeys(keys) if key not in self.representations]
        # Sort by character count, including separators, so that a batch has little padding.
        missing_keys.sort(key=lambda words: sum(map(len, words)) + len(words))
        batch_size = _CPU_BATCH_SIZE if self._is_on_cpu else max(len(missing_keys), 1)
        for start in range(0, len(missing_keys), batch_size):
            batch = missing_keys[start : start + batch_size]
            self.representations.update(zip(batch, self._build_representations(batch), strict=True))
        return [
            self.representations[key][-len(words) :]
            for key, words in zip(keys, sentences, strict=True)
        ]

    def clear(self) -> None:
        """Drop the cached outputs, to bound memory use."""
        self.representations.clear()

    def _make_key(self, words: Sequence[str]) -> tuple[str, ...]:
        # The backward model reads the root word last, so it affects no other word's output, and
        # one entry serves the sentence both with and without it.
        if self._is_forward or words[0] == _ROOT_WORD:
            return tuple(words)
        return (_ROOT_WORD, *words)
