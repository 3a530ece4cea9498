"""The fairseq task of `synclm finetune`, which writes a trial's inputs and reads its outputs."""

import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.tasks import register_task
from omegaconf import MISSING
from torch import Tensor

from synclm_fairseq import hardware
from synclm_fairseq.evaluation.metrics import compute_scores
from synclm_fairseq.finetuning.scoring import compute_validation_score
from synclm_fairseq.finetuning.task_types.candidates import DEFAULT_THRESHOLD
from synclm_fairseq.finetuning.task_types.registry import get_task_type
from synclm_fairseq.finetuning.trial_inputs import TrialInputs
from synclm_fairseq.finetuning.trial_outputs import (
    BestEpoch,
    ValidationRecord,
    read_history,
    write_best_epoch,
    write_history,
)
from synclm_fairseq.modeling.backends import add_head_weights, build_classifier
from synclm_fairseq.modeling.encoder.config import RuntimeConfig
from synclm_fairseq.options import define_option
from synclm_fairseq.tasks.packed import PackedTask
from synclm_fairseq.trainer import config_defaults, patches
from synclm_fairseq.trainer.dataset import FinetuningDataset
from synclm_fairseq.trainer.finetuning_model import FinetuningModel
from synclm_fairseq.trainer.optimizer import set_lr_multiplier
from synclm_fairseq.trainer.patches import FINETUNING_TASK_NAME, exit_on_input_error

CHECKPOINT_INTERVAL_SECONDS = 600  # a shorter trial is cheaper to repeat than to save


@dataclass
class FinetuneConfig(FairseqDataclass):
    """The task's flags in fairseq-train."""

    data: str = field(default=MISSING, metadata={"help": "a trial's directory"})
    precision: str = define_option("auto", "compute dtype of the matmuls")


@register_task(FINETUNING_TASK_NAME, dataclass=FinetuneConfig)
class FinetuneTask(PackedTask):
    """Trains one trial, and keeps the weights of its best validation.

    Attributes:
        inputs: The trial's model and data.
        task_type: The implementation of the trial's task.
    """

    out_of_memory_hint = "Increase --gradient-accumulation."

    @exit_on_input_error
    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        patches.apply_training_patches()
        self.dtype = config_defaults.resolve_dtype(self.fairseq_config, cfg.precision)
        self._trial_directory = Path(cfg.data)
        self.inputs = TrialInputs.load(self._trial_directory)
        self.task_type = get_task_type(self.inputs.task)
        # The history has a file of its own, since fairseq does not restore task state on a resume.
        self._history = {record.update: record for record in read_history(self._trial_directory)}
        self._valid_candidates = self.task_type.allocate_candidates(
            self.inputs.encoded_splits["valid"].row_count, len(self.inputs.labels)
        )
        self._last_checkpoint_time = time.monotonic()

    def load_dataset(self, split: str, **unused: Any) -> None:
        """Make `split`, "train" or "valid", available to the trainer."""
        self.datasets[split] = FinetuningDataset(
            self.inputs.encoded_splits[split],
            self.inputs.sla_threshold,
            self.fairseq_config.common.seed,
            is_training=split == "train",
        )

    @exit_on_input_error
    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> FinetuningModel:
        """Add a new head, sampled from --seed, to the pretrained encoder.

        Args:
            cfg: fairseq's model configuration, of which only the dropout probabilities are used.
            from_checkpoint: Unused. It is part of fairseq's interface.
        """
        if self.device.type == "cpu":
            hardware.tune_cpu_allocator()
        config = self.inputs.classifier_config
        torch.manual_seed(self.fairseq_config.common.seed)
        weights = add_head_weights(config, self.inputs.encoder_weights)
        weights |= self.inputs.head_weights
        runtime_config = RuntimeConfig(
            self.dtype, dropout=cfg.dropout, attention_dropout=cfg.attention_dropout
        )
        classifier = build_classifier(config, weights, runtime_config)
        set_lr_multiplier(classifier.out_proj.parameters(), self.inputs.head_lr_multiplier)
        return FinetuningModel(classifier)

    def _is_validation_due(self, update_count: int) -> bool:
        optimization = self.fairseq_config.optimization
        sequences_per_update = self.fairseq_config.dataset.batch_size * optimization.update_freq[0]
        updates_per_epoch = math.ceil(len(self.datasets["train"]) / sequences_per_update)
        interval = updates_per_epoch * self.fairseq_config.dataset.validate_interval
        return update_count % interval == 0 or update_count == optimization.max_update

    def train_step(self, *arguments: Any, **options: Any) -> tuple[Any, int, dict[str, Any]]:
        """Run `PackedTask.train_step`, and enable checkpointing only if the run is to stop."""
        loss, sample_size, logging_output = super().train_step(*arguments, **options)
        if self._is_validation_due(options["update_num"] + 1):
            logging_output["stop"] = 0  # stopping would skip the validation that selects the model
        self.fairseq_config.checkpoint.no_save = not logging_output["stop"]
        return loss, sample_size, logging_output

    def record_valid_logits(self, row_indices: Tensor, logits: Tensor) -> None:
        """Store `logits` (rows, num_labels) at `row_indices` (rows,) of the validation set."""
        logits = logits * self.inputs.target_std + self.inputs.target_mean
        self._valid_candidates.store_rows(row_indices, self.task_type.select_candidates(logits))

    def _score_valid_logits(self, update_count: int) -> ValidationRecord:
        if not self._valid_candidates.scores.isfinite().all():
            raise patches.make_divergence_error("The model's outputs are not finite")
        examples = self.inputs.valid_examples
        predictions = self.task_type.decode_candidates(
            self._valid_candidates, self.inputs.labels, examples, DEFAULT_THRESHOLD
        )
        scores = compute_scores(self.task_type.compute_statistics(examples, predictions))
        validation_score = compute_validation_score(self.inputs.task, scores)
        return ValidationRecord(update_count, validation_score, scores)

    def post_validate(self, model: FinetuningModel, stats: dict[str, Any], unused: Any) -> None:
        """Score the validation, add the scores to `stats`, and save `model` if it is the best."""
        record = self._score_valid_logits(stats["num_updates"])
        for metric in self.inputs.task.selection_metrics:
            stats[metric] = round(record.scores[metric], 4)
        score = record.validation_score
        if all(score > earlier.validation_score for earlier in self._history.values()):
            best_epoch = BestEpoch(model.classifier.state_dict(), self._valid_candidates)
            write_best_epoch(self._trial_directory, best_epoch)
        # After a resume from an older checkpoint, an update is validated a second time.
        previous_record = self._history.get(record.update)
        if previous_record is None or score > previous_record.validation_score:
            self._history[record.update] = record
        write_history(self._trial_directory, self._history.values())
        self._enable_checkpoint_if_due(record.update)

    def _enable_checkpoint_if_due(self, update_count: int) -> None:
        is_due = time.monotonic() - self._last_checkpoint_time > CHECKPOINT_INTERVAL_SECONDS
        if is_due and update_count < self.fairseq_config.optimization.max_update:
            self.fairseq_config.checkpoint.no_save = False
            self._last_checkpoint_time = time.monotonic()

    @property
    def target_dictionary(self) -> None:
        """None, since the targets are not tokens. fairseq's criterion base class reads this."""
        return None
