"""Learn a space in which constituents are clusters, parse with it, or score it on entities."""

__lazy_modules__ = ["synclm_fairseq.console"]  # `synclm --help` does not need it.

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from synclm_fairseq import api
from synclm_fairseq.analysis.options import (
    EntityRecallOptions,
    SpaceParseOptions,
    SpaceTrainingOptions,
)
from synclm_fairseq.cli.flags import (
    MODEL_HELP,
    CommandOutput,
    add_command,
    add_options,
    add_treebank_flags,
    get_option_values,
    get_treebank_splits,
)
from synclm_fairseq.console import format_percent, format_table

if TYPE_CHECKING:
    from synclm_fairseq.analysis.constituents.entity_recall import MethodRecall, RecallScore
    from synclm_fairseq.analysis.constituents.training import SpaceTrainingResult

_SPACE_HELP = "the --out of `synclm constituents train`"


def add_arguments(parser: ArgumentParser) -> None:
    """Add the actions `train`, `parse` and `recall` of `synclm constituents` to `parser`."""
    actions = parser.add_subparsers(required=True, dest="action", metavar="ACTION")

    train_parser = add_command(actions, "train", "Learn the space from bracketed trees or CoNLL-U.")
    train_parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    add_treebank_flags(train_parser, "TREES")
    train_parser.add_argument(
        "--out", required=True, type=Path, metavar="SPACE", help="the output directory"
    )
    add_options(train_parser, SpaceTrainingOptions)

    parse_parser = add_command(actions, "parse", "Cluster sentences into trees.")
    parse_parser.add_argument("space", type=Path, metavar="SPACE", help=_SPACE_HELP)
    parse_parser.add_argument(
        "text", metavar="TEXT", help="a sentence, a file with one on each line, or a treebank file"
    )
    parse_parser.add_argument(
        "--out", type=Path, metavar="PICTURE", help="also plot the dendrogram to this file"
    )
    parse_parser.add_argument("--overwrite", action="store_true", help="replace the plot in --out")
    add_options(parse_parser, SpaceParseOptions)

    recall_parser = add_command(
        actions, "recall", "Count the multi-word entities that are clusters."
    )
    recall_parser.add_argument("space", type=Path, metavar="SPACE", help=_SPACE_HELP)
    recall_parser.add_argument(
        "files",
        nargs="+",
        type=Path,
        metavar="NER_FILE",
        help="tagged words, or CoNLL-U with Entity annotation (a file or a directory)",
    )
    add_options(recall_parser, EntityRecallOptions)


def run_command(arguments: Namespace) -> CommandOutput:
    """Run `arguments.action`, and return the `--json` object and the text."""
    action_functions = {"train": _run_train, "parse": _run_parse, "recall": _run_recall}
    return action_functions[arguments.action](arguments)


def _run_train(arguments: Namespace) -> CommandOutput:
    options = get_treebank_splits(arguments) | get_option_values(SpaceTrainingOptions, arguments)
    result = api.train_constituent_space(arguments.model, out=arguments.out, **options)
    return result.to_dict(), _format_training_result(result)


def _run_parse(arguments: Namespace) -> CommandOutput:
    options = get_option_values(SpaceParseOptions, arguments)
    result = api.parse_constituents(
        arguments.space, arguments.text, out=arguments.out, overwrite=arguments.overwrite, **options
    )
    return result.to_dict(), "\n".join(sentence.bracketed_tree for sentence in result.sentences)


def _run_recall(arguments: Namespace) -> CommandOutput:
    options = get_option_values(EntityRecallOptions, arguments)
    result = api.score_entity_recall(arguments.space, arguments.files, **options)
    tables = [
        _format_recall_table(file_name, method_recalls)
        for file_name, method_recalls in result.by_file.items()
    ]
    return result.to_dict(), "\n\n".join(tables)


def _format_method_name(method: str) -> str:
    return method.replace("_", " ")


def _format_training_result(result: "SpaceTrainingResult") -> str:
    rows = []
    for method, scores in result.test_scores.items():
        cells = [format_percent(score) for score in (scores.precision, scores.recall, scores.f1)]
        rows.append([_format_method_name(method), *cells])
    title = f"Brackets of {result.test_sentence_count:,} held-out trees"
    table = format_table([title, "Precision", "Recall", "F1"], rows)
    return f"{table}\n\nThe space is in {result.output_directory}"


def _format_recall_row(label: str, method_scores: Sequence["RecallScore"]) -> list[str]:
    cells = [format_percent(score.recall) for score in method_scores]
    return [label, f"{method_scores[0].entity_count:,}", *cells]


def _format_recall_table(file_name: str, method_recalls: Mapping[str, "MethodRecall"]) -> str:
    """Return a table with a column for each method. All methods have the same entity groups."""
    recalls = list(method_recalls.values())
    rows = [_format_recall_row("All", [recall.overall for recall in recalls])]
    for entity_type in recalls[0].by_type:
        type_scores = [recall.by_type[entity_type] for recall in recalls]
        rows.append(_format_recall_row(entity_type, type_scores))
    for length_group in recalls[0].by_length:
        length_scores = [recall.by_length[length_group] for recall in recalls]
        rows.append(_format_recall_row(f"{length_group} words", length_scores))
    span_count_cells = [f"{recall.mean_span_count:.1f}" for recall in recalls]
    rows.append(["Spans in a sentence", "", *span_count_cells])
    method_headers = [_format_method_name(method) for method in method_recalls]
    return format_table([file_name, "Entities", *method_headers], rows)
