"""`synclm attention`: its maps and statistics against transformers, and its plots."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
import transformers

from synclm_fairseq.corpus.readers.annotated_sentence import read_annotated_sentences
from tests.support import oracles
from tests.support.commands import DEMO, run_synclm
from tests.support.parity import FP32_TOLERANCE

TREEBANK_PATH = DEMO / "valid" / "kite.conllu"
SENTENCES = read_annotated_sentences([str(TREEBANK_PATH)], "heads")
SVG_TEXT_TAG = "{http://www.w3.org/2000/svg}text"


def run_attention(*arguments):
    """Run `synclm attention` in fp32, and return its `--json` object."""
    return json.loads(run_synclm("attention", *arguments, "--precision", "fp32", "--json").out)


def compute_reference_attention(
    model_directory, sentence, layer_indices=slice(None), head_indices=slice(None)
):
    """Pool transformers' attention to (words, words): the mean over rows, the sum over columns."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_directory)
    model = transformers.AutoModel.from_pretrained(model_directory, attn_implementation="eager")
    inputs = tokenizer(sentence.text, return_tensors="pt")
    weights = torch.cat(model.eval()(inputs["input_ids"], output_attentions=True).attentions)
    weights = weights[layer_indices][:, head_indices].mean((0, 1)).detach().numpy()
    token_slices = [
        slice(inputs.char_to_token(word_end - len(form)), inputs.char_to_token(word_end - 1) + 1)
        for form, word_end in zip(sentence.forms, sentence.word_ends, strict=True)
    ]
    return np.array(
        [
            [weights[rows, columns].sum(1).mean() for columns in token_slices]
            for rows in token_slices
        ]
    )


@pytest.mark.slow
def test_attention_plots_two_models_with_transformers_weights(roberta, non_roberta_model, tmp_path):
    model_directories = [roberta, non_roberta_model("bert")]
    plot_path = tmp_path / "a.png"
    flags = ["--layer", -1, "--heads", 1, 3, "--parse", TREEBANK_PATH, "--sentence", 2]

    results = run_attention(*model_directories, *flags, "--out", plot_path)["models"]

    for model_directory, result in zip(model_directories, results, strict=True):
        expected = compute_reference_attention(model_directory, SENTENCES[1], [1], [0, 2])
        expected /= expected.sum(1, keepdims=True)
        assert result["attention"] == pytest.approx(expected, abs=FP32_TOLERANCE)
    assert plot_path.read_bytes().startswith(b"\x89PNG")
    output = run_synclm("attention", roberta, *flags, "--out", plot_path, expect_failure=True)
    assert "already exists" in output.err


def test_attention_plots_markup_characters_literally(roberta, tmp_path):
    title = r"$\bad{x}_1$ <b>"
    text = "Pay $ a_b < & 日本 \x1b \uffff http://x.org/$a^$b"
    plot_path = tmp_path / "a.svg"
    words = run_attention(roberta, "--text", text, "--titles", title, "--out", plot_path)["words"]
    plotted_texts = {node.text for node in ElementTree.parse(plot_path).iter(SVG_TEXT_TAG)}
    assert {title, *words} - plotted_texts == {"\x1b", "\uffff"}


def test_attention_fraction_on_dependency_neighbors_matches_definition(roberta, tmp_path):
    treebank_path = tmp_path / "two.conllu"
    conllu_sentences = TREEBANK_PATH.read_text("utf-8").split("\n\n")
    treebank_path.write_text("\n\n".join(conllu_sentences[:2]), "utf-8")

    result = run_attention(roberta, "--treebank", treebank_path)

    expected_fractions = []
    uniform_fractions = []
    for sentence in SENTENCES[:2]:
        weights = compute_reference_attention(roberta, sentence)
        tree_distances = oracles.compute_tree_distances(sentence.heads)
        is_neighbor = tree_distances == 1
        other_word_totals = (weights * (tree_distances > 0)).sum(1)
        expected_fractions.extend((weights * is_neighbor).sum(1) / other_word_totals)
        uniform_fractions.extend(is_neighbor.sum(1) / (len(weights) - 1))
    assert result["neighbours"] == pytest.approx(np.mean(expected_fractions), abs=FP32_TOLERANCE)
    assert result["uniform"]["neighbours"] == pytest.approx(np.mean(uniform_fractions))
