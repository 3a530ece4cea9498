"""The model card of an export. It contains no path, since an export is often published."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from tabulate import tabulate

from synclm_fairseq import __version__
from synclm_fairseq.console import escape_markdown
from synclm_fairseq.files import write_text
from synclm_fairseq.modeling.checkpoints.display_names import shorten_model_names
from synclm_fairseq.modeling.checkpoints.export import CHECKSUMS_FILE
from synclm_fairseq.modeling.checkpoints.run_record import RunRecord, SavedRun

CARD_FILE = "README.md"
_TAGS_LINE = "tags: [synclm]"  # also identifies a card that this package wrote
_WEIGHT_FLAG_SUFFIX = "-weight"
_LIBRARY_NAMES = {"hf": "transformers", "fairseq": "fairseq"}  # by export format
_LIBRARY_LINE_PATTERN = re.compile(rb"^library_name: [^\r\n]*", re.MULTILINE)
# The objectives that read a setting, by the prefix of its name. Other settings always apply.
_OBJECTIVES_BY_SETTING = {
    "--arc-": {"arc"},
    "--corrupt": {"detection"},
    "--detection-": {"detection"},
    "--edits": {"detection"},
    "--layer": {"phrase", "tree", "head", "distance"},
    "--max-subtree": {"tree"},
    "--min-subtree": {"tree"},
    "--negatives": {"phrase", "tree"},
    "--phrase-": {"phrase"},
    "--temperature": {"phrase", "tree", "arc"},
    "--tree-": {"tree"},
}
# Version 0.3.0 stored a count that includes the `</s>` between the lines of a block.
_CORPUS_LABELS = {"tokens": "tokens with line separators"}

type TableRows = Sequence[Sequence[object]]


def _format_cell(value: object) -> str:
    text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    return escape_markdown(text)


def format_section(title: str, header: Sequence[str], rows: TableRows) -> str:
    """Return a Markdown section `title` that holds a table of `header` and `rows`."""
    cells = [[_format_cell(value) for value in row] for row in (header, *rows)]
    return f"\n## {title}\n\n{tabulate(cells, 'firstrow', 'pipe', disable_numparse=True)}\n"


def _format_library_line(export_format: str) -> str:
    return f"library_name: {_LIBRARY_NAMES[export_format]}"


def write_card(
    directory: Path,
    base_model_name: str,
    operation: str,
    sections: Sequence[str] = (),
    export_format: str = "hf",
) -> None:
    """Write a model card.

    Args:
        directory: The export's directory.
        base_model_name: A Hugging Face name, a description, or a path. A path is shortened to
            its last components.
        operation: What was done to the base model, such as "converted".
        sections: Results of `format_section`.
        export_format: "hf" or "fairseq".
    """
    path = os.path.expanduser(base_model_name)
    is_local = os.path.isabs(path) or os.path.exists(path)
    display_name = shorten_model_names([path])[0] if is_local else base_model_name
    is_hub_name = not is_local and " " not in display_name
    base_model_line = f"base_model: {json.dumps(display_name)}\n" if is_hub_name else ""
    front_matter = (
        f"---\n{base_model_line}{_format_library_line(export_format)}\n{_TAGS_LINE}\n---\n"
    )
    summary = (
        f"{escape_markdown(display_name)}, {operation} with synclm_fairseq {__version__}. "
        "It has the same architecture, and needs no parser. "
        "The base model's licence and limits apply, and those of the data."
    )
    body = "".join(sections)
    write_text(directory / CARD_FILE, f"{front_matter}\n# Model card\n\n{summary}\n{body}")


def write_converted_card(
    directory: Path, model_name: str, source_directory: Path, export_format: str
) -> None:
    """Write to `directory` the card of `model_name`, which is only converted to `export_format`.

    If `source_directory` is an earlier export, its card still applies and is copied.
    """
    source_card = source_directory / CARD_FILE
    card = source_card.read_bytes() if source_card.is_file() else b""
    if card and (_TAGS_LINE.encode() in card or (source_directory / CHECKSUMS_FILE).exists()):
        library_line = _format_library_line(export_format).encode()
        (directory / CARD_FILE).write_bytes(_LIBRARY_LINE_PATTERN.sub(library_line, card, count=1))
    else:
        write_card(directory, model_name, "converted", export_format=export_format)


def _get_objective_weights(record: RunRecord) -> dict[str, object]:
    """Return the weight of each objective that `record` enables, by its name."""
    return {
        flag.removeprefix("--").removesuffix(_WEIGHT_FLAG_SUFFIX): weight
        for flag, weight in record.settings.items()
        if flag.endswith(_WEIGHT_FLAG_SUFFIX) and weight
    }


def _is_setting_used(name: str, value: object, objective_weights: Mapping[str, object]) -> bool:
    if value in ("", None) or (name.endswith(_WEIGHT_FLAG_SUFFIX) and not value):
        return False
    for prefix, objective_names in _OBJECTIVES_BY_SETTING.items():
        if name.startswith(prefix):
            return not objective_names.isdisjoint(objective_weights)
    return True


def write_pretrained_card(
    directory: Path,
    saved_run: SavedRun,
    extra_sections: Sequence[str] = (),
    export_format: str = "hf",
    *,
    has_lm_head: bool = True,
) -> None:
    """Write a card with the objectives, data, settings and scores of a pre-training run.

    Args:
        directory: The export's directory.
        saved_run: The run.
        extra_sections: Results of `format_section`, which replace the trainer's validation scores.
            Those are on other masks, so they would contradict the scores of `synclm pretrain`.
        export_format: "hf" or "fairseq".
        has_lm_head: Whether the model was also trained with MLM.
    """
    record = saved_run.record
    objective_weights = _get_objective_weights(record)
    objective_rows = list(objective_weights.items())
    if has_lm_head:
        objective_rows.insert(0, ("masked language modelling", 1))
    data_rows = [
        (_CORPUS_LABELS.get(key, key), text) for key, text in record.corpus_summary.items()
    ]
    data_rows.append(("checksum", record.data_checksum))
    settings = {**record.settings, **record.hyperparameters, "updates": saved_run.update_count}
    setting_rows = [
        (name, value)
        for name, value in settings.items()
        if _is_setting_used(name, value, objective_weights)
    ]
    sections = [
        format_section("Objectives", ["Objective", "Weight"], objective_rows),
        format_section("Training data", ["Property", "Value"], data_rows),
        format_section("Settings", ["Setting", "Value"], setting_rows),
    ]
    scores = dict(record.validation_scores)
    if scores and not extra_sections:
        title = f"Validation at update {scores.pop('num_updates'):.0f}"
        sections.append(format_section(title, ["Score", "Value"], list(scores.items())))
    sections += extra_sections
    write_card(directory, record.initial_model_name, "further pre-trained", sections, export_format)
