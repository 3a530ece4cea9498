"""What transformers reported about a model, kept so that a second load need not import it.

An entry's key covers the model's files, the libraries' versions and this package's source, so a
change to any of them is a cache miss. Deleting the cache is always safe.
"""

import json
import os
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from synclm_fairseq.errors import DiskFullError
from synclm_fairseq.files import hash_file, hash_json, write_text

CACHE_VARIABLE = "SYNCLM_CACHE"
_LIBRARY_NAMES = ("tokenizers", "torch", "transformers")
_SOURCE_PATTERNS = ("corpus/tokenizers/*.py", "modeling/**/*.py")
# The files from which transformers reads a configuration and a tokenizer.
_DESCRIPTION_PATTERNS = (
    "config.json",
    "*token*.json",
    "vocab*",
    "merges*",
    "*.model",
    "*.codes",
)


def _hash_files(directory: Path, patterns: tuple[str, ...]) -> dict[str, str]:
    paths = {path for pattern in patterns for path in directory.glob(pattern) if path.is_file()}
    return {str(path.relative_to(directory)): hash_file(path) for path in sorted(paths)}


@cache
def _hash_implementation() -> str:
    source_hashes = _hash_files(Path(__file__).parents[2], _SOURCE_PATTERNS)
    return hash_json([source_hashes, [version(name) for name in _LIBRARY_NAMES]])


def compute_cache_key(model_directory: Path, weights_checksum: str = "") -> str:
    """Return the key of the configuration and tokenizer in `model_directory`.

    With `weights_checksum`, it is the key of the whole model.
    """
    file_hashes = _hash_files(model_directory, _DESCRIPTION_PATTERNS)
    return hash_json([_hash_implementation(), file_hashes, weights_checksum])


def _get_entry_path(key: str) -> Path:
    cache_directory = os.environ.get(CACHE_VARIABLE) or user_cache_path("synclm")
    return Path(cache_directory, "models", f"{key}.json")


def read_cache_entry(key: str) -> dict[str, Any] | None:
    """Return the entry of `key`, or None if it is absent or damaged."""
    try:
        return json.loads(_get_entry_path(key).read_bytes())
    except (OSError, ValueError):
        return None


def write_cache_entry(key: str, entry: dict[str, Any]) -> None:
    """Store `entry` under `key`. If the cache is not writable, the next load is only slower."""
    with suppress(DiskFullError, OSError):
        write_text(_get_entry_path(key), json.dumps(entry))
