"""Corpus counts from which edits draw their replacements."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import permutations, takewhile

from synclm_fairseq.syntax.annotation_symbols import MISSING_ID, encode_lemma
from synclm_fairseq.syntax.corruption.arc_statistics import ArcStatistics
from synclm_fairseq.syntax.corruption.distribution import Distribution, build_distributions
from synclm_fairseq.syntax.corruption.orthography import Orthography
from synclm_fairseq.syntax.corruption.words import CLOSED_CLASSES, OPEN_CLASSES, Word
from synclm_fairseq.syntax.trees import NO_PARENT

ARGUMENT_RELATIONS = frozenset(["nsubj", "obj", "iobj", "ccomp", "xcomp"])
STEM_LENGTH = 5
MAX_ARGUMENT_WORDS = 3
_UNTAGGED_FUNCTION_WORD_COUNT = 50  # without UPOS, the most frequent words serve as function words
_MIN_INFLECTED_FRACTION = 0.02  # of word types; merged words differ from their lemma too
_MIN_SUPPLETIVE_COUNT = 50
_SUBSTITUTE_EXPONENT = 0.6  # on counts; the most frequent verbs fit nearly every context
_MIN_SUFFIX_RULE_COUNT = 4  # in lemmas
_MAX_PARADIGM_SIZE = 12  # the analyses of a lemma from which suffix rules are derived


def find_subtree_bounds(words: Sequence[Word]) -> list[tuple[int, int] | None]:
    """Return each word's subtree as (start, stop) in `words`, or None if it has a gap."""
    starts = list(range(len(words)))
    stops = list(range(1, len(words) + 1))
    sizes = [1] * len(words)
    for index, word in enumerate(words):
        ancestor = word.head
        while ancestor != NO_PARENT:
            starts[ancestor] = min(starts[ancestor], index)
            stops[ancestor] = max(stops[ancestor], index + 1)
            sizes[ancestor] += 1
            ancestor = words[ancestor].head
    return [
        (start, stop) if stop - start == size else None
        for start, stop, size in zip(starts, stops, sizes, strict=True)
    ]


class Lexicon:
    """The word statistics of `sentences`.

    A sentence's first word is not counted, since its letter case depends on its position.

    Attributes:
        form_counts: The frequency of each form.
        has_lemmas: Whether the lemmas are more than copies of the forms.
        has_letter_case: Whether any form has a capital letter.
        inflections: The (form, features) of each (lemma, UPOS) that has several.
        function_words: The forms of each closed class.
        insertions: The function words and attached punctuation that precede each UPOS.
        substitutes: The (form, lemma) of each (open class, features).
        derivations: The (form, UPOS) of the open-class words with each stem.
        arguments: The short subtrees that have each of `ARGUMENT_RELATIONS`.
        suffix_rules: The (removed, added) endings that inflect a word, by its UPOS, features and
            last letter.
        forms: The alphabetic forms, or None if there are none.
        orthography: The spelling patterns.
        arcs: The counts over dependency arcs.
    """

    def __init__(self, sentences: Iterable[Sequence[Word]]) -> None:
        word_counts: Counter[tuple[str, str, int, int]] = Counter()
        bigram_counts: Counter[tuple[str, bool, str, str]] = Counter()
        arguments: dict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
        self.arcs = ArcStatistics()
        for words in sentences:
            self.arcs.add_sentence(words)
            subtree_bounds = find_subtree_bounds(words)
            for index, word in enumerate(words[1:], 1):
                if word.is_bound:
                    continue
                word_counts[word.form, word.upos, word.features, word.lemma] += 1
                if index + 1 < len(words) and words[index + 1].has_space_before:
                    next_upos = words[index + 1].upos
                    bigram_counts[word.form, word.has_space_before, word.upos, next_upos] += 1
                if word.relation in ARGUMENT_RELATIONS and (bounds := subtree_bounds[index]):
                    argument = words[bounds[0] : bounds[1]]
                    if bounds[0] and _is_reusable_argument(argument):
                        arguments[word.relation][tuple(member.form for member in argument)] += 1
        self.arguments = build_distributions(arguments)

        self.form_counts: Counter[str] = Counter()
        for (form, *_), count in word_counts.items():
            self.form_counts[form] += count
        self._frequent_forms = {
            form for form, _ in self.form_counts.most_common(_UNTAGGED_FUNCTION_WORD_COUNT)
        }
        self._index_words(word_counts)
        self.orthography = Orthography(self.form_counts)
        form_counts = {form: count for form, count in self.form_counts.items() if form.isalpha()}
        self.forms = Distribution(form_counts) if form_counts else None
        # An uncased tokenizer decodes to lower case, and would not see such an edit.
        self.has_letter_case = any(form != form.lower() for form in self.form_counts)
        inflected_count = sum(
            lemma not in (MISSING_ID, encode_lemma(form)) for form, _, _, lemma in word_counts
        )
        self.has_lemmas = inflected_count > _MIN_INFLECTED_FRACTION * len(word_counts)

        insertions: dict[str, Counter[Word]] = defaultdict(Counter)
        for (form, has_space_before, upos, next_upos), count in bigram_counts.items():
            is_attached_mark = upos == "PUNCT" and not has_space_before
            if is_attached_mark or (has_space_before and self.is_function_word(form, upos)):
                insertions[next_upos][Word(form, has_space_before)] += count
        self.insertions = build_distributions(insertions)

    def is_function_word(self, form: str, upos: str) -> bool:
        """Return whether `upos` is a closed class or, if it is missing, `form` is very frequent."""
        if not form.isalpha():
            return False
        return form in self._frequent_forms if upos == "_" else upos in CLOSED_CLASSES

    def is_content_word(self, form: str, upos: str) -> bool:
        """Return whether `upos` is an open class or, if it is missing, `form` is not frequent."""
        if not form.isalpha():
            return False
        return form not in self._frequent_forms if upos == "_" else upos in OPEN_CLASSES

    def are_related(self, first_form: str, second_form: str) -> bool:
        """Return whether two forms in one hash bucket of lemmas are likely to share the lemma.

        Forms of one lemma share their first letter or a trigram, unless the lemma is suppletive,
        as only frequent ones are.
        """
        if (
            min(self.form_counts[first_form], self.form_counts[second_form])
            >= _MIN_SUPPLETIVE_COUNT
        ):
            return True
        trigrams = (first_form[start : start + 3] for start in range(len(first_form) - 2))
        has_same_initial = first_form[0].lower() == second_form[0].lower()
        return has_same_initial or any(trigram in second_form for trigram in trigrams)

    def _index_words(self, word_counts: Mapping[tuple[str, str, int, int], int]) -> None:
        inflections: dict[tuple[int, str], Counter[tuple[str, int]]] = defaultdict(Counter)
        function_words: dict[str, Counter[str]] = defaultdict(Counter)
        substitutes: dict[tuple[str, int], dict[tuple[str, int], float]] = defaultdict(dict)
        derivations: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
        for (form, upos, features, lemma), count in word_counts.items():
            # Another letter case of a more frequent form comes from a title or a quotation.
            if self.form_counts[form.lower()] > self.form_counts[form] or not form.isalpha():
                continue
            if lemma != MISSING_ID and upos != "PROPN":
                inflections[lemma, upos][form, features] += count
            if self.is_function_word(form, upos):
                function_words[upos][form] += count
            elif self.is_content_word(form, upos):
                if upos != "_":
                    substitutes[upos, features][form, lemma] = count**_SUBSTITUTE_EXPONENT
                if len(form) >= STEM_LENGTH:
                    derivations[form[:STEM_LENGTH].lower()][form, upos] += count
        self.inflections = build_distributions(inflections, min_values=2)
        self.function_words = build_distributions(function_words, min_values=2)
        self.substitutes = build_distributions(substitutes, min_values=2)
        self.derivations = build_distributions(derivations, min_values=2)
        self.suffix_rules = _derive_suffix_rules(inflections)


def _derive_suffix_rules(
    inflections: Mapping[tuple[int, str], Counter[tuple[str, int]]],
) -> dict[tuple[str, int, str], Distribution[tuple[str, str]]]:
    """Count the lemmas in which each change of ending leads from one form to another."""
    rules: dict[tuple[str, int, str], Counter[tuple[str, str]]] = defaultdict(Counter)
    for (_, upos), analyses in inflections.items():
        frequent_analyses = [analysis for analysis, _ in analyses.most_common(_MAX_PARADIGM_SIZE)]
        for (form, features), (other_form, _) in permutations(frequent_analyses, 2):
            stem_length = sum(takewhile(bool, map(str.__eq__, form, other_form)))
            if upos in OPEN_CLASSES and form != other_form and stem_length > 1:
                rules[upos, features, form[-1]][form[stem_length:], other_form[stem_length:]] += 1
    frequent_rules = {
        key: {rule: count for rule, count in counts.items() if count >= _MIN_SUFFIX_RULE_COUNT}
        for key, counts in rules.items()
    }
    return build_distributions(frequent_rules)


def _is_reusable_argument(words: Sequence[Word]) -> bool:
    return len(words) <= MAX_ARGUMENT_WORDS and all(
        word.has_space_before and word.form.isalpha() and not word.is_bound for word in words
    )
