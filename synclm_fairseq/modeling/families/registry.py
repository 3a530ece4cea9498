"""The lookup of a family: each module of this package that defines `FAMILY` adds one."""

import importlib
import pkgutil
from functools import cache
from pathlib import Path

from synclm_fairseq.modeling.families.base import Family, FastLayout


@cache
def load_families() -> dict[str, Family]:
    """Return the described families, by `model_type`."""
    families = {}
    for module_info in pkgutil.iter_modules([str(Path(__file__).parent)]):
        module = importlib.import_module(f"{__package__}.{module_info.name}")
        if family := getattr(module, "FAMILY", None):
            families.update(dict.fromkeys(family.model_types, family))
    return families


def get_family(model_type: str) -> Family:
    """Return the description of `model_type`, or the default one."""
    return load_families().get(model_type, Family())


def get_fast_layout(model_type: str) -> FastLayout:
    """Return the names of `model_type`, which must be a family of the fast encoder."""
    layout = get_family(model_type).fast_layout
    assert layout is not None
    return layout
