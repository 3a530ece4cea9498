"""Variants of model directories, and logit comparisons, for the import and export tests."""

import json
import shutil
import sys
from argparse import Namespace
from dataclasses import replace

import torch
import transformers

from synclm_fairseq.modeling.checkpoints.hf_config import convert_config
from synclm_fairseq.modeling.checkpoints.parity import compute_parity_bound


def copy_with_config(source_directory, target_directory, **config_values):
    """Copy a Hugging Face directory, and override `config_values` in its config.json."""
    shutil.copytree(source_directory, target_directory)
    config_path = target_directory / "config.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | config_values))
    return target_directory


def assert_logit_parity(actual_logits, expected_logits, config):
    """Assert that the logits of an encoder with the sizes `config` differ by rounding only."""
    bound = compute_parity_bound(expected_logits, config)
    torch.testing.assert_close(actual_logits, expected_logits, atol=bound, rtol=0)


def assert_same_logits(
    actual_directory, expected_directory, text="The<mask> sat on the old table."
):
    """Compare two Hugging Face directories on `text`, each with its tokenizer."""
    logits = []
    for directory in (actual_directory, expected_directory):
        tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
        hf_model = transformers.AutoModelForMaskedLM.from_pretrained(directory)
        with torch.no_grad():
            logits.append(hf_model(**tokenizer(text, return_tensors="pt")).logits)
    assert_logit_parity(*logits, convert_config(hf_model.config))


def perturb_one_bias(model):
    """Return `model` with 0.01 added to one element of one bias in its middle layer."""
    key = f"sentence_encoder.layers.{model.config.num_layers // 2}.fc2.bias"
    bias = model.weights[key].clone()
    bias[0] += 0.01
    return replace(model, weights=model.weights | {key: bias})


def swap_layer_norm_biases(model):
    """Return `model` with the biases of its first layer's two LayerNorms exchanged."""
    first_key = "sentence_encoder.layers.0.self_attn_layer_norm.bias"
    second_key = "sentence_encoder.layers.0.final_layer_norm.bias"
    swapped = {first_key: model.weights[second_key], second_key: model.weights[first_key]}
    return replace(model, weights=model.weights | swapped)


class AverageMeter:
    """Pickles under the name of the meter class in old fairseq checkpoints."""

    __module__ = "fairseq.meters"


def write_legacy_directory(export_directory, target_directory, monkeypatch=None, **model_args):
    """Convert a fairseq export to the layout of fairseq's roberta.base of 2019.

    That layout has the old keys, a Namespace of arguments and torch's pre-1.6 file format.

    Args:
        export_directory: The result of `synclm export --to fairseq`.
        target_directory: The directory to create.
        monkeypatch: If given, the checkpoint also holds a pickled training meter.
        model_args: Overrides of the stored arguments.
    """
    state_dict = torch.load(export_directory / "model.pt", weights_only=True)["model"]
    weights = {}
    for key, tensor in state_dict.items():
        if "version" not in key:
            legacy_key = key.replace("encoder.", "decoder.", 1)
            weights[legacy_key.replace("layernorm_embedding", "emb_layer_norm")] = tensor
    for query_key in [key for key in weights if "q_proj" in key]:
        projections = [weights.pop(query_key.replace("q_proj", f"{name}_proj")) for name in "qkv"]
        weights[query_key.replace("q_proj.", "in_proj_")] = torch.cat(projections)

    default_args = {"arch": "roberta_base", "encoder_attention_heads": 4, "max_positions": 128}
    checkpoint = {"args": Namespace(**default_args | model_args), "model": weights}
    if monkeypatch:
        import fairseq  # noqa: F401  registers the module alias `fairseq.meters`

        monkeypatch.setattr(sys.modules["fairseq.meters"], "AverageMeter", AverageMeter)
        checkpoint["extra_state"] = {"train_meters": {"train_loss": AverageMeter()}}
    shutil.copytree(export_directory, target_directory)
    torch.save(checkpoint, target_directory / "model.pt", _use_new_zipfile_serialization=False)
    return target_directory
