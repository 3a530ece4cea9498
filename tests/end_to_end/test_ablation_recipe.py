"""recipes/ablation.sh: one real run, and its control flow with a stub for `synclm`."""

import json

import pytest

from tests.support.commands import (
    DEMO,
    ROOT,
    run_command,
    run_synclm,
    start_process,
    wait_for_process,
)
from tests.support.task_files import TEXTS, write_lines

SYNCLM_STUB = """#!/bin/bash
[[ $1 == pretrain ]] || exit 0
mkdir -p ablation/runs
trap 'sleep 0.5; touch saved; exit 130' TERM
echo training
[[ -e saved ]] || for _ in {1..600}; do sleep 0.1; done
"""


@pytest.fixture
def process_options(tmp_path):
    """The working directory and environment in which the recipe finds the stub."""
    (tmp_path / "data" / "blimp").mkdir(parents=True)
    (tmp_path / "synclm").write_text(SYNCLM_STUB)
    (tmp_path / "synclm").chmod(0o755)
    return {"cwd": tmp_path, "env": {"PATH": f"{tmp_path}:/usr/bin:/bin", "ARMS": "paper"}}


def build_recipe_command(token_budget):
    return ["bash", ROOT / "recipes" / "ablation.sh", "MODEL", "CORPUS", token_budget, "data"]


def test_ablation_recipe_saves_on_sigterm_and_resumes_with_same_budget(process_options, tmp_path):
    process = start_process(*build_recipe_command(100), **process_options)
    assert "training\n" in iter(process.stdout.readline, "")
    process.terminate()
    process.wait()
    assert (tmp_path / "saved").exists()
    wait_for_process(process, expect_failure=True)

    output = run_command(*build_recipe_command(200), expect_failure=True, **process_options)
    assert "holds runs of 100 tokens" in output
    assert "--baseline untouched" in run_command(*build_recipe_command(100), **process_options)


def test_ablation_recipe_compares_detector_with_baseline(fairseq_export, tmp_path):
    pair = {"sentence_good": TEXTS[0], "sentence_bad": TEXTS[1], "one_prefix_prefix": "The"}
    pair |= {"one_prefix_word_good": "owl", "one_prefix_word_bad": "the"}
    write_lines(tmp_path / "data" / "blimp" / "a.jsonl", [json.dumps(pair)] * 203)
    command = ["bash", ROOT / "recipes" / "ablation.sh", fairseq_export, DEMO, 4000, "data"]
    environment = {"ARMS": "detection", "SEEDS": "1", "JOBS": "2"}
    assert "Against untouched" in run_command(*command, cwd=tmp_path, env=environment)

    report = json.loads(run_synclm("report", tmp_path / "ablation" / "results", "--json").out)
    assert sorted(report["models"]) == ["detection", "untouched"]
    assert report["tasks"]["blimp"]["metrics"].keys() == {"accuracy", "one_prefix"}
    assert not report["problems"]
