"""Fine-tune a classifier, regressor or tagger on your own labels or a benchmark, and score it."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from synclm_fairseq import api
from synclm_fairseq.cli.flags import MODEL_HELP, CommandOutput, add_options, get_option_values
from synclm_fairseq.finetuning.datasets.task_specs import SPLITS, TASKS
from synclm_fairseq.finetuning.options import FinetuneOptions
from synclm_fairseq.training_server import open_training_server

if TYPE_CHECKING:
    from synclm_fairseq.finetuning.command import FinetuneResult
    from synclm_fairseq.finetuning.label_scores import LabelReport
    from synclm_fairseq.finetuning.summary import SettingScores
    from synclm_fairseq.finetuning.threshold import ThresholdChoice

_MAX_TABLE_LABELS = 50
_MAX_MATRIX_LABELS = 20


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("task", metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument(
        "data", type=Path, metavar="DATA", help="the data set's directory, or one file to split"
    )
    parser.add_argument("--out", type=Path, metavar="RUN", help="output directory")
    parser.add_argument(
        "--dry-run", action="store_true", help="show what is read from DATA, and stop"
    )
    for split in SPLITS:
        help_text = f"the {split} file, if its name does not identify it"
        parser.add_argument(f"--{split}", type=Path, metavar="FILE", help=help_text)
    add_options(parser, FinetuneOptions)


def _format_score_table(scores: "SettingScores") -> str:
    from synclm_fairseq.console import format_table
    from synclm_fairseq.evaluation.summary import format_score

    rows = []
    for index, seed in enumerate(scores.seeds):
        cells = [
            format_score(metric, values[index])
            for metric, values in scores.scores_by_metric.items()
        ]
        rows.append([f"seed {seed}", *cells])
    if len(scores.seeds) > 1:
        rows.append(["median", *map(format_score, scores.medians, scores.medians.values())])
    return format_table(["", *scores.medians], rows)


def _format_label_report(report: "LabelReport") -> str:
    from synclm_fairseq.console import format_percent, format_table

    labels = list(report.scores)
    title = "The best model, by label:"
    if len(labels) > _MAX_TABLE_LABELS:
        labels = sorted(labels, key=lambda label: -report.scores[label].support)[:_MAX_TABLE_LABELS]
        title = f"The best model, by the {len(labels)} most frequent labels (--json has all):"
    rows = []
    for label in labels:
        *fractions, support = report.scores[label]
        rows.append([label, *map(format_percent, fractions), f"{support:,}"])
    sections = [f"{title}\n{format_table(['', 'precision', 'recall', 'f1', 'support'], rows)}"]
    if report.confusion and len(labels) <= _MAX_MATRIX_LABELS:
        rows = [
            [gold, *(str(report.confusion.get(gold, {}).get(label, 0)) for label in labels)]
            for gold in labels
        ]
        matrix = format_table(["", *labels], rows)
        sections.append(f"Confusion matrix, gold in rows and predicted in columns:\n{matrix}")
    return "\n\n".join(sections)


def _format_threshold_choice(choice: "ThresholdChoice") -> str:
    from synclm_fairseq.console import format_percent

    return (
        f"The best threshold on the validation set is {choice.threshold:g}, for `synclm predict "
        f"--threshold`. It scores {format_percent(choice.validation_score)} there, and the default "
        f"{format_percent(choice.default_validation_score)}."
    )


def format_result(result: "FinetuneResult") -> str:
    """Return the scores, the pending trials and the output paths of `result` as text."""
    from synclm_fairseq.evaluation.summary import SPLIT_NAMES

    summary = result.summary
    lines = []
    if summary.best is not None:
        split_name = SPLIT_NAMES[summary.split]
        lines.append(f"{summary.dataset_title}, {summary.best.setting}, on the {split_name}:")
        lines.append(_format_score_table(summary.best))
    if summary.label_report is not None:
        lines.append(f"\n{_format_label_report(summary.label_report)}\n")
    if summary.threshold_choice is not None:
        lines.append(_format_threshold_choice(summary.threshold_choice))
    if missing_count := len(summary.missing_trials):
        planned_count = missing_count + summary.finished_trial_count
        lines.append(
            f"{missing_count} of {planned_count} trials are still to run, or running elsewhere."
        )
    if result.model_path is not None:
        lines.append(f"The best model is in {result.model_path}")
    if result.predictions_directory is not None:
        lines.append(f"Test predictions are in {result.predictions_directory}")
    return "\n".join(lines)


def run_command(arguments: Namespace) -> CommandOutput:
    """Fine-tune as the parsed `arguments` specify."""
    if arguments.out is None and not arguments.dry_run:
        arguments.parser.error("--out is required, except with --dry-run")
    inputs = (arguments.task, arguments.model, arguments.data)
    options = get_option_values(FinetuneOptions, arguments)
    options |= {split: getattr(arguments, split) for split in SPLITS}
    if arguments.dry_run:
        data_summary = api.finetune(*inputs, dry_run=True, **options)
        return data_summary.to_dict(), data_summary.format_text()
    with open_training_server():  # its imports run in parallel with those of `api`
        result = api.finetune(*inputs, out=arguments.out, dry_run=False, **options)
    return result.to_dict(), format_result(result)
