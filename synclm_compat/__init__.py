"""Compatibility patches for fairseq, Hydra and Stanza on Python 3.15 and torch 2.16.

fairseq's commands fail before they read `--user-dir`, so Python calls `install_patches` at startup
from the `.start` file (PEP 829) that setup.py writes. Each patch does nothing where the feature
that it replaces exists, or where our user-dir is not used.

This package imports `synclm_fairseq` only when fairseq is given that user-dir.
Every process in the environment imports this module, so its other imports are function-local.
"""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType, UnionType

TYPE_CHECKING = False  # Importing `typing` would slow down the start of every process.
if TYPE_CHECKING:
    from typing import Any

_PACKAGE_NAME = "synclm_fairseq"


def _restore_dataclasses_missing_type() -> None:
    """Define `dataclasses._MISSING_TYPE`, which fairseq imports and Python 3.15 removed."""
    import dataclasses

    vars(dataclasses).setdefault("_MISSING_TYPE", type(dataclasses.MISSING))


def _restore_jit_script() -> None:
    """Define `torch.jit.script`, which fairseq calls at import time, as the identity function."""
    import torch

    def return_uncompiled(function_or_module: object, *args: object, **kwargs: object) -> object:
        return function_or_module

    vars(torch.jit).setdefault("script", return_uncompiled)


def _patch_torch_load() -> None:
    from synclm_compat.legacy_serialization import enable_legacy_loading

    enable_legacy_loading()


def _patch_optional_types(dataclass_utils: ModuleType) -> None:
    """Unwrap `T | None`: fairseq detects optional fields by the repr `typing.Optional[T]`."""
    import typing

    if vars(typing)["Union"] is not UnionType:
        return
    original_function = dataclass_utils.interpret_dc_type

    def interpret_dc_type(field_type: object) -> object:
        if str(field_type).endswith(" | None"):
            return typing.get_args(field_type)[0]
        return original_function(field_type)

    vars(dataclass_utils)["interpret_dc_type"] = interpret_dc_type


def _patch_help_validation(hydra_utils: ModuleType) -> None:
    """Disable argparse's help validation for Hydra, whose `--shell-completion` help is no str."""
    import argparse

    if not hasattr(argparse.ArgumentParser, "_check_help"):
        return
    from unittest.mock import patch

    disable_validation = patch("argparse.ArgumentParser._check_help", lambda *_: None)
    vars(hydra_utils)["get_args_parser"] = disable_validation(hydra_utils.get_args_parser)


def _names_our_user_dir(config: object) -> bool:
    import os

    user_dir = str(getattr(config, "user_dir", None))
    return os.path.basename(os.path.normpath(user_dir)) == _PACKAGE_NAME


def _patch_user_dir_import(fairseq_utils: ModuleType) -> None:
    """Register our tasks even if the package is already imported, when fairseq would skip it.

    The bare name is also resolved by Python's import, which finds an editable install too.
    """
    import importlib
    import os

    original_function = fairseq_utils.import_user_module

    def import_user_module(config: object) -> None:
        is_bare_name = getattr(config, "user_dir", None) == _PACKAGE_NAME
        if not is_bare_name or os.path.exists(os.path.join(_PACKAGE_NAME, "__init__.py")):
            original_function(config)
        if _names_our_user_dir(config):
            importlib.import_module(f"{_PACKAGE_NAME}.tasks")

    vars(fairseq_utils)["import_user_module"] = import_user_module


def _patch_hydra_main(hydra_train: ModuleType) -> None:
    """Import our user-dir before the configuration is completed, as fairseq-train does."""
    from fairseq import utils
    from hydra.utils import to_absolute_path

    original_function = hydra_train._hydra_main

    def run_hydra_main(fairseq_config: "Any", **kwargs: object) -> object:
        common_config = fairseq_config.common
        if _names_our_user_dir(common_config):
            if common_config.user_dir != _PACKAGE_NAME:  # Hydra has changed the working directory.
                common_config.user_dir = to_absolute_path(common_config.user_dir)
            utils.import_user_module(common_config)
        return original_function(fairseq_config, **kwargs)

    vars(hydra_train)["_hydra_main"] = run_hydra_main


_PRE_IMPORT_PATCHES: dict[str, Sequence[Callable[[], None]]] = {
    "fairseq": (_restore_dataclasses_missing_type, _restore_jit_script, _patch_torch_load),
    "stanza": (_patch_torch_load,),
}
_POST_IMPORT_PATCHES: dict[str, Sequence[Callable[[ModuleType], None]]] = {
    "fairseq.dataclass.utils": (_patch_optional_types,),
    "fairseq.utils": (_patch_user_dir_import,),
    "fairseq_cli.hydra_train": (_patch_hydra_main,),
    "hydra._internal.utils": (_patch_help_validation,),
}
# Imports that a module of fairseq defers to their first use (PEP 810). Few tasks need them, and
# they take half of fairseq's import time.
_LAZY_IMPORTS = {
    "fairseq.criterions.sentence_prediction": ("scipy.stats", "sklearn.metrics"),
    "fairseq.scoring.tokenizer": ("sacrebleu",),
    "fairseq.tasks.audio_classification": ("sklearn",),
}
_PATCHED_MODULE_NAMES = (*_PRE_IMPORT_PATCHES, *_POST_IMPORT_PATCHES, *_LAZY_IMPORTS)


def _apply_patches(module: ModuleType, execute_module: Callable[[ModuleType], None]) -> None:
    for pre_import_patch in _PRE_IMPORT_PATCHES.get(module.__name__, ()):
        pre_import_patch()
    if module.__name__ in _LAZY_IMPORTS:
        vars(module)["__lazy_modules__"] = _LAZY_IMPORTS[module.__name__]
    execute_module(module)
    for post_import_patch in _POST_IMPORT_PATCHES.get(module.__name__, ()):
        post_import_patch(module)


class _PatchFinder:
    """Meta path finder that wraps the loader of each module in `_PATCHED_MODULE_NAMES`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _PATCHED_MODULE_NAMES:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                break
        else:
            return None
        if spec.loader:
            execute_module = spec.loader.exec_module
            vars(spec.loader)["exec_module"] = lambda module: _apply_patches(module, execute_module)
        return spec


_PATCH_FINDER = _PatchFinder()


def install_patches() -> None:
    """Patch fairseq, Hydra and Stanza when they are imported, or now if they already are.

    The call is idempotent and imports none of these libraries.
    """
    if _PATCH_FINDER in sys.meta_path:
        return
    sys.meta_path.insert(0, _PATCH_FINDER)
    for name in _PATCHED_MODULE_NAMES:
        if module := sys.modules.get(name):
            _apply_patches(module, execute_module=lambda _: None)
