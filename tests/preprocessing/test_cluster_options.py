"""`--cluster-options`, and the parameters that it gives submitit."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from synclm_fairseq.errors import InputError
from synclm_fairseq.preprocessing.cluster_jobs import build_job_parameters
from synclm_fairseq.preprocessing.cluster_options import parse_cluster_options
from synclm_fairseq.preprocessing.options import ParseOptions


def test_parse_cluster_options_converts_values():
    text = "slurm_partition=a,b, slurm_exclude=node[1,3],mem_gb=1.5,cpus_per_task=4,"
    text += "stderr_to_stdout=False,slurm_setup=export A=1,slurm_srun_args=--mpi=none -v,"
    assert parse_cluster_options(text) == {
        "slurm_partition": "a,b",
        "slurm_exclude": "node[1,3]",
        "mem_gb": 1.5,
        "cpus_per_task": 4,
        "stderr_to_stdout": False,
        "slurm_setup": ["export A=1"],
        "slurm_srun_args": ["--mpi=none", "-v"],
    }


@given(
    st.dictionaries(
        st.sampled_from(["slurm_partition", "slurm_gres", "slurm_constraint"]),
        st.lists(st.text("ab:[]-|", min_size=1), min_size=1).map(",".join),
    )
)
def test_parse_cluster_options_round_trips_lists(parameters):
    text = ",".join(f"{key}={value}" for key, value in parameters.items())
    assert parse_cluster_options(text) == parameters


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("gpu", "takes KEY=VALUE"),
        ("nodes=2", "one task"),
        ("slurm_ntasks_per_node=4", "one task"),
        ("slurm_time=4:00:00", "whole number of minutes"),
    ],
)
def test_parse_options_rejects_bad_cluster_options(text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        ParseOptions(cluster="slurm", workers=1, cluster_options=text)


def test_build_job_parameters_requests_memory_and_passes_cpus_to_srun(tmp_path):
    parameters = build_job_parameters("cpus_per_task=4", tmp_path)
    assert parameters["slurm_mem_per_cpu"] == "3G"
    assert parameters["slurm_srun_args"] == ["--cpus-per-task=4"]
    # sbatch refuses two kinds of memory request.
    for text in ("mem_gb=8", "slurm_mem=8G", "slurm_mem_per_gpu=8G"):
        assert "slurm_mem_per_cpu" not in build_job_parameters(text, tmp_path)
    assert parameters["name"] != build_job_parameters("", tmp_path / "other")["name"]
