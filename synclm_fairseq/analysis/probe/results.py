"""The records of `synclm probe`: its `--json` object and the details of a stored trial."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from synclm_fairseq.corpus.readers.annotated_sentence import AnnotatedSentence

Edge = tuple[int, int]  # An undirected arc: two word indices in ascending order.


@dataclass(frozen=True)
class ProbeScores:
    """Hewitt and Manning's three metrics.

    Attributes:
        uuas: The undirected, unlabeled attachment score of the minimum spanning trees.
        spearman: The rank correlation of predicted and gold distances.
        root_accuracy: The fraction of sentences whose shallowest word is the root.
    """

    uuas: float
    spearman: float
    root_accuracy: float

    def to_dict(self) -> dict[str, float]:
        """Return the scores keyed by metric name."""
        return {"uuas": self.uuas, "spearman": self.spearman, "root_accuracy": self.root_accuracy}

    @classmethod
    def from_dict(cls, stored: Mapping[str, float]) -> Self:
        """Build the scores from `stored`, which is keyed by metric name."""
        return cls(stored["uuas"], stored["spearman"], stored["root_accuracy"])


@dataclass(frozen=True)
class LayerScores:
    """The scores of one layer.

    Attributes:
        layer: Its index. Layer 0 is the embeddings.
        test_scores: Its scores on the test set.
        valid_uuas: Its UUAS on the validation set.
        test_intervals: Each test score's 95% bootstrap interval over sentences, by metric name.
            It is empty in a trial that version 0.3.0 stored.
    """

    layer: int
    test_scores: ProbeScores
    valid_uuas: float
    test_intervals: dict[str, tuple[float, float]]

    def to_dict(self) -> dict[str, Any]:
        """Return an entry of "layers"."""
        return {
            "layer": self.layer,
            **self.test_scores.to_dict(),
            "valid_uuas": self.valid_uuas,
            "intervals": {metric: list(bounds) for metric, bounds in self.test_intervals.items()},
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Build the scores from `stored`, an entry of "layers"."""
        intervals = {
            metric: (lower_bound, upper_bound)
            for metric, (lower_bound, upper_bound) in stored.get("intervals", {}).items()
        }
        return cls(stored["layer"], ProbeScores.from_dict(stored), stored["valid_uuas"], intervals)


@dataclass(frozen=True)
class ArcGroupScore:
    """The `uuas` over a group of `arc_count` gold arcs."""

    uuas: float
    arc_count: int

    def to_dict(self) -> dict[str, Any]:
        """Return a value of "by_relation" or "by_length"."""
        return {"uuas": self.uuas, "arcs": self.arc_count}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Build the score from `stored`, a value of "by_relation" or "by_length"."""
        return cls(stored["uuas"], stored["arcs"])


@dataclass(frozen=True)
class ArcBreakdown:
    """UUAS by group of gold arcs.

    Attributes:
        by_relation: Keyed by dependency relation, the most frequent first.
        by_length: Keyed by arc length, the shortest first.
    """

    by_relation: dict[str, ArcGroupScore]
    by_length: dict[str, ArcGroupScore]

    def to_dict(self) -> dict[str, Any]:
        """Return the keys "by_relation" and "by_length"."""
        return {
            "by_relation": {name: score.to_dict() for name, score in self.by_relation.items()},
            "by_length": {name: score.to_dict() for name, score in self.by_length.items()},
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Build the breakdown from the keys "by_relation" and "by_length" of `stored`."""

        def read_groups(key: str) -> dict[str, ArcGroupScore]:
            return {name: ArcGroupScore.from_dict(score) for name, score in stored[key].items()}

        return cls(by_relation=read_groups("by_relation"), by_length=read_groups("by_length"))


@dataclass(frozen=True)
class ProbeDetails:
    """What a probe's trial stores besides the test statistics of its best layer.

    Attributes:
        best_layer: The requested layer with the highest validation UUAS.
        layer_scores: The scores of every probed layer, in ascending order.
        chain_baseline: The test scores of trees that attach each word to the previous word.
        embedding_baseline: The test scores of layer 0.
        predicted_trees: The best layer's edges for each test sentence.
        arc_breakdown: The best layer's test UUAS by relation and arc length.
    """

    best_layer: int
    layer_scores: list[LayerScores]
    chain_baseline: ProbeScores
    embedding_baseline: ProbeScores
    predicted_trees: list[list[Edge]]
    arc_breakdown: ArcBreakdown

    def to_dict(self) -> dict[str, Any]:
        """Return the "details" of a trial's file."""
        return {
            "layer": self.best_layer,
            "layers": [scores.to_dict() for scores in self.layer_scores],
            "floors": {
                "chain": self.chain_baseline.to_dict(),
                "embeddings": self.embedding_baseline.to_dict(),
            },
            "edges": self.predicted_trees,
            **self.arc_breakdown.to_dict(),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Build the details from `stored`, the "details" of a trial's file."""
        return cls(
            best_layer=stored["layer"],
            layer_scores=[LayerScores.from_dict(scores) for scores in stored["layers"]],
            chain_baseline=ProbeScores.from_dict(stored["floors"]["chain"]),
            embedding_baseline=ProbeScores.from_dict(stored["floors"]["embeddings"]),
            predicted_trees=[[(left, right) for left, right in tree] for tree in stored["edges"]],
            arc_breakdown=ArcBreakdown.from_dict(stored),
        )


@dataclass(frozen=True)
class ModelProbeResult:
    """The result of probing one model.

    Attributes:
        model_name: The MODEL argument.
        title: The model's name in a plot.
        test_scores: The test scores of `details.best_layer`.
        details: The other layers, the baselines and the predictions.
    """

    model_name: str
    title: str
    test_scores: ProbeScores
    details: ProbeDetails

    @property
    def is_above_linear_baseline(self) -> bool:
        """Whether the test UUAS exceeds that of attaching each word to the previous word."""
        return self.test_scores.uuas > self.details.chain_baseline.uuas

    def to_dict(self) -> dict[str, Any]:
        """Return this model's `--json` object, which omits the predicted trees."""
        details = self.details.to_dict()
        del details["edges"]
        return {
            "model": self.model_name,
            **self.test_scores.to_dict(),
            "above_linear_baseline": self.is_above_linear_baseline,
            **details,
        }


@dataclass(frozen=True)
class ProbeResult:
    """The result of `synclm probe`.

    Attributes:
        models: One entry for each MODEL argument.
        train_sentence_count: The number of sentences that the probes were trained on.
        test_sentences: The test set, in the order of each model's predicted trees.
        plotted_index: The index in `test_sentences` that `--sentence` selects.
    """

    models: list[ModelProbeResult]
    train_sentence_count: int
    test_sentences: list[AnnotatedSentence] = field(repr=False)
    plotted_index: int

    def to_dict(self) -> dict[str, Any]:
        """Return the `--json` object. A single model's keys are at the top level."""
        if len(self.models) == 1:
            return self.models[0].to_dict()
        return {"models": [model_result.to_dict() for model_result in self.models]}
