"""Reading a corpus that fairseq-preprocess binarized for the `masked_lm` task as raw text."""

from synclm_fairseq.syntax.alignment import join_sentences
from tests.corpus.readers.sample_corpora import read_corpus, read_treebank
from tests.support.commands import DEMO


def test_read_binarized_lines_recovers_original_text(data_directory, model):
    passages = read_corpus(data_directory / "tokens", vocabulary=model.vocabulary)
    expected_passages = [
        (paragraph.is_document_start, join_sentences(paragraph.sentences))
        for paragraph in read_treebank(DEMO / "train")
    ]
    assert passages == expected_passages
