"""`budget.json`."""

import pytest

from synclm_fairseq.errors import InputError
from synclm_fairseq.pretraining.budget import RunBudget
from synclm_fairseq.pretraining.request import PretrainRequest


def test_run_budget_round_trip(tmp_path):
    budget = RunBudget(training_tokens=5, objective_name="seprem", min_updates=1)
    assert budget.to_dict() == {
        "training_tokens": 5,
        "objective": "seprem",
        "min_updates": 1,
        "min_warmup_updates": 20,
    }
    budget.write(tmp_path / "budget.json")
    assert RunBudget.read(tmp_path / "budget.json") == budget


@pytest.mark.parametrize(("stored", "expected"), [({}, "paper"), ({"objective": "default"}, "arc")])
def test_run_budget_of_earlier_release_keeps_objective_and_schedule(stored, expected):
    budget = RunBudget.from_dict({"training_tokens": 5, **stored})
    assert budget == RunBudget(5, expected, min_updates=60, min_warmup_updates=0)


@pytest.mark.parametrize("content", ["", "{}", "[5]"])
def test_run_budget_rejects_damaged_file(tmp_path, content):
    (tmp_path / "budget.json").write_text(content)
    with pytest.raises(InputError, match=r"budget\.json is damaged"):
        RunBudget.read(tmp_path / "budget.json")


def test_read_stored_budget_requires_checkpoint(tmp_path):
    request = PretrainRequest({}, "MODEL", tmp_path)
    (tmp_path / "budget.json").write_text('{"training_tokens": 5}')
    assert request.read_stored_budget() is None
    request.checkpoint_path.parent.mkdir()
    request.checkpoint_path.touch()
    assert request.read_stored_budget() == RunBudget(5, "paper", min_warmup_updates=0)
