"""The choice between the plain and the small-data schedule."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from synclm_fairseq.finetuning.datasets.task_specs import TASKS
from synclm_fairseq.finetuning.options import FinetuneOptions
from synclm_fairseq.finetuning.schedule import MIN_UPDATES, is_training_set_small, resolve_schedule

WNUT_SIZE = 3394
MRPC_SIZE = 3668


def resolve_settings(task_name, example_count, **flags):
    """Return whether the schedule is small-data, and its lr, batch size, updates and interval."""
    task = TASKS[task_name]
    options = FinetuneOptions(**flags)
    is_small_data = is_training_set_small(task, options, example_count)
    schedule = resolve_schedule(task, options, is_small_data=is_small_data)
    length = schedule.compute_trial_length(example_count, schedule.batch_size)
    return (
        schedule.is_small_data,
        schedule.lr,
        schedule.batch_size,
        length.update_count,
        length.validation_interval,
    )


@pytest.mark.parametrize(
    ("task_name", "example_count", "flags", "expected"),
    [
        ("ner", WNUT_SIZE, {}, (False, 3e-5, 16, 2130, 1)),
        ("ner", WNUT_SIZE, {"max_epoch": 3}, (False, 3e-5, 16, 639, 1)),
        ("mrpc", MRPC_SIZE, {}, (False, 1e-5, 16, 2300, 1)),
        ("mrpc", MRPC_SIZE, {"max_epoch": 3}, (False, 1e-5, 16, 690, 1)),
        ("mrpc", MRPC_SIZE, {"max_update": 5}, (False, 1e-5, 16, 5, 1)),
        ("rte", 32, {"schedule": "plain"}, (False, 2e-5, 16, 20, 1)),
        ("rte", 32, {"sweep": True}, (False, 2e-5, 16, 20, 1)),
        ("ner", 150, {}, (True, 5e-5, 8, 114, 1)),
        ("ner", 500, {}, (True, 5e-5, 8, 189, 1)),
        ("ner", 150, {"max_epoch": 2}, (True, 5e-5, 8, 38, 1)),
        ("ner", 150, {"gradient_accumulation": 16}, (True, 5e-5, 16, 100, 1)),
        ("classify", 16, {}, (True, 5e-5, 8, 100, 5)),
    ],
)
def test_resolve_schedule_changes_only_short_runs(task_name, example_count, flags, expected):
    assert resolve_settings(task_name, example_count, **flags) == expected


@given(st.sampled_from(sorted(TASKS)), st.integers(1, 5000))
def test_default_schedule_has_minimum_updates_and_few_validations(task_name, example_count):
    _, _, batch_size, update_count, interval = resolve_settings(task_name, example_count)
    assert update_count >= MIN_UPDATES
    assert update_count <= 10 * interval * -(-example_count // batch_size)
