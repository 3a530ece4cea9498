"""The files of a shard, after an incomplete copy of the output directory."""

import gzip

import pytest

from synclm_fairseq.errors import InputError
from synclm_fairseq.preprocessing.shards import Shard


def test_shard_needs_parser_if_cached_parse_is_empty(tmp_path):
    shard = Shard("train", 0, tmp_path / "train-0", tmp_path / "0.conllu.gz")
    shard.parse_path.touch()
    assert shard.needs_parser()
    shard.parse_path.write_bytes(gzip.compress(b"1\tGo\tgo\tVERB\t_\t_\t0\troot\t_\t_\n\n"))
    assert not shard.needs_parser()


def test_shard_read_output_names_truncated_file(tmp_path):
    shard = Shard("train", 0, tmp_path / "train-0", None)
    shard.output_path.write_text('{"lines": [[true, ')
    with pytest.raises(InputError, match=r"train-0\..*output is truncated"):
        shard.read_output()
