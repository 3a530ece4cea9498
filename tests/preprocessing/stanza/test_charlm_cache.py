"""The cache of Stanza's character language models."""

import pytest
import torch
from stanza.models import charlm
from stanza.models.common.char_model import CharacterLanguageModel
from stanza.models.common.vocab import CharVocab

from synclm_fairseq.preprocessing.stanza.charlm_cache import CharLmCache


@pytest.mark.parametrize("is_forward", [True, False])
def test_charlm_cache_matches_uncached_model(demo_text, is_forward):
    vocabulary = {"char": CharVocab([list(text + "\n") for text in demo_text])}
    arguments = charlm.parse_args(["--char_hidden_dim", "16"])
    model = CharacterLanguageModel(arguments, vocabulary, is_forward_lm=is_forward)
    model.eval()
    sentences = [text.split() for text in demo_text[:50]]
    sentences_with_root = [["\n", *words] for words in sentences]
    batches = [sentences, sentences_with_root, sentences[::-3]]
    expected = [model.build_char_representation(batch) for batch in batches]

    cache = CharLmCache(model)
    actual = [model.build_char_representation(batch) for batch in batches]
    torch.testing.assert_close(actual, expected)
    # Only the backward model can share an entry between a sentence with and without the root.
    entries_per_sentence = 2 if is_forward else 1
    assert len(cache.representations) == entries_per_sentence * len(sentences)
