"""`synclm probe` on tiny models."""

import json
from xml.etree import ElementTree

import pytest

from tests.support.commands import DEMO, run_synclm
from tests.support.task_files import write_lines


@pytest.fixture
def training_flags(tmp_path):
    """Flags with one training file, from which the command holds out the other two splits."""
    documents = [path.read_text("utf-8") for path in sorted(DEMO.glob("train/*.conllu"))]
    return ["--train", write_lines(tmp_path / "all.conllu", documents), "--max-epoch", 3]


@pytest.mark.slow
def test_probe_selects_layer_on_validation_set_and_plots(
    roberta, non_roberta_model, training_flags, tmp_path
):
    command = ["probe", roberta, non_roberta_model("distilbert"), *training_flags]
    plot_flags = ["--plot", tmp_path / "layers.pdf", "--tree", tmp_path / "tree.svg"]
    output = run_synclm(*command, *plot_flags, "--out", tmp_path / "run", "--json")
    roberta_result, distilbert_result = json.loads(output.out)["models"]

    assert [scores["layer"] for scores in roberta_result["layers"]] == [0, 1, 2]
    best_scores = max(roberta_result["layers"], key=lambda scores: scores["valid_uuas"])
    assert roberta_result["layer"] == best_scores["layer"]
    assert roberta_result["uuas"] == best_scores["uuas"]
    for metric, (lower_bound, upper_bound) in best_scores["intervals"].items():
        assert lower_bound < best_scores[metric] < upper_bound
    assert roberta_result["floors"]["chain"] == distilbert_result["floors"]["chain"]
    assert (tmp_path / "layers.pdf").read_bytes().startswith(b"%PDF")
    assert "predicted" in "".join(ElementTree.parse(tmp_path / "tree.svg").getroot().itertext())
    assert "Probe UUAS" in run_synclm("report", tmp_path / "run").out
    assert "already exists" in run_synclm(*command, *plot_flags, expect_failure=True).err

    output = run_synclm("probe", roberta, *training_flags, "--layer", -1, "--json")
    last_layer_result = json.loads(output.out)
    assert last_layer_result["layer"] == 2
    assert last_layer_result["uuas"] == pytest.approx(roberta_result["layers"][2]["uuas"], abs=0.02)


def test_probe_prints_same_tables_from_stored_trial(roberta, tmp_path):
    command = ["probe", roberta, "--train", DEMO / "valid", "--max-epoch", 1, "--layer", 2]
    computed_text = run_synclm(*command).out
    assert run_synclm(*command, "--out", tmp_path / "run").out == computed_text
    for label in ("linear baseline", "0 (embeddings)", "2 (chosen)", "Arc length", "Relation"):
        assert label in computed_text
    assert "is not above the linear baseline's" in computed_text  # the weights are random


def test_probe_rejects_one_path_for_both_plots(roberta, training_flags, tmp_path):
    plot_flags = ["--plot", tmp_path / "a.png", "--tree", tmp_path / "a.png"]
    output = run_synclm("probe", roberta, *training_flags, *plot_flags, expect_failure=True)
    assert "a different file from --plot" in output.err


def test_probe_rejects_layer_out_of_range(roberta, training_flags):
    output = run_synclm("probe", roberta, *training_flags, "--layer", 3, expect_failure=True)
    assert "0 to 2" in output.err


def test_probe_rejects_overlong_sentence(roberta, training_flags, tmp_path):
    rows = [f"{head + 1}\ta\t_\t_\t_\t_\t{head}\t_\t_\t_" for head in range(1001)]
    test_path = write_lines(tmp_path / "huge.conllu", rows)
    output = run_synclm("probe", roberta, *training_flags, "--test", test_path, expect_failure=True)
    assert "huge.conllu:1: " in output.err
    assert "1,000 words" in output.err
