"""fairseq-train under kills, signals, a full disk, divergence and changed options."""

import os
import resource
import shutil
import signal
import time
from functools import partial

import pytest
import torch

from tests.support.commands import (
    ROOT,
    TWO_PROCESSES,
    build_train_command,
    get_error_message,
    load_checkpoint,
    parse_log_records,
    run_command,
    run_training,
    signal_process_tree,
    signal_processes,
    start_process,
    wait_for_process,
)
from tests.support.preloading import COLD_START, list_process_tree

BASE_FLAGS = ["--batch-size", 8, "--update-freq", 2, "--max-epoch", 4, "--num-workers", 2]
BASE_FLAGS += ["--save-interval-updates", 2, "--clip-norm", 1]
BASE_FLAGS += ["--lr-scheduler", "polynomial_decay", "--warmup-updates", 3]
BASE_FLAGS += ["--total-num-update", 100]
SAVE_TIMEOUT_SECONDS = 60


def wait_for_updates(process, update_count):
    """Read the output of `process` until it has logged `update_count` more updates."""
    logged_count = 0
    for line in process.stdout:
        if "| train_inner |" in line:
            logged_count += 1
        if logged_count == update_count:
            return
    raise AssertionError(f"the process exited after {logged_count} of {update_count} updates")


def kill_during_save(process, save_directory):
    processes = list_process_tree(process.pid)
    deadline = time.monotonic() + SAVE_TIMEOUT_SECONDS
    while not any(name.startswith(".partial") for name in os.listdir(save_directory)):
        assert time.monotonic() < deadline
    signal_processes(processes, signal.SIGSTOP)
    signal_process_tree(process, signal.SIGKILL)


def assert_same_state(actual_directory, expected_directory):
    """Assert that the last checkpoints have bit-identical weights and optimizer moments."""
    actual = load_checkpoint(actual_directory)
    expected = load_checkpoint(expected_directory)
    torch.testing.assert_close(actual["model"], expected["model"], atol=0, rtol=0)
    actual_moments = actual["last_optimizer_state"]["state"]
    expected_moments = expected["last_optimizer_state"]["state"]
    torch.testing.assert_close(actual_moments, expected_moments, atol=0, rtol=0)


def read_update_count(save_directory):
    return load_checkpoint(save_directory)["optimizer_history"][-1]["num_updates"]


def parse_logged_values(output, key):
    return [record[key] for record in parse_log_records(output)]


@pytest.fixture(scope="session")
def train(data_directory, fairseq_export):
    """`train(save_directory, *flags)` runs fairseq-train on the tiny model and returns its log."""
    return partial(run_training, data_directory, fairseq_export)


@pytest.fixture(scope="session")
def partial_run(shared_directory, train):
    """The read-only `--save-dir` of a run with `BASE_FLAGS` that stopped at update 4."""
    return shared_directory(
        "partial_run", lambda directory: train(directory, *BASE_FLAGS, "--max-update", 4)
    )


@pytest.fixture
def save_directory(partial_run, tmp_path):
    """A copy of `partial_run` to resume."""
    return shutil.copytree(partial_run, tmp_path / "run")


@pytest.mark.parametrize(
    ("launcher", "objective_flags"),
    [([], []), (TWO_PROCESSES, ["--detection-weight", 1.5, "--embeddings", "frozen"])],
    ids=["one process", "two processes with detection"],
)
def test_resume_after_kills_is_bit_identical(
    train, data_directory, fairseq_export, tmp_path, launcher, objective_flags
):
    flags = [*BASE_FLAGS, *objective_flags]
    reference_directory = tmp_path / "uninterrupted"
    # A cold start has its own hash seed, and shows that preloading changes no result.
    train(reference_directory, *flags, launcher=launcher, env={} if launcher else COLD_START)
    directory = tmp_path / "interrupted"
    train_command = build_train_command(data_directory, fairseq_export, directory, *flags)
    command = [*launcher, *train_command]

    process = start_process(*command)
    wait_for_updates(process, 3)
    kill_during_save(process, directory)
    wait_for_process(process, expect_failure=True)

    process = start_process(*command, "--save-interval-updates", 1000)
    wait_for_updates(process, 4)
    signal_process_tree(process, signal.SIGTERM)
    output = wait_for_process(process, expect_failure=True)
    assert f"stopped by a signal at update {read_update_count(directory)}" in output
    if not launcher:  # torchrun has its own exit status and traceback
        assert process.returncode == 143
        assert "Traceback" not in output

    process = start_process(*command)
    wait_for_updates(process, 3)
    signal_process_tree(process, signal.SIGKILL)
    wait_for_process(process, expect_failure=True)

    assert read_update_count(directory) < read_update_count(reference_directory)
    run_command(*command)
    assert_same_state(directory, reference_directory)
    assert not list(directory.glob(".partial*"))


def test_save_directory_lock_rejects_concurrent_run(
    train, data_directory, fairseq_export, save_directory
):
    command = build_train_command(data_directory, fairseq_export, save_directory, *BASE_FLAGS)
    first_process = start_process(*command, "--max-epoch", 1000)
    wait_for_updates(first_process, 1)
    signal_process_tree(first_process, signal.SIGSTOP)
    try:
        output = train(save_directory, *BASE_FLAGS, expect_failure=True)
    finally:
        signal_process_tree(first_process, signal.SIGKILL)
        wait_for_process(first_process, expect_failure=True)
    assert f"Another command is writing to {save_directory}" in get_error_message(output)


def test_resume_of_finished_run_does_not_train(train, partial_run, save_directory):
    for limit_flags in (["--max-update", 4], ["--stop-time-hours", 1e-9]):
        assert "is finished, at update 4" in train(save_directory, *BASE_FLAGS, *limit_flags)
    output = train(save_directory, *BASE_FLAGS, "--max-update", 4, "--lr", 0.1, expect_failure=True)
    message = get_error_message(output)
    assert "finished run, and this command changes --lr from 0.001 to 0.1" in message
    assert_same_state(save_directory, partial_run)


def test_last_epoch_is_saved_regardless_of_intervals(train, tmp_path):
    flags = ["--batch-size", 50, "--max-epoch", 2, "--save-interval", 9, "--validate-interval", 9]
    output = train(tmp_path, *flags)
    assert read_update_count(tmp_path) == len(parse_log_records(output))
    assert len(parse_log_records(output, "valid")) == 1


def test_full_disk_preserves_last_checkpoint(train, partial_run, save_directory):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    output = train(save_directory, *BASE_FLAGS, expect_failure=True, preexec_fn=limit_file_size)
    assert "the disk is full" in get_error_message(output)
    assert_same_state(save_directory, partial_run)
    assert {".lock", *os.listdir(save_directory)} == {".lock", *os.listdir(partial_run)}


@pytest.mark.parametrize("save_interval", [1, 100])
def test_divergence_stops_training_without_saving(
    train, partial_run, save_directory, save_interval
):
    flags = [*BASE_FLAGS, "--lr", 1e30, "--save-interval-updates", save_interval]
    assert "not finite" in get_error_message(train(save_directory, *flags, expect_failure=True))
    assert {".lock", *os.listdir(save_directory)} == {".lock", *os.listdir(partial_run)}
    assert_same_state(save_directory, partial_run)


def test_resume_rejects_or_logs_changed_options(
    train, data_directory, fairseq_export, save_directory
):
    flags = [*BASE_FLAGS, "--max-update", 5, "--tree-weight", 0, "--lr", 0.002]
    flags += ["--weight-decay", 0.5, "--adam-betas", "(0.5, 0.6)"]
    doubled_data = f"{data_directory}:{data_directory}"
    output = run_training(doubled_data, fairseq_export, save_directory, *flags, expect_failure=True)
    assert "--tree-weight from 1.0 to 0.0" in get_error_message(output)
    assert "the data's checksum" in get_error_message(output)

    output = train(save_directory, *flags, "--allow-changes")
    assert "resuming with a change to --tree-weight" in output
    assert "resuming with a change to --lr" in output
    assert read_update_count(save_directory) == 5
    (parameter_group,) = load_checkpoint(save_directory)["last_optimizer_state"]["param_groups"]
    assert parameter_group["lr"] == pytest.approx(0.002, rel=0.03)
    assert parameter_group["weight_decay"] == 0.5
    assert parameter_group["betas"] == (0.5, 0.6)

    output = train(save_directory, *flags, "--optimizer", "adam", expect_failure=True)
    assert "another --optimizer" in get_error_message(output)


def test_resume_with_reset_optimizer_rejects_new_objective_parameters(
    data_directory, save_directory
):
    flags = [*BASE_FLAGS, "--head-weight", 1, "--allow-changes", "--reset-optimizer"]
    output = run_training(data_directory, None, save_directory, *flags, expect_failure=True)
    assert "objective parameters differ (missing ['head." in get_error_message(output)


def test_resume_with_other_gradient_accumulation_sees_same_batches(train, save_directory, tmp_path):
    other_directory = shutil.copytree(save_directory, tmp_path / "other")
    flags = [*BASE_FLAGS, "--max-update", 14, "--disable-validation"]
    expected_output = train(save_directory, *flags)
    actual_output = train(other_directory, *flags, "--batch-size", 2, "--update-freq", 8)
    assert parse_logged_values(actual_output, "wpb") == parse_logged_values(expected_output, "wpb")


def test_restore_file_applies_to_first_launch_only(data_directory, partial_run, tmp_path):
    flags = [*BASE_FLAGS, "--restore-file", partial_run / "checkpoint_last.pt"]
    output = run_training(data_directory, None, tmp_path, *flags, "--max-update", 6)
    assert parse_logged_values(output, "num_updates") == [5, 6]
    output = run_training(data_directory, None, tmp_path, *flags, "--max-update", 7)
    assert parse_logged_values(output, "num_updates") == [7]


def test_reset_optimizer_applies_to_first_launch_only(train, save_directory):
    output = train(save_directory, *BASE_FLAGS, "--max-update", 5, "--reset-optimizer")
    assert parse_logged_values(output, "num_updates") == [5]
    assert "resuming without --reset-optimizer" in output


def test_resume_restores_early_stopping_counter(train, tmp_path):
    flags = ["--batch-size", 2, "--lr", 0, "--save-interval-updates", 1, "--patience", 5]
    flags += ["--best-checkpoint-metric", "ppl"]
    train(tmp_path, *flags, "--max-update", 3)
    assert "early stop" in train(tmp_path, *flags, "--max-update", 100)
    assert read_update_count(tmp_path) == 6
    assert "is finished" in train(tmp_path, *flags, "--max-update", 100)


# Stubs of Slurm's commands, which start two tasks on this machine and record the requeue.
SRUN_STUB = """#!/usr/bin/env bash
while [[ $1 != bash ]]; do shift; done
for rank in 0 1; do
  SLURM_PROCID=$rank SLURM_LOCALID=$rank SLURM_NTASKS=2 "$@" &
  echo $! >> "$STUB_DIRECTORY/task_pids"
done
wait %1; status=$?; wait; exit $status
"""
SCONTROL_STUB = """#!/usr/bin/env bash
if [[ $1 == show ]]; then echo 127.0.0.1; else echo "$@" > "$STUB_DIRECTORY/requeued"; fi
"""


def test_slurm_recipe_saves_and_requeues_on_sigterm(data_directory, fairseq_export, tmp_path):
    for command_name, script in (("srun", SRUN_STUB), ("scontrol", SCONTROL_STUB)):
        (tmp_path / command_name).write_text(script)
        (tmp_path / command_name).chmod(0o755)
    job_id = os.getpid()
    environment = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "SLURM_JOB_ID": str(job_id),
        "SLURM_JOB_NODELIST": "node1",
        "SLURM_NTASKS": "2",
        "SLURM_CPUS_PER_TASK": "1",
        "STUB_DIRECTORY": str(tmp_path),
    }
    recipe_path = ROOT / "recipes" / "pretrain.sbatch"
    command = ["bash", recipe_path, "base", data_directory, tmp_path / "run", "--cpu"]
    command += ["--init-from", fairseq_export, "--tokens-per-sample", 64, "--global-batch", 8]
    process = start_process(*command, "--log-interval", 1, env=environment)
    wait_for_updates(process, 2)
    task_pids = (tmp_path / "task_pids").read_text().split()
    os.kill(int(task_pids[1]), signal.SIGTERM)  # a signal to one task must stop both
    wait_for_process(process, expect_failure=True)

    assert (tmp_path / "requeued").read_text() == f"requeue {job_id}\n"
    saved_config = load_checkpoint(tmp_path / "run")["cfg"]
    assert saved_config["dataset"]["batch_size"] == 4
    assert saved_config["optimization"]["update_freq"] == [1]
