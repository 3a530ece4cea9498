"""Resuming the stored checkpoints after options or objectives have changed."""

from dataclasses import dataclass, replace

import pytest

from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.checkpoints.loading import load_model
from synclm_fairseq.objectives.total_loss import TotalLoss
from synclm_fairseq.options import define_option
from synclm_fairseq.syntax.sampling.options import MaskingOptions, ObjectiveOptions
from synclm_fairseq.trainer.resume import ResumeState
from synclm_fairseq.trainer.resume_validation import (
    collect_default_settings,
    collect_settings,
    require_same_objective_parameters,
    require_same_run,
)
from tests.support.format_v1 import FIXTURE_DIRECTORY, MODEL_NAME


@dataclass
class FutureObjectiveOptions(ObjectiveOptions):
    """The options of a later release, which has added one with a non-zero default."""

    corruption_rate: float = define_option(0.15, "fraction of tokens to corrupt")


def load_resume_state(objective, extra_settings=None):
    """Return the state of a stored run, with `extra_settings` added to its record."""
    checkpoint_path = FIXTURE_DIRECTORY / "checkpoints" / objective / "checkpoint_last.pt"
    model = load_model(str(checkpoint_path))
    record = model.saved_run.record
    record = replace(record, settings=record.settings | (extra_settings or {}))
    saved_run = replace(model.saved_run, record=record)
    return ResumeState(model, MODEL_NAME, "", checkpoint_path, saved_run, saved_run.update_count)


def validate_resume(resume_state, objective_options, *, allow_changes=False):
    """Resume with `objective_options`, and otherwise with the stored run's flags."""
    option_groups = [objective_options, MaskingOptions()]
    other_settings = {"--tokens-per-sample": 96, "--sample-break-mode": "complete", "--seed": 7}
    settings = collect_settings(option_groups) | other_settings
    require_same_run(
        resume_state,
        replace(resume_state.saved_run.record, settings=settings),
        collect_default_settings(option_groups),
        is_finished=False,
        allow_changes=allow_changes,
    )


def test_require_same_run_gives_new_option_its_default(caplog):
    resume_state = load_resume_state("paper")
    validate_resume(resume_state, FutureObjectiveOptions())
    assert "resuming with a change" not in caplog.text
    with pytest.raises(InputError, match=r"changes --corruption-rate from 0\.15 to 0\. "):
        validate_resume(resume_state, FutureObjectiveOptions(corruption_rate=0))


def test_require_same_run_ignores_removed_option_that_was_off(caplog):
    validate_resume(load_resume_state("paper", {"--soft-targets": 0.0}), ObjectiveOptions())
    assert "resuming with a change" not in caplog.text


def test_require_same_run_reports_removed_option_that_was_on(caplog):
    resume_state = load_resume_state("paper", {"--soft-targets": 0.5})
    with pytest.raises(InputError, match=r"changes --soft-targets from 0\.5 to 0\.0\. "):
        validate_resume(resume_state, ObjectiveOptions())
    validate_resume(resume_state, ObjectiveOptions(), allow_changes=True)
    assert "resuming with a change to --soft-targets" in caplog.text


def test_require_same_run_names_stored_tether_as_distillation_weight():
    resume_state = load_resume_state("default")
    options = ObjectiveOptions.named("arc", arc_layers="1,2")
    validate_resume(resume_state, options)
    with pytest.raises(InputError, match=r"changes --distillation-weight from 20\.0 to 5\. "):
        validate_resume(resume_state, replace(options, distillation_weight=5))


@pytest.mark.parametrize(
    ("objective", "changes", "message"),
    [
        (
            "seprem",
            {"head_weight": 0},
            "missing [], unexpected ['head.roles.bias', 'head.roles.weight']",
        ),
        (
            "mlm",
            {"head_weight": 1},
            "missing ['head.roles.bias', 'head.roles.weight'], unexpected []",
        ),
        (
            "arc",
            {"arc_layers": "2"},
            "missing [], unexpected ['arc.maps.1.bias', 'arc.maps.1.weight']",
        ),
    ],
)
def test_require_same_objective_parameters_names_differing_keys(objective, changes, message):
    resume_state = load_resume_state("default" if objective == "arc" else objective)
    checkpoint_path = resume_state.checkpoint_path
    config = resume_state.model.config
    options = ObjectiveOptions.named(objective, arc_layers="1,2")
    require_same_objective_parameters(checkpoint_path, TotalLoss(options, config))

    changed_loss = TotalLoss(replace(options, **changes), config)
    with pytest.raises(InputError) as error_info:
        require_same_objective_parameters(checkpoint_path, changed_loss)
    assert str(error_info.value) == (
        f"Cannot resume {checkpoint_path}: objective parameters differ ({message}). "
        "Start a new run with --init-from."
    )
