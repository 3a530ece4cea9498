"""The names of local models in cards, reports and plots, all of which are often published."""

import os
from collections.abc import Sequence
from pathlib import Path

from synclm_fairseq.console import strip_control_characters
from synclm_fairseq.files import OUTPUT_MARKER


def shorten_model_names(names: Sequence[str]) -> list[str]:
    """Shorten `names` to the fewest trailing path components that keep them distinct.

    A name that ends in `model` also keeps its parent if that is a run of `synclm pretrain`, which
    always exports under that name. Any other parent may be private, as a user name is, and the
    home directory is shown as `~`.
    """
    split_names = [_split_model_name(name) for name in names]
    min_counts = [2 if _is_run_export(Path(name)) else 1 for name in names]
    for component_count in range(1, max(map(len, split_names)) + 1):
        short_names = [
            strip_control_characters("/".join(components[-max(component_count, min_count) :]))
            for components, min_count in zip(split_names, min_counts, strict=True)
        ]
        if len(set(short_names)) == len(set(split_names)):
            break
    return short_names


def _split_model_name(name: str) -> tuple[str, ...]:
    path = Path(name)
    home_directory = os.path.realpath(os.path.expanduser("~"))
    if path.is_relative_to(home_directory):
        return ("~", *path.relative_to(home_directory).parts)
    return path.parts or (name,)


def _is_run_export(path: Path) -> bool:
    return path.name == "model" and os.path.exists(path.with_name(OUTPUT_MARKER))
