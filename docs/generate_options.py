"""Write docs/options.md from the options dataclasses and the parsers of `synclm`.

python docs/generate_options.py
"""

import re
import shlex
from argparse import SUPPRESS, Action, ArgumentParser, _SubParsersAction
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from synclm_fairseq.cli.main import build_parser
from synclm_fairseq.finetuning.datasets.task_specs import TASKS
from synclm_fairseq.options import format_flag
from synclm_fairseq.pretraining.hyperparameters import add_lr_and_dropout_flags
from synclm_fairseq.syntax.sampling.options import (
    DEFAULT_OBJECTIVE,
    NAMED_OBJECTIVES,
    MaskingOptions,
    ObjectiveOptions,
)
from synclm_fairseq.trainer.optimizer import FusedAdamWConfig
from synclm_fairseq.trainer.options import TaskOptions

PAGE_PATH = Path(__file__).with_name("options.md")
COMMON_FLAGS = ("help", "json")  # INTRODUCTION describes them
MIN_SHARING_COMMANDS = 3  # A flag of fewer commands is repeated in their tables.
LAYER_COUNTS = (6, 12, 24)
OPTION_HEADER = ("Option", "Default", "Description")
REQUIRED = "required"
INTRODUCTION = """\
# Options

`make docs` generates this page from the source. Do not edit it.

Every command takes `--help`, and `--json`, which prints one object with scores as fractions. In
Python and in Hydra, `--max-update` is `max_update`. An empty default means off or unset, unless the
description says otherwise."""
FAIRSEQ_INTRODUCTION = """\
## fairseq-train

`--task syntax_masked_lm --criterion synclm` adds these to fairseq's own flags, and
`synclm pretrain` passes them on. [Pre-training](training.md) has the defaults that it changes."""


class OptionRow(NamedTuple):
    """A table row. `name` is the flag or the positional argument; the others are Markdown."""

    name: str
    syntax: str
    default: str
    description: str


def format_default(value: Any) -> str:
    """Return `value` as code, or an empty string if it means off or unset."""
    is_unset = value is False or value in (None, SUPPRESS, "", (), [])
    return "" if is_unset else f"`{value}`"


def format_description(help_text: str, choices: Sequence[str] | None) -> str:
    """Return `help_text` as a table cell that names all `choices`."""
    text = help_text.replace("|", r"\|")
    if choices and not all(re.search(rf"\b{choice}\b", text) for choice in choices):
        text += f". One of {', '.join(f'`{choice}`' for choice in choices)}."
    return text


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a Markdown table of `header` and `rows`."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def format_options(rows: Sequence[OptionRow]) -> str:
    """Return a Markdown table of the options in `rows`."""
    return format_table(OPTION_HEADER, [row[1:] for row in rows])


def describe_action(action: Action) -> OptionRow:
    """Return the row of the argparse argument `action`."""
    metavar = str(action.metavar or "").replace("|", r"\|")
    first_name, *aliases = action.option_strings or [metavar or action.dest]
    syntax = f"{first_name} {metavar}".strip() if action.option_strings else first_name
    syntax += "..." if action.nargs in ("+", "*") else ""
    help_text = (action.help or "") % vars(action)
    return OptionRow(
        first_name,
        ", ".join(f"`{spelling}`" for spelling in (syntax, *aliases)),
        REQUIRED if action.required else format_default(action.default),
        format_description(
            help_text.removesuffix(f" (default: {action.default})"), list(action.choices or ())
        ),
    )


def describe_fields(*options_classes: Any) -> list[OptionRow]:
    """Return a row for each field of `options_classes` that has a help text."""
    rows = []
    for options_class in options_classes:
        for option in fields(options_class):
            if "help" not in option.metadata:
                continue
            names = filter(None, (option.name, option.metadata.get("alias")))
            syntax = ", ".join(f"`{format_flag(name)}`" for name in names)
            description = format_description(option.metadata["help"], option.metadata.get("one_of"))
            rows.append(OptionRow(option.name, syntax, format_default(option.default), description))
    return rows


def find_commands(parser: ArgumentParser) -> Iterator[ArgumentParser]:
    """Yield the parser of each command under `parser` that has no subcommands."""
    groups = [action for action in parser._actions if isinstance(action, _SubParsersAction)]
    if not groups:
        yield parser
    for group in groups:
        for subparser in group.choices.values():
            yield from find_commands(subparser)


def format_commands() -> Iterator[str]:
    """Yield the paragraphs of each command, then a table of the flags that commands share."""
    rows_by_parser = {
        parser: [describe_action(item) for item in parser._actions if item.dest not in COMMON_FLAGS]
        for parser in find_commands(build_parser())
    }
    commands_by_row = defaultdict(list)
    for parser, rows in rows_by_parser.items():
        for row in rows:
            if row.name.startswith("-") and row.default != REQUIRED:
                commands_by_row[row].append(f"`{parser.prog.removeprefix('synclm ')}`")
    shared_rows = {
        row: commands
        for row, commands in sorted(commands_by_row.items())
        if len(commands) >= MIN_SHARING_COMMANDS
    }
    for parser, rows in rows_by_parser.items():
        yield f"## {parser.prog}"
        yield " ".join(filter(None, (parser.description, parser.epilog)))
        yield format_options([row for row in rows if row not in shared_rows])
        if shared_flags := [f"`{row.name}`" for row in rows if row in shared_rows]:
            yield f"[Shared options](#shared-options): {', '.join(shared_flags)}."
    yield "## Shared options"
    yield format_table(
        (*OPTION_HEADER, "Commands"),
        [(*row[1:], ", ".join(commands)) for row, commands in shared_rows.items()],
    )


def format_named_objectives() -> str:
    """Return a table of the weights and hyperparameters that each `--objective` sets."""
    rows = []
    for name in NAMED_OBJECTIVES:
        weights = ObjectiveOptions.named(name).weights
        resolved_name = DEFAULT_OBJECTIVE if name == "default" else name
        flag_lists = [add_lr_and_dropout_flags([], resolved_name, count) for count in LAYER_COUNTS]
        learning_rates = [flags[flags.index("--lr") + 1] for flags in flag_lists]
        other_flags = shlex.join(flag_lists[0]).replace(f"--lr {learning_rates[0]}", "").strip()
        rows.append(
            (
                f"`{name}`",
                ", ".join(f"{objective} {weight:g}" for objective, weight in weights.items()),
                ", ".join(dict.fromkeys(learning_rates)),
                format_default(other_flags),
            )
        )
    rate_title = f"Learning rate at {', '.join(map(str, LAYER_COUNTS))} layers"
    return format_table(("`--objective`", "Weights beside MLM's", rate_title, "Also sets"), rows)


def format_tasks() -> str:
    """Return a table of each fine-tuning task's default hyperparameters and metrics."""
    header = ("TASK", "Learning rate", "Batch size", "Gradient clipping", "Model selection")
    rows = [
        (
            f"`{task.name}`",
            f"{task.lr:g}",
            str(task.batch_size),
            f"{task.clip_norm:g}" if task.clip_norm else "none",
            "[By its data](finetuning.md#tasks)"
            if task.is_general
            else ", ".join(f"`{metric}`" for metric in task.selection_metrics),
        )
        for task in TASKS.values()
    ]
    return format_table(header, rows)


def generate_page() -> str:
    """Return the text of docs/options.md."""
    paragraphs = [
        INTRODUCTION,
        *format_commands(),
        FAIRSEQ_INTRODUCTION,
        "### Task",
        format_options(describe_fields(TaskOptions, MaskingOptions)),
        "### Criterion",
        format_options(describe_fields(ObjectiveOptions)),
        "### Optimizer",
        "These are the options of `--optimizer fused_adamw`.",
        format_options(describe_fields(FusedAdamWConfig)),
        "## Named objectives",
        "`synclm pretrain --objective` sets these weights, and the others to 0.",
        format_named_objectives(),
        "## Fine-tuning tasks",
        "These apply to the [plain schedule](finetuning.md#small-training-sets). Two metrics are "
        "averaged.",
        format_tasks(),
    ]
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    PAGE_PATH.write_text(generate_page(), "utf-8")
