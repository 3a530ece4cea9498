"""Sequential reading of a prepared corpus, in text or binarized form, for `synclm inspect`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from synclm_fairseq.corpus.streams.block_dataset import resolve_data_directories
from synclm_fairseq.corpus.streams.manifest import Manifest
from synclm_fairseq.corpus.streams.parts import (
    DICTIONARY_FILE,
    find_stream_names,
    open_parts,
    validate_dictionary,
)
from synclm_fairseq.corpus.streams.registry import (
    get_registered_names,
    get_stream_spec,
    select_stream_names,
)
from synclm_fairseq.corpus.streams.text_files import (
    get_dictionary_path,
    get_stream_path,
    read_text_rows,
)
from synclm_fairseq.corpus.tokenizers.vocabulary import add_special_symbols, read_dictionary
from synclm_fairseq.errors import InputError
from synclm_fairseq.syntax.symbols import EOS, UNK
from synclm_fairseq.syntax.tree_batch import HEAD_STREAM, TOKENS_STREAM


class StreamLine(NamedTuple):
    """The same line of every stream, as ids.

    Attributes:
        location: `file:line` in the head stream, for error messages.
        streams: Each stream's ids (tokens + 1,), ending with `</s>`, by stream name.
    """

    location: str
    streams: Mapping[str, NDArray[np.integer]]

    @property
    def length(self) -> int:
        """The count of ids in each stream. It is 1 for the blank line that ends a document."""
        return len(self.streams[TOKENS_STREAM])


class PreparedCorpus(ABC):
    """The output of `synclm parse` or of `synclm binarize`.

    Attributes:
        directories: The directories that hold it.
        manifest: The manifest of the first directory, if it has one.
        token_symbols: The symbol of each id of the tokens stream.
        stream_names: The streams that all the directories have.
    """

    stream_names: tuple[str, ...]

    def __init__(self, directories: Sequence[Path], tokens_dictionary_path: Path) -> None:
        self.directories = directories
        self.manifest = Manifest.read(directories[0])
        self.token_symbols = add_special_symbols(read_dictionary(tokens_dictionary_path))

    @abstractmethod
    def read_lines(self, split: str) -> Iterator[StreamLine]:
        """Yield the lines of `split`. Raise `InputError` at misaligned lines or unknown symbols."""


class _TextCorpus(PreparedCorpus):
    def __init__(self, directory: Path) -> None:
        super().__init__([directory], get_dictionary_path(directory, TOKENS_STREAM))
        self._directory = directory
        if self.manifest:
            self.stream_names = select_stream_names(self.manifest.stream_names)
        else:
            self.stream_names = select_stream_names(
                [
                    name
                    for name in get_registered_names()
                    if get_dictionary_path(directory, name).exists()
                ]
            )

    def read_lines(self, split: str) -> Iterator[StreamLine]:
        symbol_ids = {name: self._index_symbols(name) for name in self.stream_names}
        head_path = get_stream_path(self._directory, split, HEAD_STREAM)
        rows = read_text_rows(self._directory, split, self.stream_names)
        for line_number, row in enumerate(rows, 1):
            streams = {}
            for name, line in row.lines.items():
                ids_by_symbol = symbol_ids[name]
                try:
                    ids = [ids_by_symbol[symbol] for symbol in line.split(" ")] if line else []
                except KeyError as error:
                    path = get_stream_path(self._directory, split, name)
                    raise InputError(f"{path}:{line_number}: unknown symbol {error}.") from None
                streams[name] = np.array([*ids, EOS])
            yield StreamLine(f"{head_path}:{line_number}", streams)

    def _index_symbols(self, stream_name: str) -> dict[str, int]:
        """Map each symbol that the stream may hold to its id. Only tokens may be `<unk>`."""
        symbols = get_stream_spec(stream_name).fixed_symbols
        if symbols is None:
            symbols = self.token_symbols
            first_id = UNK
        else:
            dictionary_path = get_dictionary_path(self._directory, stream_name)
            validate_dictionary(dictionary_path, symbols, "this format")
            first_id = UNK + 1
        return {symbols[symbol_id]: symbol_id for symbol_id in range(first_id, len(symbols))}


class _BinarizedCorpus(PreparedCorpus):
    def __init__(self, directories: Sequence[Path]) -> None:
        super().__init__(directories, directories[0] / TOKENS_STREAM / DICTIONARY_FILE)
        for directory in directories[1:]:
            dictionary_path = directory / TOKENS_STREAM / DICTIONARY_FILE
            validate_dictionary(dictionary_path, self.token_symbols, str(directories[0]))
        self.stream_names = find_stream_names(directories)

    def read_lines(self, split: str) -> Iterator[StreamLine]:
        for directory in self.directories:
            manifest = Manifest.read(directory)
            has_unknown = manifest.tokenizer.has_unknown if manifest else True
            # Validate every stream of the directory, even one that another directory lacks.
            validated_names = find_stream_names([directory])
            for part in open_parts(directory, split, validated_names, has_unknown=has_unknown):
                head_path = part.files[HEAD_STREAM].path
                readers = [part.files[name].iter_lines() for name in self.stream_names]
                for line_number, row in enumerate(zip(*readers, strict=True), 1):
                    location = f"{head_path}:{line_number}"
                    if len({len(ids) for ids in row}) > 1:
                        raise InputError(
                            f"{location}: the streams' .idx files disagree on the line's length. "
                            "Binarize the corpus again."
                        )
                    yield StreamLine(location, dict(zip(self.stream_names, row, strict=True)))


def open_prepared_corpus(name: str) -> PreparedCorpus:
    """Open `name`: a directory of text streams, a DATA argument, or a `synclm pretrain` run."""
    path = Path(name)
    if (path / "data" / TOKENS_STREAM).is_dir() and (path / "streams").is_dir():
        return _BinarizedCorpus(resolve_data_directories(str(path / "data")))
    if get_dictionary_path(path, TOKENS_STREAM).exists():
        return _TextCorpus(path)
    return _BinarizedCorpus(resolve_data_directories(name))
