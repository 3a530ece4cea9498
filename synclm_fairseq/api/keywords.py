"""Keyword arguments as a command's options. Dataclasses define their names and types."""

import difflib
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import Field, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any, get_args

from synclm_fairseq.errors import InputError
from synclm_fairseq.options import PathLike, format_flag, get_aliases

type Paths = PathLike | Sequence[PathLike]
type OptionValue = bool | int | float | PathLike | Sequence[int | float | PathLike] | None

# A column or a sheet is a name or a position, so a string option takes an integer too.
_ACCEPTED_TYPES: dict[type, Any] = {int: Integral, float: Real, str: str | os.PathLike | int}


def list_paths(paths: Paths) -> list[str]:
    """Return `paths`, which is one path or several, as a list of strings."""
    if isinstance(paths, str | os.PathLike):
        return [os.fspath(paths)]
    return [os.fspath(path) for path in paths]


def list_split_paths(**paths_by_split: Paths) -> dict[str, list[str]]:
    """Apply `list_paths` to each split of `paths_by_split`. The split `train` must have a path."""
    split_paths = {split: list_paths(paths) for split, paths in paths_by_split.items()}
    if not split_paths["train"]:
        raise InputError("train must name a file or a directory.")
    return split_paths


def convert_optional_path(path: PathLike | None) -> Path | None:
    """Return `path` as a `Path`, unless it is None."""
    return None if path is None else Path(path)


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _convert_scalar(name: str, value: Any, value_type: type) -> Any:
    if value_type is bool:
        is_accepted = isinstance(value, bool)
    else:
        is_accepted = isinstance(value, _ACCEPTED_TYPES[value_type]) and not isinstance(value, bool)
    if not is_accepted:
        raise TypeError(f"{name} must be of type {value_type.__name__}, not {value!r}.")
    return os.fspath(value) if isinstance(value, os.PathLike) else value_type(value)


def _convert_value(option: Field[Any], value: Any) -> Any:
    if element_types := get_args(option.type):
        elements = value if _is_collection(value) else [value]
        return tuple(_convert_scalar(option.name, item, element_types[0]) for item in elements)
    value = _convert_scalar(option.name, value, type(option.default))
    choices = option.metadata["one_of"]
    if choices and value not in (*choices, option.default):
        raise InputError(f"{option.name} must be one of {', '.join(choices)}, not {value!r}.")
    return value


def pop_options[T](options_class: type[T], keywords: dict[str, OptionValue]) -> T:
    """Build the dataclass `options_class` from the `keywords` that it has, and remove those.

    None selects an option's default, and one value stands for a list of one.

    Raises:
        TypeError: If a value has the wrong type, or an option is also given by its alias.
        InputError: If a value is invalid.
    """
    for alias, name in get_aliases(options_class).items():
        if alias in keywords:
            if name in keywords:
                raise TypeError(f"{alias} and {name} are the same option. Give one of them.")
            keywords[name] = keywords.pop(alias)
    values = {
        option.name: _convert_value(option, value)
        for option in fields(options_class)  # type: ignore[arg-type]
        if (value := keywords.pop(option.name, None)) is not None
    }
    return options_class(**values)


def build_options[T](options_class: type[T], keywords: Mapping[str, OptionValue]) -> T:
    """Like `pop_options`, but any of `keywords` that `options_class` lacks is a `TypeError`."""
    remaining_keywords = dict(keywords)
    options = pop_options(options_class, remaining_keywords)
    for name in remaining_keywords:
        known_names = [option.name for option in fields(options_class)]  # type: ignore[arg-type]
        matches = difflib.get_close_matches(name, known_names, n=1)
        hint = f" Did you mean {matches[0]!r}?" if matches else ""
        raise TypeError(f"Unexpected keyword argument {name!r}.{hint}")
    return options


def format_fairseq_flags(keywords: Mapping[str, OptionValue]) -> list[str]:
    """Return `keywords` as arguments of fairseq-train. False and None omit a flag."""
    flags = []
    for name, value in keywords.items():
        if value is None or value is False:
            continue
        flag = format_flag(name)
        if value is True:
            flags.append(flag)
            continue
        elements: Any = value if _is_collection(value) else [value]
        text = ",".join(map(str, elements))
        flags += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
    return flags


def document_options[F: Callable[..., Any]](
    *options_classes: type, accepts_others: bool = False
) -> Callable[[F], F]:
    """Decorate a function that takes `**options`, so that `help` and Jupyter list each option.

    Args:
        options_classes: The dataclasses whose fields the function accepts.
        accepts_others: Whether it accepts further keywords too.
    """

    def add_options(function: F) -> F:
        signature = inspect.signature(function)
        *parameters, variadic_parameter = signature.parameters.values()
        help_lines = []
        for options_class in options_classes:
            for option in fields(options_class):
                kind = inspect.Parameter.KEYWORD_ONLY
                parameters.append(
                    inspect.Parameter(
                        option.name, kind, default=option.default, annotation=option.type
                    )
                )
                help_lines.append(f"    {option.name}: {option.metadata['help']}")
        if accepts_others:
            parameters.append(variadic_parameter)
        vars(function)["__signature__"] = signature.replace(parameters=parameters)
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Options:", *help_lines])
        return function

    return add_options
