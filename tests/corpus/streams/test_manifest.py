"""The stored form of `Manifest`."""

import json
from dataclasses import replace

import pytest

from synclm_fairseq.corpus.streams.manifest import Manifest, ParserInfo
from synclm_fairseq.errors import InputError
from tests.support.format_v1 import FIXTURE_DIRECTORY

DATA_DIRECTORY = FIXTURE_DIRECTORY / "data"


def test_manifest_without_stream_list_has_required_streams():
    stored = json.loads((DATA_DIRECTORY / "manifest.json").read_bytes())
    assert "streams" not in stored
    expected = stored | {"streams": ["tokens", "head", "join"]}
    assert Manifest.require(DATA_DIRECTORY).to_dict() == expected


def test_manifest_round_trip(tmp_path):
    manifest = replace(
        Manifest.require(DATA_DIRECTORY),
        parser=ParserInfo("1.11.0", "en", {"pos/combined": "0f"}),
        stream_names=("tokens", "head", "join", "upos"),
        optional_checksums={"upos": {"train": "1a", "valid": "2b"}},
    )
    manifest.write(tmp_path)
    assert Manifest.read(tmp_path) == manifest
    expected_parser = {"stanza": "1.11.0", "lang": "en", "models": {"pos/combined": "0f"}}
    assert manifest.to_dict()["parser"] == expected_parser


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 2}, "newer"),
        ({"tokenizer": {}}, "is damaged"),
        ({"splits": []}, "is damaged"),
        ({"streams": None}, "is damaged"),
    ],
)
def test_manifest_read_rejects_newer_or_damaged_file(tmp_path, changes, message):
    stored = Manifest.require(DATA_DIRECTORY).to_dict() | changes
    (tmp_path / "manifest.json").write_text(json.dumps(stored))
    with pytest.raises(InputError, match=message):
        Manifest.read(tmp_path)
