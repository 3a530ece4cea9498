"""`synclm pretrain` and `synclm demo`, on tiny models."""

import json
import re
import shlex
import signal
import sys

import transformers

from synclm_fairseq.detection.options import DetectOptions
from synclm_fairseq.pretraining.demo_detection import compare_detections
from tests.support.commands import (
    DEMO,
    get_error_message,
    load_checkpoint,
    run_command,
    run_synclm,
    start_process,
    wait_for_process,
)


def read_update_count(output_directory):
    checkpoint = load_checkpoint(output_directory / "checkpoints")
    return checkpoint["optimizer_history"][-1]["num_updates"]


def test_demo_trains_exports_and_scores(roberta, tmp_path):
    flags = ["--init-from", roberta, "--out", tmp_path, "--lr", 3e-3, "--max-update", 40]
    output = run_synclm("demo", *flags, "--json")
    result = json.loads(output.out)
    for name in ("perplexity", "arc_loss"):
        assert result["after"][name] < result["before"][name]
    assert transformers.pipeline("fill-mask", result["model"], device="cpu")("The <mask> sat.")
    assert (tmp_path / "training.png").read_bytes().startswith(b"\x89PNG")
    detection = result["detection"]
    assert detection["sentences"] == result["parsing"]["sentences"] == 70  # all of valid/
    # The tiny detector flags nothing at the default threshold.
    options = DetectOptions(threshold=0.15, cpu=True)
    demo = compare_detections(str(roberta), tmp_path / "detector", tmp_path / "data", options)
    assert demo.total._asdict() == detection["words"]
    assert 0 < sum(demo.before) == sum(demo.after) < sum(demo.total)
    assert demo.before.misspelled / demo.total.misspelled > demo.before.correct / demo.total.correct
    uuas = result["parsing"]["uuas"]
    assert uuas["after"] > uuas["before"]
    assert "leaked" not in (tmp_path / "train.log").read_text()  # Triton's report at exit

    model_card = (tmp_path / "model" / "README.md").read_text()
    final_perplexity = f"{result['after']['perplexity']:.2f}"
    assert re.search(r"\| detection +\| 1.5", model_card)
    assert final_perplexity in model_card
    assert roberta.name in model_card
    assert str(roberta.parent) not in model_card

    # The printed commands are runnable, and find their work completed.
    command_lines = re.findall(r"^\$ (.*)", output.err, re.MULTILINE)
    parse_command, binarize_command, train_command, export_command = map(shlex.split, command_lines)
    assert parse_command[1] == "parse"
    assert binarize_command[1] == "binarize"
    assert train_command[1] == f"{tmp_path}/data"
    assert export_command[1] == "export"
    for command in (parse_command, binarize_command):
        assert "up to date" in run_synclm(*command[1:]).err
    assert "is finished" in run_command(*train_command)

    new_corpus_flags = ["--train", DEMO / "valid", "--overwrite"]
    output = run_synclm("pretrain", *new_corpus_flags, *flags, expect_failure=True)
    assert "would replace the data" in output.err

    output = run_synclm("demo", *flags)
    assert "synclm export" not in output.err
    assert final_perplexity in output.out
    assert f"The model is in {tmp_path / 'model'}" in output.out
    assert output.out.rstrip().endswith(f"{uuas['after']:.1%}")

    run_synclm("export", tmp_path, "--out", tmp_path / "copy")
    assert (tmp_path / "copy" / "README.md").read_text() == model_card
    assert len({path.stat().st_mode for path in (tmp_path / "copy").iterdir()}) == 1

    run_synclm("export", roberta, "--out", tmp_path / "model", "--overwrite")
    for max_update in (40, 45):
        output = run_synclm("demo", *flags, "--max-update", max_update, expect_failure=True)
        assert "is not an export of this run" in output.err


def test_pretrain_control_trains_mlm_alone_at_same_budget(fairseq_export, data_directory, tmp_path):
    flags = ["--data", data_directory, "--init-from", fairseq_export, "--out", tmp_path]
    flags += ["--train-tokens", 3000, "--objective", "arc", "--arc-weight", 2, "--tether=5"]
    output = run_synclm("pretrain", *flags, "--lr", 1e-12, "--seed", 7, "--control")

    run, control = (
        load_checkpoint(path / "checkpoints") for path in (tmp_path, tmp_path / "control")
    )
    assert read_update_count(tmp_path) == read_update_count(tmp_path / "control") == 3
    assert any(key.startswith("objectives.") for key in run["model"])
    assert "arc_loss" not in (tmp_path / "control" / "train.log").read_text()
    for group in ("dataset", "optimization", "lr_scheduler"):
        assert control["cfg"][group] == run["cfg"][group]
    assert control["cfg"]["common"]["seed"] == 7
    # The learning rate changes no weight, so equal perplexities show that the masks are equal.
    assert re.search(r"lower is better\) +(\S+) +\1 +\1\n", output.out)
    assert re.search(r"Arc accuracy .* no head", output.out)


def test_pretrain_resumes_after_sigint_with_raw_text_xlmr_and_two_processes(
    xlmr, stanza_directory, demo_text, tmp_path
):
    text_path = tmp_path / "text.txt"
    text_path.write_text("\n".join(demo_text), encoding="utf-8")
    output_directory = tmp_path / "run"
    command = [sys.executable, "-m", "synclm_fairseq", "pretrain", "--train", text_path]
    command += ["--lang", "en", "--stanza-dir", stanza_directory, "--init-from", xlmr, "--cpu"]
    command += ["--out", output_directory, "--processes", 2, "--max-update", 150]
    command += ["--workers", 1, "--validate-interval-updates", 5]
    process = start_process(*command)
    assert any("validation loss" in line for line in process.stdout)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in wait_for_process(process, expect_failure=True)
    update_count = read_update_count(output_directory)
    assert 5 <= update_count < 150

    assert f"@ {update_count} updates" in run_command(*command, "--max-update", update_count + 1)
    exported_model = transformers.AutoModelForMaskedLM.from_pretrained(output_directory / "model")
    assert exported_model.config.model_type == "xlm-roberta"


def test_pretrain_rejects_invalid_arguments_before_parsing(roberta, tmp_path):
    headless_model = tmp_path / "headless"
    transformers.AutoModel.from_pretrained(roberta).save_pretrained(headless_model)
    transformers.AutoTokenizer.from_pretrained(roberta).save_pretrained(headless_model)
    output_directory = tmp_path / "run"
    for model_name, flags, message in (
        (headless_model, ["--objective", "mlm"], "no MLM head"),
        (headless_model, ["--control"], "no MLM head"),
        (roberta, ["--control", "--objective", "mlm"], "would repeat this run"),
        (roberta, ["--max-updates", 3], "--max-updates"),
        (roberta, ["--temperature", 0], "--temperature must be"),
        (roberta, ["--bf16"], "--precision bf16"),
        (roberta, ["--layer", 3], "1 to 2"),
        (roberta, ["--data", tmp_path], "either --train"),
        (roberta, ["--distributed-world-size", 2], "--processes"),
        (roberta, ["--save-dir", "elsewhere"], "--save-dir"),
    ):
        flags += ["--train", DEMO / "train", "--init-from", model_name, "--out", output_directory]
        output = run_synclm("pretrain", *flags, expect_failure=True)
        assert message in get_error_message(output.err)
        assert not output_directory.exists()
