"""`synclm inspect` as a function."""

import os

from synclm_fairseq.api.keywords import OptionValue, build_options
from synclm_fairseq.call_context import enter_call
from synclm_fairseq.options import PathLike
from synclm_fairseq.preprocessing import inspect_corpus as inspection
from synclm_fairseq.preprocessing.inspect_corpus import InspectionResult
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions


def inspect_corpus(
    corpus: PathLike,
    *,
    sentence: int = 0,
    split: str = "train",
    seed: int = 1,
    verbose: bool = False,
    **options: OptionValue,
) -> InspectionResult:
    """Check a prepared corpus, and return its counts and one sentence with its samples.

    Args:
        corpus: The output directory of `parse` or `binarize`.
        sentence: The sentence to return, from 1. 0 chooses one.
        split: That sentence's split.
        seed: The seed of its samples.
        verbose: Print progress to standard error.
        options: The samplers' fields of `ObjectiveOptions`, such as `negatives`.
    """
    objective = build_options(ObjectiveOptions, options)
    with enter_call(verbose=verbose):
        return inspection.inspect_corpus(os.fspath(corpus), objective, split, sentence, seed)
