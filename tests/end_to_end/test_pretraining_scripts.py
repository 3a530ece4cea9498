"""The pre-training recipes and the pre-training benchmark."""

import json

import pytest

from synclm_fairseq.options import format_flag
from synclm_fairseq.syntax.sampling.options import MaskingOptions, ObjectiveOptions
from tests.support.commands import (
    DEMO,
    ROOT,
    run_command,
    run_python,
    run_synclm,
    start_process,
    wait_for_process,
)

PINNED_FLAGS = (
    "--global-batch",
    "--max-update",
    "--warmup-updates",
    "--phrase-weight",
    "--tree-weight",
)


@pytest.mark.parametrize(
    ("setting", "expected_values"),
    [
        ("base", [512, 300_000, 24_000, 1, 1]),
        ("large", [256, 350_000, 30_000, 1, 1]),
        ("continuous", [512, 300_000, 24_000, 0, 0]),
        ("phrase", [512, 300_000, 24_000, 1, 0]),
        ("tree", [512, 300_000, 24_000, 0, 1]),
    ],
)
def test_pretrain_recipe_pins_paper_settings(tmp_path, setting, expected_values):
    """The Slurm test trains with the recipe. Here a stub of the trainer prints its flags."""
    stub_path = tmp_path / "fairseq-train"
    stub_path.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    stub_path.chmod(0o755)
    environment = {"PATH": f"{tmp_path}:/usr/bin:/bin", "PROCESSES": "1"}
    recipe_path = ROOT / "recipes" / "pretrain.sh"
    flags = run_command("bash", recipe_path, setting, "DATA", "SAVE", env=environment).splitlines()
    assert [int(flags[flags.index(flag) + 1]) for flag in PINNED_FLAGS] == expected_values
    option_names = vars(ObjectiveOptions()) | vars(MaskingOptions())
    assert set(map(format_flag, option_names)) <= set(flags)
    assert flags[flags.index("--distributed-world-size") + 1] == "1"  # not one for each GPU


@pytest.mark.parametrize(
    ("gpus", "task_count", "expected_flags"),
    [
        ("8", 16, "--ntasks-per-node 8 --ntasks 16 --cpus-per-task 4"),
        ("a100:4", 16, "--ntasks-per-node 4 --ntasks 8 --cpus-per-task 8"),
        ("8", 8, "--ntasks-per-node 8 --ntasks 16 --cpus-per-task 2"),
        ("0", 4, "--ntasks 4 --cpus-per-task 4"),
    ],
)
def test_pretrain_sbatch_starts_one_task_per_gpu_and_needs_progress_to_requeue(
    tmp_path, gpus, task_count, expected_flags
):
    """The stub of `srun` reports tasks that a SIGTERM ended before they saved."""
    for name, script in (("srun", 'echo "srun $*"; exit 143'), ("scontrol", 'echo "$*"')):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "checkpoint_last.pt").touch()
    variables = {"JOB_ID": 1, "JOB_NODELIST": "n[1-2]", "JOB_NUM_NODES": 2, "CPUS_PER_TASK": 4}
    variables |= {"GPUS_PER_NODE": gpus, "NTASKS": task_count}
    environment = {f"SLURM_{name}": str(value) for name, value in variables.items()}
    environment["PATH"] = f"{tmp_path}:/usr/bin:/bin"
    command = ["bash", "recipes/pretrain.sbatch", "base", "DATA", tmp_path]
    output = run_command(*command, env=environment, expect_failure=True)
    assert f"srun {expected_flags} --kill-on-bad-exit=1 " in output
    assert "so it is not requeued" in output
    assert "requeue 1" not in output


def test_corpus_recipe_prints_data_argument(fairseq_export, stanza_directory, demo_text, tmp_path):
    articles = ["\n".join(demo_text[start : start + 3]) for start in range(0, 60, 3)]
    wikipedia_path = tmp_path / "wikipedia.jsonl"
    wikipedia_path.write_text("\n".join(json.dumps({"text": article}) for article in articles))
    command = ["bash", ROOT / "recipes" / "wikipedia_bookcorpus.sh"]
    command += [wikipedia_path, DEMO / "train", tmp_path / "out"]
    command += ["--tokenizer", fairseq_export, "--stanza-dir", stanza_directory]
    data = wait_for_process(start_process(*command)).splitlines()[-1]
    splits = json.loads(run_synclm("inspect", data, "--json").out)["splits"]
    demo_document_count = 16
    document_count = splits["train"]["documents"] + splits["valid"]["documents"]
    assert document_count == len(articles) + demo_document_count


def test_pretrain_benchmark_runs_offline(tmp_path):
    result_path = tmp_path / "result.json"
    flags = ["--scenarios", "tiny", "--batch-tokens", 128, "--updates", 2]
    flags += ["--only", "synclm|stock|sdpa", "--json", result_path]
    run_python(ROOT / "benchmarks" / "pretrain.py", *flags, env={"HF_HUB_OFFLINE": "1"})
    trainers = json.loads(result_path.read_text())["tiny"]["trainers"]
    assert len(trainers) == 3
    for measurements in trainers.values():
        assert min(measurements.values()) > 0
