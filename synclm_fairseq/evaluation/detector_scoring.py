"""A detector's scores for the two sentences of minimal pairs, in one forward pass each."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from synclm_fairseq.arrays import FloatArray
from synclm_fairseq.batching import batch_stream
from synclm_fairseq.console import create_progress_bar
from synclm_fairseq.evaluation.minimal_pairs import MinimalPair
from synclm_fairseq.modeling.checkpoints.detection_head import compute_acceptability_logits
from synclm_fairseq.modeling.inference.base import InferenceModel

_CHUNK_CHARACTERS = 100_000  # the text that is tokenized and sorted by length at a time


def _score_sentences(
    model: InferenceModel, head: Mapping[str, Tensor], sentences: Sequence[str]
) -> FloatArray:
    encodings = model.tokenizer.encode_batch(list(sentences))
    sequences = [model.add_special_tokens(encoding.ids) for encoding in encodings]
    scores = np.empty(len(sequences))
    for indices in model.split_into_batches(sequences):
        batch = [sequences[index] for index in indices]
        first_tokens = torch.tensor([0, *map(len, batch[:-1])]).cumsum(0)
        hidden_states = model.compute_hidden_states(batch)[first_tokens, -1].float()
        features = model.compute_token_features(hidden_states).cpu()
        logits = functional.linear(features, head["weight"], head["bias"])
        scores[indices] = functional.logsigmoid(compute_acceptability_logits(logits)).numpy()
    return scores


def score_pairs_with_detector(
    model: InferenceModel, head: Mapping[str, Tensor], pairs: Sequence[MinimalPair]
) -> FloatArray:
    """Return (pairs, 1, 2) the log-probability that each sentence of `pairs` is acceptable.

    Args:
        model: The detector's encoder.
        head: The result of `read_detection_head`.
        pairs: The pairs to score. The good sentence is first.
    """
    sentences = [sentence for pair in pairs for sentence in pair.sentences]
    chunk_scores = []
    with create_progress_bar("Scoring", "sentences", len(sentences)) as progress_bar:
        for chunk in batch_stream(sentences, len, _CHUNK_CHARACTERS):
            chunk_scores.append(_score_sentences(model, head, chunk))
            progress_bar.update(len(chunk))
    return np.concatenate(chunk_scores).reshape(len(pairs), 1, 2)
