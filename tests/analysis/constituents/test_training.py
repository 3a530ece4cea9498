"""Training a constituent space, on synthetic vectors and through the command."""

import json

import torch

from synclm_fairseq.analysis.constituents.spans import compute_bracket_scores
from synclm_fairseq.analysis.constituents.training import train_projection
from synclm_fairseq.analysis.options import SpaceTrainingOptions
from synclm_fairseq.corpus.readers.annotated_sentence import read_annotated_sentences
from synclm_fairseq.syntax.trees import find_constituent_spans
from tests.support.commands import DEMO, run_synclm
from tests.support.task_files import build_embedding_store


def embed_constituents(sentence):
    """Return (words, 1, 128) vectors: a random direction for each constituent, and noise."""
    word_count = len(sentence.word_ends)
    signal = torch.zeros(word_count, 32)
    for start, stop in find_constituent_spans(sentence.gap_depths):
        signal[start:stop] += torch.randn(32)
    noise = torch.randn(word_count, 4).repeat(1, 24) + 0.01 * torch.randn(word_count, 96)
    return torch.cat([signal, noise], 1)[:, None]


def test_train_projection_recovers_embedded_constituents_under_noise():
    torch.manual_seed(0)
    sentences = read_annotated_sentences([str(DEMO / "train")], "trees")
    word_vectors = [embed_constituents(sentence) for sentence in sentences]

    projection = train_projection(
        embedding_stores={
            "train": build_embedding_store(word_vectors[60:]),
            "valid": build_embedding_store(word_vectors[30:60]),
        },
        splits={"train": sentences[60:], "valid": sentences[30:60]},
        options=SpaceTrainingOptions(rank=32, lr=0.03),
    )

    spans_by_method = projection.predict_spans(enumerate(word_vectors[:30]))
    assert compute_bracket_scores(sentences[:30], spans_by_method["untrained"]).recall < 0.5
    assert compute_bracket_scores(sentences[:30], spans_by_method["space"]).recall > 0.8


def test_constituents_train_scores_test_split_and_writes_one_file(space_directory):
    scores = json.loads((space_directory.parent / "stdout.json").read_text())["methods"]
    assert scores["space"] != scores["untrained"]
    assert scores["right_branching"]["f1"] > scores["left_branching"]["f1"]
    assert [path.name for path in space_directory.iterdir()] == ["space.safetensors"]


def test_constituents_train_rejects_existing_space(space_directory, roberta):
    flags = ["--train", DEMO / "valid", "--out", space_directory]
    output = run_synclm("constituents", "train", roberta, *flags, expect_failure=True)
    assert "already exists" in output.err
