"""SLA from end to end in one process: parses, the words of tokens, masks and logits."""

import numpy as np
import pytest
import torch

from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.datasets.task_specs import TASKS, Example
from synclm_fairseq.finetuning.encoding import encode_examples
from synclm_fairseq.finetuning.options import ParserOptions
from synclm_fairseq.finetuning.sla.parse_sources import (
    ConlluParses,
    build_example_trees,
    create_parse_source,
)
from synclm_fairseq.modeling.encoder.classifier import (
    Classifier,
    ClassifierConfig,
    initialize_head_weights,
)
from synclm_fairseq.modeling.encoder.config import RuntimeConfig
from synclm_fairseq.modeling.tensors import to_tensors
from synclm_fairseq.syntax.distances import GLOBAL_ATTENTION
from tests.support.commands import DEMO
from tests.support.parity import FP32_TOLERANCE
from tests.support.task_files import SENTENCES, TEXTS


@pytest.fixture(scope="module")
def demo_parses():
    return ConlluParses([str(DEMO / "train")])


def encode_with_trees(task_name, examples, model, source, max_length=128):
    task = TASKS[task_name]
    trees = None if source is None else build_example_trees(task, examples, source)
    return encode_examples(task, [], examples, model.vocabulary, max_length, trees)


@pytest.mark.parametrize(
    ("threshold", "gate_bias", "expect_equal"),
    [(3, -100.0, True), (1000, 0.0, True), (3, 0.0, False)],
)
def test_sla_with_zero_gate_or_large_threshold_matches_base_model(
    model, demo_parses, threshold, gate_bias, expect_equal
):
    examples = [
        Example((" ".join(TEXTS[index : index + index % 3 + 1]), TEXTS[9 + index]))
        for index in range(6)
    ]
    gate_biases = {
        f"sentence_encoder.layers.{layer_index}.gate.bias": torch.tensor([gate_bias])
        for layer_index in range(model.config.num_layers)
    }

    def compute_token_logits(source):
        config = ClassifierConfig(
            model.config, num_labels=3, has_pooler=False, has_sla_gate=source is not None
        )
        torch.manual_seed(0)
        weights = model.weights | initialize_head_weights(config) | gate_biases
        encoded = encode_with_trees("rte", examples, model, source)
        batch = to_tensors(encoded.build_batch(np.arange(len(examples)), threshold))
        batch["rows"] = torch.arange(len(batch["tokens"]))
        return Classifier(config, weights, RuntimeConfig())(batch)

    base_logits = compute_token_logits(None)
    sla_logits = compute_token_logits(demo_parses)
    bound = FP32_TOLERANCE * base_logits.abs().max().item()
    assert torch.allclose(base_logits, sla_logits, atol=bound, rtol=0) == expect_equal


def test_encode_aligns_tokens_with_words_for_each_input_form(model, demo_parses):
    sentences = [sentence for sentence in SENTENCES if not {"'", "-"} & set(sentence.text)][:3]
    first, second, third = sentences
    forms = [form for sentence in sentences for form in sentence.forms]
    punctuation_count = sum(sum(sentence.is_punctuation) for sentence in sentences)
    examples = {
        "rte": Example((first.text, f"{second.text} {third.text}")),
        "ner": Example(tuple(forms)),
        "typing": Example(
            ("  ".join(sentence.text for sentence in sentences),),
            mention=(first.word_ends[0] + 1, first.word_ends[2]),
        ),
    }
    for task_name, example in examples.items():
        encoded = encode_with_trees(task_name, [example], model, demo_parses)
        word_indices = set(encoded.word_indices.tolist()) - {GLOBAL_ATTENTION}
        assert len(word_indices) == len(forms) - punctuation_count
        for word_index in word_indices:
            token_ids = encoded.tokens[encoded.word_indices == word_index].tolist()
            assert model.vocabulary.tokenizer.decode(token_ids).strip() == forms[word_index]


def test_given_parses_reject_unknown_text(demo_parses):
    with pytest.raises(InputError, match="match 'Unknown text"):
        build_example_trees(TASKS["cola"], [Example(("Unknown text.",))], demo_parses)


def test_local_mask_is_unchanged_by_truncation(model, demo_parses):
    def build_mask(max_length):
        examples = [Example((" ".join(TEXTS[:2]),))]
        encoded = encode_with_trees("cola", examples, model, demo_parses, max_length)
        return encoded.build_batch(np.array([0]), sla_threshold=1)["local_mask"][0]

    full_mask = build_mask(128)
    truncated_mask = build_mask(9)
    assert not truncated_mask.all()
    assert (truncated_mask[:8, :8] == full_mask[:8, :8]).all()


def test_stanza_parses_keep_given_words_and_use_cache(
    model, stanza_directory, tmp_path, monkeypatch
):
    words = ("``", "New York", "cannot", "", "-LRB-", "it", ".", "So", "there", "''")
    examples = [Example(words), Example(tuple(SENTENCES[0].forms))]

    def parse_and_encode():
        options = ParserOptions(stanza_dir=stanza_directory)
        source = create_parse_source(TASKS["ner"], options, "cpu", tmp_path)
        return encode_with_trees("ner", examples, model, source)

    encoded = parse_and_encode()
    _, sentence_lengths = np.unique(encoded.sentence_indices, return_counts=True)
    assert sentence_lengths.tolist() == [len(example.texts) for example in examples]
    row_word_indices = encoded.word_indices[encoded.is_row].tolist()
    for row, word_index in enumerate(row_word_indices):
        if row != words.index(""):
            assert word_index in (row, GLOBAL_ATTENTION)
    assert row_word_indices.count(GLOBAL_ATTENTION) < len(row_word_indices) / 2

    monkeypatch.setattr("synclm_fairseq.preprocessing.stanza.parser.StanzaParser", None)
    assert (parse_and_encode().parents == encoded.parents).all()
