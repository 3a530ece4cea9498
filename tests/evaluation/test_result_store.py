"""Reading and writing RUN directories."""

import json

import pytest

from synclm_fairseq.errors import InputError
from synclm_fairseq.evaluation.result_store import ResultStore, load_or_compute_trial
from tests.evaluation.sample_runs import make_trials, write_run
from tests.support.commands import run_synclm


def update_json(path, changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_result_store_restores_saved_trial(tmp_path):
    trials = make_trials(0.5, 0.75, validation_score=0.6)
    write_run(tmp_path, "model", trials)
    actual = [trial.to_dict() for trial in ResultStore(tmp_path).read_trials()]
    assert actual == [trial.to_dict() for trial in trials.values()]


def test_result_store_leaves_unrelated_directory_unchanged(tmp_path):
    (tmp_path / "notes.txt").touch()
    assert "holds no result" in run_synclm("report", tmp_path, expect_failure=True).err
    with pytest.raises(InputError, match="holds other files"):
        write_run(tmp_path, "model", {})
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("content", ['{"tallies": {', "{}", "[]", "null"])
def test_read_trial_reports_unreadable_file(tmp_path, content):
    write_run(tmp_path, "model", make_trials(0.5))
    (tmp_path / "trials" / "x0.json").write_text(content)
    stderr = run_synclm("report", tmp_path, expect_failure=True).err
    assert "x0.json is damaged: " in stderr
    assert "Delete it" in stderr


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param({"tallies": []}, id="wrong_type"),
        pytest.param({"tallies": {"accuracy": [[1, 1], [1]]}}, id="ragged_rows"),
        pytest.param({"tallies": {"accuracy": [[1, 1]]}}, id="missing_rows"),
        pytest.param({"predictions": ["yes"]}, id="missing_predictions"),
    ],
)
def test_read_trial_reports_malformed_value(tmp_path, changes):
    store = write_run(tmp_path, "model", make_trials(0.5))
    update_json(tmp_path / "trials" / "x0.json", changes)
    with pytest.raises(InputError, match=r"x0\.json is damaged"):
        store.read_trial("x0")


def test_read_examples_reports_malformed_row(tmp_path):
    store = write_run(tmp_path, "model", {})
    (tmp_path / "items.json").write_text('[["text"]]')
    with pytest.raises(InputError, match=r"items\.json is damaged"):
        store.read_examples()


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"format": 2}, "written by a newer"),
        ({"format": "csv"}, "not a result of synclm"),
        ({"model": "name"}, "not a result of synclm"),
    ],
)
def test_result_store_rejects_incompatible_metadata(tmp_path, changes, expected_message):
    write_run(tmp_path, "model", {})
    update_json(tmp_path / "result.json", changes)
    with pytest.raises(InputError, match=expected_message):
        ResultStore(tmp_path)


def test_result_store_admits_shards_but_no_overwrite_while_open(tmp_path):
    first_store = write_run(tmp_path, "first", make_trials(0.5))
    write_run(tmp_path, "first", make_trials(0.6, setting="y")).close()
    with pytest.raises(InputError, match="Another command is writing to"):
        write_run(tmp_path, "second", {}, overwrite=True)
    assert ResultStore(tmp_path).metadata.model["name"] == "first"
    assert len(ResultStore(tmp_path).read_trials()) == 2

    first_store.close()
    store = write_run(tmp_path, "second", {}, overwrite=True)
    assert store.metadata.model["name"] == "second"
    assert not store.has_trial("x0")


def test_load_or_compute_trial_rejects_concurrent_computation(tmp_path):
    def compute_trial():
        with pytest.raises(InputError, match="Another command is writing to"):
            load_or_compute_trial(write_run(tmp_path, "model", {}), "x0", pytest.fail)
        return make_trials(0.5)["x0"]

    store = write_run(tmp_path, "model", {})
    assert sum(load_or_compute_trial(store, "x0", compute_trial).is_correct) == 200
    write_run(tmp_path, "model", {}, overwrite=True)  # `store` has been closed


@pytest.mark.parametrize("content", ['{"loss": 1}', '{"format": 7}', "[]", "{}\n{}\n", ""])
def test_report_skips_foreign_result_json_but_not_damaged_run(tmp_path, content):
    write_run(tmp_path / "run", "model", make_trials(0.5))
    expected_report = run_synclm("report", tmp_path).out
    foreign_path = tmp_path / "other" / "result.json"
    foreign_path.parent.mkdir()
    foreign_path.write_text(content)
    (tmp_path / "result.json").mkdir()
    output = run_synclm("report", tmp_path)
    assert output.out == expected_report
    assert f"Skipping {foreign_path}" in output.err

    run_synclm("report", foreign_path, expect_failure=True)
    (tmp_path / "run" / "result.json").write_text(content)
    assert f"error: {tmp_path / 'run'}" in run_synclm("report", tmp_path, expect_failure=True).err
