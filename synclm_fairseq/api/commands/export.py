"""`synclm export` as a function."""

import os
from pathlib import Path
from typing import Literal

from synclm_fairseq.call_context import enter_call
from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.checkpoints import loading
from synclm_fairseq.modeling.checkpoints.export import ExportResult
from synclm_fairseq.options import PathLike


def export_model(
    model: PathLike,
    *,
    out: PathLike,
    to: Literal["hf", "fairseq"] = "hf",
    overwrite: bool = False,
    verbose: bool = False,
) -> ExportResult:
    """Write a checkpoint as an ordinary Hugging Face or fairseq model, and check its logits.

    Args:
        model: A MODEL, or the output directory of `finetune`.
        out: The output directory.
        to: The output format.
        overwrite: Replace an earlier export, and keep the user's edits to it.
        verbose: Print progress to standard error.
    """
    if to not in ("hf", "fairseq"):
        raise InputError(f"to must be one of hf, fairseq, not {to!r}.")
    model_name = os.fspath(model)
    with enter_call(verbose=verbose):
        if not loading.is_finetuned(model_name):
            return loading.export_model(model_name, to, Path(out), overwrite=overwrite)
        from synclm_fairseq.finetuning.export import export_finetuned_model

        return export_finetuned_model(Path(model), to, Path(out), overwrite=overwrite)
