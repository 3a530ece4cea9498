"""The stored constituent space: a projection and its metadata in `space.safetensors`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from safetensors.torch import load_file

from synclm_fairseq.analysis.constituents.projection import ConstituentProjection
from synclm_fairseq.analysis.constituents.spans import BracketScores
from synclm_fairseq.analysis.options import SpaceInferenceOptions
from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.checkpoints.safetensors_io import read_metadata, save_with_metadata
from synclm_fairseq.modeling.inference.base import InferenceModel
from synclm_fairseq.modeling.inference.loading import load_inference_model

SPACE_FILE_NAME = "space.safetensors"
_FORMAT_NAME = "constituent space"  # Stored in the file, to distinguish it from other formats.


@dataclass(frozen=True)
class SpaceMetadata:
    """How a constituent space was trained.

    Attributes:
        model_name: The frozen model's name or path.
        model_checksum: The checksum of that model's weights.
        split_paths: The files or directories given for each split.
        rank: The value of `--rank`.
        max_epoch: The value of `--max-epoch`.
        learning_rate: The value of `--lr`.
        seed: The value of `--seed`.
        library_versions: The versions of Python, this package and its numerical libraries.
        test_scores: The bracket scores of each parsing method on the test split.
    """

    model_name: str
    model_checksum: str
    split_paths: dict[str, list[str]]
    rank: int
    max_epoch: int
    learning_rate: float
    seed: int
    library_versions: dict[str, str]
    test_scores: dict[str, BracketScores]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object that the file's metadata holds."""
        return {
            "model": {"name": self.model_name, "checksum": self.model_checksum},
            "data": self.split_paths,
            "settings": {
                "rank": self.rank,
                "max_epoch": self.max_epoch,
                "lr": self.learning_rate,
                "seed": self.seed,
            },
            "versions": self.library_versions,
            "scores": {method: scores.to_dict() for method, scores in self.test_scores.items()},
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Build the metadata from `stored`, the JSON object in the file's metadata."""
        return cls(
            model_name=stored["model"]["name"],
            model_checksum=stored["model"]["checksum"],
            split_paths=stored["data"],
            rank=stored["settings"]["rank"],
            max_epoch=stored["settings"]["max_epoch"],
            learning_rate=stored["settings"]["lr"],
            seed=stored["settings"]["seed"],
            library_versions=stored["versions"],
            test_scores={
                method: BracketScores.from_dict(scores)
                for method, scores in stored["scores"].items()
            },
        )


@dataclass(frozen=True)
class ConstituentSpace:
    """A trained `projection`, with the `metadata` that identifies its model."""

    projection: ConstituentProjection
    metadata: SpaceMetadata

    def save(self, directory: Path) -> None:
        """Write the space's file into `directory`, atomically."""
        tensors = {
            "mean": self.projection.feature_mean.cpu(),
            "trained": self.projection.trained_weights.cpu(),
            "untrained": self.projection.initial_weights.cpu(),
        }
        path = directory / SPACE_FILE_NAME
        save_with_metadata(path, tensors, _FORMAT_NAME, self.metadata.to_dict())

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a space from `path`, which is its file or its directory.

        Raises:
            InputError: If the file is absent, has another format, or lacks a tensor or a key.
        """
        file_path = path / SPACE_FILE_NAME if path.is_dir() else path
        if not file_path.exists():
            raise InputError(
                f"{path} is not a constituent space. Give the --out of `synclm constituents train`."
            )
        stored_metadata = read_metadata(file_path, _FORMAT_NAME)
        try:
            metadata = SpaceMetadata.from_dict(stored_metadata)
        except KeyError as error:
            raise _make_damaged_file_error(file_path, f"metadata key {error}") from None
        tensors = load_file(file_path)
        try:
            projection = ConstituentProjection(
                feature_mean=tensors["mean"],
                trained_weights=tensors["trained"],
                initial_weights=tensors["untrained"],
            )
        except KeyError as error:
            raise _make_damaged_file_error(file_path, f"tensor {error}") from None
        return cls(projection, metadata)

    def load_model(self, options: SpaceInferenceOptions) -> InferenceModel:
        """Load the space's frozen model, from `options.model` if that is set.

        Raises:
            InputError: If the model cannot be loaded, or its weights' checksum differs.
        """
        try:
            model = load_inference_model(options.model or self.metadata.model_name, options)
        except InputError as error:
            raise InputError(f"{error} If the space's model has moved, give --model.") from None
        if model.checksum != self.metadata.model_checksum:
            raise InputError(
                f"The space was trained on {self.metadata.model_name} with other weights than "
                f"{model.name} has now. Give that model with --model, or train a new space."
            )
        return model


def _make_damaged_file_error(path: Path, missing_entry: str) -> InputError:
    return InputError(
        f"{path} is damaged: the {missing_entry} is missing. "
        "Create it again with `synclm constituents train`."
    )
