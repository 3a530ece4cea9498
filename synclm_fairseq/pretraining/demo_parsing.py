"""The end of `synclm demo`: dependency trees of held-out sentences, before and after training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from synclm_fairseq.analysis.constituents.clustering import compute_cosine_distances
from synclm_fairseq.analysis.probe.command import select_example_index
from synclm_fairseq.analysis.probe.losses import ProbeTargets
from synclm_fairseq.analysis.probe.metrics import (
    LayerEvaluation,
    ProbePrediction,
    compute_probe_scores,
    evaluate_predictions,
    find_gold_arcs,
    predict_chain_baseline,
)
from synclm_fairseq.corpus.readers.annotated_sentence import AnnotatedSentence
from synclm_fairseq.modeling.inference.loading import load_inference_model
from synclm_fairseq.modeling.inference.word_pooling import compute_word_vectors
from synclm_fairseq.objectives.projection import Projection
from synclm_fairseq.options import DeviceOptions
from synclm_fairseq.trainer.resume import read_objective_weights

_ARC_HEAD_PREFIX = "arc.maps."  # before a layer's index, in the objectives' state dict


@dataclass(frozen=True)
class ParsingScore:
    """One method's trees.

    Attributes:
        uuas: The fraction of the gold arcs of all sentences that it finds.
        example_arcs: Its arcs for the example sentence, each as two words joined by a dash, with
            whether the arc is in the gold tree.
    """

    uuas: float
    example_arcs: list[tuple[str, bool]]


@dataclass(frozen=True)
class ParsingDemo:
    """Minimum spanning trees of held-out sentences.

    Attributes:
        sentence_count: The number of sentences.
        example_text: The sentence whose arcs are listed. It is selected by its length alone.
        linear_baseline: The trees that attach each word to the previous word.
        before: The trees from the initial model's hidden states, at its best layer on these
            sentences.
        after: The trees from the trained model's arc head.
    """

    sentence_count: int
    example_text: str
    linear_baseline: ParsingScore
    before: ParsingScore
    after: ParsingScore

    def to_dict(self) -> dict[str, Any]:
        """Return "parsing" of the `--json` object."""
        scores = {
            "linear_baseline": self.linear_baseline,
            "before": self.before,
            "after": self.after,
        }
        uuas = {method: score.uuas for method, score in scores.items()}
        return {"sentences": self.sentence_count, "uuas": uuas}


def _read_arc_head(checkpoint_path: Path) -> dict[int, Projection]:
    """Return the arc objective's projection of each layer. It is empty for another objective."""
    state_dicts: dict[int, dict[str, Tensor]] = {}
    for key, tensor in read_objective_weights(checkpoint_path).items():
        if key.startswith(_ARC_HEAD_PREFIX):
            layer_key, _, name = key.removeprefix(_ARC_HEAD_PREFIX).partition(".")
            state_dicts.setdefault(int(layer_key), {})[name] = tensor
    projections = {}
    for layer, state_dict in state_dicts.items():
        out_features, in_features = state_dict["weight"].shape
        projections[layer] = Projection(in_features, out_features)
        projections[layer].load_state_dict(state_dict)
    return projections


def _predict_distances(
    model_name: str,
    sentences: Sequence[AnnotatedSentence],
    compute_distances: Callable[[Tensor], Tensor],
    options: DeviceOptions,
) -> list[ProbePrediction]:
    """Apply `compute_distances`, (layers, words, hidden_size) -> (methods, words, words)."""
    predictions = {}
    model = load_inference_model(model_name, options)
    with torch.inference_mode():
        for index, word_vectors in compute_word_vectors(model, sentences):
            distances = compute_distances(word_vectors.float().cpu().transpose(0, 1)).numpy()
            predictions[index] = ProbePrediction(distances, depths=np.zeros(distances.shape[:2]))
    return [predictions[index] for index in range(len(sentences))]


def _compute_centered_distances(hidden_states: Tensor) -> Tensor:
    return compute_cosine_distances(hidden_states - hidden_states.mean(1, keepdim=True))


def _compute_uuas(evaluation: LayerEvaluation) -> float:
    return compute_probe_scores(evaluation.statistics).uuas


def compare_parses(
    model_name: str,
    checkpoint_path: Path,
    sentences: Sequence[AnnotatedSentence],
    options: DeviceOptions,
) -> ParsingDemo | None:
    """Parse `sentences` with a run's initial and trained model, and train nothing further.

    Args:
        model_name: The MODEL that the run started from.
        checkpoint_path: The run's last checkpoint.
        sentences: Held-out sentences with dependency trees.
        options: The device.

    Returns:
        None if the run has no arc head.
    """
    projections = _read_arc_head(checkpoint_path)
    if not projections:
        return None

    def compute_head_distances(hidden_states: Tensor) -> Tensor:
        points = [projection(hidden_states[layer]) for layer, projection in projections.items()]
        return compute_cosine_distances(torch.stack(points)).mean(0, keepdim=True)

    targets = [ProbeTargets.from_heads(sentence.heads or []) for sentence in sentences]
    example_index = select_example_index(sentences)
    example = sentences[example_index]
    gold_arcs = find_gold_arcs(example)
    scores = []
    for predictions in (
        list(predict_chain_baseline(sentences)),
        _predict_distances(model_name, sentences, _compute_centered_distances, options),
        _predict_distances(str(checkpoint_path), sentences, compute_head_distances, options),
    ):
        evaluation = max(evaluate_predictions(sentences, targets, predictions), key=_compute_uuas)
        example_arcs = [
            (f"{example.forms[left]}–{example.forms[right]}", (left, right) in gold_arcs)
            for left, right in sorted(evaluation.predicted_trees[example_index])
        ]
        scores.append(ParsingScore(_compute_uuas(evaluation), example_arcs))
    return ParsingDemo(len(sentences), example.text, *scores)
