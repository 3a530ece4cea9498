"""The edits that change how a word is written. Each returns an edit, or None if it has no site."""

from itertools import pairwise

from synclm_fairseq.syntax.corruption.distribution import Distribution
from synclm_fairseq.syntax.corruption.edit_context import Edit, EditContext
from synclm_fairseq.syntax.corruption.labels import Label
from synclm_fairseq.syntax.corruption.orthography import (
    MAX_INFIX_LENGTH,
    get_infix_context,
    iter_deletion_variants,
)
from synclm_fairseq.syntax.corruption.words import OPEN_CLASSES, Word

MIN_TYPO_LENGTH = 4
_MAX_TYPO_SITE_WEIGHT = 6  # longer words are misspelt more often, up to this factor
_MIN_KNOWN_NAME_COUNT = 5  # a misspelling of a rarer name is just another name
_SECOND_TYPO_PROBABILITY = 0.15
_UNDOUBLING_PROBABILITY = 0.5
_TYPO_OPERATIONS = Distribution(
    {"replace": 5, "delete": 2, "insert": 1.5, "double": 1, "swap": 0.8}
)
_MIN_COMMON_WORD_COUNT = 10  # the corpus probably has every real form of such a word
_LOWERCASING_PROBABILITY = 0.7
_MIN_CASE_RATIO = 20
_MAX_SPLIT_LENGTH = 40


def _change_letters(context: EditContext, form: str) -> str:
    """Apply one operation to `form`, with new letters that the corpus has in that context."""
    doubled = [index for index, (left, right) in enumerate(pairwise(form), 1) if left == right]
    if doubled and context.rng.random() < _UNDOUBLING_PROBABILITY:
        position = doubled[context.sample_below(len(doubled))]
        return form[:position] + form[position + 1 :]
    position = 1 + context.sample_below(len(form) - 1)
    prefix = form[:position]
    operation = _TYPO_OPERATIONS.sample(context.rng)
    if operation == "delete":
        return prefix + form[position + 1 :]
    if operation == "double":
        return prefix + form[position] + form[position:]
    if operation == "swap":
        return prefix + form[position : position + 2][::-1] + form[position + 2 :]
    stop = position + (operation == "replace")
    left, right, _ = get_infix_context(form, position, stop)
    # One letter is four times as frequent as two.
    length = MAX_INFIX_LENGTH if context.rng.random() < 0.2 else 1
    infixes = context.lexicon.orthography.infixes.get((left, right, length))
    infix = infixes and context.sample_value(infixes, lambda infix: infix != form[position:stop])
    return prefix + infix + form[stop:] if infix else form


def misspell_word(context: EditContext) -> Edit | None:
    """Change one or two letters, other than the first, so that the corpus lacks the result."""
    form_counts = context.lexicon.form_counts

    def get_weight(_: int, word: Word) -> int:
        is_rare_name = (
            word.upos in ("PROPN", "X") and form_counts[word.form] < _MIN_KNOWN_NAME_COUNT
        )
        if is_rare_name or not word.form.isalpha() or word.form.isupper():
            return 0
        return min(max(len(word.form) - MIN_TYPO_LENGTH + 1, 0), _MAX_TYPO_SITE_WEIGHT)

    index = context.sample_site(get_weight)
    if index is None:
        return None
    form = _change_letters(context, context.words[index].form)
    if context.rng.random() < _SECOND_TYPO_PROBABILITY:
        form = _change_letters(context, form)
    if form_counts[form] or form == context.words[index].form:
        return None
    return context.replace_form(Label.SPELLING, index, form)


def overregularize_word(context: EditContext) -> Edit | None:
    """Give a common word a regular ending that the corpus never gives it, as in "choosed"."""
    lexicon = context.lexicon
    index = context.sample_site(
        lambda _, word: (
            word.upos in OPEN_CLASSES
            and word.form.isalpha()
            and lexicon.form_counts[word.form] >= _MIN_COMMON_WORD_COUNT
        )
    )
    if index is None:
        return None
    word = context.words[index]
    form = word.form
    features = word.features
    if paradigm := lexicon.inflections.get((word.lemma, word.upos)):
        form, features = paradigm.sample(context.rng)
    rules = lexicon.suffix_rules.get((word.upos, features, form[-1]))
    if rules is None or form[0] != word.form[0]:
        return None

    def apply_rule(rule: tuple[str, str]) -> str:
        return form.removesuffix(rule[0]) + rule[1]

    rule = context.sample_value(
        rules,
        lambda rule: (
            rule[1] and form[1:].endswith(rule[0]) and not lexicon.form_counts[apply_rule(rule)]
        ),
    )
    return context.replace_form(Label.SPELLING, index, apply_rule(rule) if rule else None)


def confuse_word(context: EditContext) -> Edit | None:
    """Replace a word by another of the corpus that differs in one letter before its ending."""
    index = context.sample_site(lambda _, word: word.form.isalpha() and len(word.form) > 1)
    if index is None:
        return None
    form = context.words[index].form
    confusables = context.lexicon.orthography.confusables
    variants = [variant for variant in iter_deletion_variants(form) if variant in confusables]
    if not variants:
        return None
    new_form = context.sample_value(
        confusables[variants[context.sample_below(len(variants))]],
        lambda other: (
            other[0] == form[0] and not (other.startswith(form) or form.startswith(other))
        ),
    )
    return context.replace_form(Label.WORD_CHOICE, index, new_form)


def change_case(context: EditContext) -> Edit | None:
    """Swap the case of a first letter, where the corpus nearly always has it as it is written."""
    form_counts = context.lexicon.form_counts
    is_lowercasing = context.rng.random() < _LOWERCASING_PROBABILITY

    def swap_case(form: str) -> str:
        return form[0].swapcase() + form[1:]

    index = context.sample_site(
        lambda index, word: (
            index > 0
            and word.form.isalpha()
            and (word.form.istitle() if is_lowercasing else word.form.islower())
            and form_counts[word.form] > _MIN_CASE_RATIO * form_counts[swap_case(word.form)]
            and (word.upos != "PROPN" or form_counts[word.form] >= _MIN_KNOWN_NAME_COUNT)
        )
    )
    if index is None:
        return None
    return context.replace_form(Label.SPELLING, index, swap_case(context.words[index].form))


def split_word(context: EditContext) -> Edit | None:
    """Write a word as two parts that are both words of the corpus."""
    form_counts = context.lexicon.form_counts

    def find_split(form: str) -> int | None:
        for position in range(2, min(len(form), _MAX_SPLIT_LENGTH) - 2):
            suffix = form[position:]
            suffix_count = form_counts[suffix] + form_counts[suffix.title()]
            if min(form_counts[form[:position]], suffix_count) > 1:
                return position
        return None

    index = context.sample_site(lambda _, word: word.form.isalpha() and bool(find_split(word.form)))
    if index is None:
        return None
    word = context.words[index]
    position = find_split(word.form)
    suffix = word.form[position:]
    suffix = max(suffix, suffix.title(), key=form_counts.__getitem__)
    parts = [word._replace(form=word.form[:position]), Word(suffix)]
    return Edit(Label.SPELLING, index, index + 1, parts)


def merge_words(context: EditContext) -> Edit | None:
    """Write a word and its adjacent head as one word that the corpus lacks."""
    words = context.words

    def is_joinable(index: int, word: Word) -> bool:
        if word.head != index + 1 or not words[word.head].has_space_before:
            return False
        form = word.form + words[word.head].form
        is_unknown = not context.lexicon.form_counts[form]
        return is_unknown and form.isalpha() and form.islower() and not words[word.head].is_bound

    index = context.sample_site(is_joinable)
    if index is None:
        return None
    joined = words[index]._replace(form=words[index].form + words[index + 1].form)
    return Edit(Label.SPELLING, index, index + 2, [joined])
