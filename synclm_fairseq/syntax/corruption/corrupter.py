"""Applying random edits to a sentence, and labelling the result."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import NamedTuple

from synclm_fairseq.syntax.corruption.distribution import Distribution
from synclm_fairseq.syntax.corruption.edit_context import Edit, EditContext
from synclm_fairseq.syntax.corruption.edits import (
    GRAMMAR_EDITS,
    RANDOM_EDITS,
    SPELLING_EDITS,
    EditGenerator,
)
from synclm_fairseq.syntax.corruption.labels import Label
from synclm_fairseq.syntax.corruption.lexicon import Lexicon
from synclm_fairseq.syntax.corruption.words import Word

GRAMMATICAL_SENTENCE_PROBABILITY = 0.33
EXTRA_EDITS_PER_WORD = 0.05
SPELLING_EDITS_PER_WORD = 0.035
_MAX_ATTEMPTS_PER_EDIT = 6


class CorruptedSentence(NamedTuple):
    """A sentence after its edits.

    Attributes:
        words: The resulting words. Their annotation is no longer meaningful.
        labels: The label of each of `words`.
        edits: The edits, in sentence order. Their indices refer to the original words.
    """

    words: list[Word]
    labels: list[Label]
    edits: list[Edit]

    def get_sentence_label(self) -> Label:
        """Return the label of the whole sentence, as `Label` defines it."""
        if any(edit.label != Label.SPELLING for edit in self.edits):
            return Label.UNGRAMMATICAL
        return Label.SPELLING if self.edits else Label.CORRECT


class Corrupter:
    """Corrupts sentences.

    Args:
        lexicon: The corpus's statistics, which determine the edits that are possible.
        use_random_edits: Replace the grammar edits by the control's. The spelling edits stay.

    Attributes:
        edit_names: The edits that are used.
    """

    def __init__(self, lexicon: Lexicon, *, use_random_edits: bool = False) -> None:
        self._lexicon = lexicon
        grammar_edits = RANDOM_EDITS if use_random_edits else GRAMMAR_EDITS
        generators = grammar_edits | SPELLING_EDITS
        self.edit_names = [name for name in generators if generators[name].is_supported(lexicon)]
        self._unsupported_names = [name for name in generators if name not in self.edit_names]
        self._grammar_edits = self._weigh_generators(grammar_edits)
        self._spelling_edits = self._weigh_generators(SPELLING_EDITS)

    def _weigh_generators(self, table: Mapping[str, EditGenerator]) -> Distribution[EditGenerator]:
        return Distribution(
            {table[name]: table[name].weight for name in table if name in self.edit_names}
        )

    def describe_edits(self) -> str:
        """Name the edits that are used, and those that the corpus's annotation does not allow."""
        description = f"corruption edits: {', '.join(self.edit_names)}"
        if self._unsupported_names:
            unsupported = ", ".join(self._unsupported_names)
            description += f"; the data lacks the annotation for: {unsupported}"
        return description

    def corrupt_sentence(self, words: Sequence[Word], rng: Random) -> CorruptedSentence:
        """Apply independent random numbers of grammar edits and spelling edits to `words`."""
        grammar_edit_count = 0
        if rng.random() >= GRAMMATICAL_SENTENCE_PROBABILITY:
            grammar_edit_count = 1 + sum(rng.random() < EXTRA_EDITS_PER_WORD for _ in words)
        spelling_edit_count = sum(rng.random() < SPELLING_EDITS_PER_WORD for _ in words)
        context = EditContext(self._normalize_first_word(words), self._lexicon, rng)
        edits: list[Edit] = []
        for generators, edit_count in (
            (self._grammar_edits, grammar_edit_count),
            (self._spelling_edits, spelling_edit_count),
        ):
            for _ in range(edit_count if generators.values else 0):
                if edit := _sample_edit(generators, context, edits):
                    edits.append(edit)
        edits.sort(key=lambda edit: edit.start)
        if not edits:
            return CorruptedSentence(list(words), [Label.CORRECT] * len(words), [])
        new_words, labels = _apply_edits(context.words, edits)
        if words[0].form[0].isupper():  # otherwise the letter case would reveal the edit
            first_form = new_words[0].form
            new_words[0] = new_words[0]._replace(form=first_form[0].upper() + first_form[1:])
        return CorruptedSentence(new_words, labels, edits)

    def _normalize_first_word(self, words: Sequence[Word]) -> list[Word]:
        """Give the first word the letter case that it has elsewhere in a sentence."""
        form = words[0].form
        lower_form = form[0].lower() + form[1:]
        form_counts = self._lexicon.form_counts
        if words[0].upos != "PROPN" and form_counts[lower_form] >= form_counts[form]:
            form = lower_form
        return [words[0]._replace(form=form), *words[1:]]


def _sample_edit(
    generators: Distribution[EditGenerator], context: EditContext, previous_edits: Sequence[Edit]
) -> Edit | None:
    for _ in range(_MAX_ATTEMPTS_PER_EDIT):
        edit = generators.sample(context.rng).propose(context)
        # An unedited word separates two edits, so they neither cancel nor share a label.
        if edit and all(
            edit.stop < other.start or other.stop < edit.start for other in previous_edits
        ):
            return edit
    return None


def _apply_edits(words: Sequence[Word], edits: Sequence[Edit]) -> tuple[list[Word], list[Label]]:
    """Apply the sorted, non-adjacent `edits` to `words`, and label each resulting word."""
    new_words = list(words)
    labels = [Label.CORRECT] * len(words)
    for edit in reversed(edits):
        labeled = range(len(edit.words)) if edit.labeled is None else edit.labeled
        new_words[edit.start : edit.stop] = edit.words
        labels[edit.start : edit.stop] = [
            edit.label if index in labeled else Label.CORRECT for index in range(len(edit.words))
        ]
        if not edit.words:
            labels[edit.start] = edit.label
            if not words[edit.start].has_space_before and words[edit.start].form.isalnum():
                # The deleted word followed an opening bracket or quote.
                new_words[edit.start] = new_words[edit.start]._replace(has_space_before=False)
    return new_words, labels
