import pytest
from hypothesis import given
from hypothesis import strategies as st

from synclm_fairseq.finetuning.prediction.word_offsets import (
    compute_joined_offsets,
    find_word_offsets,
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  😀 O'Neil  can't.", ["😀", "O'Neil", "ca", "n't", "."]),
        ("IBMのサーバー2台", ["IBM", "の", "サ", "ー", "バ", "ー", "2", "台"]),
        ("ที่ไทย", ["ที่", "ไ", "ท", "ย"]),
        ("서울에 간다", ["서울에", "간다"]),
        (
            "Zero \u200b soft\u00adhyphen \u2764\ufe0f हिन्दी!",
            ["Zero", "soft\u00adhyphen", "\u2764\ufe0f", "हिन्दी", "!"],
        ),
    ],
)
def test_find_word_offsets(text, expected):
    assert [text[start:end] for start, end in find_word_offsets(text)] == expected


@given(st.text("ab1 .,'-@nt\u0301$猫ที่\n"))
def test_find_word_offsets_covers_each_character_once(text):
    words = [text[start:end] for start, end in find_word_offsets(text)]
    assert all(words)
    assert "".join("".join(words).split()) == "".join(text.split())


@given(st.lists(st.text("ab ", max_size=3)))
def test_compute_joined_offsets_selects_words(words):
    assert [" ".join(words)[start:end] for start, end in compute_joined_offsets(words)] == words
