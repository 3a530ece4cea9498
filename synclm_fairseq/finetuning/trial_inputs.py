"""The file that a trial's fairseq-train reads. It is deleted when the trial ends."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from synclm_fairseq.arrays import IntArray
from synclm_fairseq.corpus.tokenizers.renumbering import FAIRSEQ_SPECIAL_IDS
from synclm_fairseq.files import write_atomically
from synclm_fairseq.finetuning.datasets.task_specs import Example, TaskSpec
from synclm_fairseq.finetuning.examples import EncodedExamples
from synclm_fairseq.modeling.encoder.classifier import ClassifierConfig
from synclm_fairseq.modeling.encoder.roberta import TOKEN_EMBEDDINGS_KEY
from synclm_fairseq.modeling.tensors import to_tensors

_INPUTS_FILE = "job.pt"


@dataclass(frozen=True)
class TrialInputs:
    """The model and data of a trial.

    Attributes:
        task: The task.
        labels: The names of the head's outputs.
        classifier_config: The configuration of the encoder and the head.
        encoder_weights: The pretrained weights.
        sla_threshold: The maximum tree distance of local attention, if the model has SLA.
        encoded_splits: The "train" and "valid" splits.
        valid_examples: The validation examples, with the gold answers to score against.
        head_weights: Initial weights of the head. The trial samples the others from its seed.
        head_lr_multiplier: The learning rate of the output layer, relative to the encoder's.
        target_mean: The value that was subtracted from the encoded targets of a regression.
        target_std: The value that they were then divided by.
    """

    task: TaskSpec
    labels: list[str]
    classifier_config: ClassifierConfig
    encoder_weights: dict[str, Tensor]
    sla_threshold: int
    encoded_splits: dict[str, EncodedExamples]
    valid_examples: list[Example]
    head_weights: dict[str, Tensor] = field(default_factory=dict)
    head_lr_multiplier: float = 1.0
    target_mean: float = 0.0
    target_std: float = 1.0

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, in types that torch's restricted unpickler accepts."""
        return {
            **self.task.to_dict(),
            "labels": self.labels,
            "layout": self.classifier_config.to_dict(),
            "weights": self.encoder_weights,
            "threshold": self.sla_threshold,
            "examples": {
                split: to_tensors(encoded.to_dict())
                for split, encoded in self.encoded_splits.items()
            },
            "valid_items": [tuple(example) for example in self.valid_examples],
            "head": self.head_weights,
            "head_lr_multiplier": self.head_lr_multiplier,
            "target_mean": self.target_mean,
            "target_std": self.target_std,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "TrialInputs":
        """Build the inputs from `stored`, the result of `to_dict`."""
        encoded_splits = {}
        for split, tensors in stored["examples"].items():
            arrays = {key: tensor.numpy() for key, tensor in tensors.items()}
            encoded_splits[split] = EncodedExamples.from_dict(arrays)
        return cls(
            task=TaskSpec.from_dict(stored),
            labels=stored["labels"],
            classifier_config=ClassifierConfig.from_dict(stored["layout"]),
            encoder_weights=stored["weights"],
            sla_threshold=stored["threshold"],
            encoded_splits=encoded_splits,
            valid_examples=[Example(*values) for values in stored["valid_items"]],
            head_weights=stored.get("head", {}),
            head_lr_multiplier=stored.get("head_lr_multiplier", 1.0),
            target_mean=stored.get("target_mean", 0.0),
            target_std=stored.get("target_std", 1.0),
        )

    def save(self, trial_directory: Path) -> None:
        """Write the inputs into `trial_directory`, atomically."""
        with (
            write_atomically(trial_directory / _INPUTS_FILE) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            torch.save(self.to_dict(), file)

    @classmethod
    def load(cls, trial_directory: Path) -> "TrialInputs":
        """Read the inputs that `save` wrote into `trial_directory`."""
        return cls.from_dict(torch.load(trial_directory / _INPUTS_FILE, weights_only=True))

    def standardize_targets(self) -> "TrialInputs":
        """Return these inputs of a regression, with training targets of mean 0 and variance 1."""
        train_targets = self.encoded_splits["train"].targets.astype(float)
        mean = float(train_targets.mean())
        std = float(train_targets.std()) or 1.0
        encoded_splits = {
            split: replace(encoded, targets=(encoded.targets - mean) / std)
            for split, encoded in self.encoded_splits.items()
        }
        return replace(self, encoded_splits=encoded_splits, target_mean=mean, target_std=std)

    def restore_target_scale(self, trained_weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Rescale the output layer in `trained_weights` to undo `standardize_targets`."""
        return {
            **trained_weights,
            "out_proj.weight": trained_weights["out_proj.weight"] * self.target_std,
            "out_proj.bias": trained_weights["out_proj.bias"] * self.target_std + self.target_mean,
        }

    def _find_used_token_ids(self) -> IntArray:
        tokens = [encoded.tokens for encoded in self.encoded_splits.values()]
        # The special tokens keep their ids, by which the model finds a pair's second text.
        return np.unique(np.concatenate([FAIRSEQ_SPECIAL_IDS, *tokens]))

    def prune_embeddings(self) -> "TrialInputs":
        """Return these inputs with embeddings for only the tokens that occur in the data.

        No other embedding gets a gradient, so AdamW would only decay it. An extra last row of
        ones, which no token uses, records that decay for `restore_embeddings`. The transformers
        backend keeps its whole table.
        """
        if self.classifier_config.encoder.uses_transformers:
            return self
        used_token_ids = self._find_used_token_ids()
        embeddings = self.encoder_weights[TOKEN_EMBEDDINGS_KEY]
        pruned_embeddings = torch.cat([embeddings[used_token_ids], torch.ones_like(embeddings[:1])])
        config = self.classifier_config
        encoder_config = replace(config.encoder, vocabulary_size=len(pruned_embeddings))
        return replace(
            self,
            classifier_config=replace(config, encoder=encoder_config),
            encoder_weights=self.encoder_weights | {TOKEN_EMBEDDINGS_KEY: pruned_embeddings},
            encoded_splits={
                split: replace(encoded, tokens=used_token_ids.searchsorted(encoded.tokens))
                for split, encoded in self.encoded_splits.items()
            },
        )

    def restore_embeddings(self, trained_weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Expand `trained_weights`, trained on `prune_embeddings()`, to the full vocabulary."""
        if self.classifier_config.encoder.uses_transformers:
            return dict(trained_weights)
        trained_embeddings = trained_weights[TOKEN_EMBEDDINGS_KEY]
        decay_factors = trained_embeddings[-1]
        embeddings = self.encoder_weights[TOKEN_EMBEDDINGS_KEY] * decay_factors
        embeddings[self._find_used_token_ids()] = trained_embeddings[:-1]
        return {**trained_weights, TOKEN_EMBEDDINGS_KEY: embeddings}
