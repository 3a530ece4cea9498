"""What a reader returns for one file of a data set."""

from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from synclm_fairseq.finetuning.datasets.task_specs import Example, TaskSpec


class LabelMode(Enum):
    """What a reader does with the labels of a file."""

    DEFINE_TASK = auto()  # they are required, and decide the type of a general task
    REQUIRED = auto()
    OPTIONAL = auto()  # without a label column, or with only placeholders, the file is unlabelled
    IGNORED = auto()


@dataclass(frozen=True)
class DataFile:
    """The contents of one file.

    Attributes:
        path: The file.
        task: The task. With `LabelMode.DEFINE_TASK`, a general task is resolved by the file.
        examples: The examples. Either all or none are labelled.
        columns: The names or positions of the columns that were read, by role, such as "text".
    """

    path: Path
    task: TaskSpec
    examples: list[Example]
    columns: dict[str, list[str]]
