"""Bracket conventions other than the Penn Treebank's: rewritten to it, or else recognized."""

import re

_ATOM = r"[^\s()]+"  # a label or a leaf

# A parenthesis that is not escaped: `(( ()`, `(-RRB- ))`, or TIGER's tag `$(`.
_PARENTHESIS_TAG = r"(?:[()]|-[LR]RB-|PUNCT|PU|\$[(\[])"
_PARENTHESIS_LEAF_PATTERN = re.compile(rf"\({_PARENTHESIS_TAG} ([()])\)|\(\$\((?= )")
_PARENTHESIS_REPLACEMENTS = {"(": "(X -LRB-)", ")": "(X -RRB-)", None: "(X"}
# Punctuation without a tag, as in Floresta: `(,)`.
_BARE_PUNCTUATION_PATTERN = re.compile(r"\(\s*([^\w\s()]+|-[LR][RSC]B-)\s*\)")
# The Penn historical corpora have no -NONE-. Their null elements are leaves of ordinary nodes.
_NULL_ELEMENT_PATTERN = re.compile(
    rf"\((?!-NONE-){_ATOM}\s+\*(?:(?:T|ICH|EXP|RNR|PRO|OP|pro|con|exp|arb|0)\*(?:-\d+)?|-\d+)\s*\)"
    r"|\((?:C|NP|PP|QP|ADJP|ADVP|W[A-Z]+P)(?:[-=][^\s()]*)?\s+[0*]\s*\)"
)
_ELIDED_WORD_PATTERN = re.compile(rf"\((?!NUM){_ATOM}\s+[0*]\s*\)")
_SENTENCE_ID_PATTERN = re.compile(rf"\(ID\s+{_ATOM}\s*\)(?=\s*\)\s*$)")

# A node with its leaves, up to its first child node or its end.
_NODE_PATTERN = re.compile(r"\((\s*)([^\s()]*)([^()]*)(?=([()]|$))", re.ASCII)
_LEAF_AFTER_NODE_PATTERN = re.compile(r"\)\s*[^\s()]")
_HYPHENATED_PATTERN = re.compile(r".-.")
_MIN_WORD_LABEL_LENGTH = 3  # a shorter label in lower case is more likely a tag, such as Np
_MIN_LEMMATIZED_LEAVES = 4


def escape_parenthesis_leaves(tree_text: str) -> str:
    """Escape the leaves of `tree_text` that are a parenthesis under a punctuation tag."""
    return _PARENTHESIS_LEAF_PATTERN.sub(
        lambda match: _PARENTHESIS_REPLACEMENTS[match[1]], tree_text
    )


def standardize_tree(tree_text: str) -> str:
    """Return `tree_text` with tagged punctuation, traces under -NONE-, and its id under CODE."""
    tree_text = _BARE_PUNCTUATION_PATTERN.sub(r"(X \1)", escape_parenthesis_leaves(tree_text))
    tree_text, id_count = _SENTENCE_ID_PATTERN.subn("(CODE id)", tree_text)
    if id_count:
        tree_text = _ELIDED_WORD_PATTERN.sub("(-NONE- *)", tree_text)
    return _NULL_ELEMENT_PATTERN.sub("(-NONE- *)", tree_text)


def find_word_error(tree_text: str) -> str | None:
    """Return why the words of the standardized `tree_text` cannot be determined, or else None."""
    nodes = _NODE_PATTERN.findall(tree_text)
    leaf_groups = []
    has_irregular_node = bool(_LEAF_AFTER_NODE_PATTERN.search(tree_text))
    for _, label, content, next_bracket in nodes:
        if leaves := content.split():
            if next_bracket == "(" and not content[-1].isspace():
                return f"the leaf {leaves[-1][:30]!r} is followed by an unescaped parenthesis"
            has_irregular_node = has_irregular_node or len(leaves) > 1 or next_bracket == "("
            if label not in ("-NONE-", "CODE"):
                leaf_groups.append(leaves)
    for _, label, content, next_bracket in nodes:
        is_empty = next_bracket == ")" and not content.strip()
        if is_empty and label and not (len(label) > 1 and label.isupper()):
            return f"the node {label[:30]!r} has no leaf, so it may be a word without a label"
        if is_empty and not label and leaf_groups:
            return "the tree has empty brackets: write a parenthesis as -LRB- or -RRB-"
    if _has_lemmas(leaf_groups):
        return "each leaf has a lemma after its word: remove the lemmas"
    if label := _find_word_label(nodes, has_irregular_node=has_irregular_node):
        return f"{label[:30]!r} is a word where a label is expected: give every bracket a label"
    return None


def _has_lemmas(leaf_groups: list[list[str]]) -> bool:
    """Return whether most preterminals are like `(N boats boat)` or `(N boats-boat)`."""
    lemma_count = 0
    for leaves in leaf_groups:
        if len(leaves) == 1 and len(leaf_groups) >= _MIN_LEMMATIZED_LEAVES:
            leaves = leaves[0].split("-") if _HYPHENATED_PATTERN.search(leaves[0]) else []
        lemma_count += len(leaves) == 2 and leaves[0][:1].lower() == leaves[1][:1].lower()
    return len(leaf_groups) > 1 and 2 * lemma_count > len(leaf_groups)


def _find_word_label(
    nodes: list[tuple[str, str, str, str]], *, has_irregular_node: bool
) -> str | None:
    """Return a label that is probably the first word of a bracket without a label.

    Some tag sets are in lower case, so such a label counts only beside other evidence.
    """
    phrase_labels = [label for _, label, _, next_bracket in nodes if next_bracket == "("]
    lacks_labels = bool(phrase_labels) and not (all(phrase_labels[2:]) and any(phrase_labels))
    for space, label, _, _ in nodes:
        if label.isalpha() and not label.isupper():
            is_long = len(label) >= _MIN_WORD_LABEL_LENGTH
            if space or lacks_labels or (has_irregular_node and is_long):
                return label
    return None
