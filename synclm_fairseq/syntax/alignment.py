"""Alignment of trees over words to subword tokens: one `head` and one `join` id for each token."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from synclm_fairseq.syntax import trees
from synclm_fairseq.syntax.symbols import (
    INSIDE_WORD,
    MAX_SYMBOL_VALUE,
    NO_HEAD,
    NO_JOIN,
    ROOT,
    SENTENCE_START,
)
from synclm_fairseq.syntax.trees import NO_PARENT, Sentence

# Manifests store the keys of the counts, including this prefix and the reasons that follow it.
NO_TREE_PREFIX = "no tree: "
_OUT_OF_RANGE_REASON = f"a distance or height above {MAX_SYMBOL_VALUE}"
_NOT_ANNOTATED_REASON = "none in the input"


class TreeIds(NamedTuple):
    """The ids of the `head` and `join` streams, one of each for every token."""

    head: list[int]
    join: list[int]


def join_sentences(sentences: Sequence[Sentence]) -> str:
    """Return the text of `sentences` as one line, with their original spacing between them."""
    prefix = "".join(sentence.text + sentence.space_after for sentence in sentences[:-1])
    return prefix + sentences[-1].text


def align_sentences(
    sentences: Sequence[Sentence], token_starts: Sequence[int], counts: Counter[str]
) -> TreeIds:
    """Encode the trees of one line over its tokens.

    Args:
        sentences: The sentences of the line.
        token_starts: The character offset of each token in `join_sentences(sentences)`.
        counts: Corpus statistics, updated in place: words, merged words and missing trees.
    """
    line_token_counts = count_tokens_per_word(sentences, token_starts)
    head_ids: list[int] = []
    join_ids: list[int] = []
    first_word = 0
    for sentence in sentences:
        token_counts = line_token_counts[first_word : first_word + len(sentence.word_ends)]
        first_word += len(token_counts)
        counts["words"] += len(token_counts)
        counts["merged_words"] += token_counts.count(0)
        if any(token_counts):
            sentence_head_ids, sentence_join_ids = _encode_trees(sentence, token_counts, counts)
            head_ids += sentence_head_ids
            join_ids += sentence_join_ids
    return TreeIds(head_ids, join_ids)


def count_tokens_per_word(sentences: Sequence[Sentence], token_starts: Sequence[int]) -> list[int]:
    """Count the `token_starts` of each word of `sentences`.

    A token belongs to the first word that ends after its start, or else to the last word.
    """
    word_ends: list[int] = []
    sentence_start = 0
    for sentence in sentences:
        word_ends += [sentence_start + word_end for word_end in sentence.word_ends]
        sentence_start += len(sentence.text) + len(sentence.space_after)

    token_counts = [0] * len(word_ends)
    word = 0
    last_word = len(word_ends) - 1
    for token_start in token_starts:
        while word < last_word and word_ends[word] <= token_start:
            word += 1
        token_counts[word] += 1
    return token_counts


def _encode_trees(
    sentence: Sentence, token_counts: list[int], counts: Counter[str]
) -> tuple[list[int], list[int]]:
    """Return the head ids and the join ids of `sentence`, whose words have `token_counts`."""
    heads = sentence.heads
    gap_depths = sentence.gap_depths
    if 0 in token_counts:
        # A word without a token merges into the previous word, or at the start into the next.
        remaining_words = [word for word, token_count in enumerate(token_counts) if token_count]
        if heads is not None:
            merged_indices = [
                max(bisect_right(remaining_words, word) - 1, 0) for word in range(len(heads))
            ]
            heads = trees.merge_heads(heads, merged_indices)
        if gap_depths is not None:
            gap_depths = trees.select_leaves(gap_depths, remaining_words)
        token_counts = [token_counts[word] for word in remaining_words]
    if gap_depths is None and heads is not None:
        gap_depths = trees.compute_dependency_gaps(heads)

    word_starts = [0, *accumulate(token_counts)]
    token_count = word_starts[-1]
    head_ids = [NO_HEAD] * token_count if heads is None else _encode_heads(heads, word_starts)
    heights = [] if gap_depths is None else trees.compute_gap_heights(gap_depths)
    gap_ids = [INSIDE_WORD + height for height in heights]
    max_head_distance = 0 if heads is None else max(max(head_ids) - ROOT, ROOT - min(head_ids))

    no_tree_reason = None
    if gap_depths is None:
        no_tree_reason = sentence.no_tree_reason or _NOT_ANNOTATED_REASON
    elif max_head_distance > MAX_SYMBOL_VALUE or max(heights, default=0) > MAX_SYMBOL_VALUE:
        no_tree_reason = _OUT_OF_RANGE_REASON
    if no_tree_reason:
        counts[NO_TREE_PREFIX + no_tree_reason] += 1
        head_ids = [NO_HEAD] * token_count
        gap_ids = [NO_JOIN] * (len(token_counts) - 1)
    elif heads is None:
        counts["sentences_without_heads"] += 1

    join_ids = [INSIDE_WORD] * token_count
    for word_start, join_id in zip(word_starts, [SENTENCE_START, *gap_ids], strict=False):
        join_ids[word_start] = join_id
    return head_ids, join_ids


def _encode_heads(heads: list[int], word_starts: list[int]) -> list[int]:
    """Attach each word's first token to that of its head, and its other tokens to its first.

    Args:
        heads: The dependency tree over words.
        word_starts: The index of each word's first token, followed by the token count.
    """
    head_ids = []
    for word, head in enumerate(heads):
        word_start = word_starts[word]
        head_ids.append(ROOT if head == NO_PARENT else ROOT + word_starts[head] - word_start)
        if (token_count := word_starts[word + 1] - word_start) > 1:
            head_ids += range(ROOT - 1, ROOT - token_count, -1)
    return head_ids
