"""Resolve a MODEL argument: a Hugging Face name or directory, or a fairseq checkpoint or directory.

The export modules are imported on use, because transformers and fairseq are slow to import.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from synclm_fairseq.corpus.tokenizers.vocabulary import Vocabulary
from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.checkpoints import fairseq_import, hugging_face
from synclm_fairseq.modeling.checkpoints.export import ExportResult, write_export
from synclm_fairseq.modeling.checkpoints.model_card import (
    write_converted_card,
    write_pretrained_card,
)
from synclm_fairseq.modeling.checkpoints.pretrained_model import PretrainedModel

FINETUNED_FILE = "finetuned.safetensors"  # the model in the output of `synclm finetune`
_HUB_NAME_PATTERN = re.compile(r"\w[\w.-]*(/[\w.-]+)?(?<!\.pt)")
_PREFERRED_CHECKPOINT_FILES = ("model.pt", "checkpoint_last.pt", "checkpoint_best.pt")


def is_finetuned(model_name: str) -> bool:
    """Return whether `model_name` is a fine-tuned model's file, or a directory that has one."""
    return Path(model_name).name == FINETUNED_FILE or Path(model_name, FINETUNED_FILE).exists()


def locate_model(model_name: str) -> str | Path:
    """Resolve the MODEL `model_name`, without loading it.

    Returns:
        A `Path` to a fairseq checkpoint, or a `str` for transformers' `from_pretrained`.

    Raises:
        InputError: If it is a fine-tuned model, or does not identify exactly one model.
    """
    if is_finetuned(model_name):
        raise InputError(
            f"{model_name} is a fine-tuned model, with no LM head. `synclm predict` and "
            "`synclm export` accept it; this command needs its pretrained base model."
        )
    path = Path(model_name).expanduser()
    if path.is_file():
        return path
    if not path.is_dir():
        if _HUB_NAME_PATTERN.fullmatch(model_name):
            return model_name
        raise InputError(f"{model_name}: no such model file or directory.")
    for directory in (path, path / "model"):  # the second is in the output of `synclm pretrain`
        if (directory / "config.json").exists():
            return str(directory)
    return _select_checkpoint(path, model_name)


def _select_checkpoint(directory: Path, model_name: str) -> Path:
    checkpoint_paths = sorted(directory.glob("*.pt"))
    for file_name in _PREFERRED_CHECKPOINT_FILES:
        if directory / file_name in checkpoint_paths:
            return directory / file_name
    if not checkpoint_paths:
        raise InputError(
            f"{model_name} holds no model: it has no config.json and no .pt checkpoint."
        )
    if len(checkpoint_paths) > 1:
        raise InputError(
            f"{model_name} holds several checkpoints. Name one, such as {checkpoint_paths[-1]}."
        )
    return checkpoint_paths[0]


def canonicalize_name(model_name: str) -> str:
    """Return `model_name` in a form that does not depend on the working directory."""
    path = Path(model_name).expanduser()
    return str(path.resolve()) if model_name and path.exists() else model_name


def load_model(model_name: str) -> PretrainedModel:
    """Import the MODEL `model_name`, and check its logits against its source library's."""
    location = locate_model(model_name)
    if isinstance(location, Path):
        return fairseq_import.read_model(location)
    return hugging_face.read_model(location)


def load_vocabulary(model_name: str) -> Vocabulary:
    """Import only the tokenizer and the symbols of the MODEL `model_name`."""
    location = locate_model(model_name)
    if isinstance(location, Path):
        return fairseq_import.read_vocabulary(location)
    return hugging_face.read_vocabulary(location)


def export_model(
    model_name: str,
    export_format: str,
    output_directory: Path,
    *,
    overwrite: bool = False,
    card_sections: Sequence[str] = (),
) -> ExportResult:
    """Write a MODEL with its card, then reload the export and check its logits.

    Args:
        model_name: The MODEL to export.
        export_format: "hf" or "fairseq".
        output_directory: The directory to create. It appears only if the check passes.
        overwrite: Allow replacing an earlier export.
        card_sections: Results of `format_section`, to end the card of a training checkpoint.
    """
    if export_format == "hf":
        from synclm_fairseq.modeling.checkpoints.hf_export import write_model
    else:
        from synclm_fairseq.modeling.checkpoints.fairseq_export import write_model

    def write_files(directory: Path) -> float:
        model = load_model(model_name)
        if model.saved_run:
            write_pretrained_card(
                directory,
                model.saved_run,
                card_sections,
                export_format,
                has_lm_head=model.config.has_lm_head,
            )
        else:
            location = Path(locate_model(model_name))
            source_directory = location.parent if location.name == "model.pt" else location
            write_converted_card(directory, model_name, source_directory, export_format)
        return write_model(model, directory)

    logit_difference = write_export(output_directory, overwrite=overwrite, write=write_files)
    return ExportResult(output_directory, export_format, logit_difference)
