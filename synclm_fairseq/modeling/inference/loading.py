"""Loads a MODEL with the fastest backend that supports it."""

import json
from pathlib import Path

from synclm_fairseq import hardware
from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.checkpoints.hugging_face import find_model_directory
from synclm_fairseq.modeling.checkpoints.loading import canonicalize_name, load_model, locate_model
from synclm_fairseq.modeling.families.registry import get_fast_layout
from synclm_fairseq.modeling.inference.base import InferenceModel
from synclm_fairseq.modeling.inference.roberta_backend import RobertaBackend
from synclm_fairseq.options import DeviceOptions


def _is_masked_roberta(name_or_path: str) -> bool:
    """Return whether config.json names a RoBERTa or XLM-R with an LM head, without transformers.

    Other families stay with transformers, whose state dict gives the checksum in stored results.
    """
    try:
        hf_config = json.loads((find_model_directory(name_or_path) / "config.json").read_bytes())
    except ValueError:  # transformers will report it
        return False
    if hf_config.get("model_type") not in ("roberta", "xlm-roberta") or hf_config.get("is_decoder"):
        return False
    required_values = get_fast_layout(hf_config["model_type"]).required_config_values
    return all(
        hf_config.get(name, value) == value for name, value in required_values.items()
    ) and all(name.endswith("ForMaskedLM") for name in hf_config.get("architectures") or ())


def load_inference_model(
    name: str, options: DeviceOptions, *, with_head: bool = False
) -> InferenceModel:
    """Load a frozen model.

    Args:
        name: A Hugging Face name or directory, or a fairseq checkpoint or directory.
        options: The device and the compute dtype.
        with_head: Load the language-model head, which `compute_logits` needs.
    """
    device, dtype = hardware.resolve_device_and_dtype(options.precision, cpu=options.cpu)
    if device.type == "cpu":
        hardware.tune_cpu_allocator()
    location = locate_model(name)
    if isinstance(location, Path) or _is_masked_roberta(location):
        model = load_model(name)
        if with_head and not model.config.has_lm_head:
            raise InputError(f"{name} has no MLM head, so it gives no probabilities of tokens.")
        if not model.config.uses_transformers:
            return RobertaBackend(canonicalize_name(name), model, device, dtype)

    from synclm_fairseq.modeling.checkpoints.hf_export import open_hf_location
    from synclm_fairseq.modeling.inference.transformers_backend import load_transformers_backend

    with open_hf_location(name) as hf_location:
        return load_transformers_backend(
            canonicalize_name(name), hf_location, device, dtype, with_head=with_head
        )
