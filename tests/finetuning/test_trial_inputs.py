"""The stored inputs of a trial, and the pruning of their embeddings."""

import numpy as np
import pytest
import torch

from synclm_fairseq.finetuning.datasets.task_specs import TASKS, Example
from synclm_fairseq.finetuning.encoding import encode_examples
from synclm_fairseq.finetuning.trial_inputs import TrialInputs
from synclm_fairseq.modeling.encoder.classifier import (
    Classifier,
    ClassifierConfig,
    initialize_head_weights,
)
from synclm_fairseq.modeling.encoder.config import RuntimeConfig
from synclm_fairseq.modeling.tensors import to_tensors
from tests.support.task_files import TEXTS


@pytest.fixture
def trial_inputs(model):
    task = TASKS["cola"]
    examples = [Example((text,), task.labels[index % 2]) for index, text in enumerate(TEXTS[:8])]
    encoded = encode_examples(task, task.labels, examples, model.vocabulary, 128)
    return TrialInputs(
        task=task,
        labels=list(task.labels),
        classifier_config=ClassifierConfig(model.config, 2, has_pooler=True, has_sla_gate=False),
        encoder_weights=model.weights,
        sla_threshold=3,
        encoded_splits={"train": encoded},
        valid_examples=examples,
    )


def train_classifier(inputs):
    torch.manual_seed(0)
    weights = {key: weight.clone() for key, weight in inputs.encoder_weights.items()}
    weights |= initialize_head_weights(inputs.classifier_config)
    classifier = Classifier(inputs.classifier_config, weights, RuntimeConfig())
    optimizer = torch.optim.AdamW(classifier.parameters(), 1e-2, eps=1e-4, weight_decay=1.0)
    encoded = inputs.encoded_splits["train"]
    for sequence_indices in np.arange(8).reshape(4, 2):
        batch = to_tensors(encoded.build_batch(sequence_indices, inputs.sla_threshold))
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(classifier(batch), batch["targets"]).backward()
        optimizer.step()
    return dict(classifier.state_dict())


def test_prune_embeddings_trains_like_full_vocabulary(trial_inputs, model):
    pruned_inputs = trial_inputs.prune_embeddings()
    pruned_size = pruned_inputs.classifier_config.encoder.vocabulary_size
    assert pruned_size < model.config.vocabulary_size / 4
    actual = trial_inputs.restore_embeddings(train_classifier(pruned_inputs))
    torch.testing.assert_close(actual, train_classifier(trial_inputs))


def test_trial_inputs_round_trip_with_stored_keys(trial_inputs, tmp_path):
    trial_inputs.save(tmp_path)
    stored = torch.load(tmp_path / "job.pt", weights_only=True)
    assert {"task", "labels", "layout", "weights", "threshold", "examples"} < stored.keys()
    array_keys = " ".join(stored["examples"]["train"])
    assert array_keys == "tokens is_row lengths targets words parents sentences repeated_rows"

    actual = TrialInputs.load(tmp_path).to_dict()
    expected = trial_inputs.to_dict()
    for key in ("weights", "examples"):
        torch.testing.assert_close(actual.pop(key), expected.pop(key), atol=0, rtol=0)
    assert actual == expected
