"""One row of `synclm predict`: its input and its prediction."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from synclm_fairseq.corpus.readers.tables.table import Row
from synclm_fairseq.finetuning.datasets.task_specs import Answer, Example
from synclm_fairseq.finetuning.prediction.word_offsets import CharacterSpan


class InputRow(NamedTuple):
    """A row or a line of the input.

    Attributes:
        row: Its cells, which the output repeats.
        example: The model's input. It has no texts if the row has none.
        text: For tagging, the text that `word_offsets` refer to.
        word_offsets: For tagging, the position of each word of `example` in `text`.
    """

    row: Row
    example: Example
    text: str = ""
    word_offsets: Sequence[CharacterSpan] = ()


class TaggedSpan(NamedTuple):
    """An entity, an error or a tagged word. The field names are keys of the output.

    Attributes:
        start: The offset of its first character in the row's text, in code points.
        end: The exclusive end offset.
        text: The characters from `start` to `end`.
        label: The entity type or the tag.
        probability: The mean probability of its words' tags.
    """

    start: int
    end: int
    text: str
    label: str
    probability: float


class Prediction(NamedTuple):
    """The output for one `InputRow`.

    Attributes:
        source: The input.
        answer: A label, a score, a list of labels, or a tag for each word. A row without text has
            None, or for tagging an empty list.
        fields: The values of the columns that the output appends, in the order of their names.
    """

    source: InputRow
    answer: Answer
    fields: Sequence[Any]


@dataclass(frozen=True)
class TextPrediction:
    """The output for one example in Python. Fields that the model's task lacks are empty.

    Attributes:
        label: A classifier's most probable class. An example without text has None.
        score: The probability of `label`, or a regressor's value.
        labels: A multi-label classifier's labels above the threshold, with their probabilities.
        spans: A tagger's entities, errors or tagged words.
    """

    label: str | None = None
    score: float | None = None
    labels: dict[str, float] = field(default_factory=dict)
    spans: list[TaggedSpan] = field(default_factory=list)
