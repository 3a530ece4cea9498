"""The records of `synclm constituents parse`, and its `--json` object."""

from dataclasses import dataclass
from typing import Any

from synclm_fairseq.analysis.constituents.clustering import Merge
from synclm_fairseq.corpus.readers.annotated_sentence import AnnotatedSentence


@dataclass(frozen=True)
class ParsedSentence:
    """One clustered sentence.

    Attributes:
        sentence: The input, with its gold tree if it comes from a treebank.
        bracketed_tree: The predicted tree in Penn Treebank notation.
        merges: The same tree as clustering steps, in order.
    """

    sentence: AnnotatedSentence
    bracketed_tree: str
    merges: list[Merge]

    @property
    def words(self) -> list[str]:
        """The words that `merges` index."""
        return self.sentence.forms

    def to_dict(self) -> dict[str, Any]:
        """Return an entry of "sentences" in the `--json` output."""
        return {
            "words": self.words,
            "tree": self.bracketed_tree,
            "merges": [merge.to_dict() for merge in self.merges],
        }


@dataclass(frozen=True)
class ConstituentParseResult:
    """The result of `synclm constituents parse`, with `sentences` in the input's order."""

    sentences: list[ParsedSentence]

    def to_dict(self) -> dict[str, Any]:
        """Return the `--json` object."""
        return {"sentences": [sentence.to_dict() for sentence in self.sentences]}
