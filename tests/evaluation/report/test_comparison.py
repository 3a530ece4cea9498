"""`synclm report --json` on stored runs with known accuracies."""

import json

import pytest

from tests.evaluation.sample_runs import (
    SPECIAL_CHARACTERS,
    make_trials,
    write_run,
    write_two_models,
)
from tests.support.commands import run_synclm


def run_report(*arguments):
    return json.loads(run_synclm("report", *arguments, "--json").out)


@pytest.fixture(scope="module")
def runs_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    write_two_models(directory)
    return directory


@pytest.fixture(scope="module")
def report(runs_directory):
    return run_report(runs_directory / "a", runs_directory / "b", "--examples", 3)


def test_report_selects_setting_by_validation_score(report):
    cell = report["tasks"]["RTE"]["metrics"]["accuracy"]["base"]
    assert cell["score"] == 0.71
    assert cell["seeds"] == [0.70, 0.71, 0.75]


def test_report_tests_model_against_baseline(report):
    cell = report["tasks"]["RTE"]["metrics"]["accuracy"][SPECIAL_CHARACTERS]
    assert cell["spread"] == pytest.approx(0.01)
    assert cell["difference"] == pytest.approx(0.1)
    assert cell["p"] < 0.01


def test_report_lists_disagreements_that_hold_for_most_seeds(report):
    gains, losses = report["tasks"]["RTE"]["cases"]
    assert gains["count"] == 40
    assert losses["count"] == 0
    assert len(gains["examples"]) == 3
    for example in gains["examples"]:
        example_index = int(example["text"].split()[-1])
        assert example_index in range(300, 320)  # where all seeds agree
        assert example["right"] == "yes"
        assert example["wrong"] == "no"


def test_report_warns_of_missing_trials_and_tasks(report):
    assert "lacks 1 of 4" in report["problems"][0]
    assert "no result on SST2" in report["problems"][1]


def test_report_accepts_directory_as_baseline(runs_directory):
    report = run_report(runs_directory, "--baseline", runs_directory / "b", "--center", "mean")
    cell = report["tasks"]["RTE"]["metrics"]["accuracy"]["base"]
    assert cell["difference"] == pytest.approx(-0.09)


def test_report_rejects_unknown_baseline(runs_directory):
    output = run_synclm("report", runs_directory, "--baseline", "other", expect_failure=True)
    assert "is none of" in output.err


def test_report_pools_models_by_name_and_separates_data_by_checksum(tmp_path):
    for index, accuracy in enumerate((0.5, 0.6, 0.9)):
        write_run(tmp_path / f"arm{index}", f"m{index}", make_trials(accuracy), row_name="arm")
    write_run(tmp_path / "copy", "m0", make_trials(0.5), row_name="arm")
    write_run(tmp_path / "other", "m0", make_trials(0.1), data_checksum="other")
    write_run(tmp_path / "sla", "m0", make_trials(0.2), settings={"--sla": True, "--max-epoch": 1})
    report = run_report(tmp_path)
    assert report["models"] == ["arm", "m0", "m0 + SLA"]
    first_task, second_task = report["tasks"].values()
    assert first_task["metrics"]["accuracy"]["arm"]["seeds"] == [0.5, 0.6, 0.9]
    assert second_task["metrics"]["accuracy"].keys() == {"m0"}
    assert "On RTE (1) the models were run with different --max-epoch." in report["problems"]


def test_report_gives_same_weights_under_two_names_one_row(tmp_path):
    write_run(tmp_path / "a", "run", make_trials(0.5), model_checksum="weights")
    write_run(tmp_path / "b", "run/model", make_trials(0.5), task="sst2", model_checksum="weights")
    report = run_report(tmp_path, "--baseline", "run/model")
    assert report["models"] == ["run"]
    assert report["problems"] == []


def test_report_does_not_pool_trials_of_different_precision(tmp_path):
    trials = make_trials(0.7, 0.72, 0.9)
    for trial, precision in zip(trials.values(), ["fp32", "fp32", "bf16"], strict=True):
        trial.details["precision"] = precision
    write_run(tmp_path / "run", "base", trials)
    cell = run_report(tmp_path)["tasks"]["RTE"]["metrics"]["accuracy"]["base"]
    assert cell["seeds"] == [0.7, 0.72]
