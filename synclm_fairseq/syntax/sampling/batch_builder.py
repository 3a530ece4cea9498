"""Building a pre-training batch: masked tokens, and the sample of each enabled objective."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from synclm_fairseq.arrays import BoolArray, IntArray
from synclm_fairseq.syntax.corruption.words import WordDecoder
from synclm_fairseq.syntax.sampling.arc import find_arc_candidates, sample_arcs
from synclm_fairseq.syntax.sampling.batch import Array, PretrainingBatch, Sample
from synclm_fairseq.syntax.sampling.detection import (
    CorruptionState,
    build_corruption_state,
    find_sentence_candidates,
    sample_corruptions,
    select_corrupted_blocks,
)
from synclm_fairseq.syntax.sampling.masking import mask_words
from synclm_fairseq.syntax.sampling.options import MaskingOptions, ObjectiveOptions
from synclm_fairseq.syntax.sampling.phrase import find_phrase_candidates, sample_phrases
from synclm_fairseq.syntax.sampling.rng import CounterBasedRng
from synclm_fairseq.syntax.sampling.seprem import (
    find_dependency_candidates,
    sample_distances,
    sample_heads,
)
from synclm_fairseq.syntax.sampling.subtree import find_subtree_candidates, sample_subtrees
from synclm_fairseq.syntax.tree_batch import TreeBatch

CorpusBatches = Iterable[tuple[IntArray, TreeBatch]]


class TokenVocabulary(Protocol):
    """The part of `corpus.tokenizers.vocabulary.Vocabulary` that sampling can use."""

    @property
    def symbols(self) -> Sequence[str]:
        """The symbol of each token id."""

    @property
    def mask_id(self) -> int:
        """The id of `<mask>`."""

    @property
    def tokenizer(self) -> Any:
        """The model's `tokenizers.Tokenizer`, for a sampler that builds new text."""


@dataclass(frozen=True)
class SamplingContext:
    """The input of a sampler.

    Attributes:
        tokens: (tokens,) the packed token ids, before masking.
        tree_batch: Their words, sentences, trees and optional streams.
        rng: The only permitted source of randomness.
        options: The objective's options.
        vocabulary: The model's vocabulary.
        state: What the sampler's `build_state` returned for this corpus.
    """

    tokens: IntArray
    tree_batch: TreeBatch
    rng: CounterBasedRng
    options: ObjectiveOptions
    vocabulary: TokenVocabulary
    state: Any = None


class Sampler(NamedTuple):
    """The data side of an objective. It runs in the loader's workers, in NumPy.

    Attributes:
        find_candidates: Returns the tokens that can be anchors. A corpus without any is refused.
        sample: Returns the arrays that the objective's `forward` receives.
        requirement: What a sentence needs in order to have a candidate, for the error message.
        build_state: Derives statistics once, from batches that are spread over the corpus.
        replaces_blocks: Whether it gets the blocks that `select_corrupted_blocks` takes out of the
            main forward pass, instead of those in it.
    """

    find_candidates: Callable[[TreeBatch, ObjectiveOptions], IntArray]
    sample: Callable[[SamplingContext], Sample[Array]]
    requirement: str
    build_state: Callable[[CorpusBatches, TokenVocabulary, ObjectiveOptions], Any] | None = None
    replaces_blocks: bool = False


def _adapt_tree_sampler(
    sample: Callable[[TreeBatch, CounterBasedRng, ObjectiveOptions], Sample[Array]],
) -> Callable[[SamplingContext], Sample[Array]]:
    return lambda context: sample(context.tree_batch, context.rng, context.options)


def _build_corruption_state(
    batches: CorpusBatches, vocabulary: TokenVocabulary, options: ObjectiveOptions
) -> CorruptionState:
    return build_corruption_state(
        batches, WordDecoder.from_tokenizer(vocabulary.tokenizer), options
    )


def _sample_corruptions(context: SamplingContext) -> Sample[Array]:
    return sample_corruptions(
        context.tokens,
        context.tree_batch,
        context.rng,
        context.state,
        context.vocabulary.tokenizer,
    )


SAMPLERS = {
    "phrase": Sampler(
        find_phrase_candidates,
        _adapt_tree_sampler(sample_phrases),
        "a phrase within --phrase-height",
    ),
    "tree": Sampler(
        find_subtree_candidates,
        _adapt_tree_sampler(sample_subtrees),
        "a dependency subtree of --min-subtree to --max-subtree tokens",
    ),
    "arc": Sampler(find_arc_candidates, _adapt_tree_sampler(sample_arcs), "a dependency tree"),
    "head": Sampler(
        find_dependency_candidates, _adapt_tree_sampler(sample_heads), "a dependency tree"
    ),
    "distance": Sampler(
        find_dependency_candidates, _adapt_tree_sampler(sample_distances), "a dependency tree"
    ),
    "detection": Sampler(
        find_sentence_candidates,
        _sample_corruptions,
        "a dependency tree",
        _build_corruption_state,
        replaces_blocks=True,
    ),
}


def list_sampled_objectives(options: ObjectiveOptions) -> list[str]:
    """Return the names of the objectives that `options` enables and that have a sampler."""
    return [name for name in options.weights if name in SAMPLERS]


def _sample_blocks(context: SamplingContext) -> Sample[Array]:
    """Give an objective without a sampler one term for each block."""
    return {"anchors": context.tree_batch.offsets[:-1]}


@dataclass(frozen=True)
class BatchBuilder:
    """Masks packed blocks and samples them, deterministically.

    Attributes:
        masking: The masking probabilities.
        objective: Selects the samplers.
        vocabulary: The model's vocabulary.
        seed: The run's seed.
        sampler_states: The result of `build_state` for each enabled sampler that has one.
    """

    masking: MaskingOptions
    objective: ObjectiveOptions
    vocabulary: TokenVocabulary
    seed: int
    sampler_states: Mapping[str, Any] = field(default_factory=dict)

    def __call__(
        self, tokens: IntArray, tree_batch: TreeBatch, epoch: int, block_indices: IntArray
    ) -> PretrainingBatch[Array]:
        """Build one batch.

        Args:
            tokens: (tokens,) the packed token ids.
            tree_batch: Their trees.
            epoch: With the seed and `block_indices`, determines every random choice.
            block_indices: (blocks,) each block's index in the corpus.
        """

        def build_context(is_cleared: BoolArray) -> SamplingContext:
            trees, is_kept = tree_batch.clear_blocks(is_cleared)
            rng = CounterBasedRng(trees, self.seed, epoch, block_indices)
            return SamplingContext(tokens[is_kept], trees, rng, self.objective, self.vocabulary)

        is_replaced = select_corrupted_blocks(tree_batch, self.objective, epoch, block_indices)
        main = build_context(is_replaced)
        input_ids, masked_indices = mask_words(
            main.tokens,
            main.tree_batch,
            main.rng,
            self.masking,
            self.vocabulary.mask_id,
            len(self.vocabulary.symbols),
        )
        # A block's mean term counts once for each token that is masked in it, or that would be.
        # The summed loss is then the same however the blocks are split over batches and devices.
        block_weights = np.where(
            is_replaced,
            np.ceil(self.masking.mask_prob * tree_batch.lengths).astype(np.int64),
            main.tree_batch.count_per_block(masked_indices),
        )
        samples = {}
        term_weights = {}
        for name in self.objective.weights:
            sampler = SAMPLERS.get(name)
            context = build_context(~is_replaced) if sampler and sampler.replaces_blocks else main
            sample = sampler.sample if sampler else _sample_blocks
            samples[name] = sample(replace(context, state=self.sampler_states.get(name)))
            anchors = samples[name]["anchors"]
            anchor_blocks = context.tree_batch.block_index[anchors]
            term_counts = context.tree_batch.count_per_block(anchors)
            weights = block_weights if sampler else np.where(is_replaced, 0, block_weights)
            term_weights[name] = weights[anchor_blocks] / term_counts[anchor_blocks]
        return {
            "tokens": input_ids,
            "positions": main.tree_batch.position,
            "offsets": main.tree_batch.offsets.astype(np.int32),
            "lengths": main.tree_batch.lengths.tolist(),
            "sample_size": int(block_weights.sum()),
            "masked": masked_indices,
            "targets": main.tokens[masked_indices],
            "samples": samples,
            "term_weights": term_weights,
        }
