"""Encoding examples as tokens and targets."""

import numpy as np
import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

from synclm_fairseq.finetuning.datasets.task_specs import TASKS, Example
from synclm_fairseq.finetuning.encoding import encode_examples
from synclm_fairseq.syntax.blocks import split_into_windows
from synclm_fairseq.syntax.symbols import UNK
from tests.support.task_files import TEXTS


@given(st.integers(1, 200), st.integers(1, 40))
def test_split_into_windows_outputs_each_token_once_with_context(length, window_size):
    tokens = list(range(length))
    margin = window_size // 4
    all_outputs = []
    for window in split_into_windows(length, window_size):
        inputs = tokens[window.input_slice]
        outputs = inputs[window.output_slice]
        assert len(inputs) == min(window_size, length)
        assert inputs[0] <= max(outputs[0] - margin, 0)
        assert inputs[-1] >= min(outputs[-1] + margin, length - 1)
        all_outputs += outputs
    assert all_outputs == tokens


def test_encode_gives_each_word_of_long_sentence_a_row(vocabulary):
    words = (*" ".join(TEXTS[:30]).split(), "", "\u200b", "x" * 300, "<mask>", "end")
    labels = TASKS["ged"].labels
    label_indices = [index % 2 for index in range(len(words))]
    example = Example(words, [labels[index] for index in label_indices])
    encoded = encode_examples(TASKS["ner"], labels, [example], vocabulary, 64)
    assert encoded.lengths.max() == 64

    first_token_ids = [(vocabulary.tokenizer.encode(f" {word}").ids or [UNK])[0] for word in words]
    batch = encoded.build_batch(np.arange(len(encoded.lengths)), sla_threshold=3)
    assert batch["tokens"][batch["rows"]].tolist() == first_token_ids
    assert batch["targets"].tolist() == label_indices
    assert vocabulary.mask_id not in encoded.tokens


@pytest.fixture(scope="module")
def hf_tokenizer(roberta):
    return transformers.AutoTokenizer.from_pretrained(roberta)


@pytest.mark.parametrize("sentence_counts", [(1, 1), (9, 1), (1, 9), (8, 9), (9, 8), (1, 0)])
def test_encode_truncates_pair_like_transformers(hf_tokenizer, model, sentence_counts, capsys):
    text, text_pair = (" ".join(TEXTS[:count]) for count in sentence_counts)
    encoded = encode_examples(TASKS["rte"], [], [Example((text, text_pair))], model.vocabulary, 65)
    expected = hf_tokenizer([text], [text_pair], truncation=True, max_length=65)["input_ids"][0]
    assert encoded.tokens.tolist() == expected
    is_logged = "1 of 1 examples in the input were truncated" in capsys.readouterr().err
    assert is_logged == (max(sentence_counts) > 1)


def test_encode_keeps_mention_of_long_sentence(model):
    context = " ".join(TEXTS[:20])
    tokenizer = model.vocabulary.tokenizer
    example = Example((f"{context} Ada, {context}",), mention=(len(context) + 1, len(context) + 4))
    encoded = encode_examples(TASKS["typing"], [], [example], model.vocabulary, 40)
    assert encoded.lengths.tolist() == [40]
    assert " @ Ada @ , " in tokenizer.decode(encoded.tokens.tolist())
