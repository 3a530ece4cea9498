"""Training curves, from logs with known values."""

import json
from dataclasses import replace

import pytest

from synclm_fairseq.errors import InputError
from synclm_fairseq.plotting.training import plot_training
from tests.evaluation.sample_runs import make_trials, write_run
from tests.support.task_files import write_lines


def format_record(tag, update, **metrics):
    prefix = "valid_" if tag == "valid" else ""
    values = {prefix + name: str(value) for name, value in metrics.items()}
    return f"12:00:00 | INFO | {tag} | {json.dumps(values | {f'{prefix}num_updates': str(update)})}"


def get_curves(figure):
    """Return the points of each line, by the label of its y axis."""
    return {
        axes.get_ylabel(): [line.get_xydata().tolist() for line in axes.lines]
        for axes in figure.axes
    }


def test_plot_training_shows_last_pass_of_resumed_pretraining(tmp_path):
    lines = [
        format_record("train_inner", 10, arc_loss=5, arc_accuracy=0.25, drift=0.5),
        format_record("valid", 10, arc_loss=6, arc_accuracy=0.125, best_loss=1),
        format_record("train_inner", 20, arc_loss=9, arc_accuracy=0),
        format_record("valid", 20, arc_loss=9, arc_accuracy=0),
        '12:00:00 | INFO | train_inner | {"arc_loss": "9 | INFO | {truncated by a kill}',
        format_record("train_inner", 20, arc_loss=4, arc_accuracy=0.5),
    ]
    write_lines(tmp_path / "train.log", lines)
    assert get_curves(plot_training(tmp_path)) == {
        "Loss (bits)": [[[10, 5], [20, 4]], [[10, 6]]],
        "Accuracy (%)": [[[10, 25], [20, 50]], [[10, 12.5]]],
        "Loss (normalized squared error)": [[[10, 0.5]], []],
    }


def test_plot_training_marks_saved_model_among_finetuning_trials(tmp_path):
    trials = {}
    for (name, trial), scores in zip(
        make_trials(0.5, 0.5).items(), [(0.75, 0.5), (0.25, 0.5)], strict=True
    ):
        history = [
            {"update": update, "score": score, "accuracy": score}
            for update, score in zip((4, 8), scores, strict=True)
        ]
        trials[name] = replace(trial, validation_score=max(scores), details={"history": history})
    store = write_run(tmp_path, "model", trials, missing_trials=["unfinished"])
    store.get_log_path("x0").parent.mkdir()
    lines = [format_record("train_inner", 4, loss=2), format_record("valid", 4, loss=3)]
    write_lines(store.get_log_path("x0"), lines)

    assert get_curves(plot_training(tmp_path)) == {
        "Training loss": [[[4, 2]]],
        "Validation loss": [[[4, 3]]],
        "Validation accuracy (%)": [[[4, 75], [8, 50]], [[4, 75]], [[4, 25], [8, 50]]],
    }


def test_plot_training_rejects_directory_without_training(tmp_path):
    with pytest.raises(InputError, match="is not the --out"):
        plot_training(tmp_path)
    write_run(tmp_path, "model", make_trials(0.5), task="blimp")
    with pytest.raises(InputError, match="no finished trial"):
        plot_training(tmp_path)
