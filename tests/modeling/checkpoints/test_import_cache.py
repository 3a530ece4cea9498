"""A passed import check is remembered, and only for the files that passed it."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.checkpoints import hf_reference
from synclm_fairseq.modeling.checkpoints.import_cache import CACHE_VARIABLE
from synclm_fairseq.modeling.checkpoints.loading import load_model
from tests.modeling.checkpoints.model_files import copy_with_config


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def loaded_names(monkeypatch):
    """The names of the classes that transformers has loaded, other than the tokenizer."""
    names = []
    load_pretrained = hf_reference.load_pretrained

    def record_load(auto_class, *arguments, **options):
        names.append(auto_class.__name__)
        return load_pretrained(auto_class, *arguments, **options)

    monkeypatch.setattr(hf_reference, "load_pretrained", record_load)
    return names


def test_load_model_checks_again_only_after_change(
    roberta, cache_directory, loaded_names, tmp_path
):
    first_model = load_model(str(roberta))
    assert loaded_names == ["AutoConfig", "AutoModelForMaskedLM"]
    loaded_names.clear()
    directory = shutil.copytree(roberta, tmp_path / "copy")
    second_model = load_model(str(directory))
    assert not loaded_names
    assert second_model.to_metadata()["architecture"] == first_model.to_metadata()["architecture"]
    assert second_model.vocabulary == first_model.vocabulary
    torch.testing.assert_close(second_model.weights, first_model.weights, atol=0, rtol=0)

    weights = load_file(roberta / "model.safetensors")
    save_file(
        weights | {"lm_head.bias": weights["lm_head.bias"] / 0}, directory / "model.safetensors"
    )
    for _ in range(2):  # a failed check is not remembered
        with pytest.raises(InputError, match="logits differ"):
            load_model(str(directory))
    other_directory = copy_with_config(roberta, tmp_path / "other", layer_norm_eps=0.01)
    assert load_model(str(other_directory)).config.layer_norm_eps == 0.01


def test_load_model_ignores_damaged_or_unwritable_cache(roberta, model, cache_directory):
    load_model(str(roberta))
    for path in cache_directory.glob("models/*.json"):
        path.write_text("{")
    assert load_model(str(roberta)).config == model.config
    shutil.rmtree(cache_directory)
    cache_directory.touch()
    assert load_model(str(roberta)).config == model.config
