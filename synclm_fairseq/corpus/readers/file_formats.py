"""Detection of a corpus file's format, from its suffix or else from its first lines."""

import re
from itertools import islice
from pathlib import Path
from typing import Literal, cast

from synclm_fairseq.corpus.readers.brackets import strip_sgml
from synclm_fairseq.corpus.readers.prose_check import identify_non_prose
from synclm_fairseq.corpus.readers.tables.reader import get_table_format
from synclm_fairseq.corpus.readers.wikiextractor import ARTICLE_START_PATTERN
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import COMPRESSION_SUFFIXES, read_lines

FileFormat = Literal[
    "conllu",
    "conll2012",
    "brackets",
    "text",
    "wikiextractor",
    "binarized",
    "csv",
    "tsv",
    "json",
    "jsonl",
    "parquet",
    "xlsx",
]

FORMAT_BY_SUFFIX: dict[str, FileFormat] = {
    ".conllu": "conllu",
    ".conllx": "conllu",
    ".conllup": "conllu",
    ".cupt": "conllu",
    ".gold_conll": "conll2012",
    ".v4_gold_conll": "conll2012",
    ".ptb": "brackets",
    ".psd": "brackets",
    ".fid": "brackets",
    ".mrg": "brackets",
    ".parse": "brackets",
    ".tree": "brackets",
    ".trees": "brackets",
    ".brackets": "brackets",
    ".bin": "binarized",
    ".idx": "binarized",
}
_UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".docx", ".pdf", ".zip", ".tar")

_PREFIX_PATTERNS: dict[FileFormat, re.Pattern[str]] = {
    # Comments, then a first word whose columns are separated by tabs or by spaces.
    "conllu": re.compile(
        r"(#.*\n)*(#\s*global\.columns"
        r"|(1|1-\d+|0\.1)((\t[^\t\n]*){7}|( +\S+){5} +(\d+|_)( +\S+){3}\n))"
    ),
    "conll2012": re.compile(r"#begin document|\S+[\t ]+\d+[\t ]+0([\t ]+\S+){2}[\t ]+\(\S*\*"),
    "wikiextractor": ARTICLE_START_PATTERN,
    "json": re.compile(r'\s*\{\s*"'),
}
# Comments, then two nested opening brackets: after an upper-case label or none, or else three.
_TREE_PREFIX_PATTERN = re.compile(
    r"((#|\*x\*|;;).*\n)*\s*\(\s*"
    r"(([A-Z0-9][A-Z0-9=-]*\s*)?\(\s*[^\s()]+\s|([^\s()]+\s*)?\(\s*([^\s()]+\s*)?\()"
)
_PREFIX_LINE_COUNT = 200
_MAX_PREFIX_LINE_CHARACTERS = 2000


def get_uncompressed_name(path: Path) -> Path:
    """Return the file name of `path` without a compression suffix: `a.txt` for `x/a.txt.gz`."""
    return Path(path.stem if path.suffix.lower() in COMPRESSION_SUFFIXES else path.name)


def read_file_prefix(path: Path, encoding: str | None = None) -> str:
    """Return the first lines of `path` in `encoding`, truncated and without the blank ones."""
    lines = islice(read_lines(path, encoding=encoding), _PREFIX_LINE_COUNT)
    return "".join(f"{line[:_MAX_PREFIX_LINE_CHARACTERS]}\n" for _, line in lines if line.strip())


def detect_file_format(
    path: Path, encoding: str | None = None, *, suggest_flags: bool = False
) -> FileFormat:
    """Return the format of the file `path`. Its content decides if its suffix is ambiguous.

    `encoding` is the value of `--encoding`, if the command has that flag.
    `suggest_flags` is for a command with `--format` and `--layout`, which an error then names.

    Raises:
        InputError: If the file is unreadable, or is neither in a supported format nor prose.
    """
    suffix = get_uncompressed_name(path).suffix.lower()
    if suffix in FORMAT_BY_SUFFIX:
        return FORMAT_BY_SUFFIX[suffix]
    if table_format := get_table_format(path):
        return cast(FileFormat, table_format)
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise InputError(
            f"{path}: {suffix} files are not read. Give plain text, a table such as CSV or "
            "JSON Lines, CoNLL-U or bracketed trees."
        )
    prefix = read_file_prefix(path, encoding)
    for file_format, pattern in _PREFIX_PATTERNS.items():
        if pattern.match(prefix):
            return file_format
    lines = filter(None, (strip_sgml(line.strip()) for line in prefix.split("\n")))
    if _TREE_PREFIX_PATTERN.match("\n".join(lines)):
        return "brackets"
    if content := identify_non_prose(prefix):
        numbered_lines = read_lines(path, encoding=encoding)
        line_number = next(number for number, line in numbered_lines if line.strip())
        message = f"{path}:{line_number}: this is neither prose nor a supported treebank, but "
        message += f"{content.description}."
        if suggest_flags:
            message += f" {content.remedy}. With --format text, any file is read as prose."
        raise InputError(message)
    return "conllu" if suffix == ".conll" else "text"
