"""Parsing in-memory texts with Stanza, with an optional cache on disk."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import xxhash
from filelock import FileLock

from synclm_fairseq.console import create_progress_bar
from synclm_fairseq.corpus.readers import conllu
from synclm_fairseq.corpus.readers.annotated_sentence import (
    AnnotatedSentence,
    parse_annotated_sentence,
)
from synclm_fairseq.corpus.readers.raw_text import Passage
from synclm_fairseq.corpus.readers.word_tokenizer import remove_whitespace
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import write_text
from synclm_fairseq.preprocessing.options import ParseOptions, StanzaOptions
from synclm_fairseq.preprocessing.stanza.resources import resolve_stanza_models

if TYPE_CHECKING:
    from synclm_fairseq.preprocessing.stanza.parser import StanzaParser

_TEXTS_PER_BATCH = 1000  # each batch is one cache file


class CachedParser:
    """A Stanza parser that loads its models only when a batch of texts is not in the cache.

    Attributes:
        is_pretokenized: Whether each text is one pretokenized sentence.
        description: The identity of the Stanza models, which results store.
    """

    def __init__(
        self,
        options: StanzaOptions,
        *,
        is_pretokenized: bool,
        with_constituency: bool,
        device: str,
        cache_directory: Path | None = None,
    ) -> None:
        """Locate the models.

        Args:
            options: The language, package and directory of the models.
            is_pretokenized: Whether each text is one sentence, whose words are preserved.
            with_constituency: Whether to produce constituency trees as well as dependency trees.
            device: The torch device of the models.
            cache_directory: Where parses are cached, or None for no cache.

        Raises:
            InputError: If a required model is unavailable.
        """
        self._options = ParseOptions(
            lang=options.lang or "en",
            stanza_package=options.stanza_package or ParseOptions.stanza_package,
            stanza_dir=options.stanza_dir,
            layout="words" if is_pretokenized else "paragraphs",
        )
        self._models = resolve_stanza_models(self._options)
        processors = self._models.pipeline_arguments["processors"]
        if not with_constituency:
            processors.pop("constituency", None)
        elif "constituency" not in processors:
            raise InputError(f"Stanza has no constituency model for --lang {self._options.lang}.")
        self._device = device
        self._cache_directory = cache_directory
        self._parser: StanzaParser | None = None
        self.is_pretokenized = is_pretokenized
        self.description = self._models.description

    def parse(self, texts: Sequence[Sequence[str]]) -> Iterator[list[AnnotatedSentence]]:
        """Yield the sentences of each of `texts`: words if `is_pretokenized`, else one string."""
        with create_progress_bar("Parsing", "texts", len(texts)) as progress_bar:
            for start in range(0, len(texts), _TEXTS_PER_BATCH):
                batch = texts[start : start + _TEXTS_PER_BATCH]
                lines = [self._format_line(text) for text in batch]
                yield from _parse_paragraphs(self._load_or_parse_lines(lines))
                progress_bar.update(len(batch))

    def _format_line(self, text: Sequence[str]) -> str:
        if self.is_pretokenized:
            return " ".join(remove_whitespace(word) or "_" for word in text)
        return " ".join(text[0].split())

    def _load_or_parse_lines(self, lines: list[str]) -> str:
        """Return the CoNLL-U of `lines`, from the cache if possible."""
        if self._cache_directory is None:
            return self._parse_lines(lines)
        # Existing caches depend on this key and this hash function.
        key = [
            self.description,
            list(self._models.pipeline_arguments["processors"]),
            self.is_pretokenized,
            lines,
        ]
        digest = xxhash.xxh3_128_hexdigest(json.dumps(key).encode())
        cache_path = self._cache_directory / f"{digest}.conllu"
        self._cache_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self._cache_directory / ".lock"):
            if not cache_path.exists():
                write_text(cache_path, self._parse_lines(lines))
        return cache_path.read_bytes().decode()

    def _parse_lines(self, lines: list[str]) -> str:
        if self._parser is None:
            from synclm_fairseq.preprocessing.stanza.parser import StanzaParser

            self._parser = StanzaParser(self._models, self._options, self._device)
        return self._parser.parse([Passage(is_document_start=True, text=line) for line in lines])


def _parse_paragraphs(conllu_text: str) -> list[list[AnnotatedSentence]]:
    """Return the sentences of each paragraph in `conllu_text`, the output of `StanzaParser`."""
    paragraphs: list[list[AnnotatedSentence]] = []
    for sentence_text in conllu_text.strip().split("\n\n"):
        if conllu.has_comment(sentence_text, "newpar"):
            paragraphs.append([])
        paragraphs[-1].append(parse_annotated_sentence(sentence_text))
    return paragraphs
