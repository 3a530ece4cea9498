"""A fine-tuned model on its device, which predicts a stream of rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import torch

from synclm_fairseq import hardware
from synclm_fairseq.batching import batch_stream
from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.encoding import encode_examples
from synclm_fairseq.finetuning.finetuned_model import (
    FinetunedModel,
    StanzaSettings,
    iterate_logits,
)
from synclm_fairseq.finetuning.prediction.decoding import build_empty_prediction, decode_predictions
from synclm_fairseq.finetuning.prediction.options import PredictOptions
from synclm_fairseq.finetuning.prediction.records import InputRow, Prediction
from synclm_fairseq.finetuning.sla.parse_sources import build_example_trees, create_parse_source
from synclm_fairseq.finetuning.task_types.registry import get_task_type

CHUNK_ROWS = 2000
_CHUNK_CHARACTERS = 500_000


def _apply_stanza_defaults(options: PredictOptions, settings: StanzaSettings) -> PredictOptions:
    """Fill the Stanza options that the user left empty from the training `settings`."""
    return replace(
        options,
        lang=options.lang or settings["lang"],
        stanza_package=options.stanza_package or settings["stanza_package"],
        stanza_dir=options.stanza_dir or settings["stanza_dir"],
    )


class Predictor:
    """Predicts rows in chunks, so that memory does not grow with their number.

    Attributes:
        task_type: The model's task.
    """

    def __init__(self, model: FinetunedModel, options: PredictOptions) -> None:
        """Load `model` onto the device of `options`, which also have the threshold and the parser.

        Raises:
            InputError: If --threshold is given for a model that has none.
        """
        self.task_type = get_task_type(model.task)
        is_default = options.threshold == PredictOptions.threshold
        if not (is_default or self.task_type.has_threshold(model.labels)):
            raise InputError(
                "--threshold needs a model with two classes, several labels for each example, or "
                "spans. With any other, filter the output by its probability."
            )
        self._model = model
        self._threshold = options.threshold
        self._device, dtype = hardware.resolve_device_and_dtype(options.precision, cpu=options.cpu)
        self._classifier = model.build_classifier(self._device, dtype)
        self._parse_source = None
        if model.config.has_sla_gate:
            parser_options = _apply_stanza_defaults(options, model.stanza_settings)
            self._parse_source = create_parse_source(
                model.task, parser_options, self._device.type, cache_directory=None
            )
        if self._device.type == "cpu":
            hardware.tune_cpu_allocator()

    def predict_chunks(
        self, sources: Iterable[InputRow], chunk_rows: int = CHUNK_ROWS
    ) -> Iterator[list[Prediction]]:
        """Yield the predictions for `sources` in their order, at most `chunk_rows` at a time."""

        def get_size(source: InputRow) -> int:
            return max(sum(map(len, source.example.texts)), -(-_CHUNK_CHARACTERS // chunk_rows))

        for chunk in batch_stream(sources, get_size, _CHUNK_CHARACTERS):
            predictions = iter(self._predict([row for row in chunk if row.example.texts]))
            yield [
                next(predictions)
                if row.example.texts
                else build_empty_prediction(self.task_type, row)
                for row in chunk
            ]

    def _predict(self, sources: Sequence[InputRow]) -> list[Prediction]:
        if not sources:
            return []
        model = self._model
        examples = [source.example for source in sources]
        trees = None
        if self._parse_source is not None:
            trees = build_example_trees(model.task, examples, self._parse_source)
        encoded = encode_examples(
            model.task,
            model.labels,
            examples,
            model.vocabulary,
            model.config.encoder.max_positions,
            trees,
            source_name=f"the rows from {sources[0].row.location}",
        )
        logits = torch.empty(encoded.row_count, len(model.labels), device=self._device)
        batches = iterate_logits(self._classifier, encoded, model.sla_threshold, self._device)
        for row_indices, batch_logits in batches:
            logits[row_indices] = batch_logits
        return decode_predictions(
            self.task_type, model.labels, sources, logits.cpu().numpy(), self._threshold
        )
