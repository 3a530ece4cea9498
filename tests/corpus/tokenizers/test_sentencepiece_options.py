"""Sentencepiece training options that the `tokenizers` library cannot reproduce."""

import pytest
import sentencepiece

from synclm_fairseq.corpus.tokenizers.unigram import read_unigram_vocabulary
from synclm_fairseq.errors import InputError
from synclm_fairseq.syntax.symbols import SPECIAL_SYMBOLS


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("split_by_whitespace", False),
        ("treat_whitespace_as_suffix", True),
        ("byte_fallback", True),
        ("add_dummy_prefix", False),
        ("remove_extra_whitespaces", False),
    ],
)
def test_read_unigram_vocabulary_rejects_unsupported_option(demo_text, tmp_path, name, value):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(demo_text),
        model_prefix=tmp_path / "custom",
        vocab_size=600,
        minloglevel=2,
        **{name: value},
    )
    model_path = tmp_path / "custom.model"
    processor = sentencepiece.SentencePieceProcessor(str(model_path))
    pieces = [processor.id_to_piece(piece_id) for piece_id in range(3, len(processor))]
    with pytest.raises(InputError, match=f"custom.model has {name}={value}"):
        read_unigram_vocabulary([*SPECIAL_SYMBOLS, *pieces, "<mask>"], model_path)
