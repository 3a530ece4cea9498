"""`synclm finetune` as a function."""

import os
from pathlib import Path
from typing import Literal, overload

from synclm_fairseq.api.keywords import OptionValue, build_options, document_options
from synclm_fairseq.call_context import enter_call
from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.command import FinetuneResult, finetune_model
from synclm_fairseq.finetuning.data_summary import DataSummary, summarize_dataset
from synclm_fairseq.finetuning.options import FinetuneOptions
from synclm_fairseq.finetuning.sweep import FinetuneRequest
from synclm_fairseq.options import PathLike


@overload
def finetune(
    task: str, model: PathLike, data: PathLike, *, dry_run: Literal[True], **options: OptionValue
) -> DataSummary: ...
@overload
def finetune(
    task: str,
    model: PathLike,
    data: PathLike,
    *,
    out: PathLike,
    dry_run: Literal[False] = False,
    **options: OptionValue,
) -> FinetuneResult: ...
@document_options(FinetuneOptions)  # type: ignore[misc]
def finetune(
    task: str,
    model: PathLike,
    data: PathLike,
    *,
    out: PathLike | None = None,
    train: PathLike | None = None,
    valid: PathLike | None = None,
    test: PathLike | None = None,
    dry_run: bool = False,
    verbose: bool = False,
    **options: OptionValue,
) -> FinetuneResult | DataSummary:
    """Fine-tune a model on labelled data, score it, and keep the best trial's model.

    The same call resumes an interrupted run.

    Args:
        task: The kind of task, such as "classify", "regress" or "ner", or a preset such as "cola".
        model: The MODEL to start from.
        data: The data set's directory, or one file to split.
        out: The run's directory.
        train: The training file, if its name does not identify it.
        valid: The validation file, likewise.
        test: The test file, likewise.
        dry_run: Return a summary of what is read from `data`, without training.
        verbose: Print progress to standard error.
    """
    if not isinstance(data, str | os.PathLike):
        raise TypeError(f"data must be a file or a directory, not a {type(data).__name__}.")
    if out is None and not dry_run:
        raise InputError("--out is required, except with --dry-run.")
    split_files = {"train": train, "valid": valid, "test": test}
    request = FinetuneRequest(
        task_name=task,
        model_name=os.fspath(model),
        data_path=Path(data),
        explicit_files={split: Path(path) for split, path in split_files.items() if path},
        output_directory=Path(out or ""),
        options=build_options(FinetuneOptions, options),
    )
    with enter_call(verbose=verbose):
        if dry_run:
            return summarize_dataset(request.read_dataset(is_dry_run=True))
        return finetune_model(request)
