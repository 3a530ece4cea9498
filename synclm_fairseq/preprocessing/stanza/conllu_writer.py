"""Stanza's parses as CoNLL-U that reproduces the text exactly.

Stanza's writer does not: it replaces an overlong token with `<UNK>`, and drops some control
characters. Here every form is sliced from the text by its character offsets.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, islice, pairwise
from typing import Any

from synclm_fairseq.corpus.readers.conllu import (
    CONTINUATION_COMMENT,
    UNPARSED_COMMENT,
    format_spaces_after,
)
from synclm_fairseq.corpus.readers.detokenize import escape_leaf
from synclm_fairseq.files import hash_json
from synclm_fairseq.preprocessing.stanza.deferred_constituency import SKIPPED_COMMENT_LINE

_EMPTY_ANNOTATIONS = ("_",) * 6  # LEMMA, UPOS, XPOS, FEATS, HEAD and DEPREL


@dataclass
class TokenizedPassage:
    """A passage of raw text with Stanza's analysis.

    Attributes:
        is_document_start: Whether the passage is the first of a document.
        text: The text to which the tokens' character offsets refer.
        sentences: Stanza's `Sentence` objects. There are none if its tokenizer failed.
    """

    is_document_start: bool
    text: str
    sentences: list[Any] = field(default_factory=list)


def format_conllu(
    passages: Sequence[TokenizedPassage],
    no_tree_reasons: Mapping[int, str],
    *,
    is_constituency_skipped: bool,
) -> str:
    """Return the CoNLL-U of one file, with a paragraph for each passage.

    Args:
        passages: The parsed passages.
        no_tree_reasons: By `id()`, why a sentence, or a passage without sentences, has no tree.
        is_constituency_skipped: Whether to mark the parsed sentences as awaiting those trees.
    """
    # UD requires ids that are unique across files. A file's name cannot serve: it may change.
    id_prefix = hash_json([passage.text for passage in passages])
    id_comments = (f"# sent_id = {id_prefix}-{number}" for number in count(1))
    lines = []
    for passage_index, passage in enumerate(passages):
        if passage.is_document_start:
            lines.append("# newdoc")
        elif passage_index == 0:
            lines.append(f"# {CONTINUATION_COMMENT}")
        lines.append("# newpar")
        if not passage.sentences:
            lines.append(next(id_comments))
            lines += _format_untokenized_text(passage.text, no_tree_reasons[id(passage)])
        token_texts = _slice_tokens(passage)
        for sentence in passage.sentences:
            sentence_token_texts = list(islice(token_texts, len(sentence.tokens)))
            no_tree_reason = no_tree_reasons.get(id(sentence))
            lines.append(next(id_comments))
            lines += _format_sentence(
                sentence,
                sentence_token_texts,
                no_tree_reason,
                is_constituency_skipped=is_constituency_skipped,
            )
    return "\n".join([*lines, ""])


def _slice_tokens(passage: TokenizedPassage) -> Iterator[str]:
    """Yield the text from each token's start to the next one's, so that no character is lost."""
    starts = [token.start_char for sentence in passage.sentences for token in sentence.tokens]
    text = passage.text + " "  # UD forbids SpaceAfter=No at the end of a paragraph
    for start, stop in pairwise([0, *starts[1:], len(text)]):
        yield text[start:stop]


def _format_untokenized_text(text: str, no_tree_reason: str) -> list[str]:
    rows = [_format_row(word_id, form, "_") for word_id, form in enumerate(text.split(), 1)]
    return [f"# text = {text}", f"# {UNPARSED_COMMENT} = {no_tree_reason}", *rows, ""]


def _format_sentence(
    sentence: Any,
    token_texts: list[str],
    no_tree_reason: str | None,
    *,
    is_constituency_skipped: bool,
) -> list[str]:
    """Return the lines of `sentence`, whose tokens with trailing whitespace are `token_texts`."""
    rows: list[str] = []
    forms: list[str] = []
    for token, token_text in zip(sentence.tokens, token_texts, strict=True):
        form = token_text.rstrip().replace("\t", " ")
        misc = format_spaces_after(token_text[len(form) :])
        is_multiword = len(token.words) > 1
        if is_multiword:
            range_id = f"{len(forms) + 1}-{len(forms) + len(token.words)}"
            rows.append(_format_row(range_id, form, misc))
            misc = "_"
        for word in token.words:
            if is_multiword:
                form = word.text.strip() or "_"
            forms.append(form)
            rows.append(_format_row(len(forms), form, misc, None if no_tree_reason else word))
    comments = [f"# text = {''.join(token_texts).strip()}"]
    if no_tree_reason:
        comments.append(f"# {UNPARSED_COMMENT} = {no_tree_reason}")
    elif is_constituency_skipped:
        comments.append(SKIPPED_COMMENT_LINE)
    elif sentence.constituency is not None:
        comments.append(format_constituency_comment(sentence.constituency, forms))
    return [*comments, *rows, ""]


def _format_row(word_id: int | str, form: str, misc: str, word: Any = None) -> str:
    """Return a CoNLL-U line, with the annotations of Stanza's `word` if one is given."""
    annotations: Sequence[str] = _EMPTY_ANNOTATIONS
    if word is not None:
        values = [word.lemma, word.upos, word.xpos, word.feats, word.head, word.deprel]
        annotations = ["_" if value in (None, "") else str(value) for value in values]
    return "\t".join([str(word_id), form, *annotations, "_", misc])


def format_constituency_comment(tree: Any, forms: Sequence[str]) -> str:
    """Return the comment line of Stanza's constituency `tree`, with `forms` as its leaves."""
    leaves = iter(forms)
    fragments = ["# constituency ="]
    stack = [tree]  # None stands for a closing bracket
    while stack:
        node = stack.pop()
        if node is None:
            fragments.append(")")
        elif node.children:
            fragments.append(f" ({escape_leaf(node.label or 'X')}")
            stack += [None, *reversed(node.children)]
        else:
            fragments.append(f" {escape_leaf(next(leaves))}")
    return "".join(fragments)
