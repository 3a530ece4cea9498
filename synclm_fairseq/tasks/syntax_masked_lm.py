"""`--task syntax_masked_lm`: masked language modelling on the token and syntax streams."""

import logging
from argparse import ArgumentParser
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.dataclass.utils import merge_with_parent
from fairseq.logging import metrics
from fairseq.tasks import register_task
from omegaconf import MISSING

from synclm_fairseq import hardware
from synclm_fairseq.corpus.streams.block_dataset import (
    BlockDataset,
    describe_corpus,
    resolve_data_directories,
    validate_tokenizer,
)
from synclm_fairseq.criterions.synclm import CRITERION_NAME, SynclmConfig
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import lock_directory
from synclm_fairseq.modeling.checkpoints.fairseq_import import (
    MODEL_METADATA_KEY,
    build_fairseq_dictionary,
)
from synclm_fairseq.modeling.checkpoints.pretrained_model import PretrainedModel, hash_weights
from synclm_fairseq.modeling.checkpoints.run_record import RUN_RECORD_KEY, RunRecord
from synclm_fairseq.modeling.encoder.interface import PretrainedEncoder
from synclm_fairseq.objectives.total_loss import TotalLoss
from synclm_fairseq.options import extract_options
from synclm_fairseq.syntax.sampling.batch_builder import BatchBuilder
from synclm_fairseq.syntax.sampling.options import MaskingOptions, ObjectiveOptions
from synclm_fairseq.tasks.packed import PackedTask
from synclm_fairseq.trainer import config_defaults, patches, resume_validation
from synclm_fairseq.trainer.dataset import PretrainingDataset
from synclm_fairseq.trainer.options import TaskOptions
from synclm_fairseq.trainer.patches import PRETRAINING_TASK_NAME, exit_on_input_error
from synclm_fairseq.trainer.pretraining_model import PretrainingModel, apply_encoder_config
from synclm_fairseq.trainer.resume import ResumeState, resolve_resume_state

# The logging output for a step's duration at the devices' peak FLOP/s.
_IDEAL_SECONDS_KEY = "ideal_seconds"
logger = logging.getLogger(__name__)


@dataclass
class SyntaxMaskedLMConfig(TaskOptions, MaskingOptions, FairseqDataclass):
    """The task's flags and Hydra keys."""

    data: str = field(
        default=MISSING,
        metadata={"help": "directory from `synclm binarize`, or several separated by ':'"},
    )


@register_task(PRETRAINING_TASK_NAME, dataclass=SyntaxMaskedLMConfig)
class SyntaxMaskedLMTask(PackedTask):
    """Continued pre-training of an encoder with MLM and the syntax objectives.

    fairseq-train gets the model's description from `prepare_training`. fairseq-validate and
    `from_pretrained` get it from `load_state_dict`, and never prepare a run.

    Args:
        cfg: fairseq's `task` section.
        from_checkpoint: Whether `cfg` was stored in a checkpoint that is loaded for evaluation.

    Attributes:
        pretrained_model: The architecture and vocabulary, and the weights until `build_model`.
        run_record: What the checkpoints store about the run. Set by `prepare_training`.
        teacher: The frozen initial model, while training with an objective that needs it.
    """

    pretrained_model: PretrainedModel
    run_record: RunRecord

    def __init__(self, cfg: Any, *, from_checkpoint: bool = False) -> None:
        super().__init__(cfg)
        criterion_config = self.fairseq_config.criterion
        if getattr(criterion_config, "_name", None) != CRITERION_NAME:
            raise InputError(f"--task {PRETRAINING_TASK_NAME} needs --criterion {CRITERION_NAME}.")
        if from_checkpoint:
            # An earlier release's section lacks the newer options, and may have removed ones.
            criterion_config = merge_with_parent(
                SynclmConfig(), criterion_config, remove_missing=True
            )
        self.task_options = extract_options(TaskOptions, cfg)
        self.masking_options = extract_options(MaskingOptions, cfg)
        self.objective_options = extract_options(ObjectiveOptions, criterion_config)
        if from_checkpoint:
            # A checkpoint does not hold the teacher, and the initial model may be unavailable.
            self.objective_options = replace(self.objective_options, distillation_weight=0)
        self.teacher: PretrainedEncoder | None = None
        self._dictionary: Any = None
        self._peak_flops = 0.0
        self._device_token_count = 0.0

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        """Add the task's flags to `parser`."""
        super().add_args(parser)
        parser.set_defaults(batch_size=0)  # fairseq requires a value; 0 fits the device's memory

    @classmethod
    @exit_on_input_error
    def setup_task(
        cls, cfg: Any, *, from_checkpoint: bool = False, **unused_options: Any
    ) -> "SyntaxMaskedLMTask":
        """Build the task from `cfg`, and prepare training unless fairseq sets `from_checkpoint`."""
        task = cls(cfg, from_checkpoint=from_checkpoint)
        if not from_checkpoint:
            task.prepare_training()
        return task

    def prepare_training(self) -> None:
        """Complete fairseq's configuration, lock `--save-dir`, and load the model and the data.

        Raises:
            InputError: If the options, the data or the checkpoint to resume are invalid.
            SystemExit: With status 0, if the run is already finished.
        """
        fairseq_config = self.fairseq_config
        patches.apply_training_patches()
        config_defaults.apply_training_defaults(fairseq_config)
        self.dtype = config_defaults.resolve_dtype(fairseq_config, self.task_options.precision)
        # Early, so that a wrong DATA fails before a model is downloaded.
        data_directories = resolve_data_directories(fairseq_config.task.data)
        is_main_process = not fairseq_config.distributed_training.distributed_rank
        if is_main_process and not fairseq_config.checkpoint.no_save:
            # The lock is held for as long as this reference exists.
            self._locks = ExitStack()
            self._locks.enter_context(lock_directory(Path(fairseq_config.checkpoint.save_dir)))

        init_from = config_defaults.resolve_user_path(self.task_options.init_from, must_exist=True)
        resume_state = resolve_resume_state(init_from, fairseq_config.checkpoint)
        self._set_pretrained_model(resume_state.model)
        apply_encoder_config(fairseq_config.model, self.pretrained_model)
        encoder_config = self.pretrained_model.config
        total_loss = TotalLoss(self.objective_options, encoder_config)  # validates the layers
        max_batch_size = config_defaults.estimate_max_batch_size(
            encoder_config, self.max_positions(), self.device, self.dtype
        )
        config_defaults.resolve_batch_size(
            fairseq_config, self.task_options.global_batch, max_batch_size
        )

        self.load_dataset(fairseq_config.dataset.train_subset)
        train_blocks = self.datasets[fairseq_config.dataset.train_subset].blocks
        train_blocks.validate_anchors(self.objective_options)
        self._device_token_count = config_defaults.estimate_device_tokens(
            fairseq_config, self.max_positions(), int(train_blocks.lengths.sum())
        )
        self.run_record = self._build_run_record(resume_state, data_directories, train_blocks)
        self._require_same_checkpoint_on_all_ranks(resume_state.update_count)
        self._resume_run(resume_state, total_loss)
        if total_loss.uses_teacher:
            self._load_teacher(resume_state)

    def _set_pretrained_model(self, model: PretrainedModel) -> None:
        self.pretrained_model = model
        self._dictionary = build_fairseq_dictionary(model.vocabulary)
        self.mask_idx = model.vocabulary.mask_id  # fairseq's `fill_mask` reads this name

    def _build_run_record(
        self, resume_state: ResumeState, data_directories: list[Path], train_blocks: BlockDataset
    ) -> RunRecord:
        settings = {
            **resume_validation.collect_settings([self.objective_options, self.masking_options]),
            "--tokens-per-sample": self.max_positions(),
            "--sample-break-mode": self.task_options.sample_break_mode,
            "--embeddings": self.task_options.embeddings,
            "--seed": self.fairseq_config.common.seed,
        }
        batch_builder = self.datasets[self.fairseq_config.dataset.train_subset].batch_builder
        if corruption_state := batch_builder.sampler_states.get("detection"):
            # They depend on the optional streams, which the data's checksum does not cover.
            settings["the corruption edits"] = ", ".join(corruption_state.corrupter.edit_names)
        return RunRecord(
            initial_model_name=resume_state.initial_model_name,
            restore_file=resume_state.restore_file,
            settings=settings,
            data_checksum=train_blocks.checksum,
            hyperparameters=config_defaults.get_hyperparameters(self.fairseq_config),
            corpus_summary=describe_corpus(data_directories, train_blocks),
        )

    def _require_same_checkpoint_on_all_ranks(self, update_count: int) -> None:
        if not torch.distributed.is_initialized():
            return
        # One reduction gives the maximum and the negated minimum, which cancel if they are equal.
        extremes = torch.tensor([update_count, -update_count], device=self.device)
        torch.distributed.all_reduce(extremes, torch.distributed.ReduceOp.MAX)
        if extremes.sum():
            raise InputError(
                "The processes see different checkpoints. Put --save-dir on a shared file system."
            )

    def _resume_run(self, resume_state: ResumeState, total_loss: TotalLoss) -> None:
        """Validate the resume, if this is one, and exit if the run is finished."""
        saved_run = resume_state.saved_run
        checkpoint_path = resume_state.checkpoint_path
        if saved_run is None or checkpoint_path is None:
            return
        if resume_state.update_count:
            patches.restore_early_stopping_state(saved_run.record.early_stopping_state)
        is_finished = resume_validation.is_run_finished(resume_state, self.fairseq_config)
        option_groups = [self.objective_options, self.masking_options, self.task_options]
        resume_validation.require_same_run(
            resume_state,
            self.run_record,
            resume_validation.collect_default_settings(option_groups),
            is_finished=is_finished,
            allow_changes=self.task_options.allow_changes,
        )
        resume_validation.require_same_objective_parameters(checkpoint_path, total_loss)
        if is_finished:  # fairseq would make one more update on each launch
            logger.info("%s is finished, at update %d", checkpoint_path, resume_state.update_count)
            raise SystemExit(0)

    def _load_teacher(self, resume_state: ResumeState) -> None:
        initial_model = resume_state.load_initial_model()
        self.run_record = replace(
            self.run_record, initial_model_checksum=hash_weights(initial_model.weights)
        )
        self.teacher = initial_model.build_frozen_encoder(self.device, self.dtype)

    @exit_on_input_error
    def load_dataset(self, split: str, **unused_options: Any) -> None:
        """Load `split` from all data directories, unless it is loaded already."""
        if split in self.datasets:
            return
        fairseq_config = self.fairseq_config
        vocabulary = self.pretrained_model.vocabulary
        data_directories = resolve_data_directories(fairseq_config.task.data)
        for data_directory in data_directories:
            validate_tokenizer(data_directory, vocabulary, self.pretrained_model.name)
        blocks = BlockDataset(
            data_directories,
            split,
            self.max_positions(),
            self.task_options.sample_break_mode,
            has_unknown=vocabulary.has_unknown,
        )
        logger.info(
            "%s: %d blocks, %d tokens with <s> and </s>", split, len(blocks), blocks.lengths.sum()
        )
        is_training = split == fairseq_config.dataset.train_subset
        sampler_states = blocks.build_sampler_states(self.objective_options, vocabulary)
        if is_training and "detection" in sampler_states:
            logger.info("%s", sampler_states["detection"].corrupter.describe_edits())
        batch_builder = BatchBuilder(
            self.masking_options,
            self.objective_options,
            vocabulary,
            fairseq_config.common.seed,
            sampler_states,
        )
        self.datasets[split] = PretrainingDataset(blocks, batch_builder, is_training=is_training)

    # `from_checkpoint` cannot be keyword-only: fairseq looks for it among the positional names.
    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> PretrainingModel:
        """Build the model from fairseq's `model` section `cfg`.

        With `from_checkpoint`, its weights are placeholders until fairseq loads the state dict.
        """
        if self.task_options.compile == "auto":
            is_compiled = hardware.should_compile(self.device, self._device_token_count)
        else:
            is_compiled = self.task_options.compile == "on"
        if self.device.type == "cpu" and not from_checkpoint:
            hardware.tune_cpu_allocator()
        model = PretrainingModel(
            cfg,
            self.pretrained_model,
            self.dtype,
            compiled=is_compiled,
            objective=self.objective_options,
        )
        if self.task_options.embeddings == "frozen":
            model.encoder.get_token_embeddings().requires_grad_(False)
        self.pretrained_model = replace(self.pretrained_model, weights={})  # the model has a copy
        return model

    def begin_epoch(self, epoch: int, model: Any) -> None:
        """Ensure that the last `epoch` is saved, and determine the peak FLOP/s for the MFU."""
        super().begin_epoch(epoch, model)
        if epoch == self.fairseq_config.optimization.max_epoch:
            patches.force_epoch_checkpoint(self.fairseq_config)
        # Here, so that the measurement is outside the timed updates.
        if self.task_options.peak_tflops:
            self._peak_flops = self.task_options.peak_tflops * 1e12
        elif not self._peak_flops:
            self._peak_flops = hardware.measure_matmul_flops(self.device, self.dtype)

    def train_step(
        self, sample: Any, *arguments: Any, **options: Any
    ) -> tuple[Any, int, dict[str, Any]]:
        """Train on the batch `sample`, and add its ideal duration to the logging output."""
        loss, sample_size, logging_output = super().train_step(sample, *arguments, **options)
        corrupted_lengths = sample["samples"].get("detection", {}).get("lengths", [])
        flops = self.pretrained_model.config.count_training_flops(
            sample["lengths"] + corrupted_lengths, len(sample["masked"])
        )
        world_size = self.fairseq_config.distributed_training.distributed_world_size
        ideal_seconds = flops / self._peak_flops / world_size
        return loss, sample_size, logging_output | {_IDEAL_SECONDS_KEY: ideal_seconds}

    def reduce_metrics(self, logging_outputs: Sequence[Mapping[str, Any]], criterion: Any) -> None:
        """Log the metrics of `criterion`, and the MFU: ideal seconds per elapsed second."""
        super().reduce_metrics(logging_outputs, criterion)
        ideal_seconds = float(sum(output.get(_IDEAL_SECONDS_KEY, 0) for output in logging_outputs))
        if ideal_seconds:
            metrics.log_speed("mfu", ideal_seconds, priority=95, round=3)

    def post_validate(self, model: Any, stats: Mapping[str, Any], unused_meters: Any) -> None:
        """Record the perplexity and the accuracies in `stats`, for the model card."""
        validation_scores = {
            name: float(value)
            for name, value in stats.items()
            if name in ("ppl", "num_updates") or name.endswith(("_accuracy", "_f05"))
        }
        self.run_record = replace(self.run_record, validation_scores=validation_scores)

    def state_dict(self) -> dict[str, Any]:
        """Return a checkpoint's `task_state`: the model's metadata and the run record."""
        early_stopping_state = patches.get_early_stopping_state()
        run_record = replace(self.run_record, early_stopping_state=early_stopping_state)
        return {
            MODEL_METADATA_KEY: self.pretrained_model.to_metadata(),
            RUN_RECORD_KEY: run_record.to_dict(),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Read the architecture and the vocabulary from `state_dict`, a stored `task_state`."""
        metadata = state_dict[MODEL_METADATA_KEY]
        self._set_pretrained_model(PretrainedModel.from_metadata("the checkpoint", metadata, {}))

    def max_positions(self) -> int:
        """Return the maximum number of tokens in a block."""
        return self.task_options.resolve_sequence_length(self.pretrained_model.config.max_positions)

    @property
    def source_dictionary(self) -> Any:
        """The vocabulary as a fairseq `Dictionary`."""
        return self._dictionary

    @property
    def target_dictionary(self) -> Any:
        """The same as `source_dictionary`."""
        return self._dictionary
