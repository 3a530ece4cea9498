"""The task specifications, and the other lists of tasks that must agree with them."""

from dataclasses import replace

import pytest

from synclm_fairseq.errors import InputError
from synclm_fairseq.evaluation.report import tables
from synclm_fairseq.finetuning.datasets.task_specs import GLUE, TASKS, TaskSpec, get_task
from synclm_fairseq.finetuning.task_types.registry import TASK_TYPES


def test_glue_matches_report_groups():
    groups = tables._TASKS_BY_TABLE
    # The report shows CoLA with the grammar tasks.
    assert list(groups["GLUE"]) == [task.name for task in GLUE if task.name != "cola"]
    assert TASKS.keys() <= {name for names in groups.values() for name in names}


def test_task_spec_round_trips_with_each_task_type():
    multi_label_task = TASKS["classify"].with_task_type("multi_label_classification")
    tasks = [*TASKS.values(), replace(multi_label_task, text_columns=("a", "b"))]
    assert {task.task_type for task in tasks} == TASK_TYPES.keys()
    for task in tasks:
        assert TaskSpec.from_dict(task.to_dict()) == task


def test_task_spec_without_stored_settings_tokenizes_word_by_word():
    assert TASKS["ged"].tokenization == "text"
    assert TaskSpec.from_dict({"task": "ged"}).tokenization == "words"


def test_get_task_ignores_case_and_punctuation():
    assert get_task("STS-B") is TASKS["stsb"]
    with pytest.raises(InputError, match=r"TASK must be one of classify, .*, not wnli"):
        get_task("wnli")
