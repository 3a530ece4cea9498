"""The sbatch recipes and `--cluster slurm` on a real Slurm. `make slurm-test` runs this file.

Its name keeps it out of the default test run. It needs Slurm and MUNGE to be installed, and
starts and stops a private cluster.
"""

import re
import shlex
import sys

import pytest

from synclm_fairseq.modeling.checkpoints.loading import FINETUNED_FILE
from tests.end_to_end.test_fault_tolerance import assert_same_state, read_update_count
from tests.support import task_files
from tests.support.commands import (
    DEMO,
    ROOT,
    get_error_message,
    read_stream_files,
    run_synclm,
    start_process,
)
from tests.support.slurm_cluster import (
    TIMEOUT_SECONDS,
    SlurmJob,
    cancel_all_jobs,
    preempt_all_jobs,
    run_slurm,
    start_cluster,
    submit_job,
)

UPDATE_COUNT = 50
# Fragments of the command lines of a job's processes.
TRAINER = "fairseq-train"
TRIAL_TRAINER = "fairseq_cli.train"
PARSE_WORKER = "spawn_main"


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    log_directory = tmp_path_factory.mktemp("daemons")
    with pytest.MonkeyPatch.context() as monkeypatch, start_cluster(monkeypatch, log_directory):
        yield


@pytest.fixture(autouse=True)
def empty_queue():
    yield
    cancel_all_jobs()


def read_log(directory, pattern="slurm-*.out"):
    return "".join(path.read_text() for path in sorted(directory.glob(pattern)))


# recipes/pretrain.sbatch


@pytest.fixture
def submit_pretraining(data_directory, fairseq_export, tmp_path):
    """`submit(name, *sbatch_flags)` submits from a new directory, and saves to its `run`."""

    def submit(name, *sbatch_flags):
        (tmp_path / name).mkdir()
        command = ["--nodes=1", *sbatch_flags, ROOT / "recipes" / "pretrain.sbatch"]
        command += ["base", data_directory, "run", "--init-from", fairseq_export, "--cpu"]
        command += ["--tokens-per-sample", 64, "--global-batch", 8, "--log-interval", 1]
        command += ["--max-update", UPDATE_COUNT, "--warmup-updates", 5, "--lr", 1e-3]
        return submit_job(*command, working_directory=tmp_path / name)

    return submit


def test_pretrain_sbatch_preempted_run_is_bit_identical(submit_pretraining, tmp_path):
    directory = tmp_path / "preempted"
    flags = ["--gpus-per-node=2", "--cpus-per-task=1", "--mem=8G"]  # 8 of the node's 32 CPUs
    undisturbed_job = submit_pretraining("undisturbed", *flags)
    job = submit_pretraining("preempted", *flags)

    def count_updates():
        return read_log(directory).count("| train_inner |")

    def pause_after_updates():
        target_count = count_updates() + 3
        job.wait_while_alive(lambda: count_updates() >= target_count, "three updates")
        job.pause(TRAINER, 2)

    pause_after_updates()
    assert undisturbed_job.wait_for_end() == "COMPLETED"
    preempt_all_jobs()
    job.wait_for_requeue(1)
    pause_after_updates()
    job.update("TimeLimit=10")  # the signal, 10 minutes before the limit, is now due
    job.wait_for_requeue(2)
    job.update("TimeLimit=60")
    assert job.wait_for_end() == "COMPLETED", read_log(directory)

    assert "DUE TO PREEMPTION" in read_log(directory)
    stop_updates = re.findall(r"stopped by a signal at update (\d+)", read_log(directory))
    assert len(set(stop_updates)) == 2
    assert count_updates() == UPDATE_COUNT  # no update was repeated

    assert read_update_count(directory / "run") == UPDATE_COUNT
    assert_same_state(directory / "run", tmp_path / "undisturbed" / "run")


def test_pretrain_sbatch_without_progress_requeues_only_if_preempted(submit_pretraining, tmp_path):
    job = submit_pretraining("job", "--gpus-per-node=1", "--partition=grace")
    job.pause(TRAINER)
    preempt_all_jobs()
    job.wait_for_requeue(1)
    job.pause(TRAINER)
    job.update("TimeLimit=10")
    assert job.wait_for_end() == "FAILED"
    assert job.get_field("Restarts") == "1"
    assert "so it is not requeued" in read_log(tmp_path / "job")


@pytest.mark.parametrize(
    ("sbatch_flags", "expected_ranks", "expected_cpus"),
    [
        (["--gpus-per-node=2"], 2, 16),
        (["--ntasks-per-node=4"], 8, 2),
        (["--gpus-per-node=0", "--ntasks-per-node=3", "--mem=8G"], 3, 4),
    ],
)
def test_pretrain_sbatch_gives_each_gpu_one_rank_and_ends_with_any(
    submit_pretraining, sbatch_flags, expected_ranks, expected_cpus
):
    job = submit_pretraining("job", *sbatch_flags)
    trainers = job.pause(TRAINER, expected_ranks)
    environments = [trainer.environ() for trainer in trainers]
    local_ranks = sorted(int(environment["LOCAL_RANK"]) for environment in environments)
    assert local_ranks == list(range(expected_ranks))
    for environment in environments:
        assert int(environment["WORLD_SIZE"]) == expected_ranks
        assert int(environment["SLURM_CPUS_ON_NODE"]) == expected_ranks * expected_cpus
        if "--gpus-per-node=0" not in sbatch_flags:
            assert int(environment["SLURM_GPUS_ON_NODE"]) == expected_ranks

    trainers[-1].kill()  # before the rendezvous, where the others would wait for it
    assert job.wait_for_end() == "FAILED"
    assert job.get_field("Restarts") == "0"


# recipes/glue.sbatch


def test_glue_sbatch_preempted_array_matches_local_sweep(fairseq_export, tmp_path, monkeypatch):
    glue_directory = task_files.write_cola(tmp_path / "glue")
    flags = ["--lr", 1e-3, "--batch-size", 16, "--seed", 1, 2, "--max-epoch", 8, "--cpu"]
    output_directory = tmp_path / "out"
    monkeypatch.setenv("OUT", str(output_directory))
    command = [ROOT / "recipes" / "glue.sbatch", fairseq_export, glue_directory, "CoLA", *flags]
    array = submit_job("--array=1-2", *command, working_directory=tmp_path)
    jobs = [SlurmJob(f"{array.job_id}_{index}") for index in (1, 2)]
    # One task is pre-empted while it starts, and the other while it trains.
    jobs[0].pause(TRIAL_TRAINER)
    jobs[1].wait_while_alive(
        lambda: "| valid |" in read_log(output_directory, "cola/logs/*2.log"), "an epoch"
    )
    jobs[1].pause(TRIAL_TRAINER)
    preempt_all_jobs()
    for job in jobs:
        job.wait_for_requeue(1)
    for job in jobs:
        assert job.wait_for_end() == "COMPLETED", read_log(tmp_path)

    expected_directory = tmp_path / "expected"
    local_command = ["finetune", "cola", fairseq_export, glue_directory, "--sweep", *flags]
    run_synclm(*local_command, "--out", expected_directory)
    trial_paths = list(expected_directory.glob("trials/*.json"))
    assert len(trial_paths) == 2
    for path in [*trial_paths, expected_directory / FINETUNED_FILE]:
        actual_path = output_directory / "cola" / path.relative_to(expected_directory)
        assert actual_path.read_bytes() == path.read_bytes(), path.name
    submission = (output_directory / "submission" / "CoLA.tsv").read_text()
    assert submission == (expected_directory / "predictions" / "CoLA.tsv").read_text()


def test_glue_sbatch_refuses_array_with_gaps(tmp_path):
    command = ["--array=3,7", ROOT / "recipes" / "glue.sbatch", "MODEL", "GLUE_DIR"]
    array = submit_job(*command, working_directory=tmp_path)
    assert SlurmJob(f"{array.job_id}_3").wait_for_end() == "FAILED"
    assert "--array has gaps" in read_log(tmp_path)


# synclm parse --cluster slurm


@pytest.fixture
def parse_command(stanza_directory, fairseq_export, demo_text, tmp_path):
    """`synclm parse` on two shards of raw text, without `--out`."""
    (tmp_path / "text.txt").write_text("\n".join(demo_text[:300]), encoding="utf-8")
    command = ["parse", "--train", tmp_path / "text.txt", "--tokenizer", fairseq_export]
    return [*command, "--layout", "paragraphs", "--lang", "en", "--stanza-dir", stanza_directory]


@pytest.fixture
def start_submitter():
    """`start(*arguments)` starts `synclm` with `--cluster slurm`, and kills it after the test."""
    processes = []

    def start(*arguments):
        command = [sys.executable, "-m", "synclm_fairseq", *arguments, "--cluster", "slurm"]
        processes.append(start_process(*command))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def wait_for_submitted_jobs(submitter):
    for line in submitter.stdout:
        if line.startswith("Submitted"):
            job_ids = run_slurm("squeue", "--array", "--noheader", "--format=%i").split()
            return [SlurmJob(job_id) for job_id in job_ids]
    raise AssertionError("no job was submitted")


def read_output(submitter):
    submitter.wait(TIMEOUT_SECONDS)
    return submitter.stdout.read()


def test_parse_on_slurm_survives_preemption_and_matches_local(
    parse_command, start_submitter, tmp_path
):
    options = "slurm_partition=normal,grace,cpus_per_task=2,timeout_min=60"
    flags = ["--workers", 2, "--cluster-options", options, "--out", tmp_path / "slurm"]
    submitter = start_submitter(*parse_command, *flags)
    jobs = wait_for_submitted_jobs(submitter)
    assert len(jobs) == 2
    for job in jobs:
        (worker,) = job.pause(PARSE_WORKER)
        assert worker.environ()["SLURM_CPUS_ON_NODE"] == "2"
        assert job.get_field("MinMemoryCPU") == "3G"
    preempt_all_jobs()
    for job in jobs:
        job.wait_for_requeue(1)
    jobs[0].pause(PARSE_WORKER)
    run_slurm("scancel", "--signal=USR2", jobs[0].job_id)  # submitit's signal for a time limit
    jobs[0].wait_for_requeue(2)
    output = read_output(submitter)
    assert submitter.returncode == 0, output
    assert "sacct" not in output

    run_synclm(*parse_command, "--workers", 1, "--out", tmp_path / "local")
    assert read_stream_files(tmp_path / "slurm") == read_stream_files(tmp_path / "local")


def test_parse_on_slurm_replaces_orphaned_job_and_reports_killed_job(
    parse_command, start_submitter, tmp_path
):
    command = [*parse_command, "--workers", 1, "--out", tmp_path / "out"]
    first_submitter = start_submitter(*command)
    (orphaned_job,) = wait_for_submitted_jobs(first_submitter)
    orphaned_job.pause(PARSE_WORKER)
    first_submitter.kill()

    submitter = start_submitter(*command)
    (job,) = wait_for_submitted_jobs(submitter)
    assert orphaned_job.get_field("JobState") == "CANCELLED"
    job.wait_for_processes("submitit")
    run_slurm("scancel", "--signal=KILL", job.job_id)
    assert "2 shards were not finished" in get_error_message(read_output(submitter))


def test_parse_on_slurm_without_progress_is_not_requeued(parse_command, start_submitter, tmp_path):
    flags = ["--workers", 1, "--cluster-options", "timeout_min=3", "--out", tmp_path / "out"]
    submitter = start_submitter(*parse_command, *flags)
    (job,) = wait_for_submitted_jobs(submitter)
    job.pause(PARSE_WORKER)
    assert "Raise timeout_min" in get_error_message(read_output(submitter))
    assert job.get_field("Restarts") == "0"


def test_parse_on_slurm_reports_refused_submission(parse_command, tmp_path):
    flags = ["--cluster", "slurm", "--workers", 1, "--cluster-options", "slurm_partition=absent"]
    output = run_synclm(*parse_command, *flags, "--out", tmp_path / "out", expect_failure=True)
    assert "invalid partition" in get_error_message(output.err)


def test_parse_on_slurm_submits_from_inside_a_job(fairseq_export, streams_directory, tmp_path):
    """The outer job's `--mem` and CPU count contradict those of the inner jobs."""
    command = ["synclm", "parse", "--train", DEMO / "train", "--valid", DEMO / "valid"]
    command += ["--tokenizer", fairseq_export, "--out", "out", "--cluster", "slurm", "--workers", 2]
    flags = ["--mem=4G", "--cpus-per-task=3", "--wrap", shlex.join(map(str, command))]
    job = submit_job(*flags, working_directory=tmp_path)
    assert job.wait_for_end() == "COMPLETED", read_log(tmp_path)
    assert read_stream_files(tmp_path / "out") == read_stream_files(streams_directory)
