"""The submission files of GLUE's leaderboard."""

from collections.abc import Sequence
from pathlib import Path

from synclm_fairseq.files import write_text
from synclm_fairseq.finetuning.datasets.task_specs import Example, TaskSpec

_SUBMISSION_SUFFIXES = {"": "", "matched": "-m", "mismatched": "-mm"}  # by `Example.part`


def write_submission(
    task: TaskSpec, examples: Sequence[Example], cells: Sequence[str], output_directory: Path
) -> None:
    """Write the leaderboard's file for each part of the test set.

    Args:
        task: A GLUE task.
        examples: The test set.
        cells: The formatted prediction for each example.
        output_directory: The directory of the files.
    """
    cells_by_part: dict[str, list[str]] = {}
    for example, cell in zip(examples, cells, strict=True):
        cells_by_part.setdefault(example.part, []).append(cell)
    for part, part_cells in cells_by_part.items():
        rows = "".join(f"{index}\t{cell}\n" for index, cell in enumerate(part_cells))
        path = output_directory / f"{task.title}{_SUBMISSION_SUFFIXES[part]}.tsv"
        write_text(path, f"index\tprediction\n{rows}")
