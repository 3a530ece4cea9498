"""`synclm finetune`, `predict`, `export` and the fine-tuning recipes, on a tiny model."""

import json
import os
import re
import shutil
import signal

import pytest
import torch
import transformers
from safetensors.torch import load_file

from synclm_fairseq.evaluation.result_store import ResultStore
from synclm_fairseq.finetuning.datasets.task_specs import TASKS
from synclm_fairseq.modeling.checkpoints.loading import FINETUNED_FILE
from tests.support import task_files
from tests.support.commands import (
    DEMO,
    ROOT,
    run_command,
    run_synclm,
    start_process,
    wait_for_process,
)
from tests.support.preloading import COLD_START
from tests.support.task_files import SENTENCES, TEXTS, write_lines

COLA_FLAGS = ["--lr", 3e-3, "--batch-size", 16, "--max-epoch", 8, "--precision", "fp32"]


def run_json(*arguments):
    return json.loads(run_synclm(*arguments, "--json").out)


def read_validation_updates(run_directory):
    history = ResultStore(run_directory).read_trials()[0].details["history"]
    return [record["update"] for record in history]


@pytest.fixture(scope="module")
def cola_sweep(shared_directory, fairseq_export):
    """A directory with `glue/`, `run/` and `output.json` of two trials in two processes.

    The learning rate of the first trial is too low to learn anything.
    """

    def run_sweep(directory):
        command = ["finetune", "CoLA", fairseq_export, task_files.write_cola(directory / "glue")]
        command += ["--out", directory / "run", *COLA_FLAGS]
        output = run_synclm(*command, "--lr", 1e-9, 3e-3, "--processes", 2, "--json")
        (directory / "output.json").write_text(output.out)

    return shared_directory("cola:sweep", run_sweep)  # fairseq separates DATA paths by colons


@pytest.fixture
def cola_command(cola_sweep, fairseq_export):
    """The arguments of the second trial in `cola_sweep`, without --out."""
    return ["finetune", "cola", fairseq_export, cola_sweep / "glue", *COLA_FLAGS]


def test_finetune_keeps_all_scores_and_only_best_model(cola_sweep):
    result = json.loads((cola_sweep / "output.json").read_text())
    assert result["setting"] == "--lr 0.003 --batch-size 16"
    assert result["split"] == "valid"
    assert result["mcc"] > 0.9

    run_directory = cola_sweep / "run"
    store = ResultStore(run_directory)
    untrained_trial, best_trial = store.read_trials()
    assert untrained_trial.validation_score < 0.5
    assert best_trial.validation_score == pytest.approx(result["mcc"])
    best_epoch_mcc = max(record["mcc"] for record in best_trial.details["history"])
    assert best_epoch_mcc == pytest.approx(result["mcc"])
    assert {"torch", "synclm_fairseq"} <= store.metadata.versions.keys()

    weight_files = [*run_directory.rglob("*.pt"), *run_directory.rglob("*.safetensors")]
    assert [path.name for path in weight_files] == [FINETUNED_FILE]
    submission = (run_directory / "predictions" / "CoLA.tsv").read_text()
    assert submission == "index\tprediction\n0\t1\n1\t0\n"


def test_finetune_skips_finished_trials_and_rejects_changed_settings(cola_sweep, cola_command):
    command = [*cola_command, "--out", cola_sweep / "run"]
    assert ", update " not in run_synclm(*command).err
    output = run_synclm(*command, "--dropout", 0.2, expect_failure=True)
    assert "changes --dropout from 0.1 to 0.2" in output.err


def test_finetune_resumes_after_sigterm_to_identical_weights(cola_sweep, cola_command, tmp_path):
    command = [*cola_command, "--out", tmp_path]
    process = start_process("synclm", *command, env=COLD_START)
    for line in process.stdout:
        if ", update " in line:  # the first validation
            process.send_signal(signal.SIGTERM)
            break
    assert "Interrupted" in wait_for_process(process, expect_failure=True)
    assert "Loaded checkpoint" in run_synclm(*command).err

    actual = load_file(tmp_path / FINETUNED_FILE)
    expected = load_file(cola_sweep / "run" / FINETUNED_FILE)
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)
    assert read_validation_updates(tmp_path) == read_validation_updates(cola_sweep / "run")


def test_finetune_shard_leaves_other_trials_missing(cola_sweep, cola_command, tmp_path):
    run_directory = shutil.copytree(cola_sweep / "run", tmp_path / "run")
    result = run_json(*cola_command, "--out", run_directory, "--seed", 1, 2, "--shard", "1/2")
    assert result["trials"] == 2
    assert result["missing"] == ["lr0.003-batch16-seed2"]
    assert "lacks 1 of 3 trials on CoLA" in run_synclm("report", tmp_path).out


def test_finetune_continues_after_diverged_trial(cola_sweep, fairseq_export, tmp_path):
    command = ["finetune", "cola", fairseq_export, cola_sweep / "glue", "--out", tmp_path]
    output = run_synclm(*command, "--lr", 1e30, 1e-3, "--max-update", 3, expect_failure=True)
    assert "not finite" in output.err.partition("error: lr1e+30")[2]
    assert ResultStore(tmp_path).find_missing_trials() == ["lr1e+30-batch8-seed1"]


def test_export_of_classifier_matches_predict(cola_sweep, tmp_path):
    texts = [text[:-1] + "?."[index % 2] for index, text in enumerate(TEXTS[200:220])]
    input_path = write_lines(tmp_path / "new.txt", texts)
    labels = run_synclm("predict", cola_sweep / "run", input_path).out.split()
    assert set(labels) == {"0", "1"}

    run_synclm("export", cola_sweep / "run", "--out", tmp_path / "hf")
    assert "| mcc " in (tmp_path / "hf" / "README.md").read_text()
    pipeline = transformers.pipeline("text-classification", str(tmp_path / "hf"), device="cpu")
    assert [answer["label"] for answer in pipeline(texts)] == labels


def test_probe_rejects_finetuned_model(cola_sweep):
    output = run_synclm("probe", cola_sweep / "run", "--train", DEMO / "valid", expect_failure=True)
    assert "is a fine-tuned model" in output.err


def test_finetune_ner_learns_and_export_matches_predict(roberta, tmp_path):
    data_path = task_files.write_tagged_file(tmp_path / "corpus.conll", task_files.get_entity_tag)
    run_directory = tmp_path / "run"
    flags = ["--lr", 1e-2, "--max-epoch", 8, "--gradient-accumulation", 2]
    flags += ["--tensorboard-logdir", tmp_path / "tensorboard", "--json"]
    output = run_synclm("finetune", "ner", roberta, data_path, "--out", run_directory, *flags)
    result = json.loads(output.out)
    last_f1 = ResultStore(run_directory).read_trials()[0].details["history"][-1]["f1"]
    *_, printed_f1 = re.findall(r"training loss \S+; validation loss \S+, f1 (\S+)", output.err)
    assert float(printed_f1) == pytest.approx(100 * last_f1, abs=0.1)
    (events_path,) = tmp_path.glob("tensorboard/lr0.01-*/valid/*")
    assert b"f1" in events_path.read_bytes()
    assert (run_directory / "training.png").read_bytes().startswith(b"\x89PNG")
    assert result["split"] == "test"
    assert result["f1"] > 0.9

    lines_path = write_lines(tmp_path / "new", TEXTS[:5])
    output = run_json("predict", run_directory, lines_path, "--precision", "fp32")
    table_path = write_lines(tmp_path / "new.tsv", ["id\ttext", "1\t", f"2\t{TEXTS[0]}"])
    table_output = run_json("predict", run_directory, table_path, "--precision", "fp32")
    assert table_output["texts"] == [[], output["texts"][0]]
    assert table_output["predictions"] == [[], output["predictions"][0]]

    run_synclm("export", run_directory, "--out", tmp_path / "hf")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "hf")
    hf_model = transformers.AutoModelForTokenClassification.from_pretrained(tmp_path / "hf")
    for words, expected_tags in zip(output["texts"], output["predictions"], strict=True):
        inputs = tokenizer(words, is_split_into_words=True, return_tensors="pt")
        label_indices = hf_model(**inputs).logits[0].argmax(1).tolist()
        first_tokens = [inputs.word_ids().index(word_index) for word_index in range(len(words))]
        actual_tags = [hf_model.config.id2label[label_indices[token]] for token in first_tokens]
        assert actual_tags == expected_tags


def test_finetune_sla_trains_predicts_and_rejects_export(
    fairseq_export, stanza_directory, tmp_path
):
    file_names = ["train.tsv", "dev.tsv", "test.tsv"]
    task_files.write_pair_task(tmp_path, "STS-B", ["0.5", "4.2"], file_names)
    run_directory = tmp_path / "run"
    command = ["finetune", "sts-b", fairseq_export, tmp_path, "--out", run_directory]
    sla_flags = ["--sla", "--stanza-dir", stanza_directory, "--parse-cache", tmp_path / "cache"]
    result = run_json(*command, "--max-epoch", 2, *sla_flags)
    assert 0 < abs(result["spearman"]) <= 1
    assert len(list(tmp_path.glob("cache/*.conllu"))) == 3
    assert load_file(run_directory / FINETUNED_FILE)["sentence_encoder.layers.0.gate.bias"] != 0

    predict_command = ["predict", run_directory, tmp_path / "STS-B" / "dev.tsv"]
    scores = run_json(*predict_command)["predictions"]
    (trial,) = ResultStore(run_directory).read_trials()
    assert [f"{score:.2f}" for score in scores] == trial.predictions
    assert run_json(*predict_command, "--parses", DEMO / "train")["predictions"] != scores

    output = run_synclm("export", run_directory, "--out", tmp_path / "hf", expect_failure=True)
    assert "would predict differently" in output.err
    assert not (tmp_path / "hf").exists()


def test_glue_recipe_continues_after_missing_task(fairseq_export, tmp_path):
    labels = TASKS["mnli"].labels
    file_names = ["train.tsv", "dev_matched.tsv", "dev_mismatched.tsv"]
    file_names += ["test_matched.tsv", "test_mismatched.tsv"]
    task_files.write_pair_task(tmp_path, "MNLI", labels, file_names)
    command = ["bash", ROOT / "recipes" / "glue.sh", fairseq_export, tmp_path, "QQP", "MNLI"]
    environment = {"OUT": str(tmp_path / "out")}
    output = run_command(*command, "--max-update", 1, env=environment, expect_failure=True)
    assert "MNLI m    MNLI mm" in output
    assert output.endswith("for the reasons above: qqp\n")
    for file_name in ("MNLI-m.tsv", "MNLI-mm.tsv"):
        rows = (tmp_path / "out" / "submission" / file_name).read_text().splitlines()
        assert len(rows) == 21
        assert rows[-1] in [f"19\t{label}" for label in labels]


def test_glue_sbatch_gives_each_array_task_one_shard(tmp_path):
    (tmp_path / "synclm").write_text('#!/bin/sh\necho "ran $*"\n')
    (tmp_path / "synclm").chmod(0o755)
    environment = {
        "PATH": f"{tmp_path}:/usr/bin:/bin",
        "SLURM_ARRAY_TASK_ID": "2",
        "SLURM_ARRAY_TASK_MIN": "0",
        "SLURM_ARRAY_TASK_MAX": "9",
    }
    output = run_command("bash", "recipes/glue.sbatch", "a/M", "G", env=environment)
    assert output.count("ran finetune") == 8
    assert "rte a/M G --schedule plain --sweep --shard 3/10 --out results/a-M/rte\n" in output


def test_evaluate_recipe_runs_available_tasks_and_typing_export_matches_predict(xlmr, tmp_path):
    data_directory = tmp_path / "data"
    typing_path = task_files.write_typing_file(data_directory / "OpenEntity" / "all.json")
    write_lines(data_directory / "blimp" / "custom.csv", ["good,bad", "The owl sat.,The owl sit."])
    command = ["bash", ROOT / "recipes" / "evaluate.sh", xlmr, data_directory, "--max-update", 2]
    command += ["--schedule", "plain"]  # the label prior would leave every mention without a type
    output = run_command(*command, env={"OUT": str(tmp_path / "out")})
    assert "blimp Acc" in output
    assert "Typing OpenEntity F1" in output

    run_directory = tmp_path / "out" / "typing-OpenEntity"
    expected = run_json("predict", run_directory, typing_path, "--precision", "fp32")["predictions"]
    assert any(expected)

    run_synclm("export", run_directory, "--out", tmp_path / "hf")
    assert "| f1 " in (tmp_path / "hf" / "README.md").read_text()
    pipeline = transformers.pipeline("text-classification", str(tmp_path / "hf"), device="cpu")
    marked_texts = [
        f"@ {sentence.forms[0]} @ {sentence.text[sentence.word_ends[0] :].strip()}"
        for sentence in SENTENCES[:40]
    ]
    actual = [
        sorted(answer["label"] for answer in answers if answer["score"] > 0.5)
        for answers in pipeline(marked_texts, top_k=None)
    ]
    assert actual == expected


def test_evaluate_recipe_lists_directory_names_and_includes_control(tmp_path):
    write_lines(tmp_path / "bin" / "synclm", ["#!/bin/sh", 'echo "ran $*"']).chmod(0o755)
    for directory in ("run/control/model", "data/reviews", "out"):
        (tmp_path / directory).mkdir(parents=True)
    command = ["bash", ROOT / "recipes" / "evaluate.sh", "run/model", "data"]
    environment = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "OUT": "out"}
    output = run_command(*command, env=environment, cwd=tmp_path, expect_failure=True)
    assert "Skipped data/reviews" in output
    assert "fce* realec* ged*" in output

    (tmp_path / "data" / "BLiMP").mkdir()
    output = run_command(*command, env=environment, cwd=tmp_path)
    assert re.findall("^ran (.*)", output, re.MULTILINE) == [
        "blimp run/model data/BLiMP --out out/BLiMP",
        "blimp run/control/model data/BLiMP --out out/control/BLiMP",
        "report out/control out",
    ]
