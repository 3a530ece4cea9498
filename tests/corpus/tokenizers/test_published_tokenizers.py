"""The token stream of each family's published tokenizer, on every line of two treebanks."""

from collections import Counter

import numpy as np
import pytest
import transformers

from synclm_fairseq.corpus.readers.options import TextOptions
from synclm_fairseq.corpus.readers.sources import find_sources, read_source
from synclm_fairseq.corpus.readers.treebank import read_sentence
from synclm_fairseq.corpus.streams.encoding import SourcedSentence, tokenize_line
from synclm_fairseq.corpus.tokenizers.renumbering import build_source_ids
from synclm_fairseq.modeling.checkpoints.loading import load_vocabulary
from synclm_fairseq.syntax.alignment import join_sentences

_ALIGNED_LINE_STRIDE = 25  # alignment costs more than tokenization


@pytest.fixture(scope="module")
def lines(real_data_directory):
    """The sentences of each line of GUM and German GSD."""
    paths = [str(real_data_directory / name) for name in ("gum", "german-gsd")]
    return [
        [read_sentence(entry) for entry in paragraph.entries]
        for source in find_sources(paths, "train")
        for paragraph in read_source(source, TextOptions(), None)
    ]


@pytest.mark.parametrize(
    "model_name",
    [
        "google-bert/bert-base-cased",
        "google-bert/bert-base-uncased",  # also DistilBERT's
        "google-bert/bert-base-multilingual-cased",
        "answerdotai/ModernBERT-base",
    ],
)
def test_token_stream_matches_transformers(require_hub_model, lines, model_name):
    vocabulary = load_vocabulary(require_hub_model(model_name))
    source_ids = np.array(build_source_ids(vocabulary.special_ids, len(vocabulary.symbols)))
    hf_tokenizer = transformers.AutoTokenizer.from_pretrained(model_name)
    texts = [join_sentences(sentences) for sentences in lines]
    encodings = vocabulary.tokenizer.encode_batch_fast(texts)
    hf_encodings = hf_tokenizer.backend_tokenizer.encode_batch_fast(texts, add_special_tokens=False)
    assert sum(map(len, encodings)) > 400_000
    for encoding, hf_encoding in zip(encodings, hf_encodings, strict=True):
        assert source_ids[encoding.ids].tolist() == hf_encoding.ids

    counts = Counter()
    for index in range(0, len(lines), _ALIGNED_LINE_STRIDE):
        line = tokenize_line(list(map(SourcedSentence, lines[index])), vocabulary, counts)
        expected_ids = hf_tokenizer(texts[index], add_special_tokens=False).input_ids
        assert source_ids[line.token_ids].tolist() == expected_ids
        assert len(line.head_ids) == len(line.join_ids) == len(expected_ids)
    assert counts["merged_words"] < 0.03 * counts["words"]
