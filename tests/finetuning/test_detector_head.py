"""`finetune ged` and `finetune cola` start with a detector's predictions."""

from contextlib import closing

import numpy as np
import pytest
import torch

from synclm_fairseq.corpus.readers.word_tokenizer import join_words, split_words
from synclm_fairseq.detection.detector import load_detector
from synclm_fairseq.detection.export import export_detector
from synclm_fairseq.detection.inference import SentenceScorer
from synclm_fairseq.finetuning.options import FinetuneOptions
from synclm_fairseq.finetuning.sweep import FinetuneRequest, Sweep
from synclm_fairseq.modeling.backends import build_classifier
from synclm_fairseq.modeling.encoder.config import RuntimeConfig
from synclm_fairseq.modeling.tensors import to_tensors
from tests.support import task_files
from tests.support.detectors import sample_head_weights, write_checkpoint

OPTIONS = FinetuneOptions(cpu=True, precision="fp32")


@pytest.fixture(scope="module")
def detector_directory(tmp_path_factory, model):
    directory = tmp_path_factory.mktemp("detector")
    checkpoint_path = write_checkpoint(directory, model, sample_head_weights(model))
    export_detector(checkpoint_path, directory / "detector")
    return directory / "detector"


def compare_with_detector(task_name, detector_directory, data_path, output_directory):
    """Return the probabilities of class 1 on the validation set: initial, and the detector's."""
    sweep = Sweep(
        FinetuneRequest(
            task_name, str(detector_directory), data_path, {}, output_directory, OPTIONS
        )
    )
    with closing(sweep.store):
        inputs = sweep.build_trial_inputs()
    assert inputs.head_lr_multiplier == 1
    weights = inputs.encoder_weights | inputs.head_weights
    classifier = build_classifier(inputs.classifier_config, weights, RuntimeConfig()).eval()
    encoded = inputs.encoded_splits["valid"]
    with torch.no_grad():
        logits = classifier(to_tensors(encoded.build_batch(np.arange(len(encoded.lengths)), 0)))

    scorer = SentenceScorer(load_detector(detector_directory), OPTIONS)
    texts = [example.texts for example in inputs.valid_examples]
    if task_name == "ged":
        all_scores = scorer.score_sentences(list(map(join_words, texts)))
        expected = np.concatenate([scores.error_probabilities for scores in all_scores])
    else:
        all_scores = scorer.score_sentences([split_words(text) for (text,) in texts])
        expected = np.array([scores.acceptability for scores in all_scores])
    return logits.softmax(1)[:, 1].numpy(), expected


def test_ged_starts_with_detector_predictions(detector_directory, tmp_path):
    path = task_files.write_tagged_file(tmp_path / "a.tsv", lambda word, upos: "c")
    actual, expected = compare_with_detector("ged", detector_directory, path, tmp_path / "run")
    assert np.mean((actual > 0.5) == (expected > 0.5)) > 0.97 > np.mean(expected > 0.5)
    assert np.corrcoef(actual, expected)[0, 1] > 0.98


def test_cola_starts_with_detector_probabilities(detector_directory, tmp_path):
    path = task_files.write_cola(tmp_path)
    actual, expected = compare_with_detector("cola", detector_directory, path, tmp_path / "run")
    assert np.abs(actual - expected).mean() < 0.1 * expected.std()
