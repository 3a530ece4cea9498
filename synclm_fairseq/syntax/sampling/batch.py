"""The types of a pre-training batch.

They are dictionaries because fairseq and torch's data loader move only dictionaries and lists to a
device. `ArrayT` is a NumPy array in the loader's workers, and a tensor in the model.
"""

from typing import Any, NotRequired, TypedDict

from numpy.typing import NDArray

Array = NDArray[Any]


class Sample[ArrayT](TypedDict):
    """What a sampler returns. Each objective extends it with arrays of its own.

    Attributes:
        anchors: (terms,) for each loss term, a token of the block that the term belongs to.
    """

    anchors: ArrayT


class PretrainingBatch[ArrayT](TypedDict):
    """Blocks packed without padding, with the sample of each enabled objective.

    Attributes:
        tokens: (tokens,) the input ids, after masking.
        positions: (tokens,) each token's position in its block.
        offsets: (blocks + 1,) the index of each block's first token, in int32.
        lengths: Each block's length. A list, so that reading it never waits for a GPU.
        sample_size: The divisor of the summed loss: the number of masked tokens, plus those that
            the blocks would have that corrupted sentences replace. Such a block is empty here.
        masked: (masked,) the indices of the tokens to predict.
        targets: (masked,) their original ids.
        samples: Each objective's sample, by its name.
        term_weights: For each objective, (terms,) the weight of each term in the summed loss.
        ntokens: The token count, which fairseq's trainer reads.
        nsentences: The block count, which fairseq's trainer reads.
    """

    tokens: ArrayT
    positions: ArrayT
    offsets: ArrayT
    lengths: list[int]
    sample_size: int
    masked: ArrayT
    targets: ArrayT
    samples: dict[str, Sample[ArrayT]]
    term_weights: dict[str, ArrayT]
    ntokens: NotRequired[int]
    nsentences: NotRequired[int]
