"""The settings and the inputs that a run gives its trials. Nothing here trains."""

import json
import shutil
import tracemalloc

import numpy as np
import pytest
import torch

from synclm_fairseq.corpus.readers.word_tokenizer import join_words
from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.datasets.task_specs import TASKS, Example
from synclm_fairseq.finetuning.encoding import encode_examples
from synclm_fairseq.finetuning.options import FinetuneOptions
from synclm_fairseq.finetuning.sweep import FinetuneRequest, Sweep
from synclm_fairseq.finetuning.task_types.multi_label import MAX_PREDICTED_LABELS
from synclm_fairseq.finetuning.task_types.registry import get_task_type
from synclm_fairseq.trainer.optimizer import FusedAdamW, FusedAdamWConfig, set_lr_multiplier
from tests.support.format_v1 import FIXTURE_DIRECTORY
from tests.support.task_files import write_lines


@pytest.fixture
def create_sweep(fairseq_export, tmp_path):
    def create(task_name, path, model_name=fairseq_export, **flags):
        options = FinetuneOptions(cpu=True, **flags)
        files = {"valid": path, "train": path} if path.is_file() else {}
        sweep = Sweep(
            FinetuneRequest(task_name, str(model_name), path, files, tmp_path / "run", options)
        )
        sweep.store.close()
        return sweep

    return create


def test_small_data_schedule_starts_head_at_label_prior(create_sweep, tmp_path):
    path = write_lines(tmp_path / "a.csv", ["text,label", *["a,x"] * 8, "b,y"])
    inputs = create_sweep("classify", path).build_trial_inputs()
    assert inputs.head_weights["out_proj.bias"].softmax(0).tolist() == pytest.approx(
        [9 / 11, 2 / 11]
    )
    assert inputs.head_lr_multiplier == 20
    inputs = create_sweep("classify", path, schedule="plain", overwrite=True).build_trial_inputs()
    assert (inputs.head_weights, inputs.head_lr_multiplier) == ({}, 1)


def test_fused_adamw_applies_lr_multiplier():
    parameters = [torch.zeros(1, requires_grad=True) for _ in range(2)]
    set_lr_multiplier(parameters[:1], 20)
    optimizer = FusedAdamW(FusedAdamWConfig(lr=[1.0]), parameters)
    optimizer.set_lr(0.01)
    sum(parameters).backward()
    optimizer.step()
    assert optimizer.get_lr() == 0.01
    assert [parameter.item() for parameter in parameters] == pytest.approx([-0.2, -0.01], rel=1e-4)


def test_regress_standardizes_targets_and_restores_their_scale(create_sweep, tmp_path):
    path = write_lines(tmp_path / "a.csv", ["text,score", "a,100000", "b,300000"])
    inputs = create_sweep("regress", path).build_trial_inputs()
    assert inputs.encoded_splits["train"].targets.tolist() == [[-1], [1]]
    weights = {"out_proj.weight": torch.ones(1, 1), "out_proj.bias": torch.zeros(1)}
    weight, bias = inputs.restore_target_scale(weights).values()
    assert (torch.tensor([[-1.0], [1.0]]) @ weight + bias).tolist() == [[100000], [300000]]


def test_resumed_run_keeps_its_tokenization_and_schedule(create_sweep, tmp_path):
    path = write_lines(tmp_path / "a.tsv", ["He\tc", "go\ti"])
    sweep = create_sweep("ged", path)
    assert (sweep.task.tokenization, sweep.schedule.is_small_data) == ("text", True)
    metadata_path = tmp_path / "run" / "result.json"
    stored_path = FIXTURE_DIRECTORY / "runs" / "ner" / "result.json"
    settings = json.loads(stored_path.read_bytes())["settings"] | {"--max-epoch": 10}
    metadata_path.write_text(
        json.dumps(json.loads(metadata_path.read_bytes()) | {"settings": settings})
    )
    sweep = create_sweep("ged", path)
    assert (sweep.task.tokenization, sweep.schedule.is_small_data) == ("words", False)


def test_run_refuses_trials_of_another_precision(create_sweep, tmp_path):
    shutil.copytree(FIXTURE_DIRECTORY / "runs" / "ner", tmp_path / "run")
    data_path = FIXTURE_DIRECTORY / "inputs" / "ner"
    sweep = create_sweep(
        "ner", data_path, FIXTURE_DIRECTORY / "model", max_epoch=12, precision="bf16"
    )
    with pytest.raises(InputError, match=r"has trials in fp32.*--precision fp32"):
        sweep.run_pending_trials()


def test_ged_tokenizes_whole_text_and_gives_each_word_a_row(vocabulary):
    words = ("The", "can", "not", "sleep", ",", "do", "n't", "they", "?", "", "ca", "n't")
    example = Example(words, ["c", "i"] * 6)
    encoded = encode_examples(TASKS["ged"], "ci", [example], vocabulary, 128)
    sentence = join_words(words)
    encoding = vocabulary.tokenizer.encode(sentence.text)
    assert encoded.tokens[1:-1].tolist() == encoding.ids
    batch = encoded.build_batch(np.arange(1), sla_threshold=0)
    assert batch["targets"].tolist() == [0, 1] * 6
    for row, form, end in zip(batch["rows"], sentence.forms, sentence.word_ends, strict=True):
        token_start, token_end = encoding.offsets[row - 1]
        assert token_start <= end - len(form) < token_end


def test_encoded_examples_give_words_in_one_token_a_row_each(model):
    examples = [Example(("Yes", "\u4e00"), ["c", "c"]), Example(("a", "b"), ["i", "c"])]
    encoded = encode_examples(TASKS["ged"], "ci", examples, model.vocabulary, 128)
    first_row = np.flatnonzero(encoded.is_row)[:1]
    stored = encoded.to_dict() | {"repeated_rows": first_row, "targets": np.arange(5)}
    batch = type(encoded).from_dict(stored).build_batch(np.array([1, 0]), sla_threshold=0)
    assert batch["targets"].tolist() == [3, 4, 0, 1, 2]
    assert batch["rows"][2] == batch["rows"][3] < batch["rows"][4]


def test_multi_label_memory_does_not_grow_with_examples_times_labels():
    task_type = get_task_type(TASKS["typing"])
    labels = [f"type{index}" for index in range(10_000)]
    golds = [[labels[index % 10_000]] for index in range(16_000)]
    tracemalloc.start()
    task_type.encode_targets(golds, labels)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 10_000_000  # a dense matrix has 640 MB
    candidates = task_type.allocate_candidates(16_000, len(labels))
    assert candidates.scores.shape == (16_000, MAX_PREDICTED_LABELS)


def test_multi_label_batch_has_targets_of_its_rows(model):
    examples = [Example(("a b",), gold, (0, 1)) for gold in (["x", "z"], [], ["y"])]
    encoded = encode_examples(TASKS["typing"], "xyz", examples, model.vocabulary, 16)
    batch = encoded.build_batch(np.array([2, 1, 0]), sla_threshold=0)
    assert batch["targets"].tolist() == [[0, 1], [2, 0], [2, 2]]
