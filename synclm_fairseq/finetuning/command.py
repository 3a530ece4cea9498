"""`synclm finetune`: run a sweep in one or several processes, and summarize it."""

from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from synclm_fairseq.console import log_message
from synclm_fairseq.finetuning.data_summary import summarize_dataset
from synclm_fairseq.finetuning.summary import SweepSummary, summarize_sweep
from synclm_fairseq.finetuning.sweep import PREDICTIONS_DIRECTORY, FinetuneRequest, Sweep
from synclm_fairseq.modeling.checkpoints.loading import FINETUNED_FILE
from synclm_fairseq.plotting.training import save_training_plot
from synclm_fairseq.processes import run_on_each_device


@dataclass(frozen=True)
class FinetuneResult:
    """The result of `synclm finetune`.

    Attributes:
        summary: The scores, and the trials that are missing.
        model_path: The file of the best model, if a trial has finished.
        predictions_directory: The directory of the test predictions, if there are any.
    """

    summary: SweepSummary
    model_path: Path | None
    predictions_directory: Path | None

    @property
    def scores(self) -> dict[str, float]:
        """The best setting's median over the seeds, by metric. Empty until a trial has finished."""
        return self.summary.best.medians if self.summary.best else {}

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return self.summary.to_dict()


def _run_worker(request: FinetuneRequest) -> None:
    Sweep(request).run_pending_trials()


def _run_sweep(request: FinetuneRequest, sweep: Sweep) -> None:
    gpu_count = torch.cuda.device_count() if sweep.device.type == "cuda" else 0
    process_count = min(request.options.processes or gpu_count, len(sweep.find_pending_trials()))
    if process_count > 1:
        # This process has applied --overwrite. A worker must not delete another's results.
        worker_request = replace(request, options=replace(request.options, overwrite=False))
        run_on_each_device(partial(_run_worker, worker_request), process_count, gpu_count)
    else:
        sweep.run_pending_trials()
    sweep.write_test_predictions()


def finetune_model(request: FinetuneRequest) -> FinetuneResult:
    """Run the pending trials of `request`, and write the best model's test predictions.

    Raises:
        InputError: If the input is invalid, or a trial fails.
    """
    dataset = request.read_dataset()
    log_message(summarize_dataset(dataset).format_text())
    sweep = Sweep(request, dataset)
    with closing(sweep.store):
        _run_sweep(request, sweep)
        save_training_plot(request.output_directory)

    model_path = request.output_directory / FINETUNED_FILE
    predictions_directory = request.output_directory / PREDICTIONS_DIRECTORY
    return FinetuneResult(
        summary=summarize_sweep(sweep.store),
        model_path=model_path if model_path.exists() else None,
        predictions_directory=predictions_directory if predictions_directory.exists() else None,
    )
