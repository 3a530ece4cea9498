"""`synclm blimp`."""

import json

import numpy as np
import pytest

from synclm_fairseq.evaluation import pair_scoring
from synclm_fairseq.evaluation.blimp import build_trial_result
from synclm_fairseq.evaluation.metrics import compute_scores
from synclm_fairseq.evaluation.result_store import ResultStore
from tests.evaluation.sample_pairs import SENTENCE_PAIRS, write_two_prefix_pair
from tests.support.commands import run_synclm
from tests.support.task_files import TEXTS, write_lines


def test_blimp_scores_each_paradigm_and_counts_tie_as_incorrect(roberta, tmp_path):
    write_two_prefix_pair(tmp_path / "data" / "a.jsonl")
    rows = ["Bad;Good", f'"{TEXTS[0]}; {TEXTS[1]}";Yes.', "", "Same.;Same."]
    (tmp_path / "data" / "custom.csv").write_bytes("\r\n".join(rows).encode("utf-8-sig"))
    command = ["blimp", roberta, tmp_path, "--out", tmp_path / "run"]

    result = json.loads(run_synclm(*command, "--json").out)
    assert result["pairs"] == {"two_prefix": 1, "accuracy": 3}
    assert result["paradigms"]["custom"] == {"accuracy": 0.5}
    lower_bound, upper_bound = result["intervals"]["accuracy"]
    assert lower_bound < result["accuracy"] < upper_bound
    assert ResultStore(tmp_path / "run").read_trials()[0].is_correct[1:] == [True, False]
    assert "changes the data" in run_synclm(*command, "--first", 1, expect_failure=True).err


@pytest.mark.parametrize(
    ("lines", "expected_message"),
    [
        pytest.param(["good\tbad", "a\t" + "word " * 200], "pairs.tsv:2: ", id="too_long"),
        pytest.param(["a\tb"], "pairs.tsv: expected the columns", id="no_header"),
    ],
)
def test_blimp_error_names_file_and_line(roberta, tmp_path, lines, expected_message):
    pairs_path = write_lines(tmp_path / "pairs.tsv", lines)
    assert expected_message in run_synclm("blimp", roberta, pairs_path, expect_failure=True).err


def test_blimp_methods_from_separate_runs_share_report_row(roberta, xlmr, tmp_path):
    pairs_path = write_two_prefix_pair(tmp_path / "pairs.jsonl")
    evaluations = [(roberta, "sentence"), (roberta, "prefix"), (xlmr, "prefix")]
    for index, (model, methods) in enumerate(evaluations):
        flags = ["--methods", methods, "--name", "row", "--out", tmp_path / "runs" / str(index)]
        run_synclm("blimp", model, pairs_path, *flags)
    (task,) = json.loads(run_synclm("report", tmp_path / "runs", "--json").out)["tasks"].values()
    seed_counts = {metric: len(cells["row"]["seeds"]) for metric, cells in task["metrics"].items()}
    assert seed_counts == {"accuracy": 1, "two_prefix": 2}


def test_blimp_resumes_without_rescoring_finished_chunks(roberta, tmp_path, monkeypatch):
    rows = ["\t".join(pair.sentences) for pair in SENTENCE_PAIRS]
    pairs_path = write_lines(tmp_path / "pairs.tsv", ["good\tbad", *rows])
    command = ["blimp", roberta, pairs_path, "--json"]
    expected_output = run_synclm(*command).out

    score_pairs = pair_scoring.score_pairs
    call_count = 0

    def interrupt_third_call(*args, **kwargs):
        nonlocal call_count
        call_count += 1
        if call_count == 3:
            raise KeyboardInterrupt
        return score_pairs(*args, **kwargs)

    monkeypatch.setattr(pair_scoring, "_CHUNK_TOKENS", 1)
    monkeypatch.setattr(pair_scoring, "score_pairs", interrupt_third_call)
    run_synclm(*command, "--out", tmp_path / "run", expect_failure=True)
    cached_chunks = {path.name for path in (tmp_path / "run" / "work").iterdir()}
    assert cached_chunks == {"0-1.npy", "1-2.npy"}
    assert run_synclm(*command, "--out", tmp_path / "run").out == expected_output
    assert call_count == len(SENTENCE_PAIRS) + 1


def test_build_trial_result_weights_prefix_methods_equally():
    correct = [0, -1]
    incorrect = [-1, 0]
    unscored = [np.nan, np.nan]
    log_probabilities = np.array(
        [
            [correct, unscored],
            [unscored, correct],
            [unscored, incorrect],
            [unscored, incorrect],
            [unscored, incorrect],
        ]
    )
    trial = build_trial_result(log_probabilities, ["one_prefix", "two_prefix"])
    expected = {"one_prefix": 1, "two_prefix": 0.25, "prefix": 0.625}
    assert compute_scores(trial.statistics) == pytest.approx(expected)
