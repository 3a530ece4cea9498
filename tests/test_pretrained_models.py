"""Published models (from Hugging Face) and their tokenizers on public corpora (SYNCLM_DATA)."""

import itertools
import json
import re
import shutil

import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from stanza.models.constituency.tree_reader import read_tree_file
from stanza.utils.conll import CoNLL

from synclm_fairseq.corpus.tokenizers.vocabulary import get_dictionary_symbols, read_dictionary
from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.checkpoints.loading import load_model, load_vocabulary
from synclm_fairseq.syntax.symbols import PAD
from tests.modeling.checkpoints.model_files import (
    assert_logit_parity,
    perturb_one_bias,
    swap_layer_norm_biases,
    write_legacy_directory,
)
from tests.support import oracles
from tests.support.commands import run_synclm

ROBERTA_BASE = "FacebookAI/roberta-base"
DISTILROBERTA_BASE = "distilbert/distilroberta-base"
XLM_ROBERTA_BASE = "FacebookAI/xlm-roberta-base"


def test_export_round_trip_preserves_every_roberta_base_weight(require_hub_model, tmp_path):
    model_name = require_hub_model(ROBERTA_BASE)
    run_synclm("export", model_name, "--to", "fairseq", "--out", tmp_path / "fairseq")
    run_synclm("export", tmp_path / "fairseq", "--to", "hf", "--out", tmp_path / "hf")
    expected_weights = load_file(hf_hub_download(model_name, "model.safetensors"))
    expected_weights.pop("roberta.embeddings.position_ids", None)  # an index buffer
    actual_weights = load_file(tmp_path / "hf" / "model.safetensors")
    torch.testing.assert_close(actual_weights, expected_weights, atol=0, rtol=0)
    shutil.rmtree(tmp_path)  # pytest would retain 1 GB


def test_parity_bound_accepts_roberta_base_and_rejects_one_wrong_weight(
    require_hub_model, demo_text
):
    model_name = require_hub_model(ROBERTA_BASE)
    model = load_model(model_name)
    hf_model = transformers.AutoModelForMaskedLM.from_pretrained(model_name)

    def compute_hf_logits(tokens):
        return hf_model(tokens, attention_mask=tokens != PAD).logits

    tokenizer = transformers.AutoTokenizer.from_pretrained(model_name)
    texts = [" ".join(demo_text[:6]), "The <mask> barks."]
    tokens = tokenizer(texts, padding=True, return_tensors="pt").input_ids
    with torch.no_grad():
        actual_logits = model.build_encoder().compute_logits(tokens)
        expected_logits = compute_hf_logits(tokens)[tokens != PAD]
    assert_logit_parity(actual_logits, expected_logits, model.config)

    for corrupt_model in (perturb_one_bias, swap_layer_norm_biases):
        with pytest.raises(InputError, match="logits differ"):
            corrupt_model(model).check_logits(compute_hf_logits, "transformers")


def test_load_model_imports_published_directory_without_tokenizer_files(
    require_hub_model, real_data_directory, tmp_path
):
    export_directory = tmp_path / "export"
    model_name = require_hub_model(DISTILROBERTA_BASE)
    run_synclm("export", model_name, "--to", "fairseq", "--out", export_directory)
    bpe_directory = real_data_directory / "roberta-bpe"
    actual_ids = json.loads((export_directory / "encoder.json").read_bytes())
    assert actual_ids == json.loads((bpe_directory / "encoder.json").read_bytes())

    model_directory = write_legacy_directory(
        export_directory, tmp_path / "roberta.base", encoder_attention_heads=12
    )
    for file_name in ("encoder.json", "vocab.bpe", "dict.txt"):
        (model_directory / file_name).unlink()
    shutil.copy(bpe_directory / "dict.txt", model_directory)
    vocabulary = load_model(str(model_directory)).vocabulary
    assert vocabulary.fingerprint == load_vocabulary(require_hub_model(ROBERTA_BASE)).fingerprint
    assert get_dictionary_symbols(vocabulary.symbols) == read_dictionary(bpe_directory / "dict.txt")
    shutil.rmtree(tmp_path)  # pytest would retain 0.7 GB


def run_parse(corpus_path, model_name, output_directory, *flags):
    """Run `synclm parse`, and return the manifest that it prints."""
    arguments = ["--train", corpus_path, "--tokenizer", model_name, "--out", output_directory]
    return json.loads(run_synclm("parse", *arguments, "--json", *flags).out)


def read_stream(path):
    """Return the symbols of each non-empty line of the stream file `path`."""
    return [line.split(" ") for line in path.read_text("utf-8").split("\n") if line]


def read_treebank_lines(conllu_paths):
    """Yield the (sentence, bracketed tree or None) pairs of each stream line, using Stanza."""
    for conllu_path in conllu_paths:
        tree_path = conllu_path.parent.with_name("const") / f"{conllu_path.stem}.ptb"
        trees = iter(read_tree_file(str(tree_path)) if tree_path.exists() else [])
        line = []
        is_in_paragraph = False
        for sentence in CoNLL.conll2doc(str(conllu_path)).sentences:
            comments = "\n".join(sentence.comments)
            boundaries = re.findall(r"^# (newpar|newdoc)\b(?!_)", comments, re.MULTILINE)
            if boundaries:
                is_in_paragraph = "newpar" in boundaries
            if line and (boundaries or not is_in_paragraph):
                yield line
                line = []
            line.append((sentence, next(trees, None)))
        yield line


def convert_to_nested_lists(tree, word_indices):
    """Return Stanza's `tree` as nested lists, whose leaves are drawn from `word_indices`."""
    if tree.is_leaf():
        return next(word_indices)
    return [convert_to_nested_lists(child, word_indices) for child in tree.children]


def assert_same_trees(line, head_symbols, join_symbols):
    """Compare one line's syntax streams with its treebank trees. Return the compared word count."""
    sentence_starts = [index for index, symbol in enumerate(join_symbols) if symbol == "S"]
    if len(sentence_starts) < len(line):  # a token spans a whole sentence and its neighbour
        return 0
    sentence_stops = [*sentence_starts[1:], len(join_symbols)]
    compared_word_count = 0
    for (sentence, tree), start, stop in zip(line, sentence_starts, sentence_stops, strict=True):
        word_starts = [index for index in range(start, stop) if join_symbols[index] != "0"]
        if len(word_starts) < len(sentence.words):  # some words share a token
            continue
        compared_word_count += len(word_starts)
        heads = []
        for index in word_starts:
            head_offset = int(head_symbols[index])
            heads.append(word_starts.index(index + head_offset) + 1 if head_offset else 0)
        assert heads == [word.head for word in sentence.words]
        if tree is not None and len(word_starts) > 1:
            expected_joins = oracles.compute_joins(convert_to_nested_lists(tree, itertools.count()))
            assert [int(join_symbols[index]) for index in word_starts[1:]] == expected_joins
    return compared_word_count


@pytest.mark.parametrize(
    ("corpus_name", "model_name", "word_count", "min_compared_fraction"),
    [
        ("gum", ROBERTA_BASE, 205_529, 0.8),
        ("ewt", ROBERTA_BASE, 229_724, 0.8),
        ("french-gsd", XLM_ROBERTA_BASE, 35_721, 0.25),  # "du" and the like are two words
    ],
)
def test_parse_matches_tokenizer_and_treebank(
    require_hub_model,
    real_data_directory,
    tmp_path,
    corpus_name,
    model_name,
    word_count,
    min_compared_fraction,
):
    corpus_directory = real_data_directory / corpus_name
    manifest = run_parse(corpus_directory, require_hub_model(model_name), tmp_path)
    content = "".join(path.read_text("utf-8") for path in corpus_directory.rglob("*.conllu"))
    empty_node_count = len(re.findall(r"^\d+\.\d+\t", content, re.MULTILINE))
    assert manifest["counts"].pop("dropped: empty nodes", 0) == empty_node_count
    assert manifest["counts"].pop("unknown_tokens", 0) == 0
    assert manifest["counts"].keys() == {"words", "merged_words"}
    assert manifest["counts"]["words"] == word_count

    tokenizer = transformers.AutoTokenizer.from_pretrained(model_name)
    gpt2_ids = json.loads((real_data_directory / "roberta-bpe" / "encoder.json").read_bytes())
    streams = [read_stream(tmp_path / f"train.{name}") for name in ("tokens", "head", "join")]
    lines = read_treebank_lines(sorted(corpus_directory.rglob("*.conllu")))
    compared_word_count = 0
    for line, token_symbols, head_symbols, join_symbols in zip(lines, *streams, strict=True):
        text = "".join(sentence.text + sentence.tokens[-1].spaces_after for sentence, _ in line)
        token_ids = tokenizer(text.rstrip(), add_special_tokens=False).input_ids
        expected_symbols = tokenizer.convert_ids_to_tokens(token_ids)
        if model_name == ROBERTA_BASE:
            expected_symbols = [str(gpt2_ids[subword]) for subword in expected_symbols]
        assert token_symbols == expected_symbols
        compared_word_count += assert_same_trees(line, head_symbols, join_symbols)
    assert compared_word_count > min_compared_fraction * word_count


def test_parse_preserves_every_masc_word(require_hub_model, real_data_directory, tmp_path):
    corpus_directory = real_data_directory / "masc"
    manifest = run_parse(corpus_directory, require_hub_model(ROBERTA_BASE), tmp_path)
    text = "".join(path.read_text("utf-8") for path in corpus_directory.glob("*.mrg"))
    leaf_tags = re.findall(r"\(([^\s()]+)\s+[^\s()]+\s*\)", text)
    counts = manifest["counts"]
    # One trace lacks its -NONE- node: `(NP-SBJ *PRO*-1)`.
    assert counts["dropped: traces"] == leaf_tags.count("-NONE-") + 1
    assert counts["dropped: markup leaves"] == leaf_tags.count("CODE")
    assert counts["words"] == sum(tag not in ("-NONE-", "CODE") for tag in leaf_tags) - 1
    assert manifest["splits"]["train"]["documents"] == 48


@pytest.mark.parametrize("file_name", ["wiki.test.raw", "valid.txt"])
def test_parse_with_stanza_preserves_every_wikitext_character(
    require_hub_model, real_data_directory, stanza_directory, tmp_path, file_name
):
    content = (real_data_directory / "wikitext" / file_name).read_bytes()
    input_path = tmp_path / file_name
    input_path.write_bytes(content[: content.index(b"\n", 30_000) + 1])
    flags = ["--lang", "en", "--stanza-dir", stanza_directory, "--workers", 1]
    run_parse(input_path, require_hub_model(ROBERTA_BASE), tmp_path / "out", *flags)

    vocabulary = load_vocabulary(ROBERTA_BASE)
    token_ids = {symbol: token_id for token_id, symbol in enumerate(vocabulary.symbols)}
    decoded_lines = [
        vocabulary.tokenizer.decode([token_ids[symbol] for symbol in symbols])
        for symbols in read_stream(tmp_path / "out" / "train.tokens")
    ]
    input_lines = input_path.read_text("utf-8").split("\n")
    assert decoded_lines == [line.strip() for line in input_lines if line.strip()]
