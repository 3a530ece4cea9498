"""Loading the binarized data of a run: damaged streams, parts, and several directories."""

import shutil

import numpy as np
import pytest

from synclm_fairseq.corpus.streams.block_dataset import BlockDataset
from synclm_fairseq.errors import InputError
from synclm_fairseq.preprocessing.binarize import binarize
from synclm_fairseq.syntax.symbols import UNK
from tests.support.commands import parse_log_records, run_command, run_training


def load_training_blocks(data_directory):
    return BlockDataset([data_directory], "train", 64, "complete", has_unknown=False)


def read_ordinary_tokens(blocks):
    tokens, _ = blocks.read(np.arange(len(blocks)))
    return tokens[tokens > UNK].tolist()


@pytest.mark.parametrize(
    ("corrupt_line", "message"),
    [
        (lambda line: line + " 1", r"join/train\.bin:3: the line's length differs"),
        (lambda line: line.replace("S", "X"), r"join/train\.bin:3: .* unknown symbol"),
        (lambda line: line + "\n", r"join/train\.bin has \d+ lines"),
    ],
    ids=["extra_symbol", "unknown_symbol", "extra_line"],
)
def test_block_dataset_rejects_corrupt_stream_from_fairseq_preprocess(
    streams_directory, data_directory, tmp_path, corrupt_line, message
):
    corrupt_directory = shutil.copytree(
        data_directory, tmp_path / "data", ignore=shutil.ignore_patterns("manifest.json")
    )
    lines = (streams_directory / "train.join").read_text().split("\n")
    lines[2] = corrupt_line(lines[2])
    stream_path = tmp_path / "train.join"
    stream_path.write_text("\n".join(lines))
    flags = ["--srcdict", streams_directory / "dict.join.txt", "--trainpref", stream_path]
    flags += ["--only-source", "--destdir", corrupt_directory / "join"]
    run_command("fairseq-preprocess", *flags)
    with pytest.raises(InputError, match=message):
        load_training_blocks(corrupt_directory)


def test_training_reads_parts_and_directories_as_one_corpus(
    streams_directory, data_directory, fairseq_export, blocks, tmp_path
):
    partitioned_directory = tmp_path / "parts"
    binarize(streams_directory, partitioned_directory, part_tokens=4000)
    assert (partitioned_directory / "head" / "train1.bin").exists()
    partitioned_blocks = load_training_blocks(partitioned_directory)
    assert read_ordinary_tokens(partitioned_blocks) == read_ordinary_tokens(blocks)

    data = f"{data_directory}:{partitioned_directory}"
    flags = ["--batch-size", 50, "--max-epoch", 1]
    output = run_training(data, fairseq_export, tmp_path / "run", *flags)
    trained_block_count = sum(record["bsz"] for record in parse_log_records(output))
    assert trained_block_count == len(blocks) + len(partitioned_blocks)
