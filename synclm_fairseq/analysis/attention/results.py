"""The records of `synclm attention`, and its `--json` object."""

from dataclasses import dataclass
from typing import Any

from synclm_fairseq.analysis.attention.statistics import AttentionStatistics
from synclm_fairseq.arrays import FloatArray
from synclm_fairseq.corpus.readers.annotated_sentence import AnnotatedSentence


@dataclass(frozen=True)
class AttentionMap:
    """One sentence's attention, averaged over the selected layers and heads.

    Attributes:
        sentence: The sentence, with its dependency tree if `--parse` gave one.
        weights: (words, words) the attention from the row's word to the column's. Rows sum to 1.
    """

    sentence: AnnotatedSentence
    weights: FloatArray

    @property
    def words(self) -> list[str]:
        """The labels of the rows and the columns of `weights`."""
        return self.sentence.forms


@dataclass(frozen=True)
class ModelAttentionResult:
    """What `synclm attention` computed for one model.

    Attributes:
        model_name: The MODEL argument.
        title: The model's title in the plot and the table.
        attention_map: The map of the sentence, or None without `--text` or `--parse`.
        statistics: The measurements, or None without `--treebank`.
    """

    model_name: str
    title: str
    attention_map: AttentionMap | None
    statistics: AttentionStatistics | None

    def to_dict(self) -> dict[str, Any]:
        """Return this model's `--json` object."""
        json_object: dict[str, Any] = {"model": self.model_name}
        if self.attention_map is not None:
            json_object["words"] = self.attention_map.words
            json_object["attention"] = self.attention_map.weights.tolist()
        if self.statistics is not None:
            json_object |= self.statistics.to_dict()
        return json_object


@dataclass(frozen=True)
class AttentionResult:
    """The result of `synclm attention`, with one entry in `models` for each MODEL argument."""

    models: list[ModelAttentionResult]

    def to_dict(self) -> dict[str, Any]:
        """Return the `--json` object. A single model's keys are at the top level."""
        if len(self.models) == 1:
            return self.models[0].to_dict()
        return {"models": [model_result.to_dict() for model_result in self.models]}
