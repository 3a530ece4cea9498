"""Treebank files as paragraphs of sentences.

Reading has two steps. `read_paragraphs` only splits the files, which is cheap enough for one
process. `read_sentence` parses the trees, and can run in worker processes.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from synclm_fairseq.corpus.readers import brackets, conllu
from synclm_fairseq.corpus.readers.bracket_dialects import find_word_error, standardize_tree
from synclm_fairseq.corpus.readers.detokenize import detokenize
from synclm_fairseq.corpus.readers.excerpt import Excerpt
from synclm_fairseq.errors import InputError
from synclm_fairseq.syntax.trees import Sentence, TreeError

MAX_SENTENCE_WORDS = 10_000
MAX_PARAGRAPH_SENTENCES = 1_000  # a longer paragraph is split
MALFORMED_REASON = "malformed"  # a `no_tree_reason`, which manifests store
_SPACING_SAMPLE_SIZE = 200  # sentences
_ANNOTATION_TO_TEXT_RATIO = 10  # roughly, in characters

# The rules by which input is dropped, besides those of `brackets`. Manifests store their names.
_UNKNOWN_WORDS_RULE = "malformed sentences with undetermined words"
_EMPTY_NODE_RULE = "empty nodes"
_SGML_RULE = "lines of SGML"

TreeSplitter = Callable[[Path], Iterator[Excerpt]]


class Entry(NamedTuple):
    """One sentence of a treebank, not yet parsed. At least one attribute is set.

    Attributes:
        conllu: Its lines in a CoNLL-U file.
        tree: Its tree in a bracket file. The text is empty if that file has too few trees.
    """

    conllu: Excerpt | None
    tree: Excerpt | None


class Paragraph(NamedTuple):
    """The sentences that become one line of the streams."""

    is_document_start: bool
    entries: list[Entry]

    @property
    def size(self) -> int:
        """An estimate of the text's character count, by which shards are sized."""
        source_size = sum(
            len(excerpt.text) for entry in self.entries for excerpt in entry if excerpt
        )
        return source_size // _ANNOTATION_TO_TEXT_RATIO


class MalformedSentenceError(InputError):
    """A malformed sentence. `has_words` is whether its words can be kept without its tree."""

    has_words = True


class _ParsedEntry(NamedTuple):
    """The result of parsing an entry.

    Attributes:
        sentence: The sentence, without trees if it is malformed. None if its words are unknown.
        error_message: The location and the cause, if it is malformed.
        drop_rules: For each leaf or row that is not in `sentence`, the rule that dropped it.
    """

    sentence: Sentence | None
    error_message: str | None
    drop_rules: list[str]


def _read_entries(
    conllu_path: Path | None, tree_path: Path | None, split_trees: TreeSplitter
) -> Iterator[Entry]:
    """Yield the sentences of `conllu_path`, of `tree_path`, or of both in step."""
    conllu_excerpts = (
        Excerpt(str(conllu_path), line_number, text)
        for line_number, text in (conllu.split_sentences(conllu_path) if conllu_path else ())
    )
    tree_excerpts = split_trees(tree_path) if tree_path else ()
    for conllu_excerpt, tree_excerpt in zip_longest(conllu_excerpts, tree_excerpts):
        if conllu_path and conllu_excerpt is None:
            raise InputError(
                f"{tree_excerpt.path}:{tree_excerpt.line_number}: this tree has no sentence in "
                f"{conllu_path}. Files with the same stem must hold the same sentences."
            )
        if tree_path and tree_excerpt is None:
            tree_excerpt = Excerpt(str(tree_path), 0, "")
        yield Entry(conllu_excerpt, tree_excerpt)


def read_paragraphs(
    conllu_path: Path | None,
    tree_path: Path | None,
    split_trees: TreeSplitter = brackets.split_trees,
) -> Iterator[Paragraph]:
    """Group the sentences of `conllu_path` and `tree_path` by `# newdoc` and `# newpar` comments.

    A file starts a document, unless it is marked as a continuation. Before the first `# newpar`
    of a document, each sentence is a paragraph. `split_trees` reads the format of `tree_path`.

    Raises:
        InputError: If both files are given, and `tree_path` has more sentences.
    """
    paragraph = None
    has_paragraph_marks = False  # in the current document
    for entry in _read_entries(conllu_path, tree_path, split_trees):
        conllu_text = entry.conllu.text if entry.conllu else ""
        is_document_start = conllu.has_comment(conllu_text, "newdoc") or (
            paragraph is None and not conllu.has_comment(conllu_text, conllu.CONTINUATION_COMMENT)
        )
        if entry.tree and not entry.conllu:
            is_document_start |= entry.tree.is_document_start
        is_paragraph_start = conllu.has_comment(conllu_text, "newpar")
        has_paragraph_marks = is_paragraph_start or (has_paragraph_marks and not is_document_start)
        is_continuation = has_paragraph_marks and not is_paragraph_start
        if paragraph and is_continuation and len(paragraph.entries) < MAX_PARAGRAPH_SENTENCES:
            paragraph.entries.append(entry)
            continue
        if paragraph:
            yield paragraph
        paragraph = Paragraph(is_document_start, [entry])
    if paragraph:
        yield paragraph


def restore_spacing(paragraphs: Iterator[Paragraph]) -> Iterator[Paragraph]:
    """Mark the `paragraphs` of one CoNLL-U file for detokenization, if it lacks the spacing."""
    first_paragraphs = list(islice(paragraphs, _SPACING_SAMPLE_SIZE))
    entries = (entry for paragraph in first_paragraphs for entry in paragraph.entries)
    excerpts = [entry.conllu for entry in islice(entries, _SPACING_SAMPLE_SIZE) if entry.conllu]
    paragraphs = chain(first_paragraphs, paragraphs)
    if not conllu.lacks_spacing([excerpt.text for excerpt in excerpts]):
        yield from paragraphs
        return
    for paragraph in paragraphs:
        marked_entries = [
            entry._replace(conllu=entry.conllu and entry.conllu._replace(lacks_spacing=True))
            for entry in paragraph.entries
        ]
        yield paragraph._replace(entries=marked_entries)


def read_sentence(
    entry: Entry, *, keep_malformed: bool = False, drop_counts: Counter[str] | None = None
) -> Sentence:
    """Parse the text and the trees of `entry`.

    Args:
        entry: The sentence's source text.
        keep_malformed: Return a malformed sentence without trees, instead of raising. If its
            words cannot be determined, it is dropped: the result has no words.
        drop_counts: Incremented, by the name of the rule, for everything that is dropped.

    Raises:
        MalformedSentenceError: If the sentence is malformed and `keep_malformed` is not set.
    """
    if entry.conllu:
        sentence, error_message, drop_rules = _parse_conllu_entry(entry.conllu, entry.tree)
    else:
        assert entry.tree is not None
        sentence, error_message, drop_rules = _parse_bracket_entry(entry.tree)
    if error_message and not keep_malformed:
        error = MalformedSentenceError(f"{error_message}.")
        error.has_words = sentence is not None
        raise error
    if sentence is None:
        sentence = Sentence("", [])
        drop_rules = [_UNKNOWN_WORDS_RULE]
    elif error_message:
        sentence.no_tree_reason = MALFORMED_REASON
    if drop_counts is not None:
        drop_counts.update(drop_rules)
        if entry.tree and entry.tree.markup_line_count:
            drop_counts[_SGML_RULE] += entry.tree.markup_line_count
    return sentence


def _parse_bracket_entry(tree_excerpt: Excerpt) -> _ParsedEntry:
    tree_text = standardize_tree(tree_excerpt.text)
    if word_error := find_word_error(tree_text):
        return _ParsedEntry(None, _format_error(TreeError(word_error), tree_excerpt), [])
    tree = brackets.parse_tree(tree_text)
    sentence = detokenize(tree.words)
    try:
        _check_word_count(sentence)
        if tree.error_message:
            raise TreeError(tree.error_message)
    except TreeError as error:
        return _ParsedEntry(sentence, _format_error(error, tree_excerpt), tree.drop_rules)
    if f"({brackets.UNPARSED_LABEL} " not in tree_text:
        sentence.gap_depths = tree.gap_depths
    return _ParsedEntry(sentence, None, tree.drop_rules)


def _parse_conllu_entry(conllu_excerpt: Excerpt, tree_excerpt: Excerpt | None) -> _ParsedEntry:
    """Parse `conllu_excerpt`. `tree_excerpt` overrides its `# constituency` comment."""
    table = conllu.parse_table(conllu_excerpt.text)
    if table.error and table.has_unknown_words:
        return _ParsedEntry(None, _format_error(table.error, conllu_excerpt), [])
    if conllu_excerpt.lacks_spacing:
        sentence = conllu.build_detokenized_sentence(table)
    else:
        sentence = conllu.build_sentence(table)
    sentence.no_tree_reason = table.comments.get(conllu.UNPARSED_COMMENT)
    drop_rules = [_EMPTY_NODE_RULE] * table.empty_node_count
    tree = None
    try:
        _check_word_count(sentence)
        heads = conllu.parse_heads(table)
        if tree_excerpt is None:
            tree = conllu.parse_constituency_comment(table)
        elif not tree_excerpt.text:
            raise TreeError(f"this sentence has no tree in {tree_excerpt.path}, which is too short")
    except TreeError as error:
        return _ParsedEntry(sentence, _format_error(error, conllu_excerpt), drop_rules)
    if tree_excerpt is not None:
        try:
            tree = brackets.align_tree(table.forms, tree_excerpt.text)
        except TreeError as error:
            conllu_location = f"{conllu_excerpt.path}:{conllu_excerpt.line_number}"
            error_message = f"{_format_error(error, tree_excerpt)} ({conllu_location})"
            return _ParsedEntry(sentence, error_message, drop_rules)
    if tree is not None:
        sentence.gap_depths = tree.gap_depths
        drop_rules += tree.drop_rules
    sentence.heads = heads
    sentence.annotations = table.annotations
    return _ParsedEntry(sentence, None, drop_rules)


def _check_word_count(sentence: Sentence) -> None:
    if len(sentence.word_ends) > MAX_SENTENCE_WORDS:
        raise TreeError(f"the sentence has more than {MAX_SENTENCE_WORDS:,} words")


def _format_error(error: TreeError, excerpt: Excerpt) -> str:
    return f"{excerpt.path}:{excerpt.line_number + error.row_index}: {error}"
