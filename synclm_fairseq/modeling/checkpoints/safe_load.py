"""Restricted unpickling of fairseq checkpoints, so that loading one cannot execute code."""

import argparse
import collections
import pickle
import re
import typing
import zipfile
from functools import cache
from pathlib import Path
from typing import Any

import omegaconf
import torch

from synclm_compat.legacy_serialization import enable_legacy_loading
from synclm_fairseq.errors import InputError, summarize_error

_STANDARD_LIBRARY_TYPES = (
    argparse.Namespace,
    collections.defaultdict,
    typing.Any,
    bool,
    dict,
    float,
    int,
    list,
    str,
    tuple,
)
_OMEGACONF_TYPES = (
    omegaconf.DictConfig,
    omegaconf.ListConfig,
    omegaconf.base.ContainerMetadata,
    omegaconf.base.Metadata,
    omegaconf.nodes.AnyNode,
    omegaconf.nodes.BooleanNode,
    omegaconf.nodes.FloatNode,
    omegaconf.nodes.IntegerNode,
    omegaconf.nodes.StringNode,
)
_MAX_CAUSE_CHARACTERS = 120


class _MeterPlaceholder:
    """Replaces the training meters that old fairseq checkpoints hold as objects."""


@cache
def register_safe_globals() -> None:
    """Allow `torch.load(weights_only=True)` to build the plain containers that fairseq saves."""
    enable_legacy_loading()
    meter_placeholders = [
        (_MeterPlaceholder, f"{module_name}.{class_name}")
        for module_name in ("fairseq.meters", "fairseq.logging.meters")
        for class_name in ("AverageMeter", "TimeMeter", "StopwatchMeter")
    ]
    safe_globals: list[Any] = [*_STANDARD_LIBRARY_TYPES, *_OMEGACONF_TYPES, *meter_placeholders]
    torch.serialization.add_safe_globals(safe_globals)


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Load the fairseq checkpoint at `path`. Its tensors are memory-mapped if the format allows.

    Raises:
        InputError: If the file is damaged, is not a fairseq checkpoint, or holds an object that
            is not on the allowlist.
    """
    register_safe_globals()
    try:
        checkpoint = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except Exception as error:  # a damaged pickle can raise any exception
        raise InputError(_format_load_error(path, error)) from error
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get("model"), dict):
        raise InputError(
            f"{path} is not a fairseq checkpoint. For a Hugging Face model, give its directory."
        )
    return checkpoint


def _format_load_error(path: Path, error: Exception) -> str:
    message = f"{path} is damaged, or is not a fairseq checkpoint"
    if not isinstance(error, pickle.UnpicklingError):
        return f"{message}: {summarize_error(error)[:_MAX_CAUSE_CHARACTERS]}"
    if match := re.search(r"GLOBAL (\S+)", str(error)):
        return f"{path} holds a pickled {match[1]}, which could run code, so it was not loaded."
    return message  # torch's message would recommend an unrestricted load
