"""Restricted loading of torch's pre-1.6 file format."""

import io
import os
import pickle
import pickletools
from pathlib import Path

import pytest
import torch

from synclm_compat.legacy_serialization import (
    LegacyFormatError,
    enable_legacy_loading,
    force_restricted_loading,
    load_legacy_file,
)

RECORD_NAMES = ("magic_number", "protocol_version", "system_info", "object", "storage_keys")
ELEMENT_COUNT = 77


class DirectoryCreator:
    """Creates `path` when an unrestricted unpickler loads it."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.makedirs, (str(self.path),)


def serialize_legacy(value):
    file = io.BytesIO()
    torch.save(value, file, _use_new_zipfile_serialization=False)
    return file.getvalue()


def load_bytes(data, map_location=None):
    return load_legacy_file(io.BytesIO(data), map_location)


def split_records(data):
    """Return the file's five pickles and its storage data, by name."""
    file = io.BytesIO(data)
    records = {}
    for name in RECORD_NAMES:
        start_offset = file.tell()
        list(pickletools.genops(file))
        records[name] = data[start_offset : file.tell()]
    return records | {"storages": file.read()}


def encode_pickle_value(value):
    """Return the opcodes that push `value`, without PROTO and STOP."""
    return pickletools.optimize(pickle.dumps(value, protocol=2))[2:-1]


@pytest.fixture
def vector_records():
    """The records of a float32 vector: ELEMENT_COUNT occurs as storage size, then as shape."""
    records = split_records(serialize_legacy(torch.arange(ELEMENT_COUNT, dtype=torch.float32)))
    assert records["object"].count(encode_pickle_value(ELEMENT_COUNT)) == 2
    return records


@pytest.mark.parametrize(
    "dtype_name",
    ["float16", "bfloat16", "float32", "float64", "complex64", "uint8", "int32", "int64", "bool"],
)
def test_load_legacy_file_round_trips_dtype(dtype_name):
    matrix = torch.arange(12).reshape(3, 4).to(getattr(torch, dtype_name))
    expected = {"matrix": matrix, "scalar": matrix[1, 1].clone(), "empty": matrix[:0].clone()}
    torch.testing.assert_close(load_bytes(serialize_legacy(expected)), expected, atol=0, rtol=0)


def test_load_legacy_file_preserves_views_and_shared_storage():
    matrix = torch.arange(24.0).reshape(4, 6)
    expected = [matrix, matrix.T, matrix[1:, ::2], matrix[2].expand(3, 6)]
    actual = load_bytes(serialize_legacy(expected))
    torch.testing.assert_close(actual, expected, atol=0, rtol=0, check_stride=True)
    assert len({tensor.untyped_storage().data_ptr() for tensor in actual}) == 1


def test_load_legacy_file_preserves_parameters_and_metadata():
    parameter = torch.nn.Parameter(torch.ones(2))
    config = {"name": "größe", "layers": (1, 2), "dropout": None, "words": "x" * 200_000}
    actual = load_bytes(serialize_legacy({"parameter": parameter, "config": config}))
    assert actual["config"] == config
    assert isinstance(actual["parameter"], torch.nn.Parameter)
    assert actual["parameter"].requires_grad


@pytest.mark.parametrize(
    "map_location",
    [
        "cpu",
        torch.device("cpu"),
        {"cuda:0": "cpu"},
        lambda storage, _: storage,
        lambda storage, _: storage.clone(),
    ],
)
def test_load_legacy_file_applies_map_location(vector_records, map_location):
    vector_records["object"] = vector_records["object"].replace(
        encode_pickle_value("cpu"), encode_pickle_value("cuda:0")
    )
    assert b"cuda:0" in vector_records["object"]
    actual = load_bytes(b"".join(vector_records.values()), map_location)
    assert actual.tolist() == list(range(ELEMENT_COUNT))


def test_load_legacy_file_reads_and_validates_storage_views():
    records = split_records(serialize_legacy(torch.arange(ELEMENT_COUNT)[:2]))
    count_opcodes = encode_pickle_value(ELEMENT_COUNT)

    def load_view(start, length):
        view_opcodes = encode_pickle_value(("view", start, length))
        body = records["object"].replace(count_opcodes + pickle.NONE, count_opcodes + view_opcodes)
        return load_bytes(b"".join((records | {"object": body}).values()))

    assert load_view(5, 2).tolist() == [5, 6]
    with pytest.raises(LegacyFormatError, match="exceeds the 77 elements"):
        load_view(76, 2)


def test_load_legacy_file_rejects_truncation_at_every_offset():
    data = serialize_legacy({"weight": torch.ones(3), "indices": torch.arange(2)})
    for length in range(len(data)):
        with pytest.raises(LegacyFormatError, match="truncated"):
            load_bytes(data[:length])


@pytest.mark.parametrize(
    ("element_count", "message"), [(2**50, "bytes are declared"), (-1, "invalid element count")]
)
def test_load_legacy_file_validates_storage_size(vector_records, element_count, message):
    vector_records["object"] = vector_records["object"].replace(
        encode_pickle_value(ELEMENT_COUNT), encode_pickle_value(element_count), 1
    )
    with pytest.raises(LegacyFormatError, match=message):
        load_bytes(b"".join(vector_records.values()))


def test_load_legacy_file_rejects_shape_larger_than_storage(vector_records):
    prefix, _, suffix = vector_records["object"].rpartition(encode_pickle_value(ELEMENT_COUNT))
    vector_records["object"] = prefix + encode_pickle_value(1000) + suffix
    with pytest.raises(RuntimeError, match=r"not resizable|out of bounds"):
        load_bytes(b"".join(vector_records.values()))


@pytest.mark.parametrize(
    ("record_name", "replacement", "message"),
    [
        ("magic_number", pickle.dumps(1, protocol=2), "Invalid magic number"),
        ("protocol_version", pickle.dumps(7, protocol=2), "protocol version 7"),
        ("system_info", pickle.BINUNICODE + b"\xff" * 4, "4294967295 bytes are declared"),
        ("object", pickle.STOP, "corrupt before byte"),
        ("storage_keys", pickle.dumps([], protocol=2), "0 listed storage keys"),
        ("storages", bytes(400), "has 0 elements, expected 77"),
    ],
    ids=[*RECORD_NAMES, "storages"],
)
def test_load_legacy_file_rejects_corrupt_record(vector_records, record_name, replacement, message):
    vector_records[record_name] = replacement
    with pytest.raises(LegacyFormatError, match=message):
        load_bytes(b"".join(vector_records.values()))


@pytest.mark.parametrize("record_name", RECORD_NAMES)
def test_load_legacy_file_rejects_forbidden_global(vector_records, record_name, tmp_path):
    marker_path = tmp_path / "executed"
    vector_records[record_name] = pickle.dumps(DirectoryCreator(marker_path), protocol=2)
    with pytest.raises(pickle.UnpicklingError, match=r"GLOBAL os\.makedirs"):
        load_bytes(b"".join(vector_records.values()))
    assert not marker_path.exists()


def test_enable_legacy_loading_honors_weights_only_and_allowlist(tmp_path):
    enable_legacy_loading()
    path = tmp_path / "model.pt"
    path.write_bytes(serialize_legacy(Path("vocabulary")))
    with pytest.raises(pickle.UnpicklingError, match="GLOBAL pathlib"):
        torch.load(path)
    with torch.serialization.safe_globals([type(path)]):
        assert torch.load(path) == Path("vocabulary")
    assert torch.load(path, weights_only=False) == Path("vocabulary")


def test_force_restricted_loading_overrides_weights_only_false(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    expected_environment = dict(os.environ)
    marker_path = tmp_path / "executed"
    file = io.BytesIO(serialize_legacy(DirectoryCreator(marker_path)))
    with pytest.raises(pickle.UnpicklingError, match="GLOBAL os"), force_restricted_loading():
        torch.load(file, weights_only=False)
    assert not marker_path.exists()
    assert dict(os.environ) == expected_environment
