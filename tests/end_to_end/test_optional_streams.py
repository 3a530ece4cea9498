"""One registry entry carries a new stream from `synclm parse` to a batch.

The stream here, `tag`, holds each token's UPOS tag. The stored `format_v1` corpus lacks it.
"""

import json
import shutil
from bisect import bisect_right

import numpy as np
import pytest

from synclm_fairseq.api import Corpus, ObjectiveOptions
from synclm_fairseq.corpus.streams.block_dataset import BlockDataset
from synclm_fairseq.corpus.streams.registry import STREAM_SPECS, StreamSpec
from synclm_fairseq.errors import InputError
from synclm_fairseq.syntax.sampling.batch_builder import SAMPLERS
from synclm_fairseq.syntax.symbols import SPECIAL_SYMBOLS
from tests.support.commands import run_synclm
from tests.support.format_v1 import FIXTURE_DIRECTORY

MODEL = FIXTURE_DIRECTORY / "model"
INPUTS = FIXTURE_DIRECTORY / "inputs"
DATA_WITHOUT_UPOS = FIXTURE_DIRECTORY / "data"
PARSE_COMMAND = ["parse", "--train", INPUTS / "train", "--valid", INPUTS / "valid"]
PARSE_COMMAND += ["--tokenizer", MODEL, "--workers", 1]
BLOCK_LENGTH = 128
REQUIRED_NAMES = ("tokens", "head", "join")
BUILT_IN_NAMES = ("lemma", "upos", "features", "relation")
UPOS_TAGS = "ADJ ADP ADV AUX CCONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X"
UPOS_SYMBOLS = (*SPECIAL_SYMBOLS, "_", *UPOS_TAGS.split())
UPOS_COLUMN = 3


def read_upos_tags(conllu_text):
    rows = [line.split("\t") for line in conllu_text.splitlines()]
    return [row[UPOS_COLUMN] for row in rows if row[0].isdigit()]


def encode_upos(line):
    tags = []
    word_ends = []
    offset = 0
    for sentence, entry in line.sentences:
        if entry is None:
            tags += ["_"] * len(sentence.word_ends)
        else:
            conllu_excerpt, _ = entry
            tags += read_upos_tags(conllu_excerpt.text)
        word_ends += [offset + word_end for word_end in sentence.word_ends]
        offset += len(sentence.text) + len(sentence.space_after)
    word_indices = [bisect_right(word_ends, start) for start in line.token_starts]
    return [UPOS_SYMBOLS.index(tags[index]) for index in word_indices]


UPOS_SPEC = StreamSpec("tag", UPOS_SYMBOLS, encode_upos)


@pytest.fixture(scope="module", autouse=True)
def upos_registration():
    STREAM_SPECS.append(UPOS_SPEC)
    yield
    STREAM_SPECS.remove(UPOS_SPEC)


@pytest.fixture(scope="module")
def upos_directory(upos_registration, shared_directory):
    """The stored corpus's input, prepared again as `streams` and `data` with the new stream."""

    def prepare_corpus(directory):
        run_synclm(*PARSE_COMMAND, "--out", directory / "streams")
        run_synclm("binarize", directory / "streams", "--destdir", directory / "data")

    return shared_directory("tag", prepare_corpus)


@pytest.fixture
def data_copy(upos_directory, tmp_path):
    return shutil.copytree(upos_directory / "data", tmp_path / "data")


def open_blocks(*directories, split="train"):
    return BlockDataset(directories, split, BLOCK_LENGTH, "complete", has_unknown=False)


def read_word_tags(tree_batch):
    tag_ids = tree_batch.streams["tag"][tree_batch.is_word_start]
    return [UPOS_SYMBOLS[tag_id] for tag_id in tag_ids]


def read_expected_tags():
    paths = sorted(INPUTS.glob("train/*.conllu"))
    return [tag for path in paths for tag in read_upos_tags(path.read_text("utf-8"))]


def test_manifest_lists_optional_stream(upos_directory):
    for name in ("streams", "data"):
        manifest = json.loads((upos_directory / name / "manifest.json").read_bytes())
        assert manifest["streams"] == [*REQUIRED_NAMES, *BUILT_IN_NAMES, "tag"]


def test_block_dataset_reads_optional_stream(upos_directory):
    blocks = open_blocks(upos_directory / "data")
    token_ids, tree_batch = blocks.read(np.arange(len(blocks)))
    assert (
        blocks.stream_names
        == tuple(tree_batch.streams)
        == (*REQUIRED_NAMES, *BUILT_IN_NAMES, "tag")
    )
    np.testing.assert_array_equal(tree_batch.streams["tokens"], token_ids)
    assert read_word_tags(tree_batch) == read_expected_tags()


@pytest.mark.parametrize("source", ["data", "treebank", "trees"])
def test_corpus_passes_optional_stream_to_sampler(upos_directory, monkeypatch, source):
    expected_tags = read_expected_tags()
    if source == "data":
        corpus = Corpus.from_data(upos_directory / "data", MODEL, BLOCK_LENGTH)
    elif source == "treebank":
        corpus = Corpus.from_treebank(INPUTS / "train", MODEL, BLOCK_LENGTH)
    else:
        corpus = Corpus.from_trees([(["Owls", "hunt", "mice"], [2, 0, 2])], MODEL, BLOCK_LENGTH)
        expected_tags = ["_"] * 3
    sampler = SAMPLERS["arc"]
    actual_tags = []

    def record_and_sample(context):
        actual_tags.extend(read_word_tags(context.tree_batch))
        return sampler.sample(context)

    monkeypatch.setitem(SAMPLERS, "arc", sampler._replace(sample=record_and_sample))
    list(corpus.batches(8, ObjectiveOptions(phrase_weight=0, tree_weight=0, arc_weight=1)))
    assert sorted(actual_tags) == sorted(expected_tags)


def test_built_in_upos_stream_matches_reference_encoder(upos_directory):
    streams_directory = upos_directory / "streams"
    expected = (streams_directory / "train.tag").read_text()
    assert (streams_directory / "train.upos").read_text() == expected


def test_inspect_shows_optional_stream(upos_directory):
    stdout = run_synclm("inspect", upos_directory / "streams").out
    assert stdout == run_synclm("inspect", upos_directory / "data").out
    assert "tag" in stdout
    assert "PUNCT" in stdout


@pytest.mark.parametrize("split", ["train", "valid"])
def test_corpus_checksum_ignores_optional_stream(upos_directory, split):
    expected = open_blocks(DATA_WITHOUT_UPOS, split=split).checksum
    assert open_blocks(upos_directory / "data", split=split).checksum == expected


def test_block_dataset_verifies_optional_checksum(data_copy):
    path = data_copy / "tag" / "train.bin"
    ids = np.fromfile(path, "<u2")
    ids[0] = UPOS_SYMBOLS.index("_")  # a valid symbol, so only the checksum detects it
    ids.tofile(path)
    with pytest.raises(InputError, match="tag: the part train is missing, damaged or replaced"):
        open_blocks(data_copy)


def test_block_dataset_rejects_deleted_optional_stream(data_copy):
    shutil.rmtree(data_copy / "tag")
    with pytest.raises(InputError, match=r"tag/dict\.txt is missing"):
        open_blocks(data_copy)


def test_block_dataset_finds_streams_of_plain_fairseq_preprocess(upos_directory, data_copy):
    (data_copy / "manifest.json").unlink()
    assert "tag" in open_blocks(data_copy).stream_names
    shutil.rmtree(data_copy / "tag")
    assert open_blocks(data_copy).stream_names == (*REQUIRED_NAMES, *BUILT_IN_NAMES)
    shutil.copy(upos_directory / "streams" / "manifest.json", data_copy)
    assert open_blocks(data_copy).stream_names == (*REQUIRED_NAMES, *BUILT_IN_NAMES)


def test_block_dataset_offers_optional_stream_only_if_all_directories_have_it(upos_directory):
    data_with_upos = upos_directory / "data"
    assert "tag" in open_blocks(data_with_upos, data_with_upos).stream_names
    for directories in ([DATA_WITHOUT_UPOS], [data_with_upos, DATA_WITHOUT_UPOS]):
        blocks = open_blocks(*directories)
        _, tree_batch = blocks.read(np.arange(len(blocks)))
        assert blocks.stream_names == tuple(tree_batch.streams) == REQUIRED_NAMES


def test_block_dataset_ignores_unregistered_stream(upos_directory):
    STREAM_SPECS.remove(UPOS_SPEC)
    try:
        assert open_blocks(upos_directory / "data").stream_names == (
            *REQUIRED_NAMES,
            *BUILT_IN_NAMES,
        )
    finally:
        STREAM_SPECS.append(UPOS_SPEC)


def test_commands_accept_data_without_optional_stream(tmp_path):
    streams_directory = shutil.copytree(FIXTURE_DIRECTORY / "streams", tmp_path / "streams")
    data_directory = shutil.copytree(DATA_WITHOUT_UPOS, tmp_path / "data")
    stderr = run_synclm(*PARSE_COMMAND, "--out", streams_directory).err
    assert "up to date" in stderr
    assert "lacks the optional tag stream" in stderr
    output = run_synclm("binarize", streams_directory, "--destdir", data_directory)
    assert "up to date" in output.err
    for directory in (streams_directory, data_directory):
        assert "tag" not in run_synclm("inspect", directory).out

    run_synclm(*PARSE_COMMAND, "--out", streams_directory, "--overwrite")
    assert (streams_directory / "train.tag").exists()
