"""Train Hewitt and Manning's structural probes on every layer of a model."""

__lazy_modules__ = ["synclm_fairseq.console"]  # `synclm --help` does not need it.

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from typing import TYPE_CHECKING

from synclm_fairseq import api
from synclm_fairseq.analysis.options import ProbeOptions
from synclm_fairseq.cli.flags import (
    MODEL_HELP,
    CommandOutput,
    add_options,
    add_result_directory_flag,
    add_treebank_flags,
    get_option_values,
    get_treebank_splits,
)
from synclm_fairseq.console import format_percent, format_table, strip_control_characters

if TYPE_CHECKING:
    from synclm_fairseq.analysis.probe.results import (
        ArcGroupScore,
        ModelProbeResult,
        ProbeDetails,
        ProbeScores,
    )

_MAX_ARC_GROUP_ROWS = 15


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `synclm probe` to `parser`."""
    parser.add_argument("models", nargs="+", metavar="MODEL", help=MODEL_HELP)
    add_treebank_flags(parser, "CONLLU")
    add_result_directory_flag(parser)
    add_options(parser, ProbeOptions)


def run_command(arguments: Namespace) -> CommandOutput:
    """Probe the models in `arguments`, and return the `--json` object and the text."""
    options = get_treebank_splits(arguments) | get_option_values(ProbeOptions, arguments)
    result = api.train_probe(arguments.models, out=arguments.out, **options)
    sections = [_format_model_result(model, result.train_sentence_count) for model in result.models]
    return result.to_dict(), "\n\n\n".join(sections)


def _format_score_cells(scores: "ProbeScores") -> list[str]:
    return [format_percent(score) for score in (scores.uuas, scores.spearman, scores.root_accuracy)]


def _format_layer_table(details: "ProbeDetails") -> str:
    rows = [["linear baseline", "", *_format_score_cells(details.chain_baseline)]]
    for scores in details.layer_scores:
        label = str(scores.layer)
        if scores.layer == 0:
            label += " (embeddings)"
        if scores.layer == details.best_layer:
            label += " (chosen)"
        valid_cell = format_percent(scores.valid_uuas)
        rows.append([label, valid_cell, *_format_score_cells(scores.test_scores)])
    return format_table(["Layer", "Valid UUAS", "UUAS", "Spearman", "Root"], rows)


def _format_arc_group_table(title: str, group_scores: Mapping[str, "ArcGroupScore"]) -> str:
    rows = [
        [name, f"{score.arc_count:,}", format_percent(score.uuas)]
        for name, score in group_scores.items()
    ]
    return format_table([title, "Arcs", "UUAS"], rows[:_MAX_ARC_GROUP_ROWS])


def _format_model_result(result: "ModelProbeResult", train_sentence_count: int) -> str:
    details = result.details
    uuas, spearman, root_accuracy = _format_score_cells(result.test_scores)
    summary = (
        f"{strip_control_characters(result.model_name)}, layer {details.best_layer}, on the test "
        f"set: UUAS {uuas}, Spearman {spearman}, root accuracy {root_accuracy}"
    )
    sections = [
        _format_layer_table(details),
        _format_arc_group_table("Arc length", details.arc_breakdown.by_length),
        _format_arc_group_table("Relation", details.arc_breakdown.by_relation),
        summary,
    ]
    if not result.is_above_linear_baseline:
        sections.append(
            f"This UUAS is not above the linear baseline's "
            f"{format_percent(details.chain_baseline.uuas)}, which attaches each word to the "
            "previous one, so it is no evidence of syntax. The probe was trained on "
            f"{train_sentence_count:,} sentences: more of them, or a higher --max-epoch, may help."
        )
    return "\n\n".join(sections)
