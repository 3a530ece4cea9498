"""The export of a fine-tuned model, for each task type."""

import json
import re
from dataclasses import replace

import pytest
import torch

from synclm_fairseq.finetuning.datasets.task_specs import TASKS
from synclm_fairseq.finetuning.finetuned_model import FinetunedModel
from synclm_fairseq.finetuning.task_types.registry import TASK_TYPES, get_task_type
from synclm_fairseq.modeling.encoder.classifier import initialize_head_weights
from tests.support.commands import run_synclm
from tests.support.format_v1 import FIXTURE_DIRECTORY
from tests.support.task_files import write_lines

TEXT = "The ferry left Oslo at noon."
TEXT_PAIR = "The ferry is still in the harbour."
CLASSES = ["<b>a", "b|c", '"""', "d", "e", "f"]
# A task, its labels, and the example of its card as a row for `synclm predict`.
CASES = [
    (TASKS["classify"], CLASSES, {"text": TEXT}),
    (TASKS["classify"].with_task_type("multi_label_classification"), CLASSES, {"text": TEXT}),
    (TASKS["stsb"], ["score"], {"text1": TEXT, "text2": TEXT_PAIR}),
    (TASKS["tag"], CLASSES, {"text": TEXT}),
    (TASKS["ner"], ["O", "B-LOC", "I-LOC"], {"text": TEXT}),
    (TASKS["ged"], ["c", "i"], {"text": TEXT}),
    (TASKS["typing"], CLASSES, {"sent": TEXT, "start": 15, "end": 19}),
]


def save_random_model(task, labels, run_directory):
    model = FinetunedModel.load(FIXTURE_DIRECTORY / "runs" / "cola")
    has_pooler = get_task_type(task).has_pooler
    config = replace(model.config, num_labels=len(labels), has_pooler=has_pooler)
    torch.manual_seed(0)
    weights = {key: value for key, value in model.weights.items() if "encoder" in key}
    weights |= {key: 30 * value for key, value in initialize_head_weights(config).items()}
    replace(model, task=task, labels=labels, config=config, weights=weights).save(run_directory)


def test_cases_cover_every_task_type():
    assert {task.task_type for task, _, _ in CASES} == set(TASK_TYPES)


@pytest.mark.parametrize(
    ("task", "labels", "row"), CASES, ids=[case[0].task_type for case in CASES]
)
def test_export_card_code_matches_predict(tmp_path, monkeypatch, task, labels, row):
    save_random_model(task, labels, tmp_path)
    input_path = write_lines(tmp_path / "in.jsonl", [json.dumps(row)])
    output = run_synclm("predict", tmp_path, input_path, "--precision", "fp32", "--json")
    (expected,) = json.loads(output.out)["predictions"]
    assert expected

    run_synclm("export", tmp_path, "--out", tmp_path / "hf")
    card = (tmp_path / "hf" / "README.md").read_text("utf-8")
    assert "<b>" not in card
    if task.task_type != "regression":
        assert re.search(rf"\| {len(labels) - 1} +\| {labels[-1]} ", card)
    (code,) = re.findall(r"```python\n(.*?)```", card, re.DOTALL)
    monkeypatch.chdir(tmp_path / "hf")
    exec(code, namespace := {})
    if task.task_type == "regression":
        expected = pytest.approx(expected, abs=1e-4)
    assert namespace["prediction"] == expected
