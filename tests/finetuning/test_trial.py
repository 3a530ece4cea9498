"""Planning trials, and their arguments for fairseq-train."""

from pathlib import Path

import pytest
import torch

from synclm_fairseq.cli.main import build_parser
from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.datasets.task_specs import TASKS
from synclm_fairseq.finetuning.options import FinetuneOptions
from synclm_fairseq.finetuning.schedule import TrialLength, resolve_schedule
from synclm_fairseq.finetuning.trial import build_training_flags, plan_trials
from synclm_fairseq.options import extract_options

ACCUMULATION_FLAGS = ["--gradient-accumulation", "--passes"]


def parse_options(*flags):
    arguments = build_parser().parse_args(["finetune", "rte", "M", "D", "--out", "R", *flags])
    return extract_options(FinetuneOptions, arguments)


def plan_plain_trials(options):
    return plan_trials(resolve_schedule(TASKS["rte"], options, is_small_data=False), options)


def test_plan_trials_gives_paper_sweep_or_task_default():
    trials = plan_plain_trials(FinetuneOptions(sweep=True))
    assert len(set(trials)) == 30
    assert trials[0] == (1e-5, 16, 1)
    assert trials[-1] == (3e-5, 32, 5)
    assert plan_plain_trials(FinetuneOptions()) == [(2e-5, 16, 1)]


def test_plan_trials_drops_duplicates():
    options = FinetuneOptions(seed=(2, 1, 2))
    assert [trial.seed for trial in plan_plain_trials(options)] == [2, 1]


@pytest.mark.parametrize("flag", ACCUMULATION_FLAGS)
def test_gradient_accumulation_divides_batch(flag):
    task = TASKS["rte"]
    options = parse_options(flag, "2")
    (trial_config,) = plan_plain_trials(options)
    arguments = build_training_flags(
        task, trial_config, options, torch.device("cpu"), TrialLength(10, 1), Path("trial")
    )
    assert "--batch-size 8 --update-freq 2 " in " ".join(arguments)


@pytest.mark.parametrize("flag", ACCUMULATION_FLAGS)
def test_gradient_accumulation_errors_name_documented_flag(flag):
    with pytest.raises(InputError, match="--gradient-accumulation must be above 0"):
        parse_options(flag, "0")
    with pytest.raises(InputError, match="--gradient-accumulation 3 must divide the batch size"):
        plan_plain_trials(parse_options(flag, "3"))
