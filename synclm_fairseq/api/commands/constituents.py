"""The actions of `synclm constituents` as functions."""

import os
from pathlib import Path

from synclm_fairseq.analysis.constituents import parsing
from synclm_fairseq.analysis.constituents.entity_recall import (
    EntityRecallResult,
    evaluate_entity_recall,
)
from synclm_fairseq.analysis.constituents.parsing import ConstituentParseResult
from synclm_fairseq.analysis.constituents.training import SpaceTrainingResult, train_space
from synclm_fairseq.analysis.options import (
    EntityRecallOptions,
    SpaceParseOptions,
    SpaceTrainingOptions,
)
from synclm_fairseq.api.keywords import (
    OptionValue,
    Paths,
    build_options,
    convert_optional_path,
    document_options,
    list_paths,
    list_split_paths,
)
from synclm_fairseq.call_context import enter_call
from synclm_fairseq.options import PathLike


@document_options(SpaceTrainingOptions)
def train_constituent_space(
    model: PathLike,
    *,
    train: Paths,
    out: PathLike,
    valid: Paths = (),
    test: Paths = (),
    verbose: bool = False,
    **options: OptionValue,
) -> SpaceTrainingResult:
    """Learn a space in which the words of a constituent form a cluster.

    Args:
        model: The MODEL whose hidden states are projected.
        train: Files or directories of bracketed trees or CoNLL-U.
        out: The output directory.
        valid: The validation trees. By default, a tenth of `train` is held out.
        test: The trees to score on, likewise.
        verbose: Print progress to standard error.
    """
    training_options = build_options(SpaceTrainingOptions, options)
    split_paths = list_split_paths(train=train, valid=valid, test=test)
    with enter_call(verbose=verbose):
        return train_space(os.fspath(model), split_paths, Path(out), training_options)


@document_options(SpaceParseOptions)
def parse_constituents(
    space: PathLike,
    text: PathLike,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    verbose: bool = False,
    **options: OptionValue,
) -> ConstituentParseResult:
    """Cluster the words of sentences into trees.

    Args:
        space: The output directory of `train_constituent_space`.
        text: A sentence, a file with one on each line, or a treebank file, whose gold brackets
            the dendrogram marks.
        out: A file for the dendrogram. `plot_dendrogram` returns it as a figure.
        overwrite: Replace the plot in `out`.
        verbose: Print progress to standard error.
    """
    inference_options = build_options(SpaceParseOptions, options)
    plot_path = convert_optional_path(out)
    with enter_call(verbose=verbose):
        return parsing.parse_constituents(
            Path(space), os.fspath(text), plot_path, inference_options, overwrite=overwrite
        )


@document_options(EntityRecallOptions)
def score_entity_recall(
    space: PathLike, files: Paths, *, verbose: bool = False, **options: OptionValue
) -> EntityRecallResult:
    """Count the multi-word entities that are clusters.

    Args:
        space: The output directory of `train_constituent_space`.
        files: Tagged words, or CoNLL-U with Entity annotation.
        verbose: Print progress to standard error.
    """
    recall_options = build_options(EntityRecallOptions, options)
    with enter_call(verbose=verbose):
        return evaluate_entity_recall(Path(space), [*map(Path, list_paths(files))], recall_options)
