"""Reads and samples minimal pairs: BLiMP's files, or a user's tables and JSON."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from synclm_fairseq.console import log_message
from synclm_fairseq.corpus.readers.splits import sample_items
from synclm_fairseq.corpus.readers.tables.options import PairColumnOptions
from synclm_fairseq.corpus.readers.tables.reader import (
    FORMAT_BY_SUFFIX,
    get_table_format,
    read_table,
)
from synclm_fairseq.corpus.readers.tables.table import Column, Row, Table, normalize_column_name
from synclm_fairseq.errors import InputError
from synclm_fairseq.evaluation.options import BlimpOptions

# The names of the good and the bad column.
_SENTENCE_COLUMN_NAMES = (
    ("sentence_good", "sentence_bad"),  # BLiMP
    ("good", "bad"),
    ("good_sentence", "bad_sentence"),  # JBLiMP and TurBLiMP
    ("sen", "wrong_sen"),  # MultiBLiMP
)
# In error-correction data the source is the bad sentence, so RuBLiMP's `PID` is required too.
_RUBLIMP_COLUMN_NAMES = ("source_sentence", "target_sentence", "PID")
_PARADIGM_COLUMN_NAMES = ("UID", "paradigm", "PID")
_PHENOMENON_COLUMN_NAMES = ("linguistics_term", "phenomenon")
_SENTENCE_ENDS = (".", "!", "?")


class PrefixedWord(NamedTuple):
    """A critical word, and the text before it."""

    prefix: str
    word: str


# For each prefix method, the names of the fields that hold its good side and its bad side.
_PREFIX_FIELDS = {
    "one_prefix": (
        PrefixedWord("one_prefix_prefix", "one_prefix_word_good"),
        PrefixedWord("one_prefix_prefix", "one_prefix_word_bad"),
    ),
    "two_prefix": (
        PrefixedWord("two_prefix_prefix_good", "two_prefix_word"),
        PrefixedWord("two_prefix_prefix_bad", "two_prefix_word"),
    ),
}
PREFIX_METHODS = tuple(_PREFIX_FIELDS)


class MinimalPair(NamedTuple):
    """An acceptable and an unacceptable sentence.

    A result's data checksum hashes this and `PrefixedWord` as JSON arrays, so the order of their
    fields must not change.

    Attributes:
        paradigm: BLiMP's `UID`.
        phenomenon: BLiMP's `linguistics_term`.
        sentences: The good and the bad sentence.
        prefixed: The good and the bad side of each prefix method that applies to this pair.
    """

    paradigm: str
    phenomenon: str
    sentences: tuple[str, str]
    prefixed_words: dict[str, list[PrefixedWord]]


class LocatedPair(NamedTuple):
    """A `pair` and its `location`, such as `file:line`, for error messages."""

    location: str
    pair: MinimalPair


def find_pair_files(path: Path) -> list[Path]:
    """Return the file `path`, or the tables in `path/data` or else in `path`."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path}: no such file or directory.")
    for directory in (path / "data", path):
        # Excel's lock files start with a tilde.
        files = [file for file in sorted(directory.glob("[!.~]*")) if get_table_format(file)]
        if files:
            return _drop_binary_copies(files)
    raise InputError(f"{path} holds no {', '.join(FORMAT_BY_SUFFIX)} file of minimal pairs.")


def _drop_binary_copies(files: Sequence[Path]) -> list[Path]:
    """Return `files` without each xlsx or Parquet file that has the name of a text file."""
    binary_files = {file for file in files if get_table_format(file) in ("xlsx", "parquet")}
    text_stems = {_get_stem(file) for file in files if file not in binary_files}
    copies = {file for file in binary_files if _get_stem(file) in text_stems}
    for file in sorted(copies):
        log_message(f"Skipped {file}: a file of the same name in another format is read.")
    return [file for file in files if file not in copies]


def _get_stem(path: Path) -> str:
    return path.name.partition(".")[0]


def _find_sentence_columns(table: Table, options: PairColumnOptions) -> Sequence[Column]:
    """Return the good and the bad column."""
    if not (options.good_column or options.bad_column):
        flags = "--good-column and --bad-column"
        usual_names = [*_SENTENCE_COLUMN_NAMES, _RUBLIMP_COLUMN_NAMES]
        if columns := table.find_columns(flags, [], usual_names):
            return columns[:2]
    good_names, bad_names = zip(*_SENTENCE_COLUMN_NAMES, strict=True)
    if not options.good_column and not table.find_column("--good-column", "", good_names):
        raise InputError(
            f"{table.path}: expected the columns sentence_good and sentence_bad, or good and bad. "
            f"{table.describe_columns()} Select others with --good-column and --bad-column."
        )
    good_column = table.require_column("--good-column", options.good_column, good_names)
    bad_column = table.require_column("--bad-column", options.bad_column, bad_names)
    if good_column == bad_column:
        raise InputError(
            f"{table.path}: --good-column and --bad-column both select {good_column.name!r}."
        )
    return good_column, bad_column


def _get_field(fields: Mapping[str, Any], name: str, default: Any = None) -> Any:
    """Return the value of the column `name` in `fields`, whose keys are normalized."""
    return fields.get(normalize_column_name(name), default)


def _get_first_field(fields: Mapping[str, Any], names: Sequence[str]) -> str:
    """Return the first value among the columns `names` that is not empty, or else ""."""
    values = (str(_get_field(fields, name) or "").strip() for name in names)
    return next(filter(None, values), "")


def _get_text_field(
    location: str, fields: Mapping[str, Any], name: str, *, allow_empty: bool = False
) -> str:
    value = _get_field(fields, name, "")
    if not isinstance(value, str) or not (allow_empty or value.strip()):
        raise InputError(f"{location}: there is no text in {name}.")
    return value.strip()


def _parse_prefix_methods(
    location: str, fields: Mapping[str, Any]
) -> dict[str, list[PrefixedWord]]:
    prefixed = {}
    for method, sides in _PREFIX_FIELDS.items():
        # BLiMP flags each method. Without a flag, a method applies if its good word is given.
        has_word = bool(_get_field(fields, sides[0].word))
        flag = _get_field(fields, f"{method}_method", has_word)
        if str(flag).strip().lower() in ("true", "1"):
            prefixed[method] = [
                PrefixedWord(
                    _get_text_field(location, fields, prefix_field, allow_empty=True),
                    _get_text_field(location, fields, word_field),
                )
                for prefix_field, word_field in sides
            ]
    return prefixed


def _parse_pair(table: Table, row: Row, sentence_columns: Sequence[Column]) -> MinimalPair:
    fields = {
        normalize_column_name(name): value
        for name, value in zip(table.column_names, row.cells, strict=False)
        if value is not None
    }
    prefixed = _parse_prefix_methods(row.location, fields)
    named_paradigm = _get_first_field(fields, _PARADIGM_COLUMN_NAMES)
    good_sentence, bad_sentence = map(row.get_text, sentence_columns)
    # An unquoted comma goes unnoticed by the cell count if the row omits its paradigm.
    are_sentences = all(text.endswith(_SENTENCE_ENDS) for text in (good_sentence, bad_sentence))
    is_shifted = named_paradigm.endswith(_SENTENCE_ENDS) and " " in named_paradigm
    if table.format == "csv" and is_shifted and not are_sentences:
        raise InputError(
            f"{row.location}: the paradigm {named_paradigm[:50]!r} is a sentence, so the cells are "
            "shifted. Put a cell that contains the delimiter in quotes."
        )
    paradigm = named_paradigm or _get_stem(table.path)
    phenomenon = _get_first_field(fields, _PHENOMENON_COLUMN_NAMES) or paradigm
    if phenomenon == "s-selection":  # as the BLiMP paper counts these two paradigms
        phenomenon = "argument_structure"
    for column in sentence_columns:
        if not row.get_text(column):
            raise InputError(f"{row.location}: there is no text in {column.name}.")
    return MinimalPair(paradigm, phenomenon, (good_sentence, bad_sentence), prefixed)


def _read_file(path: Path, options: PairColumnOptions) -> Iterator[LocatedPair]:
    usual_names = chain(*_SENTENCE_COLUMN_NAMES, _RUBLIMP_COLUMN_NAMES)
    expected_names = [options.good_column, options.bad_column, *usual_names]
    table = read_table(path, options, expected_names, allow_short_rows=True)
    if not table.column_names:
        return
    sentence_columns = _find_sentence_columns(table, options)
    for row in table.rows:
        yield LocatedPair(row.location, _parse_pair(table, row, sentence_columns))


def read_pairs(
    files: Sequence[Path], options: PairColumnOptions | None = None
) -> list[LocatedPair]:
    """Read the tables `files` with `options`. A pair without a paradigm takes its file's name."""
    return [pair for path in files for pair in _read_file(path, options or PairColumnOptions())]


def select_pair_indices(pairs: Sequence[MinimalPair], options: BlimpOptions) -> list[int]:
    """Return the indices of the `pairs` that `options` select, the same for every model."""
    indices_by_paradigm = defaultdict(list)
    for index, pair in enumerate(pairs):
        indices_by_paradigm[pair.paradigm].append(index)
    selected_indices: list[int] = []
    for paradigm, indices in indices_by_paradigm.items():
        candidates = indices[options.skip :][: options.first or None]
        seed = [options.seed, zlib.crc32(paradigm.encode())]
        selected_indices += sample_items(candidates, options.sample, seed)
    if options.methods == "prefix":
        return [index for index in selected_indices if pairs[index].prefixed_words]
    return selected_indices
