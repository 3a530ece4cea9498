"""Locating Stanza's models for a language and a package."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from synclm_fairseq.errors import InputError
from synclm_fairseq.preprocessing.options import ParseOptions
from synclm_fairseq.preprocessing.stanza.model_store import ModelId, ModelStore

_PROCESSORS = ("tokenize", "mwt", "pos", "lemma", "depparse", "constituency")
_REQUIRED_PROCESSORS = ("tokenize", "pos", "depparse")
_SHARED_MODEL_TYPES = ("pretrain", "forward_charlm", "backward_charlm")  # processors depend on them


class StanzaDescription(TypedDict):
    """The identity of a set of Stanza models. Equal descriptions give equal parses.

    Manifests and results store it and cache keys hash it, so its keys and their order are fixed.

    Attributes:
        stanza: Stanza's version.
        lang: The language code.
        models: The MD5 checksum of each model file by `TYPE/NAME`, sorted by that key.
    """

    stanza: str
    lang: str
    models: dict[str, str]


@dataclass(frozen=True)
class StanzaModels:
    """A set of Stanza models that are on disk.

    Attributes:
        pipeline_arguments: The keyword arguments with which `stanza.Pipeline` loads them.
        description: Their identity.
    """

    pipeline_arguments: dict[str, Any]
    description: StanzaDescription


class _ModelSelection(NamedTuple):
    pipeline_arguments: dict[str, Any]
    paths: list[Path]


def resolve_stanza_models(options: ParseOptions) -> StanzaModels:
    """Locate or download the models for the language, package and directory in `options`.

    Raises:
        InputError: If a download fails, or a required processor has no model.
    """
    import stanza
    from stanza.resources import common

    common.logger.setLevel("ERROR")
    model_directory = Path(options.stanza_dir or common.DEFAULT_MODEL_DIR).expanduser().absolute()
    package = options.stanza_package.lower()
    store = ModelStore(model_directory, options.lang.lower(), package)
    if store.language in store.resources:
        selection = _select_listed_models(store)
    else:
        selection = _select_custom_models(model_directory / store.language, package)

    processors = selection.pipeline_arguments["processors"]
    for processor in _REQUIRED_PROCESSORS:
        if processor not in processors:
            raise InputError(
                f"Stanza has no {processor} model for --lang {store.language} with "
                f"--stanza-package {package}, according to {store.resources_path}. Check both "
                "names, and --stanza-dir."
            )
    processors.setdefault("lemma", "identity")
    checksums = {
        f"{path.parent.name}/{path.stem}": store.compute_md5(path) for path in selection.paths
    }
    return StanzaModels(
        pipeline_arguments={
            "lang": store.language,
            "dir": str(model_directory),
            "package": None,
            "download_method": None,
            **selection.pipeline_arguments,
        },
        description=StanzaDescription(
            stanza=stanza.__version__, lang=store.language, models=dict(sorted(checksums.items()))
        ),
    )


def _list_package_models(store: ModelStore) -> tuple[dict[str, str], list[ModelId]]:
    """Return each processor's model name, and the models that they load, by `store`'s list."""
    from stanza.resources import common

    resources = store.resources
    language = store.language
    available_processors = common.maintain_processor_list(resources, language, store.package, None)
    processor_list = common.add_dependencies(
        resources,
        language,
        [[name, specs] for name, specs in available_processors if name in _PROCESSORS],
    )
    model_ids = [
        ModelId(model_type, name)
        for model_type, name in common.flatten_processor_list(processor_list)
        if name in resources[language].get(model_type, {})
    ]
    return {name: specs[0].package for name, specs in processor_list}, model_ids


def _select_listed_models(store: ModelStore) -> _ModelSelection:
    """Select the models of `store`'s package, and download each that is missing or corrupt."""
    processors, model_ids = _list_package_models(store)
    if store.find_invalid_models(model_ids):
        # Stanza republishes models under the same names, so the stored checksums may be outdated.
        store.refresh_resources()
        processors, model_ids = _list_package_models(store)
        store.download_models(model_ids)
    pipeline_arguments: dict[str, Any] = {"processors": processors}
    if any(map(_uses_transformer, processors.values())):
        # With downloads disabled, Stanza would not fetch the transformer.
        pipeline_arguments["download_method"] = "reuse_resources"
    return _ModelSelection(pipeline_arguments, list(map(store.get_path, model_ids)))


def _uses_transformer(model_name: str) -> bool:
    """Return whether `model_name` ends with a transformer's name, like combined_electra-large."""
    from stanza.resources.default_packages import known_nicknames

    return any(model_name.endswith(f"_{nickname}") for nickname in known_nicknames())


def _select_custom_models(language_directory: Path, package: str) -> _ModelSelection:
    """Select models that Stanza's index does not list, at `language_directory`/TYPE/NAME.pt."""
    path_by_type = {}
    for model_type in (*_PROCESSORS, *_SHARED_MODEL_TYPES):
        paths = sorted((language_directory / model_type).glob("*.pt"))
        paths = [path for path in paths if path.stem == package] or paths
        if len(paths) > 1:
            raise InputError(f"{paths[0].parent} has several models. Give --stanza-package.")
        if paths:
            path_by_type[model_type] = paths[0]

    processors = [name for name in _PROCESSORS if name in path_by_type]
    pipeline_arguments: dict[str, Any] = {
        "processors": dict.fromkeys(processors, "default"),
        "allow_unknown_language": True,
        "lemma_use_identity": "lemma" not in processors,
    }
    for processor in processors:
        pipeline_arguments[f"{processor}_model_path"] = str(path_by_type[processor])
        for model_type in _SHARED_MODEL_TYPES:
            if model_type in path_by_type:
                pipeline_arguments[f"{processor}_{model_type}_path"] = str(path_by_type[model_type])
    return _ModelSelection(pipeline_arguments, list(path_by_type.values()))
