"""Parsing raw text with Stanza in large batches, where a failure affects only its sentence."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import stanza
import torch

from synclm_compat.legacy_serialization import force_restricted_loading
from synclm_fairseq.batching import batch_stream
from synclm_fairseq.corpus.readers import conllu
from synclm_fairseq.corpus.readers.detokenize import detokenize, unescape_leaf
from synclm_fairseq.corpus.readers.raw_text import Passage
from synclm_fairseq.errors import InputError, summarize_error
from synclm_fairseq.preprocessing.options import ParseOptions
from synclm_fairseq.preprocessing.stanza.charlm_cache import CharLmCache
from synclm_fairseq.preprocessing.stanza.conllu_writer import (
    TokenizedPassage,
    format_conllu,
    format_constituency_comment,
)
from synclm_fairseq.preprocessing.stanza.deferred_constituency import (
    SKIPPED_COMMENT_LINE,
    is_constituency_skipped,
)
from synclm_fairseq.preprocessing.stanza.machine_errors import raise_for_machine_error
from synclm_fairseq.preprocessing.stanza.resources import StanzaModels

# Why a sentence has no tree. Stored parses and manifests hold these strings.
_FAILED_REASON = "Stanza failed"
_TOO_LONG_REASON = "too long to parse"

_BATCH_WORDS = 4000
# This many failures without a success indicate a broken installation, not unusual text.
_MIN_FAILURES_TO_ABORT = 20


class StanzaParser:
    """A Stanza pipeline that turns passages into CoNLL-U.

    Attributes:
        pipeline: The loaded `stanza.Pipeline`.
    """

    @force_restricted_loading()
    def __init__(self, models: StanzaModels, options: ParseOptions, device: str) -> None:
        """Load `models` on `device`. `options` gives the layout, processors and length limit."""
        self._options = options
        self._last_error_message = ""
        processors = dict(models.pipeline_arguments["processors"])
        self._is_constituency_skipped = options.skip_constituency and "constituency" in processors
        if self._is_constituency_skipped:
            del processors["constituency"]
        # A processor's model path alone would make Stanza load it.
        arguments = {
            name: value
            for name, value in models.pipeline_arguments.items()
            if "constituency" in processors or not name.startswith("constituency_")
        }
        try:
            self.pipeline = stanza.Pipeline(
                **arguments | {"processors": processors},
                device=device,
                logging_level="CRITICAL",
                tokenize_pretokenized=options.layout == "words",
                tokenize_no_ssplit=options.layout == "sentences",
                constituency_batch_size=_BATCH_WORDS,
            )
        except Exception as error:  # each of Stanza's processors raises different exceptions
            raise InputError(
                f"Stanza could not load its models from {models.pipeline_arguments['dir']}: "
                f"{summarize_error(error)[:300]}"
            ) from error
        logging.getLogger("stanza").setLevel("CRITICAL")  # failures are counted instead of logged
        charlms = self.pipeline.foundation_cache.charlms.values()
        self._charlm_caches = [CharLmCache(charlm) for charlm in charlms]
        self._annotation_processors = [
            name for name in self.pipeline.processors if name not in ("tokenize", "mwt")
        ]

    def parse(self, passages: Sequence[Passage]) -> str:
        """Return `passages` as CoNLL-U. A sentence without a tree has an `# unparsed` comment.

        Raises:
            InputError: If Stanza fails on every one of many sentences, a single sentence exceeds
                the memory, or the device fails.
        """
        tokenized_passages = [
            TokenizedPassage(passage.is_document_start, passage.text) for passage in passages
        ]
        no_tree_reasons: dict[int, str] = {}
        short_sentences = []
        with torch.inference_mode():
            self._process_with_bisection(self._tokenize_passages, tokenized_passages)
            for passage in tokenized_passages:
                for sentence in passage.sentences:
                    if _count_words(sentence) > self._options.max_parsed_words:
                        no_tree_reasons[id(sentence)] = _TOO_LONG_REASON
                    else:
                        short_sentences.append(sentence)
        failed_sentences = self._annotate_sentences(short_sentences, self._annotation_processors)

        failed_passages = [passage for passage in tokenized_passages if not passage.sentences]
        failures = failed_sentences + failed_passages
        has_success = len(failed_sentences) < len(short_sentences)
        if not has_success and len(failures) >= _MIN_FAILURES_TO_ABORT:
            raise InputError(f"Stanza fails on every sentence: {self._last_error_message}")
        no_tree_reasons |= {id(failure): _FAILED_REASON for failure in failures}
        return format_conllu(
            tokenized_passages,
            no_tree_reasons,
            is_constituency_skipped=self._is_constituency_skipped,
        )

    def add_constituency(self, sentence_texts: Sequence[str]) -> list[str]:
        """Return the CoNLL-U `sentence_texts`, with the constituency trees that were skipped.

        Only the constituency parser runs, on the stored words and tags. A sentence on which it
        fails keeps its dependency tree.

        Raises:
            InputError: As in `parse`, or if the models have no constituency parser.
        """
        if "constituency" not in self.pipeline.processors:
            raise InputError(
                "The parses await constituency trees, and these Stanza models have no parser for "
                "them. Give the --lang and --stanza-package that made the parses."
            )
        sentences = {
            index: _read_tagged_sentence(text)
            for index, text in enumerate(sentence_texts)
            if is_constituency_skipped(text)
        }
        failed_sentences = self._annotate_sentences(list(sentences.values()), ["constituency"])
        if len(failed_sentences) == len(sentences) >= _MIN_FAILURES_TO_ABORT:
            raise InputError(f"Stanza fails on every sentence: {self._last_error_message}")
        updated_texts = list(sentence_texts)
        for index, sentence in sentences.items():
            comment = ""
            if sentence.constituency is not None:
                forms = [word.text for word in sentence.words]
                comment = format_constituency_comment(sentence.constituency, forms) + "\n"
            updated_texts[index] = updated_texts[index].replace(
                f"{SKIPPED_COMMENT_LINE}\n", comment, 1
            )
        return updated_texts

    @torch.inference_mode()
    def _annotate_sentences(self, sentences: list[Any], processors: list[str]) -> list[Any]:
        """Run `processors` on `sentences` in batches, and return those that fail."""
        annotate_batch = partial(self._annotate_batch, processors=processors)
        failed_sentences = []
        sorted_sentences = sorted(sentences, key=_count_characters)  # this reduces the padding
        for batch in batch_stream(sorted_sentences, _count_words, _BATCH_WORDS):
            failed_sentences += self._process_with_bisection(annotate_batch, batch)
        return failed_sentences

    def _process_with_bisection[T](
        self, process_batch: Callable[[list[T]], None], items: list[T]
    ) -> list[T]:
        """Call `process_batch` on `items`, halving a batch that fails. Return the failing items."""
        try:
            process_batch(items)
            return []
        except Exception as error:  # Stanza's models raise arbitrary exceptions on unusual text
            self._last_error_message = summarize_error(error)
            raise_for_machine_error(error, can_split_batch=len(items) > 1)
        if len(items) == 1:
            return items
        middle = len(items) // 2
        failed_items = self._process_with_bisection(process_batch, items[:middle])
        return failed_items + self._process_with_bisection(process_batch, items[middle:])

    def _tokenize_passages(self, passages: list[TokenizedPassage]) -> None:
        if self._options.layout == "words":
            for passage in passages:
                _use_given_words(passage)
            return
        texts = [passage.text for passage in passages]
        documents = self.pipeline.bulk_process(texts, processors="tokenize")
        for passage, document in zip(passages, documents, strict=True):
            passage.sentences = document.sentences

    def _annotate_batch(self, sentences: list[Any], processors: list[str]) -> None:
        for charlm_cache in self._charlm_caches:
            charlm_cache.clear()
        document = stanza.Document([])
        document.sentences = list(sentences)
        document.num_words = sum(map(_count_words, sentences))
        self.pipeline.process(document, processors=processors)


def _use_given_words(passage: TokenizedPassage) -> None:
    """Make `passage` one sentence of its space-separated words, and detokenize its text."""
    sentence = detokenize([unescape_leaf(word) for word in passage.text.split()])
    tokens = []
    previous_end = 0
    for word_id, end in enumerate(sentence.word_ends, 1):
        form = sentence.text[previous_end:end].lstrip()
        tokens.append({"id": word_id, "text": form, "start_char": end - len(form), "end_char": end})
        previous_end = end
    passage.sentences = stanza.Document([tokens]).sentences
    passage.text = sentence.text


def _read_tagged_sentence(sentence_text: str) -> Any:
    """Return Stanza's `Sentence` with the words and tags of the CoNLL-U `sentence_text`."""
    table = conllu.parse_table(sentence_text)
    lines = sentence_text.split("\n")
    words = []
    for word_id, (form, row_index) in enumerate(zip(table.forms, table.word_rows, strict=True), 1):
        _, _, _, upos, xpos, *_ = conllu.split_columns(lines[row_index])
        words.append({"id": word_id, "text": form, "upos": upos, "xpos": xpos})
    return stanza.Document([words]).sentences[0]


def _count_words(sentence: Any) -> int:
    return len(sentence.words)


def _count_characters(sentence: Any) -> int:
    return sum(len(word.text) + 1 for word in sentence.words)
