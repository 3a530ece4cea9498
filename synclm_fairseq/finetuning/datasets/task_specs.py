"""The fine-tuning tasks as data: their columns, labels, metrics and default hyperparameters.

`synclm --help` imports this module, so it must import neither torch nor numpy. The behaviour of a
task is in `finetuning.task_types`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from synclm_fairseq.errors import InputError

SPLITS = ("train", "valid", "test")

# A gold answer or a prediction. The task type decides its form: a label, a score, a tag for each
# word, or a list of entity types.
type Answer = Any


class Example(NamedTuple):
    """One example of a task.

    Results store a checksum of the examples as JSON arrays, so the field order must not change.

    Attributes:
        texts: One or two texts, or the words of a sentence for tagging.
        gold: The gold answer, or None if the example is unlabelled.
        mention: For entity typing, the mention's start and stop character offsets in the text.
        part: MNLI's "matched" or "mismatched". Empty for other tasks.
    """

    texts: tuple[str, ...]
    gold: Answer = None
    mention: tuple[int, int] | None = None
    part: str = ""


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    """The description of one task.

    `classify`, `regress` and `tag` are general: their data decides the task type, the labels and
    the number of texts. The others are presets, which fix those for a benchmark.

    Attributes:
        name: The TASK argument. Results and fine-tuned models store it.
        title: The name in messages and reports, and the task's directory in GLUE.
        task_type: A key of `task_types.registry.TASK_TYPES`.
        metrics: The metrics that the paper's tables show.
        selection_metrics: The metrics whose mean on the validation set selects the model.
        lr: The default learning rate.
        batch_size: The default batch size.
        clip_norm: The gradient norm limit, or 0 for none, as in fairseq's GLUE recipes.
        small_data_epoch_count: The default number of epochs of the small-data schedule.
        labels: The names of the head's outputs. Empty if the data set defines them.
        label_aliases: Hugging Face's name for each of `labels`, where it differs.
        score_range: The minimum and maximum gold score of a regression task.
        score_tolerance: The largest error of a score that a report's case study counts as correct.
        text_columns: The names of the text columns in a table.
        alternative_text_columns: Their names in Hugging Face's files, where they differ.
        label_column: The name of the label column in a table.
        headerless_columns: All columns of a table that has no header.
        has_parts: Whether the validation and test sets have a matched and a mismatched file.
        tokenization: For a tagging task, "words" to tokenize each word alone, or "text" to
            tokenize the detokenized sentence.
    """

    name: str
    title: str
    task_type: str
    metrics: tuple[str, ...]
    selection_metrics: tuple[str, ...]
    lr: float
    batch_size: int
    clip_norm: float = 0.0
    small_data_epoch_count: int = 10
    labels: tuple[str, ...] = ()
    label_aliases: tuple[str, ...] = ()
    score_range: tuple[float, float] = (-math.inf, math.inf)
    score_tolerance: float = 0.5
    text_columns: tuple[str, ...] = ("text",)
    alternative_text_columns: tuple[str, ...] = ()
    label_column: str = "label"
    headerless_columns: tuple[str, ...] = ()
    has_parts: bool = False
    tokenization: str = "words"

    @property
    def is_glue(self) -> bool:
        """Whether the task's files follow the names of GLUE's distribution and leaderboard."""
        return any(task.name == self.name for task in GLUE)

    @property
    def is_general(self) -> bool:
        """Whether the data decides the task type and the labels."""
        return any(task.name == self.name for task in GENERAL_TASKS)

    def with_task_type(self, task_type: str) -> "TaskSpec":
        """Return this general task as `task_type`, with that type's metrics."""
        metrics, selection_metrics = _GENERAL_METRICS[task_type]
        return replace(
            self, task_type=task_type, metrics=metrics, selection_metrics=selection_metrics
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the keys with which a fine-tuned model or a trial's input stores its task."""
        settings = {
            "type": self.task_type,
            "text_columns": list(self.text_columns),
            "tokenization": self.tokenization,
        }
        return {"task": self.name, "task_settings": settings}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "TaskSpec":
        """Return the task in `stored`, which has the keys of `to_dict`, or only "task"."""
        task = TASKS[stored["task"]]
        settings = stored.get("task_settings", {"tokenization": "words"})
        if task.is_general:
            task = task.with_task_type(settings["type"])
            task = replace(task, text_columns=tuple(settings["text_columns"]))
        return replace(task, tokenization=settings["tokenization"])


_BINARY_LABELS = ("0", "1")
_ENTAILMENT_LABELS = ("entailment", "not_entailment")
_RETRIEVAL_METRICS = ("precision", "recall", "f1")
_NON_GLUE_CLIP_NORM = 1.0  # without clipping, a tagger predicts only O for many updates
_TAGGING_SMALL_DATA_EPOCH_COUNT = 3  # a sentence has a label for each word, so fewer suffice
# The reported metrics and the selection metrics of a general task, by its task type.
_GENERAL_METRICS = {
    "classification": (("accuracy", "macro_f1", "mcc"), ("macro_f1",)),
    "multi_label_classification": (("accuracy", "macro_f1", "mcc", "f1"), ("f1",)),
    "regression": (("pearson", "spearman", "rmse"), ("pearson", "spearman")),
    "word_tagging": (("accuracy",), ("accuracy",)),
    "entity_recognition": (_RETRIEVAL_METRICS, ("f1",)),
}


def _define_general_task(name: str, title: str, task_type: str, **settings: Any) -> TaskSpec:
    metrics, selection_metrics = _GENERAL_METRICS[task_type]
    return TaskSpec(
        name=name,
        title=title,
        task_type=task_type,
        metrics=metrics,
        selection_metrics=selection_metrics,
        batch_size=16,
        clip_norm=_NON_GLUE_CLIP_NORM,
        **settings,
    )


GENERAL_TASKS = (
    _define_general_task("classify", "Classification", "classification", lr=2e-5),
    _define_general_task("regress", "Regression", "regression", lr=2e-5, labels=("score",)),
    _define_general_task(
        "tag",
        "Tagging",
        "word_tagging",
        lr=3e-5,
        small_data_epoch_count=_TAGGING_SMALL_DATA_EPOCH_COUNT,
    ),
)

GLUE = (
    TaskSpec(
        name="cola",
        title="CoLA",
        task_type="classification",
        metrics=("mcc",),
        selection_metrics=("mcc",),
        lr=1e-5,
        batch_size=16,
        labels=_BINARY_LABELS,
        text_columns=("sentence",),
        label_aliases=("unacceptable", "acceptable"),
        headerless_columns=("source", "label", "mark", "sentence"),
    ),
    TaskSpec(
        name="sst2",
        title="SST-2",
        task_type="classification",
        metrics=("accuracy",),
        selection_metrics=("accuracy",),
        lr=1e-5,
        batch_size=32,
        labels=_BINARY_LABELS,
        text_columns=("sentence",),
    ),
    TaskSpec(
        name="mrpc",
        title="MRPC",
        task_type="classification",
        metrics=("accuracy", "f1"),
        selection_metrics=("accuracy", "f1"),
        lr=1e-5,
        batch_size=16,
        labels=_BINARY_LABELS,
        text_columns=("#1 string", "#2 string"),
        alternative_text_columns=("sentence1", "sentence2"),
        label_column="quality",
        label_aliases=("not_equivalent", "equivalent"),
    ),
    TaskSpec(
        name="stsb",
        title="STS-B",
        task_type="regression",
        metrics=("pearson", "spearman"),
        selection_metrics=("pearson", "spearman"),
        lr=2e-5,
        batch_size=16,
        labels=("score",),
        score_range=(0.0, 5.0),
        text_columns=("sentence1", "sentence2"),
        label_column="score",
    ),
    TaskSpec(
        name="qqp",
        title="QQP",
        task_type="classification",
        metrics=("accuracy", "f1"),
        selection_metrics=("accuracy", "f1"),
        lr=1e-5,
        batch_size=32,
        labels=_BINARY_LABELS,
        text_columns=("question1", "question2"),
        label_column="is_duplicate",
        label_aliases=("not_duplicate", "duplicate"),
        headerless_columns=("id", "qid1", "qid2", "question1", "question2", "is_duplicate"),
    ),
    TaskSpec(
        name="mnli",
        title="MNLI",
        task_type="classification",
        metrics=("accuracy_matched", "accuracy_mismatched"),
        selection_metrics=("accuracy",),
        lr=1e-5,
        batch_size=32,
        labels=("entailment", "neutral", "contradiction"),
        text_columns=("sentence1", "sentence2"),
        alternative_text_columns=("premise", "hypothesis"),
        label_column="gold_label",
        has_parts=True,
    ),
    TaskSpec(
        name="qnli",
        title="QNLI",
        task_type="classification",
        metrics=("accuracy",),
        selection_metrics=("accuracy",),
        lr=1e-5,
        batch_size=32,
        labels=_ENTAILMENT_LABELS,
        text_columns=("question", "sentence"),
    ),
    TaskSpec(
        name="rte",
        title="RTE",
        task_type="classification",
        metrics=("accuracy",),
        selection_metrics=("accuracy",),
        lr=2e-5,
        batch_size=16,
        labels=_ENTAILMENT_LABELS,
        text_columns=("sentence1", "sentence2"),
    ),
)
_NON_GLUE_TASKS = (
    TaskSpec(
        name="ner",
        title="NER",
        task_type="entity_recognition",
        metrics=_RETRIEVAL_METRICS,
        selection_metrics=("f1",),
        lr=3e-5,
        small_data_epoch_count=_TAGGING_SMALL_DATA_EPOCH_COUNT,
        batch_size=16,
        clip_norm=_NON_GLUE_CLIP_NORM,
    ),
    TaskSpec(
        name="ged",
        title="GED",
        task_type="error_detection",
        metrics=("accuracy", "f05"),
        selection_metrics=("f05",),
        lr=2e-5,
        batch_size=16,
        clip_norm=_NON_GLUE_CLIP_NORM,
        small_data_epoch_count=_TAGGING_SMALL_DATA_EPOCH_COUNT,
        labels=("c", "i"),
        tokenization="text",
    ),
    TaskSpec(
        name="typing",
        title="Typing",
        task_type="entity_typing",
        metrics=_RETRIEVAL_METRICS,
        selection_metrics=("f1",),
        lr=2e-5,
        batch_size=16,
        clip_norm=_NON_GLUE_CLIP_NORM,
    ),
)
TASKS = {task.name: task for task in GENERAL_TASKS + GLUE + _NON_GLUE_TASKS}


def normalize_task_name(name: str) -> str:
    """Lower-case `name` and drop its punctuation: "STS-B" gives "stsb"."""
    return "".join(filter(str.isalnum, name.lower()))


def get_task(name: str) -> TaskSpec:
    """Return the task called `name`, in any case and punctuation, or raise `InputError`."""
    task = TASKS.get(normalize_task_name(name))
    if task is None:
        raise InputError(f"TASK must be one of {', '.join(TASKS)}, not {name}.")
    return task
