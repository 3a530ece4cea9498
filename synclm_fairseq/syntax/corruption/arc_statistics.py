"""Counts over dependency arcs, which estimate whether an edit makes a sentence ungrammatical."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from synclm_fairseq.syntax.annotation_symbols import MISSING_ID
from synclm_fairseq.syntax.corruption.words import CLOSED_CLASSES, Word
from synclm_fairseq.syntax.trees import NO_PARENT

# A function word agrees with these siblings, as an auxiliary does with the subject.
_SIBLING_RELATIONS = frozenset(["nsubj", "det", "case", "aux"])
# The absence of these dependents constrains a word's form too.
_EXPECTED_RELATIONS = ("det", "aux", "nsubj", "mark")
# A replacement violates a context in which it is at most this fraction as likely as the original.
_MAX_VIOLATION_RATIO = 0.12
_PSEUDOCOUNT = 0.5
_VALENCY_PRIOR_COUNT = 2

Signature = tuple[str, str | int]


def get_signature(word: Word) -> Signature:
    """Return what agreement can depend on: a function word's form, or else the features."""
    return word.upos, word.form.lower() if word.upos in CLOSED_CLASSES else word.features


def find_dependents(words: Sequence[Word]) -> list[list[int]]:
    """Return the indices of each word's dependents, in sentence order."""
    dependents: list[list[int]] = [[] for _ in words]
    for index, word in enumerate(words):
        if word.head != NO_PARENT:
            dependents[word.head].append(index)
    return dependents


def _iter_contexts(
    words: Sequence[Word], dependents: Sequence[Sequence[int]], index: int
) -> Iterator[Hashable]:
    """Yield the facts about the neighbours of the word `index` in the tree."""
    word = words[index]
    yield word.relation
    for dependent in dependents[index]:
        yield "dependent", words[dependent].relation, get_signature(words[dependent])
    if word.upos not in CLOSED_CLASSES:
        relations = {words[dependent].relation for dependent in dependents[index]}
        yield word.relation, *(relation in relations for relation in _EXPECTED_RELATIONS)
    if word.head == NO_PARENT:
        return
    yield "head", word.relation, get_signature(words[word.head])
    if word.upos in CLOSED_CLASSES:
        for sibling in dependents[word.head]:
            if sibling != index and words[sibling].relation in _SIBLING_RELATIONS:
                yield "sibling", words[sibling].relation, get_signature(words[sibling])


def _get_valency_key(word: Word) -> Signature:
    """A verb's lemma selects its arguments. A noun's need for a determiner depends on its form."""
    has_verb_lemma = word.upos == "VERB" and word.lemma != MISSING_ID
    return word.upos, word.lemma if has_verb_lemma else word.form.lower()


class ArcStatistics:
    """How often each form occurs in each context, and each word with each kind of dependent."""

    def __init__(self) -> None:
        self._signature_counts: Counter[Signature] = Counter()
        self._context_counts: Counter[tuple[Signature, Hashable]] = Counter()
        self._head_counts: Counter[Hashable] = Counter()
        self._valency_counts: Counter[tuple[Hashable, str]] = Counter()

    def add_sentence(self, words: Sequence[Word]) -> None:
        """Count the arcs of `words`."""
        dependents = find_dependents(words)
        contexts = []
        valencies = []
        heads: list[Hashable] = []
        signatures = []
        for index, word in enumerate(words):
            if word.upos == "PUNCT":
                continue
            signature = get_signature(word)
            signatures.append(signature)
            contexts += [(signature, item) for item in _iter_contexts(words, dependents, index)]
            if word.upos not in CLOSED_CLASSES:
                keys = (word.upos, _get_valency_key(word))
                heads += keys
                relations = {words[dependent].relation for dependent in dependents[index]}
                valencies += [(key, relation) for key in keys for relation in relations]
        self._signature_counts.update(signatures)
        self._context_counts.update(contexts)
        self._head_counts.update(heads)
        self._valency_counts.update(valencies)

    def is_violation(
        self, words: Sequence[Word], dependents: Sequence[Sequence[int]], index: int, new_word: Word
    ) -> bool:
        """Return whether the corpus avoids `new_word` in some context of the word `index`."""
        old_signature = get_signature(words[index])
        new_signature = get_signature(new_word)
        old_total = self._signature_counts[old_signature]
        new_total = self._signature_counts[new_signature]
        return any(
            (self._context_counts[new_signature, context] + _PSEUDOCOUNT) * old_total
            < _MAX_VIOLATION_RATIO * self._context_counts[old_signature, context] * new_total
            for context in _iter_contexts(words, dependents, index)
        )

    def estimate_valency(self, word: Word, relation: str) -> float:
        """Return the probability that `word` has a dependent of `relation`, smoothed by UPOS."""
        key = _get_valency_key(word)
        prior = self._valency_counts[word.upos, relation] / max(self._head_counts[word.upos], 1)
        count = self._valency_counts[key, relation] + _VALENCY_PRIOR_COUNT * prior
        return count / (self._head_counts[key] + _VALENCY_PRIOR_COUNT)
