"""`StanzaParser` with real models, against Stanza's own pipeline."""

import io
import logging
import shutil

import pytest
import stanza
import torch
from stanza.models.common.peft_config import load_peft_wrapper
from transformers import AutoModel
from udtools import Validator

from synclm_fairseq.corpus.readers.raw_text import Passage
from synclm_fairseq.errors import InputError
from synclm_fairseq.preprocessing.options import ParseOptions
from synclm_fairseq.preprocessing.stanza.parser import StanzaParser
from synclm_fairseq.preprocessing.stanza.resources import resolve_stanza_models
from synclm_fairseq.syntax.alignment import join_sentences
from tests.corpus.readers.sample_corpora import read_treebank, write_file


def create_parser(model_directory, layout="auto"):
    options = ParseOptions(lang="en", stanza_dir=str(model_directory), layout=layout)
    return StanzaParser(resolve_stanza_models(options), options, "cpu")


def read_conllu(conllu_text, directory):
    """Return the sentences of each paragraph of `conllu_text`, through a file in `directory`."""
    path = write_file(directory / "parse.conllu", conllu_text)
    return [paragraph.sentences for paragraph in read_treebank(path)]


def parse_texts(parser, texts, directory):
    """Return the sentences of each of `texts`, through a file in `directory`."""
    passages = [Passage(is_document_start=True, text=text) for text in texts]
    return read_conllu(parser.parse(passages), directory)


def list_trees(paragraphs):
    return [
        (sentence.text, sentence.heads, sentence.gap_depths)
        for paragraph in paragraphs
        for sentence in paragraph
    ]


def test_stanza_parser_matches_stanza_pipeline(stanza_directory, demo_text, tmp_path):
    texts = [" ".join(demo_text[start : start + 4]) for start in range(280, 360, 4)]
    actual = parse_texts(create_parser(stanza_directory), texts, tmp_path)
    pipeline = stanza.Pipeline("en", dir=str(stanza_directory), download_method=None, use_gpu=False)
    expected = read_conllu("".join(f"{pipeline(text):C}\n\n" for text in texts), tmp_path)
    assert list_trees(actual) == list_trees(expected)


def test_stanza_parser_isolates_failing_sentence(stanza_directory, demo_text, tmp_path):
    parser = create_parser(stanza_directory, layout="sentences")
    failing_index = 9
    texts = demo_text[:20]
    texts.insert(failing_index, "A poisoned line.")
    expected_paragraphs = parse_texts(parser, texts, tmp_path)
    del expected_paragraphs[failing_index]

    # Make the real constituency parser omit one tree, as it does when no transition is valid.
    constituency_model = parser.pipeline.processors["constituency"]._model
    parse_tagged_words = constituency_model.parse_tagged_words

    def parse_and_omit_tree(*arguments):
        return [tree for tree in parse_tagged_words(*arguments) if "poisoned" not in str(tree)]

    constituency_model.parse_tagged_words = parse_and_omit_tree
    paragraphs = parse_texts(parser, texts, tmp_path)
    (failed_sentence,) = paragraphs.pop(failing_index)
    assert failed_sentence.text == "A poisoned line."
    assert failed_sentence.heads is None
    assert failed_sentence.no_tree_reason == "Stanza failed"
    assert paragraphs == expected_paragraphs


def test_stanza_parser_preserves_given_words_and_sentences(stanza_directory, tmp_path):
    word_parser = create_parser(stanza_directory, layout="words")
    tokenized_text = "It is cold . We do n't -LRB- ever -RRB- swim ."
    ((sentence,),) = parse_texts(word_parser, [tokenized_text], tmp_path)
    assert sentence.text == "It is cold. We don't (ever) swim."
    assert len(sentence.heads) == 12

    sentence_parser = create_parser(stanza_directory, layout="sentences")
    (sentences,) = parse_texts(sentence_parser, [sentence.text], tmp_path)
    assert len(sentences) == 1


def test_stanza_parser_accepts_unlisted_models_without_constituency(stanza_directory, tmp_path):
    model_directory = tmp_path / "models"
    shutil.copytree(
        stanza_directory / "en",
        model_directory / "en",
        ignore=shutil.ignore_patterns("constituency"),
    )
    (model_directory / "resources.json").write_text("{}")
    texts = ["The dog barks at the moon.", "我喜欢猫。它很小。"]
    paragraphs = parse_texts(create_parser(model_directory), texts, tmp_path)
    assert [join_sentences(paragraph) for paragraph in paragraphs] == texts
    for _, heads, gap_depths in list_trees(paragraphs):
        assert heads
        assert gap_depths is None


def test_stanza_parser_output_passes_ud_validator(stanza_directory, demo_text, tmp_path):
    """Level 2 is the format. Higher levels judge the annotations, which Stanza predicts."""
    parser = create_parser(stanza_directory)
    texts = [" ".join(demo_text[:3]), "Two  spaces.No space", "We don't swim.", demo_text[3]]
    paths = []
    for start in (0, 2):
        passages = [Passage(text == texts[0], text) for text in texts[start : start + 2]]
        paths.append(str(write_file(tmp_path / f"{start}.conllu", parser.parse(passages))))
    report = io.StringIO()
    state = Validator(lang="en", level=2, output=report).validate_files(paths)
    assert state.passed(), report.getvalue()


@pytest.mark.parametrize(
    ("error", "expected_message"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB"), "out of memory"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling"), "out of memory"),
        (None, "out of memory"),
        (RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"), "The GPU failed"),
    ],
    ids=["CUDA allocator", "cuBLAS", "CPU allocator", "cuDNN"],
)
def test_stanza_parser_does_not_store_machine_error(
    stanza_directory, demo_text, tmp_path, error, expected_message
):
    parser = create_parser(stanza_directory, layout="sentences")
    expected_paragraphs = parse_texts(parser, demo_text[:4], tmp_path)
    trainer = parser.pipeline.processors["depparse"].trainer
    predict = trainer.predict

    def predict_or_fail(batch, **options):
        if len(batch[0]) > max_batch_size:
            if error:
                raise error
            torch.empty(1 << 60, dtype=torch.uint8)
        return predict(batch, **options)

    trainer.predict = predict_or_fail
    if expected_message == "out of memory":
        max_batch_size = 1
        assert parse_texts(parser, demo_text[:4], tmp_path) == expected_paragraphs
    max_batch_size = 0
    with pytest.raises(InputError, match=expected_message):
        parse_texts(parser, demo_text[:4], tmp_path)


def test_stanza_loads_lora_adapter(roberta):
    """The parsers of `default_accurate` load their transformer this way, which needs peft."""
    arguments = {"lora_rank": 2, "lora_alpha": 2, "lora_dropout": 0, "lora_modules_to_save": []}
    arguments["lora_target_modules"] = ["query"]
    transformer = AutoModel.from_pretrained(roberta)
    weights = {
        f"base_model.model.encoder.layer.{index}.attention.self.query.lora_{name}.weight": weight
        for index in range(2)
        for name, weight in (("A", torch.ones(2, 32)), ("B", torch.ones(32, 2)))
    }
    load_peft_wrapper(transformer, weights, arguments, logging.getLogger(), "depparse")
    assert transformer.encoder.layer[1].attention.self.query.lora_B["depparse"].weight.eq(1).all()
