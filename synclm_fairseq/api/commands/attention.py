"""`synclm attention` as a function."""

from synclm_fairseq.analysis.attention import command
from synclm_fairseq.analysis.attention.results import AttentionResult
from synclm_fairseq.analysis.options import AttentionOptions
from synclm_fairseq.api.keywords import (
    OptionValue,
    Paths,
    build_options,
    convert_optional_path,
    document_options,
    list_paths,
)
from synclm_fairseq.call_context import enter_call
from synclm_fairseq.options import PathLike


@document_options(AttentionOptions)
def analyze_attention(
    models: Paths, *, out: PathLike | None = None, verbose: bool = False, **options: OptionValue
) -> AttentionResult:
    """Compute word-to-word attention, or measure how much of it follows a treebank's syntax.

    Args:
        models: One MODEL or two.
        out: A .png, .svg or .pdf file for the plot. `plot_attention` returns it as a figure.
        verbose: Print progress to standard error.
    """
    attention_options = build_options(AttentionOptions, options)
    with enter_call(verbose=verbose):
        return command.analyze_attention(
            list_paths(models), convert_optional_path(out), attention_options
        )
