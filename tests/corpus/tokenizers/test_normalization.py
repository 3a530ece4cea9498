"""Decomposed text, with sentencepiece as the oracle."""

import unicodedata
from collections import Counter

import pytest
import sentencepiece
from tokenizers import Tokenizer, models, normalizers

from synclm_fairseq.corpus.readers.detokenize import detokenize
from synclm_fairseq.corpus.streams.encoding import SourcedSentence, tokenize_line
from synclm_fairseq.corpus.tokenizers.normalization import add_unicode_composition
from synclm_fairseq.modeling.checkpoints.loading import load_vocabulary
from synclm_fairseq.syntax.symbols import INSIDE_WORD

DECOMPOSED_TEXT = unicodedata.normalize("NFD", "Tiếng Việt rất đẹp 한국어 문장")


@pytest.fixture(scope="module")
def unigram_vocabulary(xlmr):
    return load_vocabulary(str(xlmr))


def test_unigram_tokenizer_normalizes_like_sentencepiece(xlmr, unigram_vocabulary):
    processor = sentencepiece.SentencePieceProcessor(str(xlmr / "sentencepiece.bpe.model"))
    decomposed_characters = [
        unicodedata.normalize("NFD", character)
        for character in map(chr, [*range(0xC0, 0x3100), *range(0xAC00, 0xD7A4, 7)])
        if not unicodedata.is_normalized("NFD", character) and character.isalpha()
    ]
    unsorted_marks = ["\u0631\u0651\u064e\u0628", "\u1004\u103a\u1037"]  # Arabic, Burmese
    for text in [DECOMPOSED_TEXT, *decomposed_characters, *unsorted_marks]:
        expected = processor.normalize(text).replace("▁", " ").strip()
        assert unigram_vocabulary.tokenizer.normalizer.normalize_str(text) == expected


def test_tokenize_line_aligns_decomposed_words_like_composed_ones(unigram_vocabulary):
    lines = []
    for form in ("NFD", "NFC"):
        sentence = detokenize(unicodedata.normalize(form, DECOMPOSED_TEXT).split())
        sentence.heads = [-1, 0, 3, 0, 5, 0]
        lines.append(tokenize_line([SourcedSentence(sentence)], unigram_vocabulary, Counter()))
    assert lines[0].token_ids == lines[1].token_ids
    assert lines[0].head_ids == lines[1].head_ids
    assert sum(join_id != INSIDE_WORD for join_id in lines[0].join_ids) == 6


def test_byte_level_tokenizer_keeps_decomposed_bytes(model):
    tokenizer = model.vocabulary.tokenizer
    assert tokenizer.decode(tokenizer.encode(DECOMPOSED_TEXT).ids) == DECOMPOSED_TEXT


def test_add_unicode_composition_skips_normalizer_that_does_not_compose():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.Lowercase()
    add_unicode_composition(tokenizer)
    assert tokenizer.normalizer.normalize_str("E\u0301") == "e\u0301"
