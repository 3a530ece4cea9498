"""The example of `synclm inspect`: one sentence's tokens, trees and contrastive samples."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import numpy as np
from tokenizers import decoders

from synclm_fairseq.arrays import IntArray
from synclm_fairseq.corpus.streams.manifest import ENCODER_JSON_FILE
from synclm_fairseq.corpus.streams.registry import get_stream_spec
from synclm_fairseq.corpus.tokenizers.wordpiece import CONTINUATION_PREFIX, build_wordpiece_decoder
from synclm_fairseq.preprocessing.prepared_corpus import PreparedCorpus
from synclm_fairseq.syntax.corruption.corrupter import CorruptedSentence
from synclm_fairseq.syntax.corruption.words import WordDecoder
from synclm_fairseq.syntax.sampling.detection import build_corruption_state
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from synclm_fairseq.syntax.sampling.phrase import sample_phrases
from synclm_fairseq.syntax.sampling.rng import CounterBasedRng
from synclm_fairseq.syntax.sampling.subtree import sample_subtrees
from synclm_fairseq.syntax.symbols import BOS, EOS
from synclm_fairseq.syntax.tree_batch import TOKENS_STREAM, TreeBatch
from synclm_fairseq.syntax.trees import NO_PARENT

_CORRUPTION_COUNT = 4
_CORRUPTION_ATTEMPTS = 100  # a copy may be clean, or skipped for its length


class ContrastiveSample(NamedTuple):
    """One anchor of an objective. Every value is a token position in the sentence's block.

    Attributes:
        objective: "phrase" or "tree".
        anchor: The anchor token.
        positive: The tokens of the positive.
        negatives: The tokens of each negative.
    """

    objective: str
    anchor: int
    positive: list[int]
    negatives: list[list[int]]


@dataclass(frozen=True)
class ExampleSentence:
    """A sentence as one block. Lists are indexed by position, and include `<s>` and `</s>`.

    Attributes:
        token_texts: The printable text of each token.
        symbols: The symbols of each stream other than tokens, by stream name.
        parents: The position of each token's dependency head, or None.
        heights: The join height before each token, or None if there is no constituency tree.
        samples: At most one sample each of the phrase and tree objectives.
        corruptions: Corrupted copies of the sentence, as the detection objective trains on.
    """

    token_texts: list[str]
    symbols: dict[str, list[str]]
    parents: list[int | None]
    heights: list[int] | None
    samples: list[ContrastiveSample]
    corruptions: list[CorruptedSentence]


def build_single_block(streams: Mapping[str, IntArray]) -> TreeBatch:
    """Decode `streams`, the ids (tokens,) of each from `<s>` to `</s>`, as one block."""
    lengths = np.array([len(streams[TOKENS_STREAM])])
    return TreeBatch.from_streams(streams, lengths, ends_mid_sentence=np.array([False]))


def build_example_sentence(
    streams: Mapping[str, IntArray],
    corpus: PreparedCorpus,
    statistics_batch: TreeBatch,
    options: ObjectiveOptions,
    seed: int,
) -> ExampleSentence:
    """Decode one sentence, and sample the paper's objectives and some edits on it.

    Args:
        streams: The sentence's ids (tokens,) in each stream, without `<s>` and `</s>`.
        corpus: The corpus that contains the sentence.
        statistics_batch: The part of the corpus that the edits draw their words from.
        options: The options of the samplers.
        seed: The seed of the samples.
    """
    tree_batch = build_single_block(
        {name: np.pad(ids, 1, constant_values=(BOS, EOS)) for name, ids in streams.items()}
    )
    symbols = {}
    for name, ids in tree_batch.streams.items():
        symbol_table = get_stream_spec(name).get_symbols(corpus.token_symbols)
        symbols[name] = [symbol_table[symbol_id] for symbol_id in ids]
    del symbols[TOKENS_STREAM]
    decode_tokens = _build_token_decoder(corpus)
    tokens = tree_batch.streams[TOKENS_STREAM]
    token_texts = [_make_printable(decode_tokens([token])) for token in tokens.tolist()]
    statistics_tokens = statistics_batch.streams[TOKENS_STREAM]
    state = build_corruption_state(
        [(statistics_tokens, statistics_batch)], WordDecoder(decode_tokens), options
    )
    rng = Random(seed)
    corruptions = [
        state.corrupter.corrupt_sentence(sentence.words, rng)
        for sentence in state.decoder.decode_sentences(tokens, tree_batch)
        for _ in range(_CORRUPTION_ATTEMPTS)
    ]
    return ExampleSentence(
        token_texts=token_texts,
        symbols=symbols,
        parents=[None if parent == NO_PARENT else parent for parent in tree_batch.parent.tolist()],
        heights=tree_batch.height.tolist() if tree_batch.has_heights.any() else None,
        samples=_draw_samples(tree_batch, options, seed),
        corruptions=[sentence for sentence in corruptions if sentence.edits][:_CORRUPTION_COUNT],
    )


def _build_token_decoder(corpus: PreparedCorpus) -> Callable[[Sequence[int]], str]:
    """Return a function from token ids to text, which needs no tokenizer.

    RoBERTa's symbols are GPT-2 ids, which `encoder.json` maps. Other symbols are the tokens.
    """
    path = corpus.directories[0] / ENCODER_JSON_FILE
    gpt2_ids = json.loads(path.read_bytes()) if path.exists() else {}
    tokens_by_symbol = {str(gpt2_id): token for token, gpt2_id in gpt2_ids.items()}
    byte_level_decoder = decoders.ByteLevel()
    wordpiece_decoder = build_wordpiece_decoder()
    prefix_counts = Counter(symbol[:1] for symbol in corpus.token_symbols)
    is_wordpiece = not gpt2_ids and prefix_counts[CONTINUATION_PREFIX[0]] > prefix_counts["▁"]

    def decode_tokens(token_ids: Sequence[int]) -> str:
        symbols = [corpus.token_symbols[token_id] for token_id in token_ids]
        if is_wordpiece:  # after a word, since the decoder omits the first token's space
            return wordpiece_decoder.decode(["a", *symbols]).removeprefix("a")
        if all(symbol in tokens_by_symbol for symbol in symbols):
            return byte_level_decoder.decode([tokens_by_symbol[symbol] for symbol in symbols])
        return "".join(symbols).replace("▁", " ")

    return decode_tokens


def _make_printable(text: str) -> str:
    text = "".join(character if character.isprintable() else "?" for character in text)
    return text.replace(" ", "▁")


def _draw_samples(
    tree_batch: TreeBatch, options: ObjectiveOptions, seed: int
) -> list[ContrastiveSample]:
    epoch = 1
    rng = CounterBasedRng(tree_batch, seed, epoch, np.array([0]))
    samples = []
    phrase_sample = sample_phrases(tree_batch, rng, options)
    if len(phrase_sample["tuples"]):
        positions = phrase_sample["rows"].ravel()[phrase_sample["tuples"][0]]
        anchor, positive, *negatives = positions.tolist()
        negative_sets = [[negative] for negative in negatives]
        samples.append(ContrastiveSample("phrase", anchor, [positive], negative_sets))
    subtree_sample = sample_subtrees(tree_batch, rng, options)
    if len(subtree_sample["slots"]):
        positions = subtree_sample["slots"][0]  # the anchor is first
        token_sets = [sorted(positions[members].tolist()) for members in subtree_sample["sets"][0]]
        samples.append(ContrastiveSample("tree", int(positions[0]), token_sets[0], token_sets[1:]))
    return samples
