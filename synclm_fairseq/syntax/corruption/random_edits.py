"""The control: edits at random sites with random words, which use no annotation."""

from synclm_fairseq.syntax.corruption.edit_context import Edit, EditContext
from synclm_fairseq.syntax.corruption.labels import Label
from synclm_fairseq.syntax.corruption.words import Word


def _sample_spaced_site(context: EditContext) -> int | None:
    """Return a word that has a space on both sides, and is followed by an unbound word."""
    words = context.words
    return context.sample_site(
        lambda index, word: (
            word.has_space_before
            and index + 1 < len(words)
            and words[index + 1].has_space_before
            and not words[index + 1].is_bound
        )
    )


def _sample_form(context: EditContext, excluded_form: str) -> str | None:
    forms = context.lexicon.forms
    if forms is None:
        return None
    return context.sample_value(forms, lambda form: form.lower() != excluded_form.lower())


def replace_random_word(context: EditContext) -> Edit | None:
    """Replace a word by one that is sampled by frequency."""
    index = context.sample_site(lambda _, word: word.form.isalpha())
    if index is None:
        return None
    form = _sample_form(context, context.words[index].form)
    return context.replace_form(Label.WORD_CHOICE, index, form)


def delete_random_word(context: EditContext) -> Edit | None:
    """Delete a word."""
    index = _sample_spaced_site(context)
    return None if index is None else Edit(Label.MISSING_WORD, index, index + 1, [])


def insert_random_word(context: EditContext) -> Edit | None:
    """Insert a word that is sampled by frequency."""
    index = _sample_spaced_site(context)
    if index is None or (form := _sample_form(context, "")) is None:
        return None
    return Edit(Label.EXTRA_WORD, index, index, [Word(form)])


def swap_random_words(context: EditContext) -> Edit | None:
    """Swap two adjacent words."""
    index = _sample_spaced_site(context)
    if index is None or context.words[index].form == context.words[index + 1].form:
        return None
    return Edit(Label.WORD_ORDER, index, index + 2, context.words[index : index + 2][::-1])
