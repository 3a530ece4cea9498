"""`synclm demo` as a function."""

import os
from collections.abc import Sequence
from typing import Any

from synclm_fairseq.api.commands.pretrain import pretrain
from synclm_fairseq.api.keywords import document_options
from synclm_fairseq.call_context import enter_call
from synclm_fairseq.options import PathLike
from synclm_fairseq.pretraining.options import (
    DEMO_CORPUS_DIRECTORY,
    DEMO_MODEL,
    DEMO_OUTPUT_DIRECTORY,
    PretrainOptions,
)

with enter_call():  # This imports fairseq, which would configure the caller's logging.
    from synclm_fairseq.pretraining.demo import DemoResult, compare_demo_models


@document_options(PretrainOptions, accepts_others=True)
def run_demo(
    *,
    init_from: PathLike = DEMO_MODEL,
    out: PathLike = DEMO_OUTPUT_DIRECTORY,
    training_flags: Sequence[str] = (),
    verbose: bool = False,
    **options: Any,
) -> DemoResult:
    """Run `pretrain` on the bundled corpus, and compare its two models on held-out sentences.

    Args:
        init_from: The MODEL to start from.
        out: The run's directory.
        training_flags: Further arguments of fairseq-train, as on its command line.
        verbose: Print progress to standard error.
    """
    pretrained = pretrain(
        train=DEMO_CORPUS_DIRECTORY / "train",
        valid=DEMO_CORPUS_DIRECTORY / "valid",
        init_from=init_from,
        out=out,
        training_flags=training_flags,
        verbose=verbose,
        **options,
    )
    use_cpu = bool(options.get("cpu")) or "--cpu" in training_flags
    with enter_call(verbose=verbose):
        comparison = compare_demo_models(os.fspath(init_from), pretrained, cpu=use_cpu)
    return DemoResult(pretrained, comparison)
