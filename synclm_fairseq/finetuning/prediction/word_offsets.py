"""The words of a text that is to be tagged, as character offsets."""

from collections.abc import Sequence
from itertools import accumulate

import regex

from synclm_fairseq.corpus.readers.word_tokenizer import split_words

type CharacterSpan = tuple[int, int]  # the start and the exclusive end, in code points

# Scripts that are written without spaces. U+30FC, the long-vowel mark, is in neither kana script.
_UNSPACED_CHARACTERS = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_SEGMENT_PATTERN = regex.compile(rf"(?=[{_UNSPACED_CHARACTERS}])\X|[^{_UNSPACED_CHARACTERS}]+")
_NON_SPACE_PATTERN = regex.compile(r"[^\s\x1c-\x1f]+")


def find_word_offsets(text: str) -> list[CharacterSpan]:
    """Tokenize `text` as tagged corpora are. In a script without spaces, a character is a word."""
    offsets = []
    end = 0
    for word in split_words(text).forms:
        start = text.index(word, end)
        end = start + len(word)
        offsets += [match.span() for match in _SEGMENT_PATTERN.finditer(text, start, end)]
    return offsets


def find_spaced_word_offsets(text: str) -> list[CharacterSpan]:
    """Split the pretokenized `text` at its whitespace."""
    return [match.span() for match in _NON_SPACE_PATTERN.finditer(text)]


def compute_joined_offsets(words: Sequence[str]) -> list[CharacterSpan]:
    """Return the offsets of `words` in `" ".join(words)`."""
    starts = accumulate((len(word) + 1 for word in words), initial=0)
    return [(start, start + len(word)) for start, word in zip(starts, words, strict=False)]
