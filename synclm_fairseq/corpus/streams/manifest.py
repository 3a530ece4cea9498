"""`manifest.json`, which describes a directory of text streams or of binarized streams."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from tabulate import tabulate

from synclm_fairseq.errors import InputError
from synclm_fairseq.files import write_text
from synclm_fairseq.formats import FORMAT_VERSION, check_format_version
from synclm_fairseq.syntax.alignment import NO_TREE_PREFIX

MANIFEST_FILE = "manifest.json"
ENCODER_JSON_FILE = "encoder.json"  # the text of each GPT-2 id, for `synclm inspect`
# Keys of `Manifest.counts`.
DROPPED_PREFIX = "dropped: "  # followed by the name of a reader's rule
UNKNOWN_TOKENS_KEY = "unknown_tokens"
SKIPPED_CONSTITUENCY_KEY = "skipped_constituency"
_DEFAULT_STREAM_NAMES = ("tokens", "head", "join")  # of a manifest that lists no streams


class SplitSizes(TypedDict):
    """The counts of one split."""

    documents: int
    lines: int
    sentences: int
    tokens: int


@dataclass(frozen=True)
class TokenizerInfo:
    """The tokenizer that produced the tokens stream.

    Attributes:
        name: The MODEL argument that it was loaded from.
        fingerprint: Its `Vocabulary.fingerprint`.
        has_unknown: Whether it can produce `<unk>`.
    """

    name: str
    fingerprint: str
    has_unknown: bool

    def to_dict(self) -> dict[str, Any]:
        """Return the manifest's `tokenizer` object."""
        return {"name": self.name, "fingerprint": self.fingerprint, "has_unknown": self.has_unknown}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "TokenizerInfo":
        """Read `stored`, the result of `to_dict`."""
        return cls(stored["name"], stored["fingerprint"], stored["has_unknown"])


@dataclass(frozen=True)
class ParserInfo:
    """The Stanza pipeline that parsed the raw text.

    Attributes:
        stanza_version: The release of Stanza.
        language: Stanza's language code.
        model_checksums: The MD5 checksum of each model file, by `PROCESSOR/NAME`.
    """

    stanza_version: str
    language: str
    model_checksums: dict[str, str]

    def to_dict(self) -> dict[str, Any]:
        """Return the manifest's `parser` object."""
        return {
            "stanza": self.stanza_version,
            "lang": self.language,
            "models": self.model_checksums,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "ParserInfo":
        """Read `stored`, the result of `to_dict`."""
        return cls(stored["stanza"], stored["lang"], stored["models"])


@dataclass(frozen=True)
class Manifest:
    """The metadata of a prepared corpus. It is written last, so it also marks completion.

    Attributes:
        fingerprint: A hash of the input's text and of every option that affects the output.
        tokenizer: The tokenizer of the tokens stream.
        parser: The parser of the raw text, or None if all input was a treebank.
        splits: The counts of each split.
        counts: The counts of words, of sentences without a tree, of dropped input and of `<unk>`,
            over all splits.
        stream_names: The streams that the directory holds.
        checksums: The checksum of each part's required streams, by part name. It is empty until
            the streams are binarized.
        optional_checksums: The checksum of each part of each optional stream, by stream name and
            then by part name. They are separate so that adding a stream leaves `checksums`, which
            a resumed run compares, unchanged.
    """

    fingerprint: str
    tokenizer: TokenizerInfo
    parser: ParserInfo | None
    splits: dict[str, SplitSizes]
    counts: dict[str, int]
    stream_names: tuple[str, ...]
    checksums: dict[str, str] = field(default_factory=dict)
    optional_checksums: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def is_binarized(self) -> bool:
        """Whether `synclm binarize` wrote this manifest, and not `synclm parse`."""
        return bool(self.checksums)

    @property
    def skips_constituency(self) -> bool:
        """Whether `--skip-constituency` left sentences without the trees of the phrase loss."""
        return SKIPPED_CONSTITUENCY_KEY in self.counts

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, which is also the `--json` output of `parse` and `binarize`."""
        stored = {
            "fingerprint": self.fingerprint,
            "tokenizer": self.tokenizer.to_dict(),
            "parser": self.parser.to_dict() if self.parser else None,
            "splits": self.splits,
            "counts": self.counts,
            "checksums": self.checksums,
            "format": FORMAT_VERSION,
            "streams": list(self.stream_names),
        }
        if self.optional_checksums:
            stored["optional_checksums"] = self.optional_checksums
        return stored

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Manifest":
        """Read `stored`, the result of `to_dict` in this release or an earlier one."""
        return cls(
            fingerprint=stored["fingerprint"],
            tokenizer=TokenizerInfo.from_dict(stored["tokenizer"]),
            parser=ParserInfo.from_dict(stored["parser"]) if stored["parser"] else None,
            splits={split: _read_split_sizes(sizes) for split, sizes in stored["splits"].items()},
            counts=stored["counts"],
            stream_names=tuple(stored.get("streams", _DEFAULT_STREAM_NAMES)),
            checksums=stored.get("checksums", {}),
            optional_checksums=stored.get("optional_checksums", {}),
        )

    def write(self, directory: Path) -> None:
        """Write the manifest of `directory` atomically."""
        write_text(directory / MANIFEST_FILE, json.dumps(self.to_dict(), indent=2) + "\n")

    @classmethod
    def read(cls, directory: Path) -> "Manifest | None":
        """Return the manifest of `directory`, or None if it has none.

        Raises:
            InputError: The file is damaged, or has a newer format version.
        """
        path = directory / MANIFEST_FILE
        if not path.exists():
            return None
        try:
            stored = json.loads(path.read_bytes())
            check_format_version(stored["format"], path)
            return cls.from_dict(stored)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged, or is not from `synclm parse`.") from error

    @classmethod
    def require(cls, directory: Path) -> "Manifest":
        """Like `read`, but raise `InputError` if `directory` has no manifest."""
        manifest = cls.read(directory)
        if manifest is None:
            raise InputError(
                f"{directory / MANIFEST_FILE} is missing. Copy it from the --out directory of "
                "`synclm parse`."
            )
        return manifest

    def format_summary(self) -> str:
        """Format the counts as text, for `synclm parse` and the log of `synclm pretrain`."""
        rows = [[split, *sizes.values()] for split, sizes in self.splits.items()]
        lines = [tabulate(rows, ["", *self.splits["train"]], intfmt=",")]
        word_count = self.counts.get("words", 0)
        merged_count = self.counts.get("merged_words", 0)
        lines.append(f"{word_count:,} words, of which {merged_count:,} merge into an adjacent one.")
        if (unknown_count := self.counts.get(UNKNOWN_TOKENS_KEY)) is not None:
            unknown_rate = unknown_count / sum(sizes["tokens"] for sizes in self.splits.values())
            lines.append(f"Tokens that are <unk>: {unknown_count:,} ({unknown_rate:.2%})")
        for key, count in self.counts.items():
            if key.startswith(DROPPED_PREFIX):
                lines.append(f"Dropped {key.removeprefix(DROPPED_PREFIX)}: {count:,}")
            elif key.startswith(NO_TREE_PREFIX):
                reason = key.removeprefix(NO_TREE_PREFIX)
                lines.append(f"Sentences with no tree ({reason}): {count:,}")
        if self.skips_constituency:
            lines.append("Constituency trees are skipped. Only the phrase loss needs them.")
        if sentence_count := self.counts.get("sentences_without_heads", 0):
            lines.append(f"Sentences with brackets but no dependency tree: {sentence_count:,}")
        if sentence_count := self.counts.get("detokenized_sentences", 0):
            lines.append(f"Detokenized sentences, whose file lacks the spacing: {sentence_count:,}")
        return "\n".join(lines)


def _read_split_sizes(stored: Mapping[str, int]) -> SplitSizes:
    return SplitSizes(
        documents=stored["documents"],
        lines=stored["lines"],
        sentences=stored["sentences"],
        tokens=stored["tokens"],
    )
