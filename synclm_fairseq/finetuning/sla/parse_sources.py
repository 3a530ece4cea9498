"""The sources of SLA's dependency trees: the user's CoNLL-U files, or Stanza with a cache."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from synclm_fairseq.console import log_message
from synclm_fairseq.corpus.readers.annotated_sentence import (
    AnnotatedSentence,
    read_annotated_sentences,
)
from synclm_fairseq.corpus.readers.word_tokenizer import remove_whitespace
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import hash_json
from synclm_fairseq.finetuning.datasets.task_specs import Example, TaskSpec
from synclm_fairseq.finetuning.options import ParserOptions
from synclm_fairseq.finetuning.sla.token_trees import ExampleTrees, SentenceParse
from synclm_fairseq.finetuning.task_types.registry import get_task_type
from synclm_fairseq.preprocessing.stanza.cached_parser import CachedParser

type ParserInput = tuple[str, ...]  # the words of one sentence, or a single untokenized text


class ParseSource(Protocol):
    """A provider of dependency parses.

    Attributes:
        description: Identifies the parses in a result's settings.
    """

    description: Mapping[str, object]

    def parse_texts(self, texts: Sequence[ParserInput]) -> Iterator[list[SentenceParse]]:
        """Yield the parses of the sentences in each of `texts`."""


def _to_sentence_parse(sentence: AnnotatedSentence) -> SentenceParse:
    word_lengths = [
        len(remove_whitespace(sentence.text[start:stop]))
        for start, stop in sentence.get_character_spans()
    ]
    return SentenceParse(word_lengths, sentence.heads, sentence.is_punctuation)


class ConlluParses(ParseSource):
    """The parses of --parses, matched to a text by its characters, in any order and spacing."""

    def __init__(self, paths: Sequence[str]) -> None:
        """Read `paths`, which are CoNLL-U files or directories."""
        self._paths = paths
        self._parses_by_text = {
            remove_whitespace(sentence.text): _to_sentence_parse(sentence)
            for sentence in read_annotated_sentences(paths, needs="heads", detokenize=False)
        }
        self._sentence_lengths = sorted({len(text) for text in self._parses_by_text})
        self.description = {"parses": hash_json(sorted(self._parses_by_text.items()))}

    def _segment_text(self, text: str) -> list[SentenceParse]:
        """Search depth-first, longest sentence first, for sentences that concatenate to `text`."""
        characters = remove_whitespace(text)
        if characters and characters in self._parses_by_text:
            return [self._parses_by_text[characters]]
        parses_by_prefix_length: dict[int, list[SentenceParse]] = {0: []}
        pending_starts = [0]
        while pending_starts and len(characters) not in parses_by_prefix_length:
            start = pending_starts.pop()
            for sentence_length in self._sentence_lengths:
                stop = start + sentence_length
                if stop > len(characters):
                    break
                if stop in parses_by_prefix_length:
                    continue
                if parse := self._parses_by_text.get(characters[start:stop]):
                    parses_by_prefix_length[stop] = [*parses_by_prefix_length[start], parse]
                    pending_starts.append(stop)
        if len(characters) not in parses_by_prefix_length:
            raise InputError(f"No sentences in {', '.join(self._paths)} match {text[:80]!r}.")
        return parses_by_prefix_length[len(characters)]

    def parse_texts(self, texts: Sequence[ParserInput]) -> Iterator[list[SentenceParse]]:
        return (self._segment_text(" ".join(text)) for text in texts)


class StanzaParses(ParseSource):
    """The parses of Stanza."""

    def __init__(self, parser: CachedParser) -> None:
        self._parser = parser
        self.description = parser.description

    def parse_texts(self, texts: Sequence[ParserInput]) -> Iterator[list[SentenceParse]]:
        for text, sentences in zip(texts, self._parser.parse(texts), strict=True):
            parses = [_to_sentence_parse(sentence) for sentence in sentences]
            if self._parser.is_pretokenized:
                # Stanza keeps the given words, but normalizes quotes and brackets in them.
                word_lengths = [len(remove_whitespace(word)) for word in text]
                parses = [parses[0]._replace(word_lengths=word_lengths)]
            yield parses


def create_parse_source(
    task: TaskSpec, options: ParserOptions, device_type: str, cache_directory: Path | None
) -> ParseSource:
    """Return the parses of `options.parses` if it is given, and else Stanza's.

    Args:
        task: The task. Stanza keeps the words of a pretokenized one.
        options: The CoNLL-U files, or Stanza's models.
        device_type: "cpu" or "cuda", for Stanza.
        cache_directory: The directory for Stanza's parses, or None to store nothing.
    """
    if options.parses:
        return ConlluParses(options.parses)
    parser = CachedParser(
        options,
        is_pretokenized=get_task_type(task).is_pretokenized,
        with_constituency=False,
        device=device_type,
        cache_directory=cache_directory,
    )
    return StanzaParses(parser)


def build_example_trees(
    task: TaskSpec, examples: Sequence[Example], source: ParseSource
) -> ExampleTrees:
    """Get the trees of the `examples` of `task` from `source`, parsing each distinct text once."""
    if get_task_type(task).is_pretokenized:
        texts_by_example = [[example.texts] for example in examples]
    else:
        texts_by_example = [[(text,) for text in example.texts] for example in examples]
    all_texts = (text for texts in texts_by_example for text in texts)
    distinct_texts = list(dict.fromkeys(text for text in all_texts if "".join(text).strip()))
    parses_by_text = dict(zip(distinct_texts, source.parse_texts(distinct_texts), strict=True))
    unparsed_count = sum(
        parse.heads is None for parses in parses_by_text.values() for parse in parses
    )
    if unparsed_count:
        log_message(
            f"{unparsed_count:,} sentences have no dependency tree, so their tokens use global "
            "attention."
        )
    return ExampleTrees(
        [[parses_by_text.get(text, []) for text in texts] for texts in texts_by_example]
    )
