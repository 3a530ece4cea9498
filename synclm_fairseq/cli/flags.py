"""Flags that several commands share."""

from argparse import SUPPRESS, Action, ArgumentParser, Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args

from synclm_fairseq.options import format_flag

CommandOutput = tuple[dict[str, Any], str]  # the object that --json prints, and the plain text
MODEL_HELP = "a Hugging Face name or directory, or a fairseq checkpoint or directory"


def add_command(subparsers: Any, name: str, help_text: str | None) -> ArgumentParser:
    """Add the subcommand `name`, with `--json`, to `subparsers`, and return its parser."""
    parser = subparsers.add_parser(name, help=help_text, description=help_text, allow_abbrev=False)
    # Without SUPPRESS, a nested subcommand's default would overwrite its parent's --json.
    parser.add_argument(
        "--json", action="store_true", default=SUPPRESS, help="print one JSON object"
    )
    parser.set_defaults(parser=parser)  # A usage error then shows this subcommand's usage.
    return parser


class _StoreAliasedOption(Action):
    """Stores a value, unless the option's other spelling has given a different one."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, value: Any, flag: str | None = None
    ) -> None:
        values_by_flag = vars(namespace).setdefault(f"_{self.dest}_by_flag", {})
        values_by_flag[flag] = value
        if len(set(values_by_flag.values())) > 1:
            arguments = [f"{spelling} {given}" for spelling, given in values_by_flag.items()]
            parser.error(
                f"{' contradicts '.join(arguments)}: they are the same option. Give one of them."
            )
        setattr(namespace, self.dest, value)


def add_options(parser: ArgumentParser, options_class: type, *field_names: str) -> None:
    """Add a flag for each field of an options dataclass.

    Args:
        parser: A command's parser.
        options_class: A dataclass whose fields come from `define_option`. An alias becomes a
            second spelling of its flag, which `--help` lists after the documented one.
        field_names: The fields to add. By default, all of them.
    """
    for option in fields(options_class):
        if field_names and option.name not in field_names:
            continue
        help_text = option.metadata["help"]
        spellings = [format_flag(option.name)]
        if alias := option.metadata["alias"]:
            spellings.append(format_flag(alias))
        if option.type is bool:
            parser.add_argument(*spellings, action="store_true", help=help_text)
        elif element_types := get_args(option.type):
            parser.add_argument(
                *spellings, type=element_types[0], nargs="+", default=(), help=help_text
            )
        else:
            if option.default:
                help_text += f" (default: {option.default})"
            parser.add_argument(
                *spellings,
                action=_StoreAliasedOption if alias else "store",
                type=type(option.default),
                default=option.default,
                choices=option.metadata["one_of"],
                help=help_text,
            )


def get_option_values(options_class: type, arguments: Namespace) -> dict[str, Any]:
    """Return the value in `arguments` of each field of `options_class`, as the API's keywords."""
    return {option.name: getattr(arguments, option.name) for option in fields(options_class)}


def accept_fairseq_flags(parser: ArgumentParser) -> None:
    """Collect the flags that `parser` does not know in `training_flags`, for fairseq-train."""
    parser.epilog = "Other flags, such as --cpu, --precision and --lr, go to fairseq-train."
    parser.set_defaults(training_flags=[])


def add_result_directory_flag(parser: ArgumentParser) -> None:
    """Add to `parser` an optional `--out`, the directory of a result store."""
    parser.add_argument(
        "--out", type=Path, metavar="RUN", help="directory that stores the result for a report"
    )


def _add_path_list_flag(
    parser: ArgumentParser, flag: str, metavar: str, help_text: str, *, required: bool = False
) -> None:
    parser.add_argument(
        flag,
        nargs="+",
        action="extend",
        default=[],
        required=required,
        metavar=metavar,
        help=help_text,
    )


def add_corpus_flags(parser: ArgumentParser, *, required: bool = True) -> None:
    """Add `--train` and `--valid` to `parser`. `required` applies to `--train`."""
    train_help = (
        "files, directories or globs: raw text, JSON Lines, Parquet, CoNLL-U or bracketed trees"
    )
    _add_path_list_flag(parser, "--train", "IN", train_help, required=required)
    _add_path_list_flag(parser, "--valid", "IN", "the same, for validation")


def add_treebank_flags(parser: ArgumentParser, metavar: str) -> None:
    """Add `--train`, `--valid` and `--test` to `parser`. `metavar` names their file format."""
    _add_path_list_flag(parser, "--train", metavar, "files or directories", required=True)
    for flag in ("--valid", "--test"):
        _add_path_list_flag(parser, flag, metavar, "by default, a tenth of --train is held out")


def get_treebank_splits(arguments: Namespace) -> dict[str, Any]:
    """Return the paths of each split in `arguments`, as `add_treebank_flags` declares them."""
    return {"train": arguments.train, "valid": arguments.valid, "test": arguments.test}
