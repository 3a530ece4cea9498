"""A fine-tuned model: its file and its predictions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from synclm_fairseq.batching import batch_by_length
from synclm_fairseq.console import create_progress_bar
from synclm_fairseq.corpus.tokenizers.vocabulary import Vocabulary
from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.datasets.task_specs import Answer, Example, TaskSpec
from synclm_fairseq.finetuning.examples import EncodedExamples
from synclm_fairseq.finetuning.task_types.base import Logits
from synclm_fairseq.finetuning.task_types.candidates import DEFAULT_THRESHOLD, Candidates
from synclm_fairseq.finetuning.task_types.registry import get_task_type
from synclm_fairseq.modeling.backends import build_classifier, freeze_model
from synclm_fairseq.modeling.checkpoints.loading import FINETUNED_FILE
from synclm_fairseq.modeling.checkpoints.safetensors_io import read_metadata, save_with_metadata
from synclm_fairseq.modeling.encoder.classifier import ClassifierConfig
from synclm_fairseq.modeling.encoder.config import RuntimeConfig
from synclm_fairseq.modeling.inference.base import BATCH_TOKENS
from synclm_fairseq.modeling.tensors import to_tensors

_FILE_TYPE = "fine-tuned model"  # stored in the file's metadata


class StanzaSettings(TypedDict):
    """The values of Stanza's options during fine-tuning. The keys are stored."""

    lang: str
    stanza_package: str
    stanza_dir: str


class TrialRank(NamedTuple):
    """Orders trials. The name breaks a tie, so the best does not depend on which finished first."""

    validation_score: float
    trial_name: str


@dataclass(frozen=True)
class FinetunedModel:
    """The contents of `finetuned.safetensors`.

    Attributes:
        task: The task.
        labels: The names of the head's outputs.
        config: The configuration of the encoder and the head.
        vocabulary: The tokenizer.
        weights: The state dict of a `Classifier`.
        sla_threshold: The maximum tree distance of local attention, if the model has SLA.
        stanza_settings: The parser that SLA was trained with.
        trial_name: The trial that trained the model.
        validation_score: That trial's best validation score.
        best_threshold: The threshold with the best validation score, if one is known.
    """

    task: TaskSpec
    labels: list[str]
    config: ClassifierConfig
    vocabulary: Vocabulary
    weights: dict[str, Tensor]
    sla_threshold: int
    stanza_settings: StanzaSettings
    trial_name: str
    validation_score: float
    best_threshold: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the file's metadata, which is everything except the weights."""
        return {
            "labels": self.labels,
            "threshold": self.sla_threshold,
            "parser": self.stanza_settings,
            "trial": self.trial_name,
            "validation": self.validation_score,
            "best_threshold": self.best_threshold,
            **self.task.to_dict(),
            "layout": self.config.to_dict(),
            "vocabulary": self.vocabulary.to_dict(),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], weights: dict[str, Tensor]) -> "FinetunedModel":
        """Build a model from `stored`, the result of `to_dict`, and its `weights`."""
        return cls(
            task=TaskSpec.from_dict(stored),
            labels=stored["labels"],
            config=ClassifierConfig.from_dict(stored["layout"]),
            vocabulary=Vocabulary.from_dict(stored["vocabulary"]),
            weights=weights,
            sla_threshold=stored["threshold"],
            stanza_settings=stored["parser"],
            trial_name=stored["trial"],
            validation_score=stored["validation"],
            best_threshold=stored.get("best_threshold"),
        )

    def save(self, run_directory: Path) -> None:
        """Write the model's file into `run_directory`, atomically."""
        save_with_metadata(run_directory / FINETUNED_FILE, self.weights, _FILE_TYPE, self.to_dict())

    @classmethod
    def load(cls, run_path: Path) -> "FinetunedModel":
        """Read the model at `run_path`, which is a run's directory or the model's file.

        Raises:
            InputError: If the file is absent, damaged or too new, or lacks a weight.
        """
        path = run_path if run_path.is_file() else run_path / FINETUNED_FILE
        if not path.exists():
            raise InputError(
                f"{run_path} contains no fine-tuned model. Give the --out of a `synclm finetune` "
                "that has finished a trial."
            )
        model = cls.from_dict(read_metadata(path, _FILE_TYPE), load_file(path))
        try:
            build_classifier(model.config, model.weights, RuntimeConfig())  # copies no weight
        except InputError as error:
            raise InputError(
                f"{path} is damaged. {error} Restore the file, or fine-tune again with --overwrite."
            ) from None
        return model

    def build_classifier(self, device: torch.device, dtype: torch.dtype) -> nn.Module:
        """Return the frozen model on `device`, with its matmuls in `dtype`."""
        classifier = build_classifier(self.config, self.weights, RuntimeConfig(dtype))
        return freeze_model(classifier, device, dtype)

    def compute_logits(
        self, encoded: EncodedExamples, device: torch.device, dtype: torch.dtype
    ) -> Logits:
        """Return fp32 logits (rows, num_labels) of `encoded`, computed in `dtype` on `device`."""
        classifier = self.build_classifier(device, dtype)
        logits = torch.empty(encoded.row_count, len(self.labels), device=device)
        for row_indices, rows in iterate_logits(classifier, encoded, self.sla_threshold, device):
            logits[row_indices] = rows
        return logits.cpu().numpy()

    def compute_candidates(
        self, encoded: EncodedExamples, device: torch.device, dtype: torch.dtype
    ) -> Candidates:
        """Like `compute_logits`, but keep only what decoding needs of each batch."""
        classifier = self.build_classifier(device, dtype)
        task_type = get_task_type(self.task)
        candidates = task_type.allocate_candidates(encoded.row_count, len(self.labels), device)
        for row_indices, rows in iterate_logits(classifier, encoded, self.sla_threshold, device):
            candidates.store_rows(row_indices, task_type.select_candidates(rows))
        return Candidates(candidates.label_indices.cpu(), candidates.scores.cpu())

    def predict_answers(
        self,
        examples: Sequence[Example],
        encoded: EncodedExamples,
        device: torch.device,
        dtype: torch.dtype,
    ) -> list[Answer]:
        """Predict each of `examples` from its `encoded` form, computing in `dtype` on `device`."""
        candidates = self.compute_candidates(encoded, device, dtype)
        return get_task_type(self.task).decode_candidates(
            candidates, self.labels, examples, DEFAULT_THRESHOLD
        )


def iterate_logits(
    classifier: nn.Module, encoded: EncodedExamples, sla_threshold: int, device: torch.device
) -> Iterator[tuple[Tensor, Tensor]]:
    """Run `classifier` on `device`, and yield each batch's row indices in `encoded` and its logits.

    `classifier` is already on `device`, in evaluation mode. `sla_threshold` is the maximum tree
    distance of local attention, if `encoded` has trees.
    """
    with create_progress_bar("Predicting", "examples", len(encoded.lengths)) as progress_bar:
        for sequence_indices in batch_by_length(encoded.lengths, BATCH_TOKENS[device.type]):
            batch = to_tensors(encoded.build_batch(sequence_indices, sla_threshold), device)
            with torch.no_grad():
                logits = classifier(batch)
            yield batch["row_indices"], logits
            progress_bar.update(len(sequence_indices))


def read_saved_rank(run_directory: Path) -> TrialRank | None:
    """Return the rank of the model in `run_directory`, if any, without loading its weights."""
    path = run_directory / FINETUNED_FILE
    if not path.exists():
        return None
    stored = read_metadata(path, _FILE_TYPE)
    return TrialRank(stored["validation"], stored["trial"])
