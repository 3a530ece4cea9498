"""The sources of a corpus: its files with their formats, and the reader of each format."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

from synclm_fairseq.console import log_message
from synclm_fairseq.corpus.readers import conll2012, raw_text
from synclm_fairseq.corpus.readers.file_formats import (
    FileFormat,
    detect_file_format,
    get_uncompressed_name,
)
from synclm_fairseq.corpus.readers.file_search import find_corpus_files
from synclm_fairseq.corpus.readers.missing_text import reject_missing_text
from synclm_fairseq.corpus.readers.options import TextOptions
from synclm_fairseq.corpus.readers.pairing import ConlluIndex
from synclm_fairseq.corpus.readers.raw_text import Passage
from synclm_fairseq.corpus.readers.treebank import Paragraph, read_paragraphs, restore_spacing
from synclm_fairseq.corpus.readers.wikiextractor import read_article_lines
from synclm_fairseq.corpus.tokenizers.vocabulary import Vocabulary
from synclm_fairseq.errors import InputError


class Source(NamedTuple):
    """One input file.

    Attributes:
        format: The format of `path`.
        path: The file.
        tree_path: For a CoNLL-U file, the bracket file that holds its constituency trees.
    """

    format: FileFormat
    path: Path
    tree_path: Path | None = None

    @property
    def is_treebank(self) -> bool:
        """Whether the file has trees, and so needs no parser."""
        return self.format in ("conllu", "conll2012", "brackets")


def find_sources(
    patterns: Sequence[str], split: str, options: TextOptions | None = None
) -> list[Source]:
    """List the files of a split, each once, pairing CoNLL-U and bracket files of the same stem.

    Args:
        patterns: Files, directories or globs.
        split: The split to take from a directory of binarized data.
        options: Has `--format` and `--encoding`, or is None for a command without those flags.
            They do not apply to binarized data.

    Raises:
        InputError: If a pattern has no corpus file, a format is unsupported, or a pairing is
            ambiguous.
    """
    unique_paths = {
        path.resolve(): path for pattern in patterns for path in find_corpus_files(pattern, split)
    }
    format_by_path = {path: _resolve_format(path, options) for path in unique_paths.values()}
    index_by_stem: dict[str, ConlluIndex] = defaultdict(ConlluIndex)
    for path, path_format in format_by_path.items():
        if path_format == "conllu":
            index_by_stem[get_uncompressed_name(path).stem].add_path(path)

    tree_paths: dict[Path, Path] = {}  # by CoNLL-U path
    source_paths = []
    for path, path_format in format_by_path.items():
        index = index_by_stem.get(get_uncompressed_name(path).stem)
        if index and path_format == "brackets":
            conllu_path = index.find_nearest_path(path)
            if conllu_path in tree_paths:
                raise InputError(
                    f"{conllu_path} could be paired with {tree_paths[conllu_path]} or {path}. "
                    "Rename one of them."
                )
            tree_paths[conllu_path] = path
        elif index and path_format == "text" and index.contains_text(path):
            log_message(f"Skipped {path}: it is the text of the CoNLL-U file of the same name.")
        else:
            source_paths.append(path)
    return [Source(format_by_path[path], path, tree_paths.get(path)) for path in source_paths]


def _resolve_format(path: Path, options: TextOptions | None) -> FileFormat:
    if options is None:
        return detect_file_format(path)
    if options.format == "auto" or path.suffix == ".bin":
        return detect_file_format(path, options.encoding, suggest_flags=True)
    return cast(FileFormat, options.format)


def read_source(
    source: Source, options: TextOptions, vocabulary: Vocabulary | None
) -> Iterator[Paragraph] | Iterator[Passage]:
    """Lazily read the paragraphs of a treebank, or the passages of raw text.

    Args:
        source: The file to read.
        options: How raw text and tables are read.
        vocabulary: The tokenizer that decodes binarized text. With None, such text is an error.
    """
    layout = options.layout
    match source.format:
        case "conllu" | "conll2012" | "brackets":
            return read_treebank_source(source)
        case "wikiextractor":
            lines = read_article_lines(source.path)
            layout = "paragraphs" if layout == "auto" else layout
        case "binarized":
            if vocabulary is None:
                raise InputError(
                    f"{source.path} is binarized. Give the text that it was made from."
                )
            lines = raw_text.read_binarized_lines(source.path, vocabulary)
        case "text":
            lines = raw_text.read_plain_lines(source.path, options.encoding)
        case table_format:
            lines = raw_text.read_table_lines(source.path, replace(options, format=table_format))
    has_records = source.format not in ("text", "binarized")
    return raw_text.read_passages(lines, layout, source.path, has_records=has_records)


def read_treebank_source(source: Source, *, detokenize: bool = True) -> Iterator[Paragraph]:
    """Lazily read the paragraphs of the treebank `source`.

    With `detokenize`, CoNLL-U that lacks the original spacing is marked for detokenization.
    """
    if source.format == "conll2012":
        paragraphs = read_paragraphs(None, source.path, conll2012.split_trees)
    elif source.format == "brackets":
        paragraphs = read_paragraphs(None, source.path)
    else:
        paragraphs = read_paragraphs(source.path, source.tree_path)
        if detokenize:
            paragraphs = restore_spacing(paragraphs)
    return reject_missing_text(paragraphs)
