"""Alignment and decoding with WordPiece, which changes or drops characters and spaces."""

from collections import Counter
from itertools import accumulate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from synclm_fairseq.corpus.streams.encoding import SourcedSentence, tokenize_line
from synclm_fairseq.modeling.checkpoints.loading import load_vocabulary
from synclm_fairseq.syntax.symbols import INSIDE_WORD, ROOT, UNK
from synclm_fairseq.syntax.trees import NO_PARENT, Sentence

# Letter case, composed and decomposed accents, unknown characters, and dropped ones.
WORDS = ["The", "OWLS", "İt", "café", "cafe\u0301", "\U0001f989", "a\U0001f989", "e-mail", "猫猫"]
WORDS += ["\u200b", "\u0301", "\xad", "co\xadop", "\ufffdsalt", "[MASK]"]


@pytest.fixture(scope="module", params=["bert", "distilbert"], ids=["cased", "uncased"])
def wordpiece(request, family_model):
    return load_vocabulary(str(family_model(request.param)))


@settings(max_examples=60)
@given(words=st.lists(st.sampled_from(WORDS), max_size=6))
def test_tokenize_line_gives_each_word_its_own_tokens(wordpiece, words):
    words = ["salt", *words]
    word_ends = [end - 1 for end in accumulate(len(word) + 1 for word in words)]
    sentence = Sentence(" ".join(words), word_ends, [NO_PARENT] + [0] * (len(words) - 1))
    line = tokenize_line([SourcedSentence(sentence)], wordpiece, Counter())

    starts = [index for index, join_id in enumerate(line.join_ids) if join_id != INSIDE_WORD]
    stops = [*starts[1:], None]
    expected_ids = [ids for word in words if (ids := wordpiece.tokenizer.encode(word).ids)]
    assert [line.token_ids[start:stop] for start, stop in zip(starts, stops)] == expected_ids  # noqa: B905
    assert [line.head_ids[start] for start in starts] == [ROOT - start for start in starts]


def test_decoder_attaches_punctuation(wordpiece):
    tokenizer = wordpiece.tokenizer
    text = "they don't sell well-made salt, do they? it's 1,200."
    assert tokenizer.decode(tokenizer.encode(text).ids) == text


def test_decoded_text_has_same_tokens(wordpiece, demo_text):
    tokenizer = wordpiece.tokenizer
    for text in demo_text:
        token_ids = tokenizer.encode(text).ids
        assert UNK not in token_ids
        assert tokenizer.encode(tokenizer.decode(token_ids)).ids == token_ids
