"""Checkpoints with a detection head that is set without training."""

import json

import torch

from synclm_fairseq.detection.detector import CHECKPOINT_HEAD_PREFIX, LOGIT_OFFSETS
from synclm_fairseq.modeling.checkpoints.fairseq_import import MODEL_METADATA_KEY
from synclm_fairseq.modeling.checkpoints.run_record import RUN_RECORD_KEY, RunRecord
from synclm_fairseq.objectives.projection import LEARNING_RATE_MULTIPLIER
from synclm_fairseq.syntax.corruption.labels import Label
from tests.support.commands import run_synclm


def sample_head_weights(model, seed=0):
    """Return a random head for `model`, whose error probabilities lie on both sides of 0.5."""
    generator = torch.Generator().manual_seed(seed)
    weight = 0.3 * torch.randn(len(Label), model.config.hidden_size, generator=generator)
    bias = torch.zeros(len(Label))
    bias[Label.CORRECT] = 2
    return {"weight": weight, "bias": bias}


def write_checkpoint(run_directory, model, head_weights):
    """Write the last checkpoint of `run_directory`, from `model` and effective `head_weights`."""
    state_dict = {f"encoder.{key}": weight for key, weight in model.weights.items()}
    for name, weight in head_weights.items():
        offsets = torch.tensor(LOGIT_OFFSETS) if name == "bias" else 0
        state_dict[CHECKPOINT_HEAD_PREFIX + name] = (weight - offsets) / LEARNING_RATE_MULTIPLIER
    record = RunRecord("tiny-roberta", "", {"--detection-weight": 8.0}, "checksum", {})
    checkpoint = {
        "model": state_dict,
        "task_state": {MODEL_METADATA_KEY: model.to_metadata(), RUN_RECORD_KEY: record.to_dict()},
        "extra_state": {"train_iterator": {"epoch": 1}},
        "optimizer_history": [{"num_updates": 1}],
    }
    checkpoint_path = run_directory / "checkpoints" / "checkpoint_last.pt"
    checkpoint_path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(checkpoint, checkpoint_path)
    return checkpoint_path


def run_detect(*arguments):
    """Run `synclm detect` with `arguments` in fp32 on the CPU, and return its JSON Lines."""
    output = run_synclm("detect", *arguments, "--cpu", "--precision", "fp32").out
    return [json.loads(line) for line in output.splitlines()]
