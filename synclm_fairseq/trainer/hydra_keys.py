"""One message for an unknown key or an invalid value in a configuration of fairseq-hydra-train."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from difflib import get_close_matches
from typing import Any

from fairseq.dataclass.configs import FairseqConfig
from fairseq.dataclass.initialize import add_defaults
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.models.roberta import RobertaModel, base_architecture
from omegaconf import OmegaConf
from omegaconf.errors import ConfigKeyError, ValidationError

from synclm_fairseq.errors import InputError, summarize_error


def _make_key_error(section_name: str, key: str, known_keys: Iterable[str]) -> InputError:
    prefix = f"{section_name}." if section_name else ""
    matches = get_close_matches(key, list(known_keys), n=1)
    suggestion = f" Did you mean {prefix}{matches[0]}?" if matches else ""
    return InputError(f"The Hydra key {prefix}{key} is unknown.{suggestion}")


def _validate_keys(section_name: str, section: Iterable[str], known_keys: set[str]) -> None:
    for key in section:
        if key not in known_keys:
            raise _make_key_error(section_name, key, known_keys)


def _list_roberta_keys() -> set[str]:
    """RoBERTa has no dataclass, so fairseq would ignore an unknown key of its section."""
    parser = ArgumentParser()
    RobertaModel.add_args(parser)
    arguments = Namespace(**vars(parser.parse_args([])), _name=None, arch=None)
    base_architecture(arguments)
    return set(vars(arguments))


def _find_unmerged_section(fairseq_config: Any, key: str) -> str:
    """Return the first section with `key` that `add_defaults` has not given its dataclass."""
    for name, section in fairseq_config.items_ex(resolve=False):
        is_unmerged = OmegaConf.is_dict(section) and not is_dataclass(OmegaConf.get_type(section))
        if is_unmerged and key in section:
            return name
    return ""


def add_validated_defaults(fairseq_config: Any) -> None:
    """Replace fairseq's `add_defaults`, which merges `fairseq_config` into each dataclass.

    Raises:
        InputError: If a key is unknown, or a value has the wrong type.
    """
    sections = {section.name: section.type for section in fields(FairseqConfig)}
    _validate_keys("", fairseq_config, set(sections))
    for name, section_class in sections.items():
        if is_dataclass(section_class):
            known_keys = {option.name for option in fields(section_class)}
            _validate_keys(name, fairseq_config[name], known_keys)
    model_section = fairseq_config.model
    if (
        OmegaConf.is_dict(model_section)
        and ARCH_MODEL_REGISTRY.get(model_section.get("_name")) is RobertaModel
    ):
        _validate_keys("model", model_section, _list_roberta_keys())
    try:
        add_defaults(fairseq_config)
    except (ConfigKeyError, ValidationError) as error:
        key = str(error.key)
        section_name = _find_unmerged_section(fairseq_config, key)
        if isinstance(error, ConfigKeyError) and error.object_type is not None:
            known_keys = {option.name for option in fields(error.object_type)}
            raise _make_key_error(section_name, key, known_keys) from None
        raise InputError(
            f"The Hydra key {section_name}.{key} is invalid: {summarize_error(error)}"
        ) from None
