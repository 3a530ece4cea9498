"""Task types with a tag for each word: any tag set, named entities and grammatical errors."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from synclm_fairseq.corpus.readers.word_tokenizer import join_words
from synclm_fairseq.evaluation.metrics import (
    LabelledItem,
    SufficientStatistics,
    make_ratio_statistics,
    make_retrieval_statistics,
)
from synclm_fairseq.finetuning.datasets.bio_spans import EntitySpan, find_spans, to_iob2_tags
from synclm_fairseq.finetuning.datasets.data_file import DataFile, LabelMode
from synclm_fairseq.finetuning.datasets.labels import sort_labels
from synclm_fairseq.finetuning.datasets.options import DataOptions
from synclm_fairseq.finetuning.datasets.tag_schemes import INCORRECT_TAG
from synclm_fairseq.finetuning.datasets.tagging import read_tagged_file
from synclm_fairseq.finetuning.datasets.task_specs import Example
from synclm_fairseq.finetuning.sequences import InputSequence, SequenceBuilder
from synclm_fairseq.finetuning.task_types.base import ExportSample, TaskType
from synclm_fairseq.finetuning.task_types.candidates import (
    Candidates,
    decode_against_first_label,
    select_against_first_label,
)

type Tags = Sequence[str]


class WordLevelTask(TaskType):
    """An answer is a tag for each word."""

    has_pooler = False
    is_pretokenized = True

    def _read_file(self, path: Path, options: DataOptions, mode: LabelMode) -> DataFile:
        return read_tagged_file(self.spec, path, options, mode)

    def build_sequences(
        self, examples: Sequence[Example], builder: SequenceBuilder
    ) -> Iterator[InputSequence]:
        if self.spec.tokenization == "text":
            return builder.build_from_joined_words(examples)
        return builder.build_from_words(examples)

    def encode_targets(self, golds: Sequence[Tags], labels: Sequence[str]) -> NDArray[Any]:
        label_indices = {label: index for index, label in enumerate(labels)}
        return np.array([label_indices[tag] for tags in golds for tag in tags])

    def compute_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(logits, targets, reduction="sum")

    def _decode_label_indices(self, candidates: Candidates, threshold: float) -> list[int]:
        return candidates.label_indices[:, 0].tolist()

    def decode_candidates(
        self,
        candidates: Candidates,
        labels: Sequence[str],
        examples: Sequence[Example],
        threshold: float,
    ) -> list[Tags]:
        tags = [labels[index] for index in self._decode_label_indices(candidates, threshold)]
        offsets = accumulate((len(example.texts) for example in examples), initial=0)
        return [tags[start:stop] for start, stop in pairwise(offsets)]

    def format_input(self, example: Example) -> str:
        return " ".join(example.texts)

    def format_predictions(self, examples: Sequence[Example], predictions: Sequence[Tags]) -> str:
        sentences = []
        for example, tags in zip(examples, predictions, strict=True):
            tagged_words = zip(example.texts, tags, strict=True)
            sentences.append("".join(f"{word}\t{tag}\n" for word, tag in tagged_words))
        return "\n".join(sentences)

    def build_export_sample(self, words: Sequence[str]) -> ExportSample:
        if self.spec.tokenization == "text":
            return ExportSample(Example(tuple(words)), {"text": join_words(tuple(words)).text})
        tokenizer_arguments = {"text": list(words), "is_split_into_words": True}
        return ExportSample(Example(tuple(words)), tokenizer_arguments)


class WordTagging(WordLevelTask):
    """Tags that mark no spans, such as parts of speech, scored by their accuracy over words."""

    has_confusion_matrix = True

    def resolve_labels(self, examples: list[Example]) -> list[str]:
        return sort_labels(tag for example in examples for tag in example.gold or ())

    def list_labelled_items(self, answer: Tags) -> list[LabelledItem]:
        return list(enumerate(answer))

    def compute_statistics(
        self, examples: Sequence[Example], predictions: Sequence[Tags]
    ) -> SufficientStatistics:
        correct_counts = [
            sum(expected == actual for expected, actual in zip(example.gold, tags, strict=True))
            for example, tags in zip(examples, predictions, strict=True)
        ]
        return {"accuracy": make_ratio_statistics(correct_counts, list(map(len, predictions)))}

    def format_answer(self, example: Example, answer: Tags) -> str:
        return " ".join(answer)


class SpanTask(WordLevelTask):
    """Tags that mark spans. The first label is that of a word outside every span."""

    @abstractmethod
    def _find_spans(self, tags: Tags) -> list[EntitySpan]:
        """Return the spans that `tags` mark."""

    def has_threshold(self, labels: Sequence[str]) -> bool:
        return True

    def select_candidates(self, logits: Tensor) -> Candidates:
        return select_against_first_label(logits)

    def _decode_label_indices(self, candidates: Candidates, threshold: float) -> list[int]:
        return decode_against_first_label(candidates, threshold)

    def list_labelled_items(self, answer: Tags) -> list[LabelledItem]:
        return [((start, stop), span_type) for start, stop, span_type in self._find_spans(answer)]

    def is_correct(self, gold: Tags, prediction: Tags) -> bool:
        return self._find_spans(gold) == self._find_spans(prediction)

    def format_answer(self, example: Example, answer: Tags) -> str:
        phrases = [
            f"{' '.join(example.texts[start:stop])} ({span_type})"
            for start, stop, span_type in self._find_spans(answer)
        ]
        return ", ".join(phrases) or "none"


class EntityRecognition(SpanTask):
    """IOB2 tags of the entity types in the data set, scored as `conlleval` does."""

    def _find_spans(self, tags: Tags) -> list[EntitySpan]:
        return find_spans(tags)

    def resolve_labels(self, examples: list[Example]) -> list[str]:
        """Give each entity type in `examples` its first spelling in place, and return the tags."""
        spellings: dict[str, str] = {}  # by lower-case entity type
        for example in examples:
            if example.gold:
                spans = [
                    (start, stop, spellings.setdefault(entity_type.lower(), entity_type))
                    for start, stop, entity_type in find_spans(example.gold)
                ]
                example.gold[:] = to_iob2_tags(spans, len(example.gold))
        if not spellings:
            return []
        labels = ["O"]
        for _, entity_type in sorted(spellings.items()):
            labels += [f"B-{entity_type}", f"I-{entity_type}"]
        return labels

    def compute_statistics(
        self, examples: Sequence[Example], predictions: Sequence[Tags]
    ) -> SufficientStatistics:
        gold_spans = [self._find_spans(example.gold) for example in examples]
        predicted_spans = [self._find_spans(tags) for tags in predictions]
        statistics = make_retrieval_statistics(gold_spans, predicted_spans)
        return {metric: statistics[metric] for metric in self.spec.metrics}


class ErrorDetection(SpanTask):
    """Each word is correct ("c") or incorrect ("i"). A sentence is incorrect if any word is."""

    def _find_spans(self, tags: Tags) -> list[EntitySpan]:
        return [
            (index, index + 1, "error") for index, tag in enumerate(tags) if tag == INCORRECT_TAG
        ]

    def compute_statistics(
        self, examples: Sequence[Example], predictions: Sequence[Tags]
    ) -> SufficientStatistics:
        gold_spans = [self._find_spans(example.gold) for example in examples]
        predicted_spans = [self._find_spans(tags) for tags in predictions]
        is_sentence_match = [
            bool(gold) == bool(predicted)
            for gold, predicted in zip(gold_spans, predicted_spans, strict=True)
        ]
        word_statistics = make_retrieval_statistics(gold_spans, predicted_spans)
        return {"accuracy": make_ratio_statistics(is_sentence_match), **word_statistics}
