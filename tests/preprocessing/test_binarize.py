"""The checks of `synclm binarize` on its output directory."""

from tests.support.commands import run_synclm
from tests.support.format_v1 import FIXTURE_DIRECTORY


def test_binarize_does_not_replace_user_file(streams_directory, tmp_path):
    (tmp_path / "encoder.json").write_text("user content")
    output = run_synclm("binarize", streams_directory, "--destdir", tmp_path, expect_failure=True)
    assert "--overwrite" in output.err
    assert (tmp_path / "encoder.json").read_text() == "user content"


def test_binarize_skips_finished_data(streams_directory, data_directory):
    output = run_synclm("binarize", streams_directory, "--destdir", data_directory)
    assert "up to date" in output.err


def test_binarize_does_not_replace_other_data(data_directory):
    other_streams = FIXTURE_DIRECTORY / "streams"
    output = run_synclm("binarize", other_streams, "--destdir", data_directory, expect_failure=True)
    assert "holds other data" in output.err
