"""`synclm constituents recall`: the fraction of multi-word entities that are exactly a cluster."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from synclm_fairseq.analysis.constituents.entities import Entity, read_entities
from synclm_fairseq.analysis.constituents.projection import TRAINED_METHOD
from synclm_fairseq.analysis.constituents.space import ConstituentSpace
from synclm_fairseq.analysis.constituents.spans import (
    SpansByMethod,
    find_gold_spans,
    predict_branching_baselines,
)
from synclm_fairseq.analysis.options import EntityRecallOptions
from synclm_fairseq.corpus.readers.annotated_sentence import (
    AnnotatedSentence,
    read_annotated_sentences,
)
from synclm_fairseq.corpus.readers.brackets import normalize_leaf
from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.inference.word_pooling import (
    compute_word_vectors,
    validate_sentence_lengths,
)
from synclm_fairseq.preprocessing.stanza.cached_parser import CachedParser
from synclm_fairseq.syntax.trees import Span, find_constituent_spans

# Spans from the input's bracketed trees, from `--trees` and from `--stanza`. The values are
# `--json` keys.
_GOLD_TREE_METHOD = "own_trees"
_PARSER_TREE_METHOD = "given_trees"
_STANZA_METHOD = "stanza"

_POOLED_ENTITY_LENGTH = 5  # Entities of this length or more form one group.


@dataclass(frozen=True)
class RecallScore:
    """The `recall` over a group of `entity_count` entities."""

    recall: float
    entity_count: int

    def to_dict(self) -> dict[str, Any]:
        """Return the score's `--json` keys."""
        return {"recall": self.recall, "entities": self.entity_count}


@dataclass(frozen=True)
class MethodRecall:
    """One parsing method's entity recall on one file.

    Attributes:
        overall: The recall over all entities.
        mean_span_count: The spans predicted per sentence. More spans alone raise the recall.
        by_length: The recall by the entities' number of words.
        by_type: The recall by entity type.
    """

    overall: RecallScore
    mean_span_count: float
    by_length: dict[str, RecallScore]
    by_type: dict[str, RecallScore]

    def to_dict(self) -> dict[str, Any]:
        """Return the method's `--json` object."""
        return {
            **self.overall.to_dict(),
            "spans": self.mean_span_count,
            "by_length": {name: score.to_dict() for name, score in self.by_length.items()},
            "by_type": {name: score.to_dict() for name, score in self.by_type.items()},
        }


@dataclass(frozen=True)
class EntityRecallResult:
    """The result of `synclm constituents recall`.

    Attributes:
        overall: The trained space's recall over the entities of all files.
        by_file: For each file, the recall of each parsing method.
    """

    overall: RecallScore
    by_file: dict[str, dict[str, MethodRecall]]

    def to_dict(self) -> dict[str, Any]:
        """Return the `--json` object."""
        files = {
            file_name: {method: recall.to_dict() for method, recall in method_recalls.items()}
            for file_name, method_recalls in self.by_file.items()
        }
        return {**self.overall.to_dict(), "files": files}


def _join_characters(sentence: AnnotatedSentence) -> str:
    """Return the normalized characters of `sentence`, which do not depend on its tokenization."""
    return "".join(map(normalize_leaf, sentence.forms))


def _compute_character_offsets(sentence: AnnotatedSentence) -> list[int]:
    """Return the offset of each word boundary in `_join_characters(sentence)`."""
    return list(accumulate((len(normalize_leaf(form)) for form in sentence.forms), initial=0))


def _align_parser_spans(
    sentence: AnnotatedSentence, parses_by_characters: Mapping[str, AnnotatedSentence]
) -> set[Span]:
    """Map a parser's spans to the words of `sentence` by offset, since tokenizations can differ."""
    parse = parses_by_characters.get(_join_characters(sentence))
    if parse is None:
        raise InputError(f"{sentence.location}: no tree in --trees matches {sentence.text[:60]!r}.")
    parse_offsets = _compute_character_offsets(parse)
    word_index_by_offset = {
        offset: word_index for word_index, offset in enumerate(_compute_character_offsets(sentence))
    }

    def align_boundary(parse_index: int) -> int:
        # A boundary inside a word gets a distinct negative index. Its span then matches no
        # entity, but still counts as predicted.
        return word_index_by_offset.get(parse_offsets[parse_index], -parse_index)

    return {(align_boundary(start), align_boundary(stop)) for start, stop in find_gold_spans(parse)}


def _predict_baseline_spans(
    sentences: Sequence[AnnotatedSentence], parses_by_characters: Mapping[str, AnnotatedSentence]
) -> SpansByMethod:
    """Return the spans of the methods that need neither the model nor Stanza."""
    spans_by_method = predict_branching_baselines(sentences)
    if all(sentence.gap_depths is not None for sentence in sentences):
        spans_by_method[_GOLD_TREE_METHOD] = [find_gold_spans(sentence) for sentence in sentences]
    if parses_by_characters:
        spans_by_method[_PARSER_TREE_METHOD] = [
            _align_parser_spans(sentence, parses_by_characters) for sentence in sentences
        ]
    return spans_by_method


def _score_matches(is_matched: Sequence[bool]) -> RecallScore:
    return RecallScore(sum(is_matched) / len(is_matched), len(is_matched))


def compute_entity_recall(
    entities: Sequence[Sequence[Entity]], predicted_spans: Sequence[Collection[Span]]
) -> MethodRecall:
    """Score exact matches of `entities` in `predicted_spans`. Both have an entry per sentence."""
    all_matches = []
    matches_by_length = defaultdict(list)
    matches_by_type = defaultdict(list)
    for sentence_entities, spans in zip(entities, predicted_spans, strict=True):
        for entity in sentence_entities:
            is_matched = (entity.start, entity.stop) in spans
            length = entity.stop - entity.start
            is_pooled = length >= _POOLED_ENTITY_LENGTH
            length_group = f"{_POOLED_ENTITY_LENGTH}+" if is_pooled else str(length)
            all_matches.append(is_matched)
            matches_by_length[length_group].append(is_matched)
            matches_by_type[entity.entity_type].append(is_matched)

    def score_groups(matches_by_group: Mapping[str, list[bool]]) -> dict[str, RecallScore]:
        return {name: _score_matches(matches) for name, matches in sorted(matches_by_group.items())}

    return MethodRecall(
        overall=_score_matches(all_matches),
        mean_span_count=sum(map(len, predicted_spans)) / len(predicted_spans),
        by_length=score_groups(matches_by_length),
        by_type=score_groups(matches_by_type),
    )


def _pool_scores(scores: Sequence[RecallScore]) -> RecallScore:
    entity_count = sum(score.entity_count for score in scores)
    matched_count = sum(score.recall * score.entity_count for score in scores)
    return RecallScore(matched_count / entity_count, entity_count)


def evaluate_entity_recall(
    space_path: Path, entity_paths: Sequence[Path], options: EntityRecallOptions
) -> EntityRecallResult:
    """Measure the entity recall of a constituent space, its baselines and any requested parsers.

    Args:
        space_path: The space's directory or file.
        entity_paths: Files of tagged words, or CoNLL-U files or directories with entities.
        options: The parsers to compare, the device, and the model's location if it has moved.
    """
    space = ConstituentSpace.load(space_path)
    datasets = {str(path): read_entities(path) for path in entity_paths}
    parses = read_annotated_sentences(options.trees, "trees") if options.trees else []
    parses_by_characters = {_join_characters(parse): parse for parse in parses}
    # These steps can reject the input, so they come before the slow loading of the model.
    baseline_spans = {}
    for file_name, dataset in datasets.items():
        validate_sentence_lengths(dataset.sentences)
        baseline_spans[file_name] = _predict_baseline_spans(dataset.sentences, parses_by_characters)
    model = space.load_model(options)
    stanza_parser = None
    if options.stanza:
        stanza_parser = CachedParser(
            options, is_pretokenized=True, with_constituency=True, device=model.device.type
        )

    by_file = {}
    for file_name, dataset in datasets.items():
        word_vectors = compute_word_vectors(model, dataset.sentences)
        spans_by_method = space.projection.predict_spans(word_vectors) | baseline_spans[file_name]
        if stanza_parser is not None:
            parsed_texts = stanza_parser.parse([sentence.forms for sentence in dataset.sentences])
            spans_by_method[_STANZA_METHOD] = [
                find_constituent_spans(parsed_sentences[0].gap_depths or [])
                for parsed_sentences in parsed_texts
            ]
        by_file[file_name] = {
            method: compute_entity_recall(dataset.entities, predicted_spans)
            for method, predicted_spans in spans_by_method.items()
        }
    trained_scores = [method_recalls[TRAINED_METHOD].overall for method_recalls in by_file.values()]
    return EntityRecallResult(_pool_scores(trained_scores), by_file)
