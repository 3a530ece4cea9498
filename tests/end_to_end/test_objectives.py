"""Objectives with parameters or a teacher, and the examples of the docs, in real runs."""

import json
import re
import shutil

import torch
import transformers
from safetensors.torch import load_file

from tests.support.commands import (
    DEMO,
    ROOT,
    get_error_message,
    load_checkpoint,
    parse_log_records,
    run_python,
    run_synclm,
    run_training,
)
from tests.support.manual import read_code_blocks


def test_arc_run_resumes_with_projections_and_teacher(data_directory, fairseq_export, tmp_path):
    initial_model = shutil.copytree(fairseq_export, tmp_path / "initial")

    def train(name, *flags, **options):
        flags += ("--phrase-weight", 0, "--tree-weight", 0, "--arc-weight", 1)
        flags += ("--batch-size", 8, "--disable-validation")
        return run_training(data_directory, initial_model, tmp_path / name, *flags, **options)

    records = parse_log_records(train("whole", "--distillation-weight", 0.5, "--max-update", 20))
    assert records[-1]["arc_loss"] < 0.8 * records[0]["arc_loss"]
    train("resumed", "--tether", 0.5, "--max-update", 7)
    train("resumed", "--distillation-weight", 0.5, "--max-update", 20)
    expected = load_checkpoint(tmp_path / "whole")["model"]
    assert "objectives.arc.maps.1.weight" in expected
    actual = load_checkpoint(tmp_path / "resumed")["model"]
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)

    shutil.copy(tmp_path / "whole" / "checkpoint_last.pt", initial_model / "model.pt")
    output = train("resumed", "--tether", 0.5, "--max-update", 21, expect_failure=True)
    assert "has changed since" in get_error_message(output)


def test_seprem_parameters_are_trained_saved_and_not_exported(roberta, data_directory, tmp_path):
    command = ["pretrain", "--data", data_directory, "--init-from", roberta, "--out", tmp_path]
    command += ["--phrase-weight", 0, "--tree-weight", 0, "--head-weight", 1]
    command += ["--distance-weight", 1, "--lr", 1e-3, "--max-update", 30]
    result = json.loads(run_synclm(*command, "--json").out)
    for name in ("head_accuracy", "distance_accuracy"):
        assert result["after"][name] > 1.5 * result["before"][name]
    weights = load_checkpoint(tmp_path / "checkpoints")["model"]
    objective_names = {key.split(".")[1] for key in weights if key.startswith("objectives.")}
    assert objective_names == {"head", "distance"}
    exported_keys = load_file(tmp_path / "model" / "model.safetensors").keys()
    assert exported_keys <= load_file(roberta / "model.safetensors").keys()


def test_documented_objectives_train(data_directory, fairseq_export, tmp_path):
    root_code, root_option, swap_code, *_ = read_code_blocks("docs/development.md", "python")
    package = shutil.copytree(ROOT / "synclm_fairseq", tmp_path / "synclm_fairseq")
    (package / "objectives" / "root.py").write_text(root_code)
    (package / "objectives" / "swap.py").write_text(swap_code)
    options_path = package / "syntax" / "sampling" / "options.py"
    next_line = "    temperature: float"
    new_lines = f"    {root_option}    {root_option.replace('root', 'swap')}"
    options_path.write_text(options_path.read_text().replace(next_line, new_lines + next_line))

    flags = ["--root-weight", 1, "--swap-weight", 1, "--batch-size", 8, "--max-update", 15]
    output = run_training(
        data_directory,
        fairseq_export,
        tmp_path / "run",
        *flags,
        "--disable-validation",
        cwd=tmp_path,
        env={"PYTHONPATH": f"{tmp_path}:{ROOT}"},
    )
    first_record, *_, last_record = parse_log_records(output)
    for name in ("root_loss", "swap_loss"):
        assert last_record[name] < 0.7 * first_record[name]


def test_transformers_example_trains_without_fairseq(fairseq_export, tmp_path):
    script = "import runpy, sys; sys.modules['fairseq'] = None; del sys.argv[0]; "
    script += "runpy.run_path(sys.argv[0], run_name='__main__')"
    example = ROOT / "examples" / "train_transformers.py"
    output = run_python("-c", script, example, fairseq_export, DEMO / "valid", tmp_path, 10)
    losses = [float(loss) for loss in re.findall(r"loss (\S+),", output)]
    assert sum(losses[-4:]) < 0.98 * sum(losses[:4])
    assert transformers.AutoModelForMaskedLM.from_pretrained(tmp_path).config.hidden_size == 32
