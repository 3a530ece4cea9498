"""The linear head of the detection objective, in an exported detector."""

import json
from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from synclm_fairseq.errors import InputError, summarize_error
from synclm_fairseq.syntax.corruption.labels import LABEL_NAMES, Label

HF_HEAD_PREFIX = "classifier."
HEAD_PARAMETER_NAMES = ("weight", "bias")
ERROR_LABELS = [label for label in Label if label not in (Label.CORRECT, Label.UNGRAMMATICAL)]
# The labels over which the softmax at `<s>` is taken. Spelling errors leave a sentence acceptable.
SENTENCE_LABELS = [Label.UNGRAMMATICAL, Label.CORRECT, Label.SPELLING]


def has_detector_labels(id2label: Mapping[object, str] | None) -> bool:
    """Return whether `id2label`, from a transformers configuration, is a detector's."""
    labels = {str(index): name for index, name in (id2label or {}).items()}
    return labels == {str(index): name for index, name in enumerate(LABEL_NAMES)}


def read_detection_head(directory: Path) -> dict[str, Tensor] | None:
    """Return the head of the model in `directory`, or None if it is not a detector.

    Returns:
        `weight` (labels, hidden_size) and `bias` (labels,) in fp32, in the order of `Label`.

    Raises:
        InputError: If its configuration or its weights are damaged.
    """
    config_path = directory / "config.json"
    if not config_path.is_file():
        return None
    try:
        if not has_detector_labels(json.loads(config_path.read_bytes()).get("id2label")):
            return None
        with safe_open(directory / "model.safetensors", "pt") as weights:
            return {
                name: weights.get_tensor(HF_HEAD_PREFIX + name).float()
                for name in HEAD_PARAMETER_NAMES
            }
    except (AttributeError, OSError, SafetensorError, ValueError) as error:
        raise InputError(f"{directory} is damaged: {summarize_error(error)}") from error


def compute_acceptability_logits(logits: Tensor) -> Tensor:
    """Map the `logits` (sentences, labels) at `<s>` to the log-odds that each is grammatical."""
    sentence_logits = logits[:, SENTENCE_LABELS].double()
    return sentence_logits[:, 1:].logsumexp(1) - sentence_logits[:, 0]
