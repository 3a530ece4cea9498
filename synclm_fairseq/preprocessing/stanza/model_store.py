"""Stanza's model directory, into which only verified downloads are moved.

Stanza's own downloader moves a file into place before it checks it, and saves an HTTP error page
as a model.
"""

import hashlib
import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from synclm_fairseq.console import log_message
from synclm_fairseq.errors import InputError, summarize_error

_RESOURCES_FILE = "resources.json"
_MAX_CAUSE_CHARACTERS = 150


class ModelId(NamedTuple):
    """A model in Stanza's resource list, such as `pos` and `combined_charlm`."""

    model_type: str
    name: str


class ModelStore:
    """The models of one language and package in a directory.

    Attributes:
        resources_path: The file of Stanza's resource list.
        resources: Its content.
        language: The language code, with an alias resolved.
        package: The name of the package.
    """

    def __init__(self, directory: Path, language: str, package: str) -> None:
        """Read the resource list in `directory`. Download it if it is missing or is not JSON.

        Args:
            directory: The value of `--stanza-dir`, or Stanza's default.
            language: A language code or its alias.
            package: The value of `--stanza-package`.
        """
        self.resources_path = directory / _RESOURCES_FILE
        self.language = language
        self.package = package
        self._directory = directory
        self._checksums: dict[Path, str] = {}
        self._corrupt_paths: list[Path] = []
        self._is_refreshed = False
        self.resources: dict[str, Any] = {}
        try:
            self.resources = json.loads(self.resources_path.read_bytes())
        except FileNotFoundError:
            self.refresh_resources()
        except ValueError:
            self._corrupt_paths.append(self.resources_path)
            self.refresh_resources()
        self.language = self.resources.get(language, {}).get("alias", language)

    def get_path(self, model_id: ModelId) -> Path:
        """Return the file of `model_id`, which may not exist."""
        return self._directory / self.language / model_id.model_type / f"{model_id.name}.pt"

    def compute_md5(self, path: Path) -> str:
        """Return the checksum of the file `path`, reading it only once."""
        if path not in self._checksums:
            with path.open("rb") as file:
                self._checksums[path] = hashlib.file_digest(file, "md5").hexdigest()
        return self._checksums[path]

    def find_invalid_models(self, model_ids: Sequence[ModelId]) -> list[ModelId]:
        """Return those of `model_ids` that are missing, or differ from their listed checksums."""
        invalid_ids = []
        for model_id in model_ids:
            path = self.get_path(model_id)
            entry = self.resources[self.language][model_id.model_type][model_id.name]
            if not path.exists():
                invalid_ids.append(model_id)
            elif self.compute_md5(path) not in (entry["md5"], entry.get("alternate_md5")):
                invalid_ids.append(model_id)
                self._corrupt_paths.append(path)
        return invalid_ids

    def refresh_resources(self) -> None:
        """Download the current resource list. It is done once, and never over a user's own."""
        from stanza.resources import common

        is_custom_list = self.resources and "url" not in self.resources
        if self._is_refreshed or is_custom_list:
            return
        with self._stage_download() as staging_directory:
            log_message(f"Downloading Stanza's list of models to {self._directory}")
            common.download_resources_json(str(staging_directory), common.DEFAULT_RESOURCES_URL)
            staged_path = staging_directory / _RESOURCES_FILE
            resources = json.loads(staged_path.read_bytes())
            staged_path.replace(self.resources_path)
        self.resources = resources
        self._is_refreshed = True

    def download_models(self, model_ids: Sequence[ModelId]) -> None:
        """Download the invalid ones of `model_ids`. A file that is in the way is renamed."""
        from stanza.resources import common

        self._corrupt_paths.clear()
        for model_id in self.find_invalid_models(model_ids):
            path = self.get_path(model_id)
            log_message(f"Downloading Stanza's model {path}")
            with self._stage_download() as staging_directory:
                if "url" not in self.resources and common.DEFAULT_MODEL_URL == "default":
                    raise ValueError(f"{_RESOURCES_FILE} has no url")
                # This raises ValueError unless the download has a listed checksum.
                common.download_models(
                    [list(model_id)], self.resources, self.language, str(staging_directory)
                )
                if path.exists():  # it may be a model that the user has trained
                    backup_path = path.with_suffix(f".{self._checksums.pop(path)}.bak")
                    log_message(f"{path} had another checksum. It is now {backup_path.name}.")
                    path.replace(backup_path)
                    self._corrupt_paths.remove(path)
                path.parent.mkdir(parents=True, exist_ok=True)
                (staging_directory / path.relative_to(self._directory)).replace(path)

    @contextmanager
    def _stage_download(self) -> Iterator[Path]:
        """Yield a temporary directory, and report any failure in the block as `InputError`."""
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".partial.", dir=self._directory) as name:
                yield Path(name)
        except Exception as error:  # requests, httpx and huggingface_hub share no exception class
            state = f"are not in {self._directory}"
            if self._corrupt_paths:
                state = f"have a corrupt or modified file, {self._corrupt_paths[0]}"
            raise InputError(
                f"Stanza's models for {self.language!r} {state}, and could not be downloaded: "
                f"{summarize_error(error)[:_MAX_CAUSE_CHARACTERS]}. On a machine with network "
                f"access, run stanza.download({self.language!r}, package={self.package!r}, "
                "model_dir=DIR) and give --stanza-dir DIR."
            ) from error
