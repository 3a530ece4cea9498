"""The trials of a fine-tuning run. Every trial's scores are kept, and only the best model."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import packages_distributions, version
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from synclm_fairseq import hardware
from synclm_fairseq.console import log_message
from synclm_fairseq.errors import InputError
from synclm_fairseq.evaluation.result_records import RunMetadata, get_library_versions
from synclm_fairseq.evaluation.result_store import ResultStore, describe_data
from synclm_fairseq.files import hash_json, remove_path, write_atomically, write_text
from synclm_fairseq.finetuning import scoring
from synclm_fairseq.finetuning.datasets.loading import Dataset, read_dataset
from synclm_fairseq.finetuning.datasets.task_specs import Answer, get_task
from synclm_fairseq.finetuning.detector_head import can_start_from_detector, fit_head_to_detector
from synclm_fairseq.finetuning.encoding import encode_examples
from synclm_fairseq.finetuning.examples import EncodedExamples
from synclm_fairseq.finetuning.finetuned_model import (
    FinetunedModel,
    StanzaSettings,
    TrialRank,
    read_saved_rank,
)
from synclm_fairseq.finetuning.initial_head import initialize_head
from synclm_fairseq.finetuning.options import FinetuneOptions
from synclm_fairseq.finetuning.run_settings import resolve_run_settings
from synclm_fairseq.finetuning.sla.parse_sources import build_example_trees, create_parse_source
from synclm_fairseq.finetuning.task_types.candidates import DEFAULT_THRESHOLD, Candidates
from synclm_fairseq.finetuning.task_types.registry import get_task_type
from synclm_fairseq.finetuning.threshold import find_best_threshold
from synclm_fairseq.finetuning.trial import TrialConfig, plan_trials, train_trial
from synclm_fairseq.finetuning.trial_inputs import TrialInputs
from synclm_fairseq.finetuning.trial_results import build_trial_result
from synclm_fairseq.modeling.backends import validate_sla_support
from synclm_fairseq.modeling.checkpoints.loading import canonicalize_name, load_model
from synclm_fairseq.modeling.checkpoints.pretrained_model import hash_weights
from synclm_fairseq.modeling.encoder.classifier import ClassifierConfig
from synclm_fairseq.training_server import open_training_server

PREDICTIONS_DIRECTORY = "predictions"
_MODEL_LOCK_FILE = ".model.lock"  # guards the saved model and its test predictions


@dataclass(frozen=True)
class FinetuneRequest:
    """The arguments of `synclm finetune`.

    Attributes:
        task_name: The TASK argument.
        model_name: The MODEL argument.
        data_path: The DATA argument.
        explicit_files: The values of --train, --valid and --test, by split.
        output_directory: The value of --out.
        options: The other flags.
    """

    task_name: str
    model_name: str
    data_path: Path
    explicit_files: Mapping[str, Path]
    output_directory: Path
    options: FinetuneOptions

    def read_dataset(self, *, is_dry_run: bool = False) -> Dataset:
        """Read the data. If `is_dry_run`, it may be too small to train on."""
        return read_dataset(
            get_task(self.task_name),
            self.data_path,
            self.explicit_files,
            self.options.sizes,
            self.options,
            is_dry_run=is_dry_run,
        )


class Sweep:
    """A process's view of a run. Several may share a run: each takes the unlocked trials.

    Attributes:
        options: The options of the request.
        task: The task, as the data has resolved it.
        schedule: The settings that depend on the size of the training set.
        trial_configs: The planned trials of all shards.
        device: The device to train and predict on.
        dtype: The compute dtype.
        dataset: The examples.
        model: The pretrained model.
        store: The run's results.
    """

    def __init__(self, request: FinetuneRequest, dataset: Dataset | None = None) -> None:
        """Create or reopen the run of `request`. Its `dataset` is read unless it is given."""
        options = request.options
        self.options = options
        self.device, self.dtype = hardware.resolve_device_and_dtype(
            options.precision, cpu=options.cpu
        )
        self.dataset = dataset or request.read_dataset()
        self._settings = resolve_run_settings(self.dataset, options, request.output_directory)
        self.task = self._settings.task
        self.schedule = self._settings.schedule
        self.trial_configs = plan_trials(self.schedule, options)
        self.model = load_model(request.model_name)
        if options.sla:
            validate_sla_support(self.model.config)
        self._detection_head = {}
        if can_start_from_detector(self.task, self.model):
            self._detection_head = self.model.detection_head or {}
        self._task_type = get_task_type(self.task)
        self._output_directory = request.output_directory.absolute()
        self._parse_source = None
        if options.sla:
            cache_directory = Path(options.parse_cache).expanduser()
            self._parse_source = create_parse_source(
                self.task, options, self.device.type, cache_directory
            )
        self._encoded_splits: dict[str, EncodedExamples] = {}
        self._candidates: dict[tuple[str, str], Candidates] = {}  # by trial name and split
        scored_examples = self.dataset.splits[self.dataset.scored_split]
        self.store = ResultStore.open(
            request.output_directory,
            self._build_metadata(request.model_name),
            scoring.build_display_examples(self.task, scored_examples),
            overwrite=options.overwrite,
        )

    def _build_metadata(self, model_name: str) -> RunMetadata:
        labelled_splits = sorted(
            (split, examples)
            for split, examples in self.dataset.splits.items()
            if examples[0].gold is not None
        )
        settings = self._settings.to_dict()
        if self._parse_source is not None:
            settings["the parser"] = self._parse_source.description
        fairseq_distribution = packages_distributions()["fairseq"][0]
        return RunMetadata(
            task=self.task.name,
            label=self.dataset.title,
            metrics=list(self.task.metrics),
            split=self.dataset.scored_split,
            name=self.options.name,
            model={
                "name": canonicalize_name(model_name),
                "checksum": hash_weights(self.model.weights | self._detection_head),
            },
            data=describe_data(self.dataset.files, labelled_splits),
            settings=settings,
            planned_trials=[trial_config.name for trial_config in self.trial_configs],
            versions=get_library_versions() | {fairseq_distribution: version(fairseq_distribution)},
        )

    def _encode_split(self, split: str) -> EncodedExamples:
        """Encode `split` on first use, which for SLA also parses it."""
        if split not in self._encoded_splits:
            examples = self.dataset.splits[split]
            trees = None
            if self._parse_source is not None:
                trees = build_example_trees(self.task, examples, self._parse_source)
            self._encoded_splits[split] = encode_examples(
                self.task,
                self.dataset.labels,
                examples,
                self.model.vocabulary,
                self.model.config.max_positions,
                trees,
                source_name=f"the {split} set",
            )
        return self._encoded_splits[split]

    def build_trial_inputs(self) -> TrialInputs:
        """Encode the data, and return the inputs that all trials share."""
        encoded_splits = {split: self._encode_split(split) for split in ("train", "valid")}
        if self._parse_source is not None and "test" in self.dataset.splits:
            self._encode_split("test")  # report a missing parse before the training, not after
        classifier_config = ClassifierConfig(
            encoder=self.model.config,
            num_labels=len(self.dataset.labels),
            has_pooler=self._task_type.has_pooler,
            has_sla_gate=self.options.sla,
        )
        encoder_weights = self.model.select_classifier_weights(classifier_config)
        inputs = TrialInputs(
            task=self.task,
            labels=self.dataset.labels,
            classifier_config=classifier_config,
            encoder_weights=encoder_weights,
            sla_threshold=self.options.sla_threshold,
            encoded_splits=encoded_splits,
            valid_examples=self.dataset.splits["valid"],
        )
        if self._detection_head:
            log_message("The head starts from the detector's.")
            head_weights = fit_head_to_detector(inputs, self._detection_head, self.device)
            return replace(inputs, head_weights=head_weights)
        return initialize_head(inputs, self.schedule)

    def find_pending_trials(self) -> list[TrialConfig]:
        """Return the trials of this shard that have no result yet."""
        shard_trials = self.trial_configs[self.options.get_shard_slice()]
        return [trial for trial in shard_trials if not self.store.has_trial(trial.name)]

    def _validate_precision(self) -> None:
        precision = hardware.get_precision_name(self.dtype)
        stored_precisions = [trial.details["precision"] for trial in self.store.read_trials()]
        if stored_precisions and precision not in stored_precisions:
            raise InputError(
                f"{self.store.directory} has trials in {stored_precisions[0]}, which cannot be "
                f"pooled with trials in {precision}. Pass --precision {stored_precisions[0]}, or "
                "choose another --out."
            )

    def run_pending_trials(self) -> None:
        """Run each pending trial that no other process has locked.

        Raises:
            InputError: The first failure, such as a divergence, once the other trials have run.
        """
        pending_trials = self.find_pending_trials()
        if not pending_trials:
            return
        self._validate_precision()
        if self.schedule.is_small_data:
            log_message("Using the small-data schedule. --schedule plain disables it.")
        with open_training_server():
            self._run_trials(pending_trials)

    def _run_trials(self, trial_configs: Sequence[TrialConfig]) -> None:
        inputs = self.build_trial_inputs()
        errors = []
        for trial_config in trial_configs:
            trial_directory = self.store.work_directory / trial_config.name
            try:
                with suppress(Timeout), FileLock(f"{trial_directory}.lock", timeout=0):
                    if not self.store.has_trial(trial_config.name):
                        self._run_trial(inputs, trial_config, trial_directory)
                    remove_path(trial_directory)
            except InputError as error:
                log_message(f"{trial_config.name} failed.")
                errors.append(f"{trial_config.name}: {error}")
        if errors:
            raise InputError(errors[0])

    def _run_trial(
        self, inputs: TrialInputs, trial_config: TrialConfig, trial_directory: Path
    ) -> None:
        trial_name = trial_config.name
        log_path = self.store.get_log_path(trial_name).absolute()
        log_path.parent.mkdir(exist_ok=True)
        output = train_trial(
            inputs,
            trial_config,
            self.schedule,
            self.options,
            self.device,
            trial_directory,
            log_path,
        )
        self._candidates.clear()
        if output.valid_candidates is not None:
            self._candidates[trial_name, "valid"] = output.valid_candidates
        best_record = max(output.history, key=lambda record: record.validation_score)
        model = FinetunedModel(
            task=self.task,
            labels=inputs.labels,
            config=inputs.classifier_config,
            vocabulary=self.model.vocabulary,
            weights=output.weights,
            sla_threshold=inputs.sla_threshold,
            stanza_settings=StanzaSettings(
                lang=self.options.lang,
                stanza_package=self.options.stanza_package,
                stanza_dir=canonicalize_name(self.options.stanza_dir),
            ),
            trial_name=trial_name,
            validation_score=best_record.validation_score,
        )
        valid_candidates = self._compute_candidates(model, "valid")
        threshold_choice = find_best_threshold(
            self._task_type, inputs.labels, inputs.valid_examples, valid_candidates
        )
        if threshold_choice is not None:
            model = replace(model, best_threshold=threshold_choice.threshold)
        predictions = self._predict_split(model, self.dataset.scored_split)
        details = {
            "precision": hardware.get_precision_name(self.dtype),
            "history": [record.to_dict() for record in output.history],
            "best_threshold": threshold_choice and threshold_choice._asdict(),
        }
        scored_examples = self.dataset.splits[self.dataset.scored_split]
        result = build_trial_result(model, trial_config, scored_examples, predictions, details)
        torch.cuda.empty_cache()  # the next trial's subprocess needs the memory
        with FileLock(self._output_directory / _MODEL_LOCK_FILE):
            self._save_if_best(model)
            self.store.save_trial(trial_name, result)
        log_message(f"{trial_name} is done. Its best update was {best_record.update}.")

    def _compute_candidates(self, model: FinetunedModel, split: str) -> Candidates:
        key = (model.trial_name, split)
        if key not in self._candidates:
            encoded = self._encode_split(split)
            self._candidates[key] = model.compute_candidates(encoded, self.device, self.dtype)
        return self._candidates[key]

    def _predict_split(self, model: FinetunedModel, split: str) -> list[Answer]:
        candidates = self._compute_candidates(model, split)
        return self._task_type.decode_candidates(
            candidates, model.labels, self.dataset.splits[split], DEFAULT_THRESHOLD
        )

    def _save_if_best(self, model: FinetunedModel) -> None:
        saved_rank = read_saved_rank(self._output_directory)
        if (
            saved_rank is not None
            and saved_rank.trial_name != model.trial_name  # a repeated trial replaces its model
            and saved_rank > TrialRank(model.validation_score, model.trial_name)
        ):
            return
        remove_path(self._output_directory / PREDICTIONS_DIRECTORY)
        model.save(self._output_directory)

    def write_test_predictions(self) -> None:
        """Write the best model's predictions for the test set, if all trials have finished."""
        examples = self.dataset.splits.get("test")
        if not examples:
            return
        predictions_directory = self._output_directory / PREDICTIONS_DIRECTORY
        # The run's checksum omits an unlabelled test set, so that set may have changed.
        marker_name = f".{hash_json(examples)}"
        with FileLock(self._output_directory / _MODEL_LOCK_FILE):
            if (predictions_directory / marker_name).exists() or self.store.find_missing_trials():
                return
            predictions = self._predict_split(FinetunedModel.load(self._output_directory), "test")
            with write_atomically(predictions_directory) as temporary_directory:
                write_text(temporary_directory / marker_name, "")
                self._task_type.write_test_predictions(examples, predictions, temporary_directory)
