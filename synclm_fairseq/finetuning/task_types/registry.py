"""The class of each task type. A `TaskSpec` holds only the key, so that it imports no torch."""

from synclm_fairseq.finetuning.datasets.task_specs import TaskSpec
from synclm_fairseq.finetuning.task_types.base import TaskType
from synclm_fairseq.finetuning.task_types.multi_label import EntityTyping, MultiLabelClassification
from synclm_fairseq.finetuning.task_types.sequence_level import Classification, Regression
from synclm_fairseq.finetuning.task_types.word_level import (
    EntityRecognition,
    ErrorDetection,
    WordTagging,
)

TASK_TYPES: dict[str, type[TaskType]] = {
    "classification": Classification,
    "multi_label_classification": MultiLabelClassification,
    "regression": Regression,
    "word_tagging": WordTagging,
    "entity_recognition": EntityRecognition,
    "error_detection": ErrorDetection,
    "entity_typing": EntityTyping,
}


def get_task_type(task: TaskSpec) -> TaskType:
    """Return the implementation of `task.task_type`, bound to `task`."""
    return TASK_TYPES[task.task_type](task)
