"""An edit of a sentence, and the context from which a generator samples one."""

from collections.abc import Callable, Sequence
from functools import cached_property
from random import Random
from typing import NamedTuple

from synclm_fairseq.syntax.corruption.arc_statistics import find_dependents
from synclm_fairseq.syntax.corruption.distribution import Distribution
from synclm_fairseq.syntax.corruption.labels import Label
from synclm_fairseq.syntax.corruption.lexicon import Lexicon, find_subtree_bounds
from synclm_fairseq.syntax.corruption.words import Word

_MAX_SAMPLING_ATTEMPTS = 8


class Edit(NamedTuple):
    """The replacement of the words `start` to `stop` of a sentence.

    Attributes:
        label: The kind of error.
        start: The first replaced word.
        stop: The end of the replaced words. It equals `start` for an insertion.
        words: The new words. If there are none, the label goes on the word after the gap.
        labeled: The indices in `words` that get the label, or None for all.
    """

    label: Label
    start: int
    stop: int
    words: Sequence[Word]
    labeled: range | None = None


class EditContext:
    """A sentence's `words`, with the corpus's `lexicon` and the sentence's own `rng`."""

    def __init__(self, words: Sequence[Word], lexicon: Lexicon, rng: Random) -> None:
        self.words = words
        self.lexicon = lexicon
        self.rng = rng

    @cached_property
    def subtree_bounds(self) -> list[tuple[int, int] | None]:
        """Each word's subtree as (start, stop), or None if it has a gap."""
        return find_subtree_bounds(self.words)

    @cached_property
    def dependents(self) -> list[list[int]]:
        """The indices of each word's dependents."""
        return find_dependents(self.words)

    def is_violation(self, index: int, new_word: Word) -> bool:
        """Return whether the corpus avoids `new_word` where the word `index` stands in the tree."""
        return self.lexicon.arcs.is_violation(self.words, self.dependents, index, new_word)

    def sample_below(self, bound: int) -> int:
        """Return a uniform integer in [0, `bound`)."""
        return int(self.rng.random() * bound)

    def sample_site(self, get_weight: Callable[[int, Word], float]) -> int | None:
        """Sample the index of an unbound word in proportion to `get_weight`, unless all are 0."""
        weights = {
            index: weight
            for index, word in enumerate(self.words)
            if not word.is_bound and (weight := get_weight(index, word))
        }
        return Distribution(weights).sample(self.rng) if weights else None

    def sample_value[T](
        self, distribution: Distribution[T], is_valid: Callable[[T], object]
    ) -> T | None:
        """Sample from `distribution` until a value `is_valid`, for a bounded number of attempts."""
        candidates = (distribution.sample(self.rng) for _ in range(_MAX_SAMPLING_ATTEMPTS))
        return next(filter(is_valid, candidates), None)

    def replace_form(self, label: Label, index: int, form: str | None) -> Edit | None:
        """Return the edit that gives the word `index` another `form`, if there is one."""
        if form is None:
            return None
        return Edit(label, index, index + 1, [self.words[index]._replace(form=form)])
