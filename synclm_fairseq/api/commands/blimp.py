"""`synclm blimp` as a function."""

import os
from pathlib import Path

from synclm_fairseq.api.keywords import (
    OptionValue,
    build_options,
    convert_optional_path,
    document_options,
)
from synclm_fairseq.call_context import enter_call
from synclm_fairseq.evaluation.blimp import BlimpResult, evaluate_blimp
from synclm_fairseq.evaluation.options import BlimpOptions
from synclm_fairseq.options import PathLike


@document_options(BlimpOptions)
def score_blimp(
    model: PathLike,
    pairs: PathLike,
    *,
    out: PathLike | None = None,
    verbose: bool = False,
    **options: OptionValue,
) -> BlimpResult:
    """Score a masked or causal model, or a detector, on BLiMP or on other minimal pairs.

    Args:
        model: The MODEL to score.
        pairs: A directory or one file of minimal pairs.
        out: A directory that stores the result for `build_report`.
        verbose: Print progress to standard error.
    """
    blimp_options = build_options(BlimpOptions, options)
    with enter_call(verbose=verbose):
        return evaluate_blimp(
            os.fspath(model), Path(pairs), convert_optional_path(out), blimp_options
        )
