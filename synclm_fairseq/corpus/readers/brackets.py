"""Bracketed constituency trees, as treebanks and parsers write them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import unescape

from synclm_fairseq.corpus.readers.bracket_dialects import (
    escape_parenthesis_leaves,
    standardize_tree,
)
from synclm_fairseq.corpus.readers.detokenize import unescape_leaf
from synclm_fairseq.corpus.readers.excerpt import Excerpt, check_entry_size
from synclm_fairseq.files import read_lines
from synclm_fairseq.syntax.trees import TreeError

UNPARSED_LABEL = "NOPARSE"  # OntoNotes' label of a sentence without a tree

# An opening bracket with its label, a closing bracket, or a leaf.
_TOKEN_PATTERN = re.compile(r"\(\s*[^\s()]*|\)|[^\s()]+", re.ASCII)
# The rules by which leaves are dropped. Manifests store their names.
_DROP_RULE_BY_LABEL = {"-NONE-": "traces", "CODE": "markup leaves", "METADATA": "markup leaves"}
_OUTSIDE_RULE = "words outside any bracket"
_COMMENT_PREFIXES = ("#", "*x*", ";;")
_LEAF_NORMALIZATION = str.maketrans("`‘’“”[]{}", "'''\"\"()()", " \t\xa0")
_SGML_TAG = r"<[/?!]?[A-Za-z][^<>]*>"
_SGML_LINE_PATTERN = re.compile(rf"(?!(?:{_SGML_TAG}\s*)+\(){_SGML_TAG}(?:.*>)?")
_SGML_AROUND_TREE_PATTERN = re.compile(rf"^(?:{_SGML_TAG}\s*)+(?=\()|(?<=\))\s*(?:</\w+>)+$")
_SGML_DOCUMENT_PATTERN = re.compile(r"<doc[\s>]", re.IGNORECASE)


class ParsedTree(NamedTuple):
    """A bracketed tree without its labels.

    Attributes:
        words: The unescaped leaves, without the dropped ones.
        gap_depths: The tree, as defined in `syntax.trees`.
        error_message: The first error in the brackets. `words` is usable despite it.
        drop_rules: For each leaf that is not in `words`, the name of the rule that dropped it.
    """

    words: list[str]
    gap_depths: list[int]
    error_message: str | None
    drop_rules: list[str]


def strip_sgml(line: str) -> str:
    """Return the stripped `line` without the SGML tags around a tree. A line of SGML is empty."""
    return "" if _SGML_LINE_PATTERN.fullmatch(line) else _SGML_AROUND_TREE_PATTERN.sub("", line)


def split_trees(path: Path) -> Iterator[Excerpt]:
    """Yield each tree in the file `path`, without comments and SGML. `<DOC>` starts a document.

    A tree also ends at a closing SGML tag, or before an unindented line that starts with its
    root's label, so that a missing bracket invalidates only one tree.
    """
    excerpt = Excerpt(str(path), 0, "")
    lines: list[str] = []
    character_count = 0
    markup_line_count = 0
    is_sgml = False
    depth = 0
    root_token = ""
    is_document_start = False
    for line_number, line in read_lines(path):
        stripped_line = line.strip()
        if stripped_line.startswith("</"):
            depth = 0
        if "<" in line and (depth <= 0 or stripped_line.endswith(">")):
            is_document_start |= depth <= 0 and bool(_SGML_DOCUMENT_PATTERN.match(stripped_line))
            if (content := strip_sgml(stripped_line)) != stripped_line and (content or depth <= 0):
                is_sgml = True
                markup_line_count += 1
                line = content
                stripped_line = content
        if depth <= 0 and (not stripped_line or stripped_line.startswith(_COMMENT_PREFIXES)):
            continue
        is_after_root = depth <= 0 and stripped_line[0] != ")"
        if lines and (is_after_root or (line[:1] == "(" and _get_first_token(line) == root_token)):
            yield excerpt._replace(text="\n".join(lines), markup_line_count=markup_line_count)
            lines = []
            markup_line_count = 0
        if not lines:
            excerpt = Excerpt(str(path), line_number, "", is_document_start=is_document_start)
            is_document_start = False
            character_count = 0
            depth = 0
            root_token = _get_first_token(stripped_line)
        lines.append(unescape(line) if is_sgml else line)
        escaped_line = escape_parenthesis_leaves(line)
        depth += escaped_line.count("(") - escaped_line.count(")")
        character_count += len(line)
        check_entry_size(character_count, path, excerpt.line_number)
    if lines:
        yield excerpt._replace(text="\n".join(lines), markup_line_count=markup_line_count)


def _get_first_token(line: str) -> str:
    match = _TOKEN_PATTERN.match(line)
    return match[0].strip() if match else ""


def parse_tree(tree_text: str) -> ParsedTree:
    """Parse the bracketed tree `tree_text`, without recursion and without raising an error."""
    words = []
    gap_depths = []
    drop_rules = []
    depth = 0
    min_depth = 0  # since the previous word
    drop_rule = None  # of the open trace or markup node
    drop_depth = 0  # of that node
    is_root_closed = False
    error_message = None
    for token in _TOKEN_PATTERN.findall(tree_text):
        if token == ")":
            if depth == 0:
                error_message = error_message or "unbalanced brackets: too many are closed"
                continue
            depth -= 1
            if depth < min_depth:
                min_depth = depth
            if depth < drop_depth:
                drop_rule = None
            if depth == 0:
                is_root_closed = True
        elif token[0] == "(":
            depth += 1
            if is_root_closed:
                error_message = error_message or "unbalanced brackets, or two trees on one line"
            if drop_rule is None:
                drop_rule = _DROP_RULE_BY_LABEL.get(token[1:].lstrip())
                drop_depth = depth
        elif token.isspace():
            continue
        elif drop_rule:
            drop_rules.append(drop_rule)
        elif depth == 0:
            error_message = error_message or f"the text {token[:30]!r} is outside any bracket"
            drop_rules.append(_OUTSIDE_RULE)
        else:
            words.append(unescape_leaf(token))
            gap_depths.append(min_depth)
            min_depth = depth
    if depth > 0:
        error_message = error_message or f"unbalanced brackets: {depth} not closed"
    return ParsedTree(words, gap_depths[1:], error_message, drop_rules)


def normalize_leaf(word: str) -> str:
    """Return a form of `word` that is equal for every treebank's quotes, brackets and spaces."""
    return unescape_leaf(word).translate(_LEAF_NORMALIZATION).replace("''", '"')


def align_tree(forms: Sequence[str], tree_text: str) -> ParsedTree:
    """Parse the bracketed tree `tree_text`, with the gap depths between the words `forms`.

    Raises:
        TreeError: If the tree is malformed, or its leaves do not match `forms`.
    """
    try:
        tree = parse_tree(tree_text)
        gap_depths = _select_gap_depths(forms, tree)
    except TreeError:
        # The literal reading comes first, since a word may look like another dialect's trace.
        tree = parse_tree(standardize_tree(tree_text))
        gap_depths = _select_gap_depths(forms, tree)
    return tree._replace(gap_depths=gap_depths)


def _select_gap_depths(forms: Sequence[str], tree: ParsedTree) -> list[int]:
    leaves, gap_depths, error_message, _ = tree
    if error_message:
        raise TreeError(error_message)
    if leaves == forms:
        return gap_depths
    last_leaf_indices = []  # of each form: one that contains spaces may be several leaves
    leaf_index = 0
    for word_number, form in enumerate(forms, 1):
        expected = normalize_leaf(form)
        actual = ""
        while leaf_index < len(leaves) and (not actual or len(actual) < len(expected)):
            actual += normalize_leaf(leaves[leaf_index])
            leaf_index += 1
        if actual != expected or not actual:
            raise TreeError(
                f"the tree does not match its sentence: word {word_number} is {form[:30]!r}, "
                f"and the tree has {repr(actual[:30]) if actual else 'no more words'}"
            )
        last_leaf_indices.append(leaf_index - 1)
    if leaf_index < len(leaves):
        raise TreeError(
            f"the tree does not match its sentence: it has the extra leaf {leaves[leaf_index]!r}"
        )
    return [gap_depths[index] for index in last_leaf_indices[:-1]]
