"""A detector's weights, read from an export or a checkpoint without fairseq."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from synclm_fairseq.corpus.tokenizers.vocabulary import Vocabulary
from synclm_fairseq.errors import InputError, summarize_error
from synclm_fairseq.files import has_content
from synclm_fairseq.modeling.backends import build_classifier, freeze_model
from synclm_fairseq.modeling.checkpoints import fairseq_import, hugging_face
from synclm_fairseq.modeling.checkpoints.detection_head import (
    HEAD_PARAMETER_NAMES,
    has_detector_labels,
)
from synclm_fairseq.modeling.checkpoints.loading import locate_model
from synclm_fairseq.modeling.checkpoints.pretrained_model import PretrainedModel, hash_weights
from synclm_fairseq.modeling.checkpoints.safe_load import read_checkpoint
from synclm_fairseq.modeling.encoder.classifier import (
    ClassifierConfig,
)
from synclm_fairseq.modeling.encoder.config import EncoderConfig, RuntimeConfig
from synclm_fairseq.modeling.encoder.roberta import POSITION_EMBEDDINGS_KEY
from synclm_fairseq.objectives.projection import LEARNING_RATE_MULTIPLIER
from synclm_fairseq.syntax.corruption.labels import LABEL_NAMES, Label

DETECTOR_DIRECTORY = "detector"  # in the output of `synclm pretrain`
CONFIG_FILE = "config.json"
CHECKPOINT_HEAD_PREFIX = "objectives.detection.classifier."
# Added to each label's bias. Synthetic grammar errors are more frequent than real ones, and real
# misspellings are harder to see than synthetic ones. Chosen on half of REALEC dev, and on 2,500
# sentences of CoLA's training set.
_OFFSETS_BY_LABEL = {Label.CORRECT: 0.0, Label.WORD_CHOICE: 0.0, Label.SPELLING: 1.5}
LOGIT_OFFSETS = tuple(_OFFSETS_BY_LABEL.get(label, -0.75) for label in Label)


@dataclass(frozen=True)
class Detector:
    """An encoder and the linear head of the detection objective.

    Attributes:
        name: The path that it was read from, for messages.
        config: The encoder's sizes and family.
        vocabulary: The tokenizer.
        encoder_weights: fp32 tensors, by their keys in the state dict of a classifier.
        head_weights: `weight` (labels, hidden_size) and `bias` (labels,), in the order of `Label`.
    """

    name: str
    config: EncoderConfig
    vocabulary: Vocabulary
    encoder_weights: dict[str, Tensor]
    head_weights: dict[str, Tensor]

    @classmethod
    def from_model(cls, model: PretrainedModel, head_weights: dict[str, Tensor]) -> "Detector":
        """Combine the encoder of `model` with `head_weights`."""
        encoder_weights = model.select_classifier_weights(_build_classifier_config(model.config))
        return cls(model.name, model.config, model.vocabulary, encoder_weights, head_weights)

    @property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer for plain text, which adds no special tokens."""
        return self.vocabulary.tokenizer

    @property
    def classifier_config(self) -> ClassifierConfig:
        """The architecture of the token classifier."""
        return _build_classifier_config(self.config)

    @property
    def classifier_weights(self) -> dict[str, Tensor]:
        """The weights of the token classifier."""
        head_weights = {f"out_proj.{name}": weight for name, weight in self.head_weights.items()}
        return self.encoder_weights | head_weights

    def compute_checksum(self) -> str:
        """Hash the weights, except for the position embeddings, which an export may round."""
        weights = dict(self.build_classifier(torch.device("cpu"), torch.float32).named_parameters())
        weights.pop(POSITION_EMBEDDINGS_KEY, None)
        return hash_weights(weights)

    def build_classifier(self, device: torch.device, dtype: torch.dtype) -> nn.Module:
        """Return the model in evaluation mode on `device`, with encoder matmuls in `dtype`.

        Raises:
            InputError: If a weight's shape does not match `config` or the number of labels.
        """
        try:
            classifier = build_classifier(
                self.classifier_config, self.classifier_weights, RuntimeConfig(dtype)
            )
        except RuntimeError as error:
            # The first line of `load_state_dict`'s message names no key.
            cause = summarize_error(RuntimeError(str(error).partition("\n")[2]))
            raise InputError(f"{self.name} does not have a detector's weights: {cause}") from error
        return freeze_model(classifier, device, dtype)


def _build_classifier_config(config: EncoderConfig) -> ClassifierConfig:
    return ClassifierConfig(config, len(LABEL_NAMES), has_pooler=False, has_sla_gate=False)


def read_head_weights(checkpoint_path: Path) -> dict[str, Tensor] | None:
    """Return the detection head in `checkpoint_path` with `LOGIT_OFFSETS`, if it has one."""
    state_dict = read_checkpoint(checkpoint_path)["model"]
    if f"{CHECKPOINT_HEAD_PREFIX}weight" not in state_dict:
        return None
    weights = {
        name: state_dict[CHECKPOINT_HEAD_PREFIX + name].float() * LEARNING_RATE_MULTIPLIER
        for name in HEAD_PARAMETER_NAMES
    }
    weights["bias"] += torch.tensor(LOGIT_OFFSETS)
    return weights


def read_export_config(directory: Path) -> dict[str, Any]:
    """Return the config.json of the exported detector in `directory`.

    Raises:
        InputError: If the file is absent or damaged, or does not have the detector's labels.
    """
    config_path = directory / CONFIG_FILE
    if not config_path.is_file():
        raise _make_missing_detector_error(directory)
    try:
        hf_config = json.loads(config_path.read_bytes())
    except ValueError as error:
        raise InputError(f"{config_path} is damaged: {summarize_error(error)}") from error
    if not isinstance(hf_config, dict) or not has_detector_labels(hf_config.get("id2label")):
        raise _make_missing_detector_error(directory)
    return hf_config


def read_export(directory: Path) -> Detector:
    """Read the exported detector in `directory`.

    Raises:
        InputError: If `directory` holds no detector, or one of its files is absent or damaged.
    """
    read_export_config(directory)
    try:
        model = hugging_face.read_model(str(directory))
    except InputError as error:
        raise InputError(
            f"{directory} is damaged. {error} Delete it, and run `synclm pretrain` again."
        ) from error
    assert model.detection_head is not None
    return Detector.from_model(model, model.detection_head)


def load_detector(run_path: Path) -> Detector:
    """Load the detector of a RUN argument.

    Args:
        run_path: The output of `synclm pretrain`, its detector, or a fairseq checkpoint or save
            directory. A run that has not exported its detector yet gives its last checkpoint.

    Raises:
        InputError: If `run_path` does not exist, is damaged, or has no detector.
    """
    run_path = run_path.expanduser()
    if not run_path.exists():
        raise InputError(f"{run_path}: no such run, detector or checkpoint.")
    if (run_path / CONFIG_FILE).exists():
        sibling_directory = run_path.parent / DETECTOR_DIRECTORY
        if run_path.name == "model" and has_content(sibling_directory):
            raise InputError(f"{run_path} is the masked language model. Give {sibling_directory}.")
        return read_export(run_path)
    if has_content(run_path / DETECTOR_DIRECTORY):
        return read_export(run_path / DETECTOR_DIRECTORY)
    checkpoint_path = _find_checkpoint(run_path)
    if checkpoint_path is None or (head_weights := read_head_weights(checkpoint_path)) is None:
        raise _make_missing_detector_error(run_path)
    return Detector.from_model(fairseq_import.read_model(checkpoint_path), head_weights)


def _find_checkpoint(run_path: Path) -> Path | None:
    if run_path.is_file():
        return run_path
    for directory in (run_path / "checkpoints", run_path):
        if any(directory.glob("*.pt")):
            location = locate_model(str(directory))
            return location if isinstance(location, Path) else None
    return None


def _make_missing_detector_error(path: Path) -> InputError:
    return InputError(
        f"{path} has no detector. Train one with `synclm pretrain --objective detection`, and "
        "give its --out."
    )
