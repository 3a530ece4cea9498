"""`synclm pretrain` as a function."""

import os
from collections.abc import Sequence
from pathlib import Path

from synclm_fairseq.api.keywords import (
    OptionValue,
    Paths,
    document_options,
    format_fairseq_flags,
    list_paths,
    pop_options,
)
from synclm_fairseq.call_context import enter_call
from synclm_fairseq.options import PathLike
from synclm_fairseq.preprocessing.options import ParseOptions
from synclm_fairseq.pretraining.options import PretrainOptions

with enter_call():  # These import fairseq, which would configure the caller's logging.
    from synclm_fairseq.pretraining import pipeline
    from synclm_fairseq.pretraining.pipeline import PretrainResult
    from synclm_fairseq.pretraining.request import PretrainRequest


@document_options(PretrainOptions, ParseOptions, accepts_others=True)
def pretrain(
    *,
    init_from: PathLike,
    out: PathLike,
    train: Paths = (),
    valid: Paths = (),
    data: PathLike = "",
    training_flags: Sequence[str] = (),
    verbose: bool = False,
    **options: OptionValue,
) -> PretrainResult:
    """Parse and binarize a corpus, train on it, export the model, and score it before and after.

    The same call resumes an interrupted run. A keyword that is not listed here is a flag of
    fairseq-train, such as `max_update=100`, `lr=1e-4` or `disable_validation=True`.

    Args:
        init_from: The MODEL to start from.
        out: The run's directory.
        train: Files, directories or globs of raw text or treebanks.
        valid: The validation text. By default it is held out from `train`.
        data: The output directory of `binarize`, instead of `train` and `valid`.
        training_flags: Further arguments of fairseq-train, as on its command line.
        verbose: Print progress to standard error.
    """
    pretrain_options = pop_options(PretrainOptions, options)
    parse_options = pop_options(ParseOptions, options)
    # `cpu` is an option of the parser, and applies to the trainer too.
    keyword_flags = format_fairseq_flags(options | {"cpu": parse_options.cpu})
    request = PretrainRequest(
        input_paths={"train": list_paths(train), "valid": list_paths(valid)},
        model_name=os.fspath(init_from),
        output_directory=Path(out),
        training_flags=[*training_flags, *keyword_flags],
        binarized_data=os.fspath(data),
        options=pretrain_options,
        parse_options=parse_options,
    )
    with enter_call(verbose=verbose):
        return pipeline.pretrain(request)
