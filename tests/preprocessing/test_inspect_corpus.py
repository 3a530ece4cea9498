"""`synclm inspect`."""

import shutil

import pytest

from tests.support.commands import run_synclm


def test_inspect_output_is_equal_for_text_and_binarized(streams_directory, data_directory):
    stdout = run_synclm("inspect", streams_directory, "--sentence", 2).out
    assert stdout == run_synclm("inspect", data_directory, "--sentence", 2).out
    for expected in ("293", "▁", "Phrase anchor", "Tree anchor", "negative"):
        assert expected in stdout


def attach_roots(symbols):
    return ["-1" if symbol == "0" else symbol for symbol in symbols]


@pytest.mark.parametrize(
    ("stream_name", "corrupt_line", "message"),
    [
        ("head", lambda symbols: symbols[:-1], "train.head:2: the line has"),
        ("head", lambda symbols: ["x", *symbols[1:]], "train.head:2: unknown symbol 'x'"),
        ("head", lambda symbols: ["-9", *symbols[1:]], "train.head:2: a head lies outside"),
        ("head", attach_roots, "train.head:2: "),
        ("join", lambda symbols: ["1", *symbols[1:]], "does not start a sentence"),
    ],
)
def test_inspect_reports_corrupt_line(
    streams_directory, tmp_path, stream_name, corrupt_line, message
):
    directory = shutil.copytree(streams_directory, tmp_path / "streams")
    path = directory / f"train.{stream_name}"
    lines = path.read_text().split("\n")
    lines[1] = " ".join(corrupt_line(lines[1].split()))
    path.write_text("\n".join(lines))
    assert message in run_synclm("inspect", directory, expect_failure=True).err
