"""The current code reads what commit 21ade5e stored, and computes the same values from it.

Only the three adapter functions below use the package's Python names. After a rename, change them
and leave the fixtures as they are.
"""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

from tests.support.commands import run_synclm
from tests.support.format_v1 import (
    FIXTURE_DIRECTORY,
    MODEL_NAME,
    copy_fixtures,
    read_expected,
    read_files,
)

OBJECTIVES = ["default", "paper", "phrase", "tree", "seprem", "mlm"]
FINETUNED_RUNS = ["cola", "cola_sla", "ner"]
DEVICE_FLAGS = ["--cpu", "--precision", "fp32"]
PARSE_COMMAND = ["parse", "--train", "inputs/train", "--valid", "inputs/valid", "--workers", 1]
TOLERANCE = 1e-4


# The names that the expected arrays were recorded under.
STORED_SAMPLE_KEYS = {
    "block_indices": "blocks",
    "positions": "places",
    "sentence_starts": "starts",
    "sentence_stops": "stops",
    "is_word_start": "opens_word",
}


def build_batch_arrays():
    """Return each array of two epochs with all samplers, by `EPOCH.BATCH[.SAMPLER].KEY`."""
    from synclm_fairseq.api import Corpus, ObjectiveOptions

    corpus = Corpus.from_data("data", "model", block_length=96)
    objective = ObjectiveOptions(arc_weight=1, head_weight=1, distance_weight=1)
    arrays = {}
    for epoch in (1, 2):
        for index, batch in enumerate(corpus.batches(16, objective, epoch=epoch, seed=7)):
            prefix = f"{epoch}.{index}"
            assert batch.pop("sample_size") == len(batch["masked"])
            term_weights = batch.pop("term_weights")
            for name, sample in batch.pop("samples").items():
                sample |= sample.pop("queries", {}) | {"weights": term_weights[name]}
                for key, value in sample.items():
                    arrays[f"{prefix}.{name}.{STORED_SAMPLE_KEYS.get(key, key)}"] = value
            arrays |= {f"{prefix}.{key}": value for key, value in batch.items()}
    return arrays


def compute_finetuned_logits(run_directory):
    """Return the logits (rows, labels) of a fine-tuned model on `inputs/new_text.txt`."""
    from synclm_fairseq.finetuning.encoding import encode_examples
    from synclm_fairseq.finetuning.finetuned_model import FinetunedModel
    from synclm_fairseq.finetuning.prediction.inputs import open_prediction_input
    from synclm_fairseq.finetuning.prediction.options import PredictOptions
    from synclm_fairseq.finetuning.sla.parse_sources import ConlluParses, build_example_trees

    model = FinetunedModel.load(run_directory)
    file = open_prediction_input(model.task, Path("inputs/new_text.txt"), PredictOptions())
    items = [row.example for row in file.rows]
    trees = None
    if model.config.has_sla_gate:
        trees = build_example_trees(model.task, items, ConlluParses(["inputs/train"]))
    examples = encode_examples(model.task, model.labels, items, model.vocabulary, 128, trees)
    return model.compute_logits(examples, torch.device("cpu"), torch.float32)


def read_checkpoint_weights(path):
    from synclm_fairseq.modeling.checkpoints.safe_load import read_checkpoint

    return read_checkpoint(path)["model"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    copy_fixtures(tmp_path)
    monkeypatch.chdir(tmp_path)


def run_json(*arguments):
    return json.loads(run_synclm(*arguments, "--json").out)


def read_json(path):
    return json.loads(Path(path).read_bytes())


def get_evaluation_command(name):
    """Return the arguments, except `--out`, that wrote `runs/NAME`."""
    return read_expected("commands")[name].replace("MODEL", "model").split()


def assert_contains(actual, expected, location="$"):
    """Compare JSON values. Floats match within `TOLERANCE`, and `actual` may have more keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{location} lacks the key {key}"
            assert_contains(actual[key], value, f"{location}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), location
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{location}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=TOLERANCE, abs=TOLERANCE, nan_ok=True), (
            location
        )
    else:
        assert actual == expected, location


def assert_same_logits(actual_directory, expected_directory):
    """Compare two Hugging Face models' tokens and logits on one sentence."""
    logits = []
    for directory in (actual_directory, expected_directory):
        tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
        model = transformers.AutoModelForMaskedLM.from_pretrained(directory)
        logits.append(model(**tokenizer("The owls hunt at night.", return_tensors="pt")).logits)
    torch.testing.assert_close(*logits, rtol=TOLERANCE, atol=TOLERANCE)


def test_fixture_files_contain_no_absolute_path():
    # /tmp/plasma is fairseq's default for --plasma-path, the same on every machine.
    absolute_path = re.compile(rb"(?<![\w./-])(?!/tmp/plasma)/[\w.-]{3,}/[\w.-]{3,}")
    assert absolute_path.search(b"X\x0c\x00\x00\x00/home/user/x")  # a pickled string
    paths = [path for path in FIXTURE_DIRECTORY.rglob("*") if path.is_file()]
    assert paths
    assert [
        (path, match) for path in paths for match in absolute_path.findall(path.read_bytes())
    ] == []


@pytest.mark.parametrize("tokenizer", ["model", "fairseq_export", "checkpoints/paper"])
def test_parse_treats_stored_streams_as_up_to_date(tokenizer):
    output = run_synclm(*PARSE_COMMAND, "--tokenizer", tokenizer, "--out", "streams")
    assert "up to date" in output.err
    assert read_files("streams") == read_files(FIXTURE_DIRECTORY / "streams")


def test_parse_writes_identical_streams():
    run_synclm(*PARSE_COMMAND, "--tokenizer", "model", "--out", "new")
    actual = read_files("new")
    expected = read_files("streams")
    expected_manifest = json.loads(
        expected.pop("manifest.json").replace(MODEL_NAME.encode(), b"model")
    )
    assert_contains(json.loads(actual.pop("manifest.json")), expected_manifest)
    assert {name: actual[name] for name in expected} == expected  # and some optional streams


def test_binarize_treats_stored_data_as_up_to_date():
    assert "up to date" in run_synclm("binarize", "streams", "--destdir", "data").err
    assert read_files("data") == read_files(FIXTURE_DIRECTORY / "data")


def test_corpus_batches_have_identical_masks_and_samples():
    actual = build_batch_arrays()
    with np.load("expected/batches.npz") as expected:
        assert actual.keys() == set(expected.files)
        for key in expected.files:
            np.testing.assert_array_equal(np.asarray(actual[key]), expected[key], err_msg=key)


def test_export_restores_starting_model_from_stored_fairseq_export():
    run_synclm("export", "fairseq_export", "--to", "hf", "--out", "new")
    assert_same_logits("new", "model")


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_export_writes_weights_and_card_of_stored_checkpoint(objective):
    path = Path("checkpoints", objective, "checkpoint_last.pt")
    run_synclm("export", path, "--to", "hf", "--out", "new")
    assert torch.equal(
        load_file("new/model.safetensors")["roberta.encoder.layer.1.output.dense.weight"],
        read_checkpoint_weights(path)["encoder.sentence_encoder.layers.1.fc2.weight"],
    )
    assert MODEL_NAME in Path("new/README.md").read_text("utf-8")


@pytest.mark.parametrize("name", FINETUNED_RUNS)
def test_predict_gives_stored_labels(name):
    expected = read_expected("predictions")[name]
    actual = run_json("predict", f"runs/{name}", "inputs/new_text.txt", *expected["flags"].split())
    assert_contains(actual, expected["output"])


@pytest.mark.parametrize("name", FINETUNED_RUNS)
def test_finetuned_model_gives_stored_logits(name):
    actual = compute_finetuned_logits(Path("runs", name))
    expected = read_expected("predictions")[name]["logits"]
    np.testing.assert_allclose(actual, expected, rtol=TOLERANCE, atol=TOLERANCE)


@pytest.mark.parametrize("name", [*FINETUNED_RUNS, "blimp", "perplexity", "probe"])
def test_evaluation_treats_stored_run_as_finished(name):
    """A changed checksum, setting key or trial name would refuse the run or add a trial."""
    run_synclm(*get_evaluation_command(name), "--out", f"runs/{name}")
    actual, expected = Path("runs", name), FIXTURE_DIRECTORY / "runs" / name
    assert read_files(actual / "trials") == read_files(expected / "trials")
    for file_name in ("result.json", "items.json"):
        assert_contains(read_json(actual / file_name), read_json(expected / file_name))


def test_report_gives_stored_json():
    assert_contains(run_json("report", "runs", "--examples", 2), read_expected("report"))


@pytest.mark.parametrize("name", ["blimp", "perplexity", "probe"])
def test_report_puts_new_and_stored_result_in_one_column(name):
    run_synclm(*get_evaluation_command(name), "--out", "new", "--name", "new")
    report = run_json("report", f"runs/{name}", "new")
    (column,) = report["tasks"].values()
    assert report["problems"] == []
    for scores in column["metrics"].values():
        assert scores.keys() == {MODEL_NAME, "new"}
        if name != "probe":  # rounding can change an arc of a fitted probe's tree
            assert_contains(scores["new"]["score"], scores[MODEL_NAME]["score"])


@pytest.mark.parametrize("name", ["cola", "ner"])
def test_report_puts_new_and_stored_finetuning_run_in_one_column(name):
    # Shard 2 of a single trial is empty, so this writes the header and the items without training.
    run_synclm(*get_evaluation_command(name), "--out", "new", "--name", "new", "--shard", "2/2")
    report = run_json("report", f"runs/{name}", "new")
    assert report["models"] == [MODEL_NAME, "new"]
    assert len(report["tasks"]) == 1


def test_constituents_parse_gives_stored_tree():
    command = ["constituents", "parse", "space", "inputs/sentence.txt", "--model", "model"]
    assert_contains(run_json(*command, *DEVICE_FLAGS), read_expected("space_parse"))
