"""The classes of error detection. Checkpoints and exported detectors store their order."""

from enum import IntEnum


class Label(IntEnum):
    """The label of a word's first token, or of a sentence's `<s>`.

    A sentence is `UNGRAMMATICAL` if it has any edit other than a spelling edit. It is `SPELLING`
    if it has only those, and otherwise `CORRECT`. A word is never `UNGRAMMATICAL`.
    """

    CORRECT = 0
    INFLECTION = 1
    FUNCTION_WORD = 2
    MISSING_WORD = 3  # on the word after the gap
    EXTRA_WORD = 4
    WORD_ORDER = 5
    WORD_CHOICE = 6
    SPELLING = 7
    UNGRAMMATICAL = 8


LABEL_NAMES = tuple(label.name.lower() for label in Label)
