"""`synclm probe` as a function."""

from synclm_fairseq.analysis.options import ProbeOptions
from synclm_fairseq.analysis.probe.command import probe_models
from synclm_fairseq.analysis.probe.results import ProbeResult
from synclm_fairseq.api.keywords import (
    OptionValue,
    Paths,
    build_options,
    convert_optional_path,
    document_options,
    list_paths,
    list_split_paths,
)
from synclm_fairseq.call_context import enter_call
from synclm_fairseq.options import PathLike


@document_options(ProbeOptions)
def train_probe(
    models: Paths,
    *,
    train: Paths,
    valid: Paths = (),
    test: Paths = (),
    out: PathLike | None = None,
    verbose: bool = False,
    **options: OptionValue,
) -> ProbeResult:
    """Train Hewitt and Manning's structural probes on the layers of one or several models.

    Args:
        models: One MODEL or several.
        train: CoNLL-U files or directories to train on.
        valid: Those that choose the layer. By default, a tenth of `train` is held out.
        test: Those to score on, likewise.
        out: A directory that stores the result for `build_report`.
        verbose: Print progress to standard error.
    """
    probe_options = build_options(ProbeOptions, options)
    split_paths = list_split_paths(train=train, valid=valid, test=test)
    with enter_call(verbose=verbose):
        return probe_models(
            list_paths(models), split_paths, convert_optional_path(out), probe_options
        )
