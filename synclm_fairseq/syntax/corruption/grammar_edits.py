"""The edits that break a sentence's grammar. Each returns an edit, or None if it has no site."""

from collections.abc import Callable
from itertools import pairwise

from synclm_fairseq.syntax.corruption.edit_context import Edit, EditContext
from synclm_fairseq.syntax.corruption.labels import Label
from synclm_fairseq.syntax.corruption.lexicon import ARGUMENT_RELATIONS, STEM_LENGTH
from synclm_fairseq.syntax.corruption.words import CLOSED_CLASSES, Word
from synclm_fairseq.syntax.trees import NO_PARENT

MAX_MOVED_WORDS = 6
# A replacement that violates no context is often grammatical, such as another tense. It is kept
# with this probability, since the counts miss many errors too.
_UNVERIFIED_EDIT_PROBABILITY = 0.15
_MAX_REPLACEMENT_ATTEMPTS = 6
# These dependents are optional for some heads, so they are deleted by their head's valency.
_OPTIONAL_RELATIONS = frozenset(["det", "obj", "iobj", "ccomp", "xcomp"])
_OTHER_DELETION_WEIGHT = 0.3
_COMPLEMENT_RELATIONS = ("obj", "iobj", "ccomp", "xcomp")
_MAX_UNLICENSED_VALENCY = 0.06
_MIN_REQUIRED_VALENCY = 0.6
# These dependents can usually stand on either side of their head.
_MOVABLE_RELATIONS = frozenset(
    ["punct", "advcl", "advmod", "obl", "parataxis", "discourse", "conj"]
)


def _differs(first_form: str, second_form: str) -> bool:
    return first_form.lower() != second_form.lower()


def _replace_word(
    context: EditContext,
    label: Label,
    get_weight: Callable[[int, Word], float],
    propose: Callable[[Word], list[Word]],
) -> Edit | None:
    """Replace a word by a form that violates its context in each analysis that `propose` gives."""
    for _ in range(_MAX_REPLACEMENT_ATTEMPTS):
        index = context.sample_site(get_weight)
        if index is None:
            return None
        analyses = propose(context.words[index])
        if analyses and (
            all(context.is_violation(index, analysis) for analysis in analyses)
            or context.rng.random() < _UNVERIFIED_EDIT_PROBABILITY
        ):
            return context.replace_form(label, index, analyses[0].form)
    return None


def change_inflection(context: EditContext) -> Edit | None:
    """Replace a word by another form of its lemma, preferably one that breaks agreement."""
    lexicon = context.lexicon

    def propose(word: Word) -> list[Word]:
        paradigm = lexicon.inflections[word.lemma, word.upos]
        # Equal features mean a spelling variant, unless the corpus has no features at all.
        has_features = len({features for _, features in paradigm.values}) > 1
        entry = context.sample_value(
            paradigm,
            lambda entry: (
                _differs(entry[0], word.form)
                and (entry[1] != word.features or not has_features)
                and (word.upos in CLOSED_CLASSES or lexicon.are_related(word.form, entry[0]))
            ),
        )
        return [
            word._replace(form=form, features=features)
            for form, features in paradigm.values
            if entry and form == entry[0]
        ]

    return _replace_word(
        context,
        Label.INFLECTION,
        lambda _, word: (word.lemma, word.upos) in lexicon.inflections,
        propose,
    )


def replace_function_word(context: EditContext) -> Edit | None:
    """Replace a function word by another of its class, preferably one that its context avoids."""
    lexicon = context.lexicon

    def propose(word: Word) -> list[Word]:
        form = context.sample_value(
            lexicon.function_words[word.upos], lambda form: _differs(form, word.form)
        )
        return [word._replace(form=form)] if form else []

    return _replace_word(
        context,
        Label.FUNCTION_WORD,
        lambda _, word: (
            word.upos in lexicon.function_words and lexicon.is_function_word(word.form, word.upos)
        ),
        propose,
    )


def _estimate_necessity(context: EditContext, word: Word) -> float:
    """Return a weight from 0 to 1 that is high if deleting `word` is probably an error."""
    if word.relation not in _OPTIONAL_RELATIONS or word.head == NO_PARENT:
        return _OTHER_DELETION_WEIGHT
    return context.lexicon.arcs.estimate_valency(context.words[word.head], word.relation) ** 2


def delete_function_word(context: EditContext) -> Edit | None:
    """Delete a function word that is not the sentence's last word."""
    index = context.sample_site(
        lambda index, word: (
            index + 1 < len(context.words)
            and context.lexicon.is_function_word(word.form, word.upos)
            and _estimate_necessity(context, word)
        )
    )
    return None if index is None else Edit(Label.MISSING_WORD, index, index + 1, [])


def delete_punctuation(context: EditContext) -> Edit | None:
    """Delete a punctuation mark that is attached to the previous word and followed by a space."""
    words = context.words
    index = context.sample_site(
        lambda index, word: (
            word.upos == "PUNCT"
            and not word.has_space_before
            and index + 1 < len(words)
            and words[index + 1].has_space_before
        )
    )
    return None if index is None else Edit(Label.MISSING_WORD, index, index + 1, [])


def insert_function_word(context: EditContext) -> Edit | None:
    """Insert a function word or punctuation mark that the corpus has before this word's UPOS."""
    insertions = context.lexicon.insertions
    index = context.sample_site(lambda _, word: word.has_space_before and word.upos in insertions)
    if index is None:
        return None
    new_word = context.sample_value(
        insertions[context.words[index].upos], lambda word: index or word.has_space_before
    )
    return None if new_word is None else Edit(Label.EXTRA_WORD, index, index, [new_word])


def move_subtree(context: EditContext) -> Edit | None:
    """Move a short subtree to the other side of its head."""
    words = context.words

    def find_span(index: int) -> range | None:
        """Return the words from the subtree to its head, if they can be reordered."""
        word = words[index]
        bounds = context.subtree_bounds[index]
        if word.head == NO_PARENT or word.relation in _MOVABLE_RELATIONS or bounds is None:
            return None
        span = range(min(bounds[0], word.head), max(bounds[1], word.head + 1))
        is_spaced = all(words[i].has_space_before and not words[i].is_bound for i in span)
        return span if is_spaced and bounds[1] - bounds[0] <= MAX_MOVED_WORDS else None

    index = context.sample_site(lambda index, _: find_span(index) is not None)
    if index is None:
        return None
    span = find_span(index)
    bounds = context.subtree_bounds[index]
    assert span is not None and bounds is not None
    subtree = words[bounds[0] : bounds[1]]
    if index < words[index].head:
        new_words = [*words[bounds[1] : span.stop], *subtree]
        labeled = range(len(span) - len(subtree), len(span))
    else:
        new_words = [*subtree, *words[span.start : bounds[0]]]
        labeled = range(len(subtree))
    if [word.form for word in new_words] == [words[index].form for index in span]:
        return None
    return Edit(Label.WORD_ORDER, span.start, span.stop, new_words, labeled)


def swap_siblings(context: EditContext) -> Edit | None:
    """Swap two adjacent short subtrees that have the same head and different relations."""
    words = context.words
    spans = {}
    for siblings in context.dependents:
        for left, right in pairwise(siblings):
            left_bounds = context.subtree_bounds[left]
            right_bounds = context.subtree_bounds[right]
            relations = {words[left].relation, words[right].relation}
            if left_bounds is None or right_bounds is None or left_bounds[1] != right_bounds[0]:
                continue
            span = words[left_bounds[0] : right_bounds[1]]
            if (
                len(span) <= MAX_MOVED_WORDS
                and len(relations - _MOVABLE_RELATIONS) + ("advmod" in relations) == 2
                and all(word.has_space_before and not word.is_bound for word in span)
            ):
                spans[left] = (*left_bounds, right_bounds[1])
    index = context.sample_site(lambda index, _: index in spans)
    if index is None:
        return None
    start, middle, stop = spans[index]
    new_words = [*words[middle:stop], *words[start:middle]]
    if [word.form for word in new_words] == [word.form for word in words[start:stop]]:
        return None
    return Edit(Label.WORD_ORDER, start, stop, new_words)


def delete_argument(context: EditContext) -> Edit | None:
    """Delete a subject, an object or a clausal complement."""
    words = context.words

    def get_weight(index: int, word: Word) -> float:
        bounds = context.subtree_bounds[index]
        if word.relation not in ARGUMENT_RELATIONS or bounds is None or bounds[1] == len(words):
            return 0
        is_bound = words[bounds[0]].is_bound or words[bounds[1] - 1].is_bound
        return 0 if is_bound else _estimate_necessity(context, word)

    index = context.sample_site(get_weight)
    bounds = None if index is None else context.subtree_bounds[index]
    return None if bounds is None else Edit(Label.MISSING_WORD, *bounds, [])


def insert_argument(context: EditContext) -> Edit | None:
    """Give a predicate a second argument of a relation that it has, from another sentence."""
    words = context.words
    arguments = context.lexicon.arguments
    index = context.sample_site(
        lambda _, word: (
            word.relation in arguments
            and word.head != NO_PARENT
            and words[word.head].has_space_before
            and not words[word.head].is_bound
        )
    )
    if index is None:
        return None
    predicate = words[index].head
    position = predicate if index < predicate else predicate + 1
    forms = arguments[words[index].relation].sample(context.rng)
    return Edit(Label.EXTRA_WORD, position, position, [Word(form) for form in forms])


def replace_verb(context: EditContext) -> Edit | None:
    """Replace a verb by one with the same features whose valency does not fit its complements."""
    lexicon = context.lexicon
    index = context.sample_site(
        lambda _, word: word.upos == "VERB" and (word.upos, word.features) in lexicon.substitutes
    )
    if index is None:
        return None
    word = context.words[index]
    relations = {context.words[dependent].relation for dependent in context.dependents[index]}

    def is_mismatch(entry: tuple[str, int]) -> bool:
        new_word = word._replace(form=entry[0], lemma=entry[1])
        for relation in _COMPLEMENT_RELATIONS:
            valency = lexicon.arcs.estimate_valency(new_word, relation)
            if relation in relations:
                if valency < _MAX_UNLICENSED_VALENCY:
                    return True
            elif valency > _MIN_REQUIRED_VALENCY:
                return True
        return False

    entry = context.sample_value(
        lexicon.substitutes[word.upos, word.features],
        lambda entry: _differs(entry[0], word.form) and is_mismatch(entry),
    )
    return context.replace_form(Label.WORD_CHOICE, index, entry[0] if entry else None)


def change_derivation(context: EditContext) -> Edit | None:
    """Replace a content word by one of another UPOS with the same first letters."""
    lexicon = context.lexicon
    index = context.sample_site(
        lambda _, word: (
            word.form[:STEM_LENGTH].lower() in lexicon.derivations
            and lexicon.is_content_word(word.form, word.upos)
        )
    )
    if index is None:
        return None
    word = context.words[index]
    entry = context.sample_value(
        lexicon.derivations[word.form[:STEM_LENGTH].lower()],
        lambda entry: _differs(entry[0], word.form) and (entry[1] != word.upos or word.upos == "_"),
    )
    return context.replace_form(Label.WORD_CHOICE, index, entry[0] if entry else None)
