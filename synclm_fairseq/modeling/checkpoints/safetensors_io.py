"""Tensors and their JSON metadata in one safetensors file, a format that cannot hold a pickle."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from synclm_fairseq.errors import InputError, summarize_error
from synclm_fairseq.files import write_atomically
from synclm_fairseq.formats import FORMAT_VERSION, check_format_version

_HEADER_KEY = "synclm"


def save_tensors(path: Path, tensors: dict[str, Tensor], header: dict[str, str]) -> None:
    """Write `tensors` and the string metadata `header` to `path`, with the umask's permissions."""
    # safetensors would make the file readable by its owner only.
    path.touch()
    default_mode = path.stat().st_mode
    save_file(tensors, path, header)
    path.chmod(default_mode)


def save_with_metadata(
    path: Path, tensors: dict[str, Tensor], file_type: str, metadata: Mapping[str, Any]
) -> None:
    """Write a safetensors file atomically.

    Args:
        path: The file to write.
        tensors: The tensors, by name.
        file_type: What the file holds. It is stored, and `read_metadata` requires the same string.
        metadata: JSON data, without the reserved keys `format` and `kind`.
    """
    serialized_metadata = json.dumps({"format": FORMAT_VERSION, "kind": file_type, **metadata})
    with write_atomically(path) as temporary_path:
        save_tensors(temporary_path, tensors, {_HEADER_KEY: serialized_metadata})


def read_metadata(path: Path, file_type: str) -> dict[str, Any]:
    """Return the metadata that `save_with_metadata` wrote to `path`, without reading tensors.

    Raises:
        InputError: If the file is damaged, has another `file_type`, or has a newer format version.
    """
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
        metadata = json.loads(header.get(_HEADER_KEY, "{}"))
    except (SafetensorError, ValueError) as error:
        raise InputError(
            f"{path} is damaged, or is not a {file_type}: {summarize_error(error)}"
        ) from None
    if metadata.pop("kind", None) != file_type:
        raise InputError(f"{path} is not a {file_type}.")
    check_format_version(metadata.pop("format"), path)
    return metadata
