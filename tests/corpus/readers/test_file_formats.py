"""Format detection for files whose suffix is ambiguous."""

import pytest

from synclm_fairseq.corpus.readers.file_formats import detect_file_format
from tests.corpus.readers.sample_corpora import CONLLU_PATH, JSON_LINES, TREE_PATH, write_file


@pytest.mark.parametrize(
    ("content", "expected_format"),
    [
        pytest.param(CONLLU_PATH.read_text(encoding="utf-8"), "conllu", id="conllu"),
        pytest.param("1 Go _ _ _ _ 0 root _ _\n", "conllu", id="space-separated conllu"),
        pytest.param(TREE_PATH.read_text(encoding="utf-8"), "brackets", id="brackets"),
        pytest.param("(3 (2 It) (4 is))", "brackets", id="sentiment treebank"),
        pytest.param(JSON_LINES, "json", id="json lines"),
        pytest.param("(This (really) is) only text.\n", "text", id="parenthesized text"),
    ],
)
def test_detect_file_format_uses_content_of_txt_file(tmp_path, content, expected_format):
    assert detect_file_format(write_file(tmp_path / "a.txt", content)) == expected_format
