"""`synclm detect --task`: a detector's scores on a labelled file, without fine-tuning."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from synclm_fairseq.batching import batch_stream
from synclm_fairseq.console import create_progress_bar
from synclm_fairseq.corpus.readers.word_tokenizer import join_words, split_words
from synclm_fairseq.detection.detector import load_detector
from synclm_fairseq.detection.inference import CHUNK_CHARACTERS, SentenceScorer, SentenceScores
from synclm_fairseq.detection.options import DetectOptions
from synclm_fairseq.evaluation.metrics import compute_scores
from synclm_fairseq.finetuning.datasets.task_specs import Answer, Example, TaskSpec, get_task
from synclm_fairseq.finetuning.task_types.base import TaskType
from synclm_fairseq.finetuning.task_types.registry import get_task_type


@dataclass(frozen=True)
class TaskScores:
    """The result of `synclm detect --task`.

    Attributes:
        task: GED or CoLA.
        threshold: The minimum error probability that counted as an error.
        example_count: The number of sentences.
        scores: Fractions, by the metric names of `synclm finetune`.
    """

    task: TaskSpec
    threshold: float
    example_count: int
    scores: dict[str, float]

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return {
            **self.scores,
            "task": self.task.name,
            "threshold": self.threshold,
            "examples": self.example_count,
        }


def _predict_tags(scores: SentenceScores, threshold: float) -> Answer:
    return ["i" if is_error else "c" for is_error in scores.error_probabilities >= threshold]


def _predict_acceptability(scores: SentenceScores, threshold: float) -> Answer:
    return "0" if 1 - scores.acceptability >= threshold else "1"


def predict_answers(
    run_path: Path, task_type: TaskType, examples: Sequence[Example], options: DetectOptions
) -> list[Answer]:
    """Predict `examples` of GED or CoLA, as `task_type` says, with the detector of `run_path`."""
    scorer = SentenceScorer(load_detector(run_path), options)
    if task_type.is_pretokenized:
        sentences = (join_words(example.texts) for example in examples)
        predict_answer = _predict_tags
    else:
        sentences = (split_words(example.texts[0]) for example in examples)
        predict_answer = _predict_acceptability

    predictions = []
    with create_progress_bar("Detecting", "sentences", len(examples)) as progress_bar:
        for chunk in batch_stream(sentences, lambda sentence: len(sentence.text), CHUNK_CHARACTERS):
            for scores in scorer.score_sentences(chunk):
                predictions.append(predict_answer(scores, options.threshold))
            progress_bar.update(len(chunk))
    return predictions


def score_labelled_file(run_path: Path, input_path: Path, options: DetectOptions) -> TaskScores:
    """Score the detector of `run_path` on `input_path`, a file in the format of `options.task`.

    Raises:
        InputError: If there is no detector, or the file is malformed, empty or unlabelled.
    """
    task = get_task(options.task)
    task_type = get_task_type(task)
    examples = task_type.read_examples(input_path, labelled=True)
    predictions = predict_answers(run_path, task_type, examples, options)
    statistics = task_type.compute_statistics(examples, predictions)
    return TaskScores(task, options.threshold, len(examples), compute_scores(statistics))
