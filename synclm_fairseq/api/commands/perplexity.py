"""`synclm perplexity` as a function."""

import os

from synclm_fairseq.api.keywords import (
    OptionValue,
    Paths,
    build_options,
    convert_optional_path,
    document_options,
    list_paths,
)
from synclm_fairseq.call_context import enter_call
from synclm_fairseq.evaluation.options import PerplexityOptions
from synclm_fairseq.evaluation.perplexity import PerplexityResult, evaluate_perplexity
from synclm_fairseq.options import PathLike


@document_options(PerplexityOptions)
def compute_perplexity(
    model: PathLike,
    inputs: Paths,
    *,
    out: PathLike | None = None,
    verbose: bool = False,
    **options: OptionValue,
) -> PerplexityResult:
    """Compute the masked-LM loss on a text.

    Args:
        model: The MODEL to score.
        inputs: Files, directories or globs of raw text or treebanks.
        out: A directory that stores the result for `build_report`.
        verbose: Print progress to standard error.
    """
    perplexity_options = build_options(PerplexityOptions, options)
    with enter_call(verbose=verbose):
        return evaluate_perplexity(
            os.fspath(model), list_paths(inputs), convert_optional_path(out), perplexity_options
        )
