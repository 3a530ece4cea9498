"""Constituents as sets of word spans: gold spans, branching baselines and bracket scores."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

from synclm_fairseq.corpus.readers.annotated_sentence import AnnotatedSentence
from synclm_fairseq.evaluation.metrics import compute_scores, make_retrieval_statistics
from synclm_fairseq.syntax.trees import Span, find_constituent_spans, find_subtree_spans

# For each parsing method, the spans that it predicts for each sentence. The methods' names are
# `--json` keys.
SpansByMethod = dict[str, list[set[Span]]]


@dataclass(frozen=True)
class BracketScores:
    """Unlabeled bracket `precision`, `recall` and `f1`, micro-averaged over sentences."""

    precision: float
    recall: float
    f1: float

    def to_dict(self) -> dict[str, float]:
        """Return the scores keyed by metric name."""
        return {"precision": self.precision, "recall": self.recall, "f1": self.f1}

    @classmethod
    def from_dict(cls, stored: Mapping[str, float]) -> Self:
        """Build the scores from `stored`, which is keyed by metric name."""
        return cls(stored["precision"], stored["recall"], stored["f1"])


def find_gold_spans(sentence: AnnotatedSentence) -> set[Span]:
    """Return the constituents of `sentence` that have two or more words.

    They come from its bracketed tree, or else from its dependency tree's contiguous subtrees.
    """
    if sentence.gap_depths is not None:
        return find_constituent_spans(sentence.gap_depths)
    return find_subtree_spans(sentence.heads or [])


def predict_branching_baselines(sentences: Sequence[AnnotatedSentence]) -> SpansByMethod:
    """Return the spans of the fully left-branching and right-branching trees of `sentences`."""
    left_branching = []
    right_branching = []
    for sentence in sentences:
        word_count = len(sentence.word_ends)
        left_branching.append({(0, stop) for stop in range(2, word_count + 1)})
        right_branching.append({(start, word_count) for start in range(word_count - 1)})
    return {"left_branching": left_branching, "right_branching": right_branching}


def map_to_scored_brackets(
    sentence: AnnotatedSentence, spans: Collection[Span]
) -> dict[Span, Span]:
    """Map each scored one of `spans` to its span over the words of `sentence` without punctuation.

    As in grammar induction, single words and the whole sentence are not scored.
    """
    is_scored = [not is_punctuation for is_punctuation in sentence.is_punctuation]
    offsets = list(accumulate(is_scored, initial=0))
    return {
        (start, stop): (offsets[start], offsets[stop])
        for start, stop in spans
        if 1 < offsets[stop] - offsets[start] < offsets[-1]
    }


def _normalize_brackets(sentence: AnnotatedSentence, spans: Collection[Span]) -> set[Span]:
    return set(map_to_scored_brackets(sentence, spans).values())


def compute_bracket_scores(
    sentences: Sequence[AnnotatedSentence], predicted_spans: Sequence[Collection[Span]]
) -> BracketScores:
    """Score `predicted_spans`, one collection for each of `sentences`, against the gold trees."""
    gold_brackets = []
    predicted_brackets = []
    for sentence, spans in zip(sentences, predicted_spans, strict=True):
        gold_brackets.append(_normalize_brackets(sentence, find_gold_spans(sentence)))
        predicted_brackets.append(_normalize_brackets(sentence, spans))
    statistics = make_retrieval_statistics(gold_brackets, predicted_brackets)
    return BracketScores.from_dict(compute_scores(statistics))
