"""The exports of a run, RUN/model and RUN/detector, which follow its last checkpoint.

An export is identified by the checksum of its weights, never by file times. `exports.json` lists
the checksums of the run's exports, so that an outdated export is distinguished from another model.
"""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from synclm_fairseq.console import log_command, log_message
from synclm_fairseq.detection.detector import load_detector
from synclm_fairseq.detection.export import export_detector
from synclm_fairseq.errors import InputError, summarize_error
from synclm_fairseq.files import has_content, restore_directory, write_text
from synclm_fairseq.modeling.checkpoints.export import adopt_export
from synclm_fairseq.modeling.checkpoints.loading import export_model, load_model
from synclm_fairseq.modeling.checkpoints.pretrained_model import hash_weights
from synclm_fairseq.modeling.encoder.roberta import POSITION_EMBEDDINGS_KEY
from synclm_fairseq.pretraining.request import PretrainRequest

EXPORTS_FILE = "exports.json"


def _hash_model(path: Path) -> str:
    """Hash the weights in `path`, except for the position embeddings, which an export rounds."""
    weights = load_model(str(path)).weights
    return hash_weights({key: weights[key] for key in weights if key != POSITION_EMBEDDINGS_KEY})


def _hash_detector(path: Path) -> str:
    return load_detector(path).compute_checksum()


class RunExports:
    """The exports of a run. The caller holds the lock of the run's directory.

    Args:
        request: Gives the paths of the checkpoint and of the exports.
        has_detector: Whether the run has the detection objective.
    """

    def __init__(self, request: PretrainRequest, *, has_detector: bool) -> None:
        self._request = request
        self._record_path = request.output_directory / EXPORTS_FILE
        # Each function accepts both the checkpoint and the export.
        self._hash_functions: dict[Path, Callable[[Path], str]] = {
            request.model_directory: _hash_model
        }
        if has_detector:
            self._hash_functions[request.detector_directory] = _hash_detector

    def validate(self) -> None:
        """Record the current exports. Call it before training changes the checkpoint.

        Raises:
            InputError: If an export's directory holds anything but a model of this run.
        """
        for directory in self._hash_functions:
            self._check_export(directory)

    def update(self, card_sections: Sequence[str] = ()) -> None:
        """Write each export that is absent or outdated. A current one is never modified.

        Args:
            card_sections: Results of `format_section`, to append to each card.

        Raises:
            InputError: As `validate` does, or if an export fails its check.
        """
        checkpoint_path = self._request.checkpoint_path
        for directory, hash_function in self._hash_functions.items():
            if self._check_export(directory):
                continue
            if has_content(directory):
                log_message(f"The checkpoint has changed, so {directory} is replaced.")
                adopt_export(directory)
            if directory == self._request.model_directory:
                self._export_model(card_sections)
            else:
                log_message(f"Exporting the detector to {directory}")
                export_detector(checkpoint_path, directory, card_sections)
            self._record_checksum(directory, hash_function(checkpoint_path))

    def _export_model(self, card_sections: Sequence[str]) -> None:
        checkpoint_path = self._request.checkpoint_path
        directory = self._request.model_directory
        flags = ["--overwrite"] if has_content(directory) else []
        log_command("synclm", "export", checkpoint_path, "--to", "hf", "--out", directory, *flags)
        export_model(
            str(checkpoint_path), "hf", directory, overwrite=True, card_sections=card_sections
        )

    def _check_export(self, directory: Path) -> bool:
        """Return whether `directory` matches the checkpoint, and record it if so."""
        restore_directory(directory.resolve())
        if not has_content(directory):
            return False
        checkpoint_path = self._request.checkpoint_path
        if not checkpoint_path.exists():
            raise InputError(f"{directory} already exists. Move it away, or choose another --out.")
        hash_function = self._hash_functions[directory]
        message = f"{directory} is not an export of this run. Move it away, and run again."
        try:
            checksum = hash_function(directory)
        except InputError as error:
            raise InputError(message) from error
        if checksum == hash_function(checkpoint_path):
            self._record_checksum(directory, checksum)
            return True
        if checksum != self._read_checksums().get(directory.name):
            raise InputError(message)
        return False

    def _read_checksums(self) -> dict[str, str]:
        if not self._record_path.exists():
            return {}
        try:
            return dict(json.loads(self._record_path.read_bytes()))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{self._record_path} is damaged: {summarize_error(error)}. Delete it."
            ) from None

    def _record_checksum(self, directory: Path, checksum: str) -> None:
        checksums = self._read_checksums()
        if checksums.get(directory.name) != checksum:
            write_text(self._record_path, json.dumps(checksums | {directory.name: checksum}))
