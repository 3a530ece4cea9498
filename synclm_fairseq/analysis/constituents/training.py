"""`synclm constituents train`: learn a projection in which constituents are clusters."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from synclm_fairseq.analysis.constituents.clustering import (
    compute_clustering_loss,
    compute_cosine_distances,
)
from synclm_fairseq.analysis.constituents.projection import TRAINED_METHOD, ConstituentProjection
from synclm_fairseq.analysis.constituents.space import (
    SPACE_FILE_NAME,
    ConstituentSpace,
    SpaceMetadata,
)
from synclm_fairseq.analysis.constituents.spans import (
    BracketScores,
    compute_bracket_scores,
    find_gold_spans,
    predict_branching_baselines,
)
from synclm_fairseq.analysis.embedding_store import EmbeddingStore, open_embedding_stores
from synclm_fairseq.analysis.inputs import SplitPaths, TreebankSplits, read_treebank_splits
from synclm_fairseq.analysis.options import SpaceTrainingOptions
from synclm_fairseq.arrays import IntArray
from synclm_fairseq.batching import batch_by_length
from synclm_fairseq.console import create_progress_bar, format_percent, log_message
from synclm_fairseq.corpus.readers.annotated_sentence import AnnotatedSentence
from synclm_fairseq.errors import InputError
from synclm_fairseq.evaluation.result_records import get_library_versions
from synclm_fairseq.files import has_content, lock_directory
from synclm_fairseq.modeling.encoder.packing import pad_rows
from synclm_fairseq.modeling.inference.loading import load_inference_model
from synclm_fairseq.syntax.trees import Span

_MAX_BATCH_WORDS = 512
_MAX_MOMENT_BATCHES = 50  # The sample that estimates the features' mean and std.
_MIN_VARIANCE = 1e-6


@dataclass(frozen=True)
class SpaceTrainingResult:
    """The result of `synclm constituents train`.

    Attributes:
        test_scores: The bracket scores of the trained space and of each baseline.
        test_sentence_count: The size of the test split.
        output_directory: The directory of the saved space.
    """

    test_scores: dict[str, BracketScores]
    test_sentence_count: int
    output_directory: Path

    def to_dict(self) -> dict[str, Any]:
        """Return the `--json` object, with the trained space's scores at the top level."""
        return {
            **self.test_scores[TRAINED_METHOD].to_dict(),
            "methods": {method: scores.to_dict() for method, scores in self.test_scores.items()},
            "space": str(self.output_directory),
        }


def _find_training_spans(sentence: AnnotatedSentence) -> list[Span]:
    """Return the gold spans except the whole sentence, which has no outside words for the loss."""
    return sorted(find_gold_spans(sentence) - {(0, len(sentence.word_ends))})


def _batch_sentences(embedding_store: EmbeddingStore, sentence_indices: IntArray) -> list[IntArray]:
    batches = batch_by_length(embedding_store.word_counts[sentence_indices], _MAX_BATCH_WORDS)
    return [sentence_indices[batch] for batch in batches]


def _estimate_mean_and_std(
    embedding_store: EmbeddingStore, batches: Sequence[IntArray]
) -> tuple[Tensor, Tensor]:
    """Return each feature's mean and std, both (features,), over evenly spaced `batches`."""
    word_count = 0
    feature_sums = torch.zeros(())
    squared_sums = torch.zeros(())
    for sentence_indices in batches[:: math.ceil(len(batches) / _MAX_MOMENT_BATCHES)]:
        features = embedding_store.read_vectors(sentence_indices).flatten(1).double()
        word_count += len(features)
        # Not in place, so that the scalar zeros take the features' shape, dtype and device.
        feature_sums = feature_sums + features.sum(0)
        squared_sums = squared_sums + features.square().sum(0)
    mean = feature_sums / word_count
    variance = squared_sums / word_count - mean**2
    return mean.float(), variance.clamp_min(_MIN_VARIANCE).sqrt().float()


def _compute_batch_loss(
    projected: Tensor, word_counts: list[int], spans_by_sentence: Sequence[Sequence[Span]]
) -> Tensor:
    """Return the mean loss over spans. `projected`, (words, rank), may end in padding rows."""
    sentence_points = projected[: sum(word_counts)].split(word_counts)
    padded_points = pad_sequence(list(sentence_points), batch_first=True)
    span_rows = [
        (sentence_index, start, stop)
        for sentence_index, spans in enumerate(spans_by_sentence)
        for start, stop in spans
    ]
    losses = compute_clustering_loss(
        compute_cosine_distances(padded_points),
        torch.tensor(word_counts, device=projected.device),
        torch.tensor(span_rows, device=projected.device),
    )
    return losses.mean()


def train_projection(
    embedding_stores: Mapping[str, EmbeddingStore],
    splits: TreebankSplits,
    options: SpaceTrainingOptions,
) -> ConstituentProjection:
    """Train on the "train" split, and return the epoch with the best bracket F1 on "valid".

    Args:
        embedding_stores: The word vectors of each split.
        splits: The sentences of each split, with their gold trees.
        options: The rank, epoch count, learning rate and seed.
    """
    train_embeddings = embedding_stores["train"]
    compute_dtype = train_embeddings.dtype
    rng = np.random.default_rng(options.seed)
    gold_spans = [_find_training_spans(sentence) for sentence in splits["train"]]
    trainable_indices = np.flatnonzero([bool(spans) for spans in gold_spans])
    batches = _batch_sentences(train_embeddings, trainable_indices)

    # Without standardization, a few very large features would dominate the cosine distances.
    feature_mean, feature_std = _estimate_mean_and_std(train_embeddings, batches)
    feature_shift = feature_mean.to(compute_dtype)
    feature_scale = (1 / feature_std).to(compute_dtype)
    feature_count = len(feature_mean)
    random_weights = rng.normal(size=(feature_count, options.rank)) / feature_count**0.5
    weights = torch.from_numpy(random_weights).float().to(train_embeddings.device).requires_grad_()
    initial_weights = weights.detach() / feature_std[:, None]

    update_count = options.max_epoch * len(batches)
    optimizer = torch.optim.Adam([weights], options.lr, fused=True)
    scheduler = torch.optim.lr_scheduler.LinearLR(
        optimizer, start_factor=1, end_factor=0, total_iters=update_count
    )

    def update_weights(sentence_indices: IntArray) -> None:
        features = train_embeddings.read_vectors(sentence_indices).flatten(1)
        features = pad_rows(features.sub_(feature_shift).mul_(feature_scale), compute_dtype)
        projected = (features @ weights.to(compute_dtype)).float()
        word_counts = train_embeddings.word_counts[sentence_indices].tolist()
        batch_spans = [gold_spans[sentence_index] for sentence_index in sentence_indices]
        optimizer.zero_grad()
        _compute_batch_loss(projected, word_counts, batch_spans).backward()
        optimizer.step()
        scheduler.step()

    best_f1 = -math.inf
    with create_progress_bar("Training", "updates", update_count) as progress_bar:
        for epoch in range(1, options.max_epoch + 1):
            # Shuffling before the stable sort by length regroups the sentences of equal length.
            batches = _batch_sentences(train_embeddings, rng.permutation(trainable_indices))
            for batch_index in rng.permutation(len(batches)):
                update_weights(batches[batch_index])
                progress_bar.update()
            trained_weights = weights.detach() / feature_std[:, None]
            projection = ConstituentProjection(feature_mean, trained_weights, initial_weights)
            valid_vectors = embedding_stores["valid"].iterate_sentences()
            valid_spans = projection.predict_spans(valid_vectors, [TRAINED_METHOD])[TRAINED_METHOD]
            f1 = compute_bracket_scores(splits["valid"], valid_spans).f1
            log_message(f"Epoch {epoch}: bracket F1 {format_percent(f1)} on the validation set")
            if f1 > best_f1:
                best_f1 = f1
                best_projection = projection
    return best_projection


def _validate_output_directory(directory: Path, *, overwrite: bool) -> None:
    if not has_content(directory):
        return
    if not (directory / SPACE_FILE_NAME).exists():
        raise InputError(f"{directory} is not empty and holds no space. Choose another --out.")
    if not overwrite:
        raise InputError(f"{directory} already exists. Choose another --out, or pass --overwrite.")


def train_space(
    model_name: str, split_paths: SplitPaths, output_directory: Path, options: SpaceTrainingOptions
) -> SpaceTrainingResult:
    """Train a constituent space, score it on the test split, and save it.

    Args:
        model_name: The frozen MODEL.
        split_paths: Each split's treebank files. A split with none is held out of "train".
        output_directory: The directory in which to save the space.
        options: The hyperparameters and the device.
    """
    with lock_directory(output_directory):
        _validate_output_directory(output_directory, overwrite=options.overwrite)
        return _train_and_save(model_name, split_paths, output_directory, options)


def _train_and_save(
    model_name: str, split_paths: SplitPaths, output_directory: Path, options: SpaceTrainingOptions
) -> SpaceTrainingResult:
    splits = read_treebank_splits(split_paths, require_heads=False)
    if not any(_find_training_spans(sentence) for sentence in splits["train"]):
        raise InputError(
            "No training sentence has a constituent of two or more words, other than the whole "
            "sentence."
        )
    model = load_inference_model(model_name, options)
    all_layers = range(model.num_layers + 1)
    with open_embedding_stores(model, splits, all_layers, options.scratch) as embedding_stores:
        projection = train_projection(embedding_stores, splits, options)
        spans_by_method = projection.predict_spans(embedding_stores["test"].iterate_sentences())
    spans_by_method |= predict_branching_baselines(splits["test"])
    test_scores = {
        method: compute_bracket_scores(splits["test"], predicted_spans)
        for method, predicted_spans in spans_by_method.items()
    }
    metadata = SpaceMetadata(
        model_name=model.name,
        model_checksum=model.checksum,
        split_paths={split: list(paths) for split, paths in split_paths.items()},
        rank=options.rank,
        max_epoch=options.max_epoch,
        learning_rate=options.lr,
        seed=options.seed,
        library_versions=get_library_versions(),
        test_scores=test_scores,
    )
    ConstituentSpace(projection, metadata).save(output_directory)
    return SpaceTrainingResult(test_scores, len(splits["test"]), output_directory)
