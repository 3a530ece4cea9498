"""Options as dataclass fields. Command-line flags and Hydra keys are derived from them."""

import os
from dataclasses import dataclass, field, fields
from functools import wraps
from typing import Any

from synclm_fairseq.errors import InputError

PRECISION_CHOICES = ("auto", "fp32", "bf16", "fp16")

PathLike = str | os.PathLike[str]


def define_option[T](default: T, help_text: str, *choices: str, alias: str | None = None) -> T:
    """Declare a dataclass field that is also a flag.

    Args:
        default: The default value. Its type is the flag's type.
        help_text: The flag's description in `--help`.
        choices: The allowed values, if the option is an enumeration.
        alias: A second name for the option.
    """
    metadata = {"help": help_text, "one_of": choices or None, "alias": alias}
    return field(default=default, metadata=metadata)


def get_aliases(options_class: Any) -> dict[str, str]:
    """Map each alias declared in the dataclass `options_class` to the name of its field."""
    return {
        alias: option.name
        for option in fields(options_class)
        if (alias := option.metadata.get("alias"))
    }


def accept_aliases[T](options_class: type[T]) -> type[T]:
    """Decorate the dataclass `options_class` so that aliases work as keywords and attributes."""
    aliases = get_aliases(options_class)
    initialize = options_class.__init__

    @wraps(initialize)
    def initialize_with_aliases(self: T, *args: Any, **kwargs: Any) -> None:
        # `dataclasses.replace` passes every field too, so the alias takes precedence.
        for alias in aliases.keys() & kwargs.keys():
            kwargs[aliases[alias]] = kwargs.pop(alias)
        initialize(self, *args, **kwargs)

    options_class.__init__ = initialize_with_aliases  # type: ignore[method-assign, assignment]
    for alias, name in aliases.items():
        setattr(options_class, alias, _make_alias_property(name))
    return options_class


def _make_alias_property(name: str) -> property:
    return property(lambda self: getattr(self, name), lambda self, new: setattr(self, name, new))


def format_flag(name: str) -> str:
    """Return the flag of the option `name`: `max_epoch` gives `--max-epoch`."""
    return "--" + name.replace("_", "-")


def extract_options[T](options_class: type[T], config: Any) -> T:
    """Build the dataclass `options_class` from the same-named attributes of `config`.

    Args:
        options_class: The options to build. Its constructor validates them.
        config: Parsed arguments, or a section of fairseq's configuration. There an alias is an
            attribute of its own, which is None unless the user gave it.
    """
    values = {option.name: getattr(config, option.name) for option in fields(options_class)}  # type: ignore[arg-type]
    for alias, name in get_aliases(options_class).items():
        if (value := getattr(config, alias, None)) is None:
            continue
        if values[name] not in (value, getattr(options_class, name)):
            raise InputError(
                f"{format_flag(name)} {values[name]} contradicts {format_flag(alias)} {value}: "
                "they are the same option. Give one of them."
            )
        values[name] = value
    return options_class(**values)


def validate_option(options: object, is_valid: bool, name: str, rule: str) -> None:
    """Unless `is_valid`, raise `InputError`: the field `name` of `options` must be `rule`."""
    if not is_valid:
        raise InputError(f"{format_flag(name)} must be {rule}, not {getattr(options, name)}.")


@dataclass(frozen=True)
class DeviceOptions:
    """The device and compute dtype of a command that runs a model."""

    precision: str = define_option("auto", "compute dtype of the matmuls", *PRECISION_CHOICES)
    cpu: bool = define_option(False, "use the CPU even where there is a GPU")
