"""Matching a file with the CoNLL-U files of the same stem, in time linear in the file count."""

from collections import defaultdict, deque
from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from pathlib import Path

from synclm_fairseq.corpus.readers import conllu
from synclm_fairseq.corpus.readers.file_formats import read_file_prefix
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import read_lines

# How much of each end of a treebank is compared with a text file.
_COMPARED_SENTENCES = 3
_COMPARED_CHARACTERS = 500


class ConlluIndex:
    """The CoNLL-U files of one stem. All are added before the first query."""

    def __init__(self) -> None:
        self._paths: list[Path] = []
        self._paths_by_ancestor: dict[Path, list[Path]] = defaultdict(list)

    def add_path(self, path: Path) -> None:
        """Add the CoNLL-U file `path`."""
        self._paths.append(path)
        for directory in path.absolute().parents:
            self._paths_by_ancestor[directory].append(path)

    def find_nearest_path(self, path: Path) -> Path:
        """Return the file that has the deepest common directory with `path`.

        This pairs gum/train/const/a.ptb with gum/train/dep/a.conllu.

        Raises:
            InputError: If two files are equally near.
        """
        candidates = map(self._paths_by_ancestor.get, path.absolute().parents)
        nearest = next(filter(None, candidates), self._paths)
        if len(nearest) > 1:
            raise InputError(
                f"{path} could be paired with {nearest[0]} or {nearest[1]}. Rename one of them."
            )
        return nearest[0]

    def contains_text(self, text_path: Path) -> bool:
        """Return whether `text_path` starts and ends like one of the files, as in a UD release."""
        prefix = "".join(read_file_prefix(text_path).split())[:_COMPARED_CHARACTERS]
        suffixes = [
            self._suffixes_by_prefix[prefix[:length]]
            for length in range(1, len(prefix) + 1)
            if prefix[:length] in self._suffixes_by_prefix
        ]
        if not suffixes:
            return False
        suffix = ""
        for _, line in read_lines(text_path):
            suffix = (suffix + "".join(line.split()))[-_COMPARED_CHARACTERS:]
        return any(
            suffix[start:] in candidates for candidates in suffixes for start in range(len(suffix))
        )

    @cached_property
    def _suffixes_by_prefix(self) -> dict[str, set[str]]:
        """The last characters of the files' texts by their first ones, without whitespace."""
        suffixes_by_prefix = defaultdict(set)
        for path in self._paths:
            sentences = (conllu_text for _, conllu_text in conllu.split_sentences(path))
            first_sentences = list(islice(sentences, _COMPARED_SENTENCES))
            last_sentences = deque(sentences, _COMPARED_SENTENCES) or first_sentences
            prefix = _join_characters(first_sentences)[:_COMPARED_CHARACTERS]
            suffixes_by_prefix[prefix].add(_join_characters(last_sentences)[-_COMPARED_CHARACTERS:])
        return suffixes_by_prefix


def _join_characters(conllu_texts: Iterable[str]) -> str:
    texts = (conllu.build_sentence(conllu.parse_table(text)).text for text in conllu_texts)
    return "".join("".join(texts).split())
