"""Exporting a checkpoint's detector as a transformers token classifier.

transformers is imported on use: it is slow to import, and only writing an export needs it.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import torch

from synclm_fairseq.detection.detector import Detector, read_export, read_head_weights
from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.checkpoints import fairseq_import
from synclm_fairseq.modeling.checkpoints.export import write_export
from synclm_fairseq.modeling.checkpoints.model_card import format_section, write_pretrained_card
from synclm_fairseq.modeling.checkpoints.parity import compute_parity_bound
from synclm_fairseq.modeling.checkpoints.pretrained_model import PretrainedModel
from synclm_fairseq.syntax.corruption.labels import LABEL_NAMES
from synclm_fairseq.syntax.sampling.detection import MAX_SEQUENCE_LENGTH
from synclm_fairseq.syntax.symbols import BOS, EOS

_SAMPLE_SENTENCE = "The keys to the old cabinet is on table."
_USAGE_ROWS = (
    ("class", "AutoModelForTokenClassification"),
    ("labels", ", ".join(LABEL_NAMES)),
    ("input", f"one sentence as plain text, of at most {MAX_SEQUENCE_LENGTH} tokens"),
    (
        "a word's error probability",
        "1 - p(correct) at its first token, by a softmax without ungrammatical",
    ),
    (
        "the sentence's acceptability",
        "1 - p(ungrammatical) at position 0, by a softmax over correct, spelling and ungrammatical",
    ),
)


def export_detector(
    checkpoint_path: Path, output_directory: Path, card_sections: Sequence[str] = ()
) -> Path | None:
    """Write the detector in `checkpoint_path` to `output_directory`, replacing an earlier export.

    `card_sections` are results of `format_section`, to append to its card.

    Returns:
        `output_directory`, or None if the checkpoint has no detection objective.

    Raises:
        InputError: If `output_directory` may not be replaced, or the export fails its check.
    """
    head_weights = read_head_weights(checkpoint_path)
    if head_weights is None:
        return None
    model = fairseq_import.read_model(checkpoint_path)
    detector = Detector.from_model(model, head_weights)

    def write_and_check(directory: Path) -> float:
        _write_files(model, detector, directory, card_sections)
        return _check_export(detector, directory)

    write_export(output_directory, overwrite=True, write=write_and_check)
    return output_directory


def _write_files(
    model: PretrainedModel, detector: Detector, directory: Path, card_sections: Sequence[str]
) -> None:
    from synclm_fairseq.modeling.checkpoints.hf_export import write_classifier_files

    write_classifier_files(
        detector.classifier_config,
        detector.classifier_weights,
        detector.vocabulary,
        directory,
        list(LABEL_NAMES),
    )
    assert model.saved_run is not None  # only `syntax_masked_lm` trains a detection head
    usage = format_section("Grammatical error detection", ["Property", "Value"], _USAGE_ROWS)
    write_pretrained_card(
        directory, model.saved_run, [usage, *card_sections], has_lm_head=model.config.has_lm_head
    )


def _check_export(detector: Detector, directory: Path) -> float:
    """Compare `detector` with transformers' reading of `directory`; return the logit difference."""
    import transformers

    from synclm_fairseq.modeling.checkpoints.hub import load_pretrained

    token_ids = [BOS, *detector.tokenizer.encode(_SAMPLE_SENTENCE).ids, EOS]
    tokens = torch.tensor(token_ids)
    source_ids = detector.config.build_source_ids()[tokens]
    hf_tokenizer = load_pretrained(transformers.AutoTokenizer, str(directory))
    if hf_tokenizer(_SAMPLE_SENTENCE)["input_ids"] != source_ids.tolist():
        raise InputError(f"{detector.name}: transformers reads the exported tokenizer differently.")

    hf_model = load_pretrained(
        transformers.AutoModelForTokenClassification, str(directory), dtype=torch.float32
    )
    classifier = detector.build_classifier(torch.device("cpu"), torch.float32)
    with torch.no_grad():
        expected_logits = hf_model.eval()(source_ids[None]).logits[0]
        actual_logits = classifier(
            {"tokens": tokens, "lengths": [len(tokens)], "rows": torch.arange(len(tokens))}
        )
    difference = float((actual_logits - expected_logits).abs().max())
    bound = compute_parity_bound(expected_logits, detector.config)
    if not math.isfinite(difference) or difference > bound:
        raise InputError(
            f"{detector.name}: the detector's logits differ from those of its export by "
            f"{difference:.2g}, and rounding explains at most {bound:.2g}."
        )
    read_export(directory)  # caches the import, so that `synclm detect` starts without transformers
    return difference
