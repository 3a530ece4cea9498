"""CoNLL-U, as Universal Dependencies, Stanza, spaCy and UDPipe write it.

A word is a node of the tree. A token is a unit of the text: one word, or a multiword token, which
is a range of words (French "du" is "de le").
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from pathlib import Path

from synclm_fairseq.corpus.readers.brackets import ParsedTree, align_tree
from synclm_fairseq.corpus.readers.conll_dialects import read_conllu_lines, split_row
from synclm_fairseq.corpus.readers.detokenize import detokenize
from synclm_fairseq.corpus.readers.excerpt import check_entry_size
from synclm_fairseq.syntax.trees import Sentence, TreeError, WordAnnotation, compute_word_depths

COLUMN_COUNT = 10
ID_COLUMN = 0
FORM_COLUMN = 1
LEMMA_COLUMN = 2
UPOS_COLUMN = 3
FEATS_COLUMN = 5
HEAD_COLUMN = 6
DEPREL_COLUMN = 7
MISC_COLUMN = 9
_get_annotation = itemgetter(LEMMA_COLUMN, UPOS_COLUMN, FEATS_COLUMN, DEPREL_COLUMN)

# The keys of the comments that synclm adds to stored parses.
UNPARSED_COMMENT = "unparsed"  # its value is the reason why the sentence has no tree
CONTINUATION_COMMENT = "continues_document"  # the file continues the previous file's document

_NON_INITIAL_ID_PATTERN = re.compile(r"([2-9]|[1-9]\d+)[\s.-]")
_EMPTY_NODE_ID_PATTERN = re.compile(r"\d+\.\d+")
_RANGE_ID_PATTERN = re.compile(r"(\d{1,9})-(\d{1,9})")
_MAX_HEAD_DIGITS = 9  # int() rejects a very long string
_SPACES_AFTER_PATTERN = re.compile(r"SpacesAfter=([^|]*)")
_SPACE_ESCAPE_PATTERN = re.compile(r"\\(u[0-9A-Fa-f]{4}|.)")
# A line break becomes a space, because a paragraph is one line of the streams.
_UNESCAPED_SPACES = {"s": " ", "t": "\t", "n": " ", "r": "", "p": "|"}

# A token's form, the spaces after it and its word count. There is one for nearly every word, and
# a NamedTuple would cost a function call for each.
Token = tuple[str, str, int]


@dataclass(slots=True)
class SentenceTable:
    """The parsed lines of one sentence. A row index counts lines from the sentence's first line.

    Attributes:
        comments: The value of each `# key = value` comment, by key.
        comment_rows: The row index of each comment, by key.
        forms: The FORM column of each word.
        heads: The HEAD column of each word, not yet validated.
        annotations: The other columns of each word.
        word_rows: The row index of each word.
        tokens: The tokens, which together cover all words.
        empty_node_count: The count of rows with an id such as 2.1, which are not words.
        error: The first error in the columns or ids.
        has_unknown_words: Whether an error leaves the words undetermined. Otherwise the other
            attributes are usable despite `error`.
    """

    comments: dict[str, str] = field(default_factory=dict)
    comment_rows: dict[str, int] = field(default_factory=dict)
    forms: list[str] = field(default_factory=list)
    heads: list[str] = field(default_factory=list)
    annotations: list[WordAnnotation] = field(default_factory=list)
    word_rows: list[int] = field(default_factory=list)
    tokens: list[Token] = field(default_factory=list)
    empty_node_count: int = 0
    error: TreeError | None = None
    has_unknown_words: bool = False

    def record_error(self, message: str, row_index: int) -> None:
        """Store the error `message` at `row_index`, unless there is an earlier error."""
        if self.error is None:
            self.error = TreeError(message, row_index)


def split_sentences(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the first line number and the source text of each sentence in the file `path`.

    A blank line before a word id above 1 does not end the sentence.
    """
    lines: list[str] = []
    first_line_number = 0
    character_count = 0
    has_words = False
    is_after_blank = False
    for line_number, line in read_conllu_lines(path):
        if not line or line.isspace():
            is_after_blank = True
            line = ""
        else:
            if is_after_blank and has_words and not _NON_INITIAL_ID_PATTERN.match(line):
                yield first_line_number, "\n".join(lines)
                lines = []
                character_count = 0
                has_words = False
            is_after_blank = False
            has_words = has_words or line[0] != "#"
        if not lines:
            first_line_number = line_number
        lines.append(line)
        character_count += len(line) + 1
        check_entry_size(character_count, path, first_line_number)
    if has_words:
        yield first_line_number, "\n".join(lines)


def has_comment(conllu_text: str, key: str) -> bool:
    """Return whether the sentence `conllu_text` has a comment that starts with the word `key`."""
    return key in conllu_text and bool(re.search(rf"^#\s*{key}\b(?!_)", conllu_text, re.MULTILINE))


def format_spaces_after(spaces: str) -> str:
    """Return the MISC column of a token that is followed by `spaces`."""
    if spaces == " ":
        return "_"
    if not spaces:
        return "SpaceAfter=No"
    escapes = ("\\s" if space == " " else f"\\u{ord(space):04X}" for space in spaces)
    return "SpacesAfter=" + "".join(escapes)


def _parse_spaces_after(misc: str) -> str:
    """Return the whitespace after a token whose MISC column is `misc`."""
    if "Space" not in misc:
        return " "
    if not (match := _SPACES_AFTER_PATTERN.search(misc)):
        return "" if "SpaceAfter=No" in misc else " "
    return _SPACE_ESCAPE_PATTERN.sub(_unescape_space, match[1].replace("\\n\\n", "\\n"))


def _unescape_space(match: re.Match[str]) -> str:
    escape = match[1]
    if len(escape) > 1:  # uXXXX
        return chr(int(escape[1:], 16))
    return _UNESCAPED_SPACES.get(escape, escape)


def split_columns(line: str) -> list[str]:
    """Split `line` at tabs or, if it has none, at spaces. Trailing whitespace adds no column."""
    columns = line.split("\t")
    if len(columns) == COLUMN_COUNT:
        return columns
    return split_row(line)


def parse_table(conllu_text: str) -> SentenceTable:
    """Parse the lines of the sentence `conllu_text`.

    An error is recorded instead of raised, so that a malformed sentence still yields its text.
    """
    table = SentenceTable()
    forms = table.forms
    range_end = 0  # the id of the last word of the latest multiword token
    for row_index, line in enumerate(conllu_text.split("\n")):
        if not line:
            continue
        if line[0] == "#":
            key, _, value = line[1:].partition("=")
            key = key.strip()
            table.comments[key] = value.strip()
            table.comment_rows[key] = row_index
            continue
        expected_id = len(forms) + 1
        columns = split_columns(line)
        if len(columns) != COLUMN_COUNT:
            message = f"{len(columns)} columns where CoNLL-U has {COLUMN_COUNT}"
            table.record_error(message, row_index)
            has_form = line.startswith(f"{expected_id}\t") and len(columns) > FORM_COLUMN
            is_shifted = len(columns) > COLUMN_COUNT and not columns[HEAD_COLUMN].isdecimal()
            if is_shifted or not has_form:
                table.has_unknown_words = True
                continue
            misc = "SpaceAfter=No" if "SpaceAfter=No" in line else "_"
            columns = [*columns[: FORM_COLUMN + 1], *["_"] * (COLUMN_COUNT - 3), misc]
        word_id = columns[ID_COLUMN]
        form = columns[FORM_COLUMN].strip()
        if word_id != str(expected_id):
            if _EMPTY_NODE_ID_PATTERN.fullmatch(word_id):
                table.empty_node_count += 1
                continue
            if (range_match := _RANGE_ID_PATTERN.fullmatch(word_id)) and form:
                first_id, last_id = map(int, range_match.groups())
                if first_id == expected_id and range_end < first_id <= last_id:
                    range_end = last_id
                    spaces_after = _parse_spaces_after(columns[MISC_COLUMN])
                    table.tokens.append((form, spaces_after, last_id - first_id + 1))
                else:
                    message = f"the range {word_id} does not start at the next word"
                    table.record_error(message, row_index)
                    table.has_unknown_words = True
                continue
            message = f"the word id is {word_id[:20]!r} where {expected_id} is expected"
            table.record_error(message, row_index)
            table.has_unknown_words |= not word_id.isdecimal()
        forms.append(form)
        table.heads.append(columns[HEAD_COLUMN])
        table.annotations.append(_get_annotation(columns))
        table.word_rows.append(row_index)
        if expected_id > range_end:
            table.tokens.append((form, _parse_spaces_after(columns[MISC_COLUMN]), 1))
    if range_end > len(forms):
        table.record_error(f"a range extends to word {range_end}, past the sentence's end", 0)
    return table


def build_sentence(table: SentenceTable) -> Sentence:
    """Build the sentence of `table` without trees, from its `# text` or else from its tokens."""
    space_after = " "
    if table.tokens:
        _, space_after, _ = table.tokens[-1]
    for text in _generate_candidate_texts(table):
        if (word_ends := _find_word_ends(table, text)) is not None:
            return Sentence(text, word_ends, space_after=space_after)
    raise AssertionError("the tokens joined by spaces must match the tokens")


def lacks_spacing(conllu_texts: Sequence[str]) -> bool:
    """Return whether the sentences `conllu_texts` come from a file without the original spacing.

    In such a file every text is its tokens joined by spaces, and most of them have a token, such
    as a full stop, that is normally attached to its neighbour.
    """
    changed_count = 0
    for conllu_text in conllu_texts:
        table = parse_table(conllu_text)
        text = build_sentence(table).text
        if text != " ".join(form for form, _, _ in table.tokens):
            return False
        changed_count += build_detokenized_sentence(table).text != text
    return 2 * changed_count > len(conllu_texts)


def build_detokenized_sentence(table: SentenceTable) -> Sentence:
    """Like `build_sentence`, but join the tokens of `table` with conventional spacing."""
    forms = [form for form, _, _ in table.tokens]
    if not all(forms):
        return build_sentence(table)
    joined = detokenize(forms)
    token_starts = [0, *joined.word_ends]
    tokens = [
        (joined.text[start:end].strip(), " ", word_count)
        for start, end, (_, _, word_count) in zip(
            token_starts, joined.word_ends, table.tokens, strict=False
        )
    ]
    return build_sentence(replace(table, comments={"text": joined.text}, tokens=tokens))


def _generate_candidate_texts(table: SentenceTable) -> Iterator[str]:
    """Yield the possible texts of `table`, the most faithful first."""
    if "text" in table.comments:
        yield table.comments["text"]
    yield "".join(form + spaces_after for form, spaces_after, _ in table.tokens).strip()
    yield " ".join(form for form, _, _ in table.tokens).strip()


def _find_word_ends(table: SentenceTable, text: str) -> list[int] | None:
    """Return each word's end in `text`, or None unless `text` is just the tokens and whitespace."""
    word_ends: list[int] = []
    text = text.replace("\t", " ")  # a form cannot contain a tab
    offset = 0
    for form, _, word_count in table.tokens:
        start = text.find(form, offset)
        if start != offset and (start < 0 or not text[offset:start].isspace()):
            return None
        offset = start + len(form)
        if word_count == 1:
            word_ends.append(offset)
            continue
        words = table.forms[len(word_ends) : len(word_ends) + word_count]
        if "".join(words) == form:
            for word in words:
                start += len(word)
                word_ends.append(start)
        else:  # as in French "du": the first word gets all characters, and the others merge into it
            word_ends += [offset] * len(words)
    return word_ends if offset == len(text) else None


def parse_heads(table: SentenceTable) -> list[int] | None:
    """Return the dependency tree of `table`, or None if every HEAD is `_`.

    Raises:
        TreeError: If the table has a recorded error, a head out of range, or a cycle.
    """
    if table.error:
        raise table.error
    if all(head == "_" for head in table.heads):
        return None
    word_count = len(table.forms)
    heads = []
    for head, row_index in zip(table.heads, table.word_rows, strict=True):
        if not (head.isdecimal() and len(head) <= _MAX_HEAD_DIGITS and int(head) <= word_count):
            message = f"the head {head[:20]!r} is out of range (0 to {word_count})"
            raise TreeError(message, row_index)
        heads.append(int(head) - 1)
    try:
        compute_word_depths(heads)
    except TreeError as error:
        raise TreeError(str(error), table.word_rows[error.row_index]) from None
    return heads


def parse_constituency_comment(table: SentenceTable) -> ParsedTree | None:
    """Return the aligned tree of the `# constituency` comment of `table`, or None without one.

    Raises:
        TreeError: If the tree is malformed or does not match the words.
    """
    if not (tree_text := table.comments.get("constituency")):
        return None
    try:
        return align_tree(table.forms, tree_text)
    except TreeError as error:
        raise TreeError(str(error), table.comment_rows["constituency"]) from None
