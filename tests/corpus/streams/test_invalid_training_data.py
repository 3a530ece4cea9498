"""The errors for a DATA argument that is corrupt, or is not the output of `synclm binarize`."""

import shutil

import numpy as np
import pytest

from synclm_fairseq.corpus.streams.block_dataset import (
    BlockDataset,
    resolve_data_directories,
    validate_tokenizer,
)
from synclm_fairseq.errors import InputError


def test_block_dataset_rejects_flipped_bit(data_directory, tmp_path):
    corrupt_directory = shutil.copytree(data_directory, tmp_path / "data")
    np.memmap(corrupt_directory / "tokens" / "train.bin", "uint16")[5] ^= 1
    with pytest.raises(InputError, match="damaged or replaced"):
        BlockDataset([corrupt_directory], "train", 64, "complete", has_unknown=False)


def test_validate_tokenizer_rejects_reordered_dictionary(data_directory, model, tmp_path):
    corrupt_directory = shutil.copytree(data_directory, tmp_path / "data")
    (corrupt_directory / "manifest.json").unlink()
    dictionary_path = corrupt_directory / "tokens" / "dict.txt"
    first_line, second_line, *other_lines = dictionary_path.read_text().splitlines(keepends=True)
    dictionary_path.write_text("".join([second_line, first_line, *other_lines]))
    with pytest.raises(InputError, match=r"dict\.txt:1: the vocabulary"):
        validate_tokenizer(corrupt_directory, model.vocabulary, "MODEL")


def test_resolve_data_directories_suggests_parse_for_masked_lm_data(data_directory):
    tokens_directory = data_directory / "tokens"
    with pytest.raises(InputError, match=f"synclm parse --train {tokens_directory} --valid"):
        resolve_data_directories(str(tokens_directory))


def test_resolve_data_directories_suggests_binarize_for_streams(streams_directory):
    with pytest.raises(InputError, match="synclm binarize"):
        resolve_data_directories(str(streams_directory))
