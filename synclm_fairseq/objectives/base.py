"""The interface of an objective. docs/development.md shows how to add one."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

from torch import Tensor, nn

from synclm_fairseq.modeling.encoder.config import EncoderConfig, resolve_layer
from synclm_fairseq.modeling.encoder.interface import LayerOutput, StepEncoder
from synclm_fairseq.modeling.encoder.packing import Packing
from synclm_fairseq.objectives.metrics import MetricSum, convert_to_bits
from synclm_fairseq.syntax.sampling.batch_builder import SAMPLERS, Sampler
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions

OBJECTIVES: dict[str, type["Objective"]] = {}


class Encoder(Protocol):
    """An encoder as an objective sees it, whichever library runs it."""

    def encode(
        self, tokens: Tensor, packing: Packing, output_layers: Collection[int]
    ) -> Mapping[int, LayerOutput]:
        """Run the packed `tokens` (tokens,), and return each of `output_layers` by its number."""


class EncoderInput(NamedTuple):
    """Packed sequences: their `tokens` (tokens,), and the `lengths` of each."""

    tokens: Tensor
    lengths: list[int]


@dataclass(frozen=True)
class ObjectiveContext:
    """What all objectives of one training step share.

    Attributes:
        tokens: (tokens,) the masked input of the step's main forward pass.
        packing: Its layout.
        layer_outputs: The layers of that pass that some objective lists in `layers`.
        encoder: The model in training, for a further pass on an objective's own input.
        teacher: The frozen initial model, if some objective sets `uses_teacher`.
        extra_outputs: By objective, the same layers for the result of its `get_extra_input`.
    """

    tokens: Tensor
    packing: Packing
    layer_outputs: Mapping[int, LayerOutput]
    encoder: StepEncoder
    teacher: Encoder | None
    extra_outputs: Mapping[str, Mapping[int, LayerOutput]] = field(default_factory=dict)


class ObjectiveOutput(NamedTuple):
    """One value for each of the sample's anchors.

    Attributes:
        losses: (terms,) the loss terms, in nats.
        is_correct: (terms,) whether the target scored highest, or None if there is no target.
        metrics: Further metrics to log, by name.
    """

    losses: Tensor
    is_correct: Tensor | None = None
    metrics: Mapping[str, MetricSum] | None = None


class Objective(nn.Module):
    """A loss that is added to MLM. Its parameters are saved with a run, and are not exported.

    `class Example(Objective, name="example", sampler=...)` registers an objective, which
    `--example-weight` enables. Without a sampler, here or in `SAMPLERS`, it has one term for each
    block.

    Args:
        options: The options of all objectives.
        config: The encoder's sizes.

    Attributes:
        layers: The layers of the main forward pass that `forward` reads.
        uses_teacher: Whether `forward` needs the frozen initial model.
    """

    name: ClassVar[str]
    uses_teacher: ClassVar[bool] = False

    def __init_subclass__(cls, name: str, sampler: Sampler | None = None) -> None:
        super().__init_subclass__()
        cls.name = name
        OBJECTIVES[name] = cls
        if sampler is not None:
            SAMPLERS[name] = sampler

    def __init__(self, options: ObjectiveOptions, config: EncoderConfig) -> None:
        super().__init__()
        self.options = options
        self.layers = [resolve_layer(options.layer, config.num_layers)]

    def get_extra_input(self, sample: Any) -> EncoderInput | None:
        """Return sequences of `sample` to append to the main forward pass, if there are any."""
        return None

    def forward(self, context: ObjectiveContext, sample: Any) -> ObjectiveOutput:
        """Compute the loss terms of `sample`, the sampler's result as tensors, in `context`."""
        raise NotImplementedError

    def compute_metrics(
        self, output: ObjectiveOutput, term_weights: Tensor
    ) -> dict[str, MetricSum]:
        """Return the metrics to log for `output`, whose terms have `term_weights` in the loss."""
        term_count = len(output.losses)
        metrics = {f"{self.name}_loss": MetricSum(convert_to_bits(output.losses.sum()), term_count)}
        if output.is_correct is not None:
            metrics[f"{self.name}_accuracy"] = MetricSum(output.is_correct.sum(), term_count)
        return metrics | dict(output.metrics or {})
