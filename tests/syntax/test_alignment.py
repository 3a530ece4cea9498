"""Alignment of trees over words to subword tokens."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from synclm_fairseq.corpus.readers.brackets import parse_tree
from synclm_fairseq.syntax.alignment import align_sentences, join_sentences
from synclm_fairseq.syntax.symbols import BOS, EOS, HEAD_SYMBOLS, JOIN_SYMBOLS, PAD
from synclm_fairseq.syntax.trees import NO_PARENT, Sentence
from tests.support import oracles


def align_to_symbols(sentences, token_starts, counts=None):
    """Return the head symbols and the join symbols of `align_sentences`."""
    tree_ids = align_sentences(sentences, token_starts, Counter() if counts is None else counts)
    head_symbols = [HEAD_SYMBOLS[head_id] for head_id in tree_ids.head]
    join_symbols = [JOIN_SYMBOLS[join_id] for join_id in tree_ids.join]
    return head_symbols, join_symbols


def test_align_sentences_matches_documented_example():
    gap_depths = parse_tree("(S (NP The old man) (VP sneezed) .)").gap_depths
    heads = [2, 2, 3, NO_PARENT, 3]
    sentence = Sentence("The old man sneezed .", [3, 7, 11, 19, 21], heads, gap_depths)
    head_symbols, join_symbols = align_to_symbols([sentence], [0, 3, 7, 11, 16, 19])
    assert " ".join(head_symbols) == "2 1 1 0 -1 -2"
    assert " ".join(join_symbols) == "S 1 1 2 0 2"


def test_align_sentences_gives_merged_word_the_head_of_shallowest_member():
    # One token covers "ab". b is the root, and a is the head of c.
    sentence = Sentence("ab c", [1, 2, 4], [1, NO_PARENT, 0])
    assert align_to_symbols([sentence], [0, 2]) == (["0", "-1"], ["S", "1"])


def test_align_sentences_assigns_whitespace_token_to_next_word():
    _, join_symbols = align_to_symbols([Sentence("a  b", [1, 4], [NO_PARENT, 0])], [0, 1, 2])
    assert join_symbols == ["S", "1", "0"]


def test_align_sentences_assigns_token_across_sentences_to_first():
    sentences = [
        Sentence("a.", [1, 2], [NO_PARENT, 0], space_after=""),
        Sentence('"b', [1, 2], [1, NO_PARENT]),
    ]
    assert align_to_symbols(sentences, [0, 1, 3]) == (["0", "-1", "0"], ["S", "1", "S"])


@pytest.mark.parametrize(("word_count", "has_tree"), [(1024, True), (1025, False)])
def test_align_sentences_drops_tree_beyond_symbol_range(word_count, has_tree):
    word_ends = list(range(1, word_count + 1))
    flat_heads = [NO_PARENT] + [0] * (word_count - 1)  # the largest distance
    chain_heads = [NO_PARENT, *range(word_count - 1)]  # the largest height
    counts = Counter()
    for heads in (flat_heads, chain_heads):
        sentence = Sentence("x" * word_count, word_ends, heads)
        head_symbols, join_symbols = align_to_symbols([sentence], range(word_count), counts)
        if has_tree:
            assert "_" not in head_symbols + join_symbols
        else:
            assert set(head_symbols + join_symbols[1:]) == {"_"}
    assert counts["no tree: a distance or height above 1023"] == (0 if has_tree else 2)


WORDS = st.one_of(
    st.text(st.characters(codec="utf-8"), min_size=1, max_size=4).map(str.strip).filter(bool),
    st.sampled_from(
        ["the", "s", "n't", ".", "<s>", "</s>", "<mask>", "👩\u200d👧", "e\u0301", "\u200b"]
    ),
)


@st.composite
def sentences_with_trees(draw):
    """A `Sentence` with arbitrary text and trees, and its constituency tree as nested lists."""
    words = draw(st.lists(WORDS, min_size=1, max_size=8))
    text = ""
    word_ends = []
    for word in words:
        if text:
            text += draw(st.sampled_from(["", " ", " ", "  ", "\xa0"]))
        text += word
        word_ends.append(len(text))
    tree = draw(oracles.constituency_trees(len(words)))
    heads = draw(oracles.dependency_trees(len(words)))
    gap_depths = parse_tree(oracles.format_brackets([tree], ["word"] * len(words))).gap_depths
    space_after = draw(st.sampled_from(["", " "]))
    return Sentence(text, word_ends, heads, gap_depths, space_after), tree


def map_characters_to_words(sentences):
    """Return (sentence index, word index) for each character. A space belongs to the next word."""
    character_words = []
    for sentence_index, sentence in enumerate(sentences):
        word_start = 0
        for word_index, word_end in enumerate(sentence.word_ends):
            character_words += [(sentence_index, word_index)] * (word_end - word_start)
            word_start = word_end
        character_words += [(sentence_index + 1, 0)] * len(sentence.space_after)
    return character_words


@settings(max_examples=250)
@given(st.lists(sentences_with_trees(), min_size=1, max_size=3))
def test_align_sentences_preserves_trees_of_arbitrary_text(vocabulary, examples):
    sentences = [sentence for sentence, _ in examples]
    text = join_sentences(sentences)
    encoding = vocabulary.tokenizer.encode(text)
    assert {BOS, PAD, EOS, vocabulary.mask_id}.isdisjoint(encoding.ids)
    token_starts = [start for start, _ in encoding.offsets]
    head_symbols, join_symbols = align_to_symbols(sentences, token_starts)
    assert len(head_symbols) == len(join_symbols) == len(encoding.ids)

    character_words = map_characters_to_words(sentences)
    token_words = [character_words[min(start, len(text) - 1)] for start in token_starts]
    parents = [
        NO_PARENT if symbol == "0" else token + int(symbol)
        for token, symbol in enumerate(head_symbols)
    ]
    for sentence_index, (sentence, tree) in enumerate(examples):
        word_by_token = {
            token: word
            for token, (token_sentence_index, word) in enumerate(token_words)
            if token_sentence_index == sentence_index
        }
        if not word_by_token:
            continue
        first_token_by_word = {}
        for token, word in word_by_token.items():
            first_token = first_token_by_word.setdefault(word, token)
            if token != first_token:
                assert join_symbols[token] == "0"
                assert parents[token] == first_token
        first_tokens = list(first_token_by_word.values())

        heights = oracles.compute_joins(oracles.prune_tree([tree], first_token_by_word))
        assert [join_symbols[token] for token in first_tokens] == ["S", *map(str, heights)]
        (root,) = [token for token in word_by_token if parents[token] == NO_PARENT]
        assert oracles.find_subtree(parents, root) == set(word_by_token)
        if len(first_tokens) == len(sentence.heads):  # no words were merged
            expected_parents = [first_token_by_word.get(head, NO_PARENT) for head in sentence.heads]
            assert [parents[token] for token in first_tokens] == expected_parents
