"""Detokenization of treebank words."""

import pytest

from synclm_fairseq.corpus.readers.detokenize import detokenize


@pytest.mark.parametrize(
    ("tokenized_text", "expected_text"),
    [
        ("I do n't know , she said .", "I don't know, she said."),
        ("`` It 's ( well ) $ 5 , '' he can not say", '"It\'s (well) $5," he cannot say'),
        ('a " well - known " role @-@ play', 'a "well-known" role-play'),
        ("我 喜欢 猫 。", "我喜欢猫。"),
    ],
)
def test_detokenize_restores_spacing(tokenized_text, expected_text):
    words = tokenized_text.split()
    sentence = detokenize(words)
    assert sentence.text == expected_text
    assert len(sentence.word_ends) == len(words)
    assert sentence.word_ends[-1] == len(expected_text)
