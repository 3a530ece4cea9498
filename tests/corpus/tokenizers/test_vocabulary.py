"""The plain-text tokenizer of a vocabulary."""

from synclm_fairseq.syntax.symbols import BOS, EOS, PAD


def test_tokenizer_encodes_special_tokens_in_text_as_plain_text(vocabulary):
    token_ids = vocabulary.tokenizer.encode("a <mask> b </s> <s> <pad>").ids
    assert {BOS, PAD, EOS, vocabulary.mask_id}.isdisjoint(token_ids)
    assert "mask" in vocabulary.tokenizer.decode(token_ids)
    assert "<mask>" in vocabulary.definition  # an exported model still has the special token
