"""Corrupted sentences and their labels, against their definition."""

import re
from collections import Counter
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from synclm_fairseq.api import Corpus, ObjectiveOptions
from synclm_fairseq.corpus.readers.annotated_sentence import read_annotated_sentences
from synclm_fairseq.syntax.corruption.corrupter import Corrupter
from synclm_fairseq.syntax.corruption.edit_context import EditContext
from synclm_fairseq.syntax.corruption.edits import GRAMMAR_EDITS, RANDOM_EDITS, SPELLING_EDITS
from synclm_fairseq.syntax.corruption.labels import Label
from synclm_fairseq.syntax.corruption.lexicon import Lexicon
from synclm_fairseq.syntax.corruption.words import WordDecoder, join_words
from tests.support.commands import DEMO
from tests.support.format_v1 import FIXTURE_DIRECTORY

EDIT_GENERATORS = GRAMMAR_EDITS | SPELLING_EDITS | RANDOM_EDITS
DETECTION = ObjectiveOptions.named("detection")


def decode_all_sentences(blocks, tokenizer):
    decoded = WordDecoder.from_tokenizer(tokenizer).decode_sentences(
        *blocks.read(np.arange(len(blocks)))
    )
    return [sentence.words for sentence in decoded]


@pytest.fixture(scope="module")
def lemmatized_blocks(tmp_path_factory, roberta):
    """The demo corpus, whose lemmas are its forms, with their suffixes stripped from the lemmas."""
    text = "".join(path.read_text("utf-8") for path in sorted(DEMO.glob("train/*.conllu")))
    path = tmp_path_factory.mktemp("lemmatized") / "demo.conllu"
    lemma_with_suffix = r"^(\d+\t\w+\t[a-z]{3,}?)(s|ed|ing)\t"
    path.write_text(re.sub(lemma_with_suffix, r"\1\t", text, flags=re.MULTILINE), "utf-8")
    return Corpus.from_treebank(path, roberta)._blocks


@pytest.fixture(scope="module")
def sentences(lemmatized_blocks, model):
    return decode_all_sentences(lemmatized_blocks, model.vocabulary.tokenizer)


@pytest.fixture(scope="module")
def lexicon(sentences):
    return Lexicon(sentences)


@pytest.mark.parametrize("model_fixture", ["roberta", "xlmr"])
def test_word_decoder_recovers_text_and_annotation(request, model_fixture):
    corpus = Corpus.from_treebank(DEMO / "valid", request.getfixturevalue(model_fixture))
    actual = decode_all_sentences(corpus._blocks, corpus._vocabulary.tokenizer)
    expected = read_annotated_sentences([str(DEMO / "valid")], "heads")
    assert [join_words(words)[0] for words in actual] == [sentence.text for sentence in expected]
    # Words that share a token are merged, so those sentences have fewer words.
    pairs = [
        (words, sentence)
        for words, sentence in zip(actual, expected, strict=True)
        if len(words) == len(sentence.forms)
    ]
    assert len(pairs) > 0.8 * len(expected)
    for words, sentence in pairs:
        assert [word.head for word in words] == sentence.heads
        assert [word.upos for word in words] == sentence.upos_tags
        base_relations = [relation.partition(":")[0] for relation in sentence.relations]
        assert [word.relation for word in words] == base_relations


@settings(max_examples=500)
@given(data=st.data(), seed=st.integers(0, 2**32), is_control=st.booleans())
def test_corrupter_labels_mark_exactly_the_edits(sentences, lexicon, data, seed, is_control):
    corrupter = Corrupter(lexicon, use_random_edits=is_control)
    words = sentences[data.draw(st.integers(0, len(sentences) - 1))]
    corrupted = corrupter.corrupt_sentence(words, Random(seed))
    if not corrupted.edits:
        assert corrupted.words == words
        assert set(corrupted.labels) == {corrupted.get_sentence_label()} == {Label.CORRECT}
        return

    # The first word's letter case follows its position, so forms are compared in lower case.
    expected = []
    position = 0
    for edit in corrupted.edits:
        expected += [(word.form.lower(), Label.CORRECT) for word in words[position : edit.start]]
        old_forms = [word.form for word in words[edit.start : edit.stop]]
        assert [word.form for word in edit.words] != old_forms
        assert not any(word.is_bound for word in words[edit.start : edit.stop][:1])
        for index, word in enumerate(edit.words):
            is_labeled = edit.labeled is None or index in edit.labeled
            expected.append((word.form.lower(), edit.label if is_labeled else Label.CORRECT))
        position = edit.stop
        if not edit.words:
            expected.append((words[position].form.lower(), Label.MISSING_WORD))
            position += 1
    expected += [(word.form.lower(), Label.CORRECT) for word in words[position:]]

    forms = [word.form.lower() for word in corrupted.words]
    assert list(zip(forms, corrupted.labels, strict=True)) == expected
    assert join_words(corrupted.words)[0] != join_words(words)[0]
    has_only_spelling = set(corrupted.labels) <= {Label.CORRECT, Label.SPELLING}
    expected_label = Label.SPELLING if has_only_spelling else Label.UNGRAMMATICAL
    assert corrupted.get_sentence_label() == expected_label


def test_corrupter_leaves_a_third_grammatical_and_uses_every_label(sentences, lexicon):
    corrupter = Corrupter(lexicon)
    rng = Random(0)
    results = [corrupter.corrupt_sentence(words, rng) for words in sentences * 6]
    sentence_labels = Counter(result.get_sentence_label() for result in results)
    assert sentence_labels[Label.UNGRAMMATICAL] / len(results) == pytest.approx(0.67, abs=0.04)
    assert min(sentence_labels[Label.CORRECT], sentence_labels[Label.SPELLING]) > 0.08 * len(
        results
    )
    label_counts = Counter(label for result in results for label in result.labels)
    assert label_counts.keys() == set(Label) - {Label.UNGRAMMATICAL}


@pytest.mark.parametrize("name", EDIT_GENERATORS)
def test_edit_generator_finds_sites(sentences, lexicon, name):
    rng = Random(0)
    generator = EDIT_GENERATORS[name]
    assert generator.is_supported(lexicon)
    assert any(generator.propose(EditContext(words, lexicon, rng)) for words in sentences * 5)


def test_inflection_edit_keeps_the_lemma(sentences, lexicon):
    lemmas = {(word.form.lower(), word.lemma) for words in sentences for word in words}
    rng = Random(0)
    for words in sentences:
        if edit := EDIT_GENERATORS["inflection"].propose(EditContext(words, lexicon, rng)):
            assert (edit.words[0].form.lower(), words[edit.start].lemma) in lemmas


def test_typo_edit_gives_a_word_that_the_corpus_lacks(sentences, lexicon):
    rng = Random(0)
    contexts = (EditContext(words, lexicon, rng) for words in sentences)
    edits = list(filter(None, map(SPELLING_EDITS["typo"].propose, contexts)))
    assert len(edits) > len(sentences) / 2
    assert not any(lexicon.form_counts[edit.words[0].form] for edit in edits)


def test_corrupter_reports_lemmas_that_copy_the_forms_as_missing(blocks, model):
    corrupter = blocks.build_sampler_states(DETECTION, model.vocabulary)["detection"].corrupter
    assert set(GRAMMAR_EDITS) - set(corrupter.edit_names) == {"inflection"}


def test_corrupter_names_the_edits_of_data_without_annotation_streams():
    corpus = Corpus.from_data(FIXTURE_DIRECTORY / "data", FIXTURE_DIRECTORY / "model")
    tokenizer = corpus._vocabulary.tokenizer
    sampler_states = corpus._blocks.build_sampler_states(DETECTION, corpus._vocabulary)
    corrupter = sampler_states["detection"].corrupter
    used_edits, _, unsupported_edits = corrupter.describe_edits().partition(";")
    assert all(name in used_edits for name in ("function word", "deletion", "movement", "typo"))
    assert all(name in unsupported_edits for name in ("inflection", "dropped argument", "valency"))
    rng = Random(0)
    sentences = decode_all_sentences(corpus._blocks, tokenizer)
    labels = {
        label for words in sentences for label in corrupter.corrupt_sentence(words, rng).labels
    }
    assert labels >= {Label.FUNCTION_WORD, Label.WORD_ORDER, Label.SPELLING}
    assert Label.INFLECTION not in labels
