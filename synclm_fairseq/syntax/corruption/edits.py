"""The table of edits: their generators, frequencies and requirements."""

from collections.abc import Callable
from typing import NamedTuple

from synclm_fairseq.syntax.corruption import grammar_edits, random_edits, spelling_edits
from synclm_fairseq.syntax.corruption.edit_context import Edit, EditContext
from synclm_fairseq.syntax.corruption.lexicon import Lexicon


class EditGenerator(NamedTuple):
    """One kind of edit.

    Attributes:
        propose: Returns an edit of the context's sentence, or None.
        weight: Its relative frequency within its table.
        requirement: The attribute of `Lexicon` that is empty if a corpus does not support it.
    """

    propose: Callable[[EditContext], Edit | None]
    weight: float
    requirement: str = "forms"

    def is_supported(self, lexicon: Lexicon) -> bool:
        """Return whether the corpus of `lexicon` has the annotation that this edit needs."""
        return bool(getattr(lexicon, self.requirement))


GRAMMAR_EDITS = {
    "inflection": EditGenerator(grammar_edits.change_inflection, 3, "has_lemmas"),
    "function word": EditGenerator(grammar_edits.replace_function_word, 1.8, "function_words"),
    "deletion": EditGenerator(grammar_edits.delete_function_word, 2.2, "function_words"),
    "punctuation": EditGenerator(grammar_edits.delete_punctuation, 0.6, "substitutes"),
    "insertion": EditGenerator(grammar_edits.insert_function_word, 1.4, "insertions"),
    "movement": EditGenerator(grammar_edits.move_subtree, 1),
    "sibling swap": EditGenerator(grammar_edits.swap_siblings, 0.6, "arguments"),
    "dropped argument": EditGenerator(grammar_edits.delete_argument, 0.7, "arguments"),
    "extra argument": EditGenerator(grammar_edits.insert_argument, 0.6, "arguments"),
    "valency": EditGenerator(grammar_edits.replace_verb, 1.2, "arguments"),
    "derivation": EditGenerator(grammar_edits.change_derivation, 0.6, "derivations"),
    "confusion": EditGenerator(spelling_edits.confuse_word, 0.5),
}
SPELLING_EDITS = {
    "typo": EditGenerator(spelling_edits.misspell_word, 8),
    "overregularization": EditGenerator(spelling_edits.overregularize_word, 2, "suffix_rules"),
    "letter case": EditGenerator(spelling_edits.change_case, 1.2, "has_letter_case"),
    "word split": EditGenerator(spelling_edits.split_word, 0.4),
    "word merge": EditGenerator(spelling_edits.merge_words, 0.4),
}
RANDOM_EDITS = {
    "random replacement": EditGenerator(random_edits.replace_random_word, 1),
    "random deletion": EditGenerator(random_edits.delete_random_word, 1),
    "random insertion": EditGenerator(random_edits.insert_random_word, 1),
    "random swap": EditGenerator(random_edits.swap_random_words, 1),
}
