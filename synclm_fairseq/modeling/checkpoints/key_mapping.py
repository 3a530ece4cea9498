"""The correspondence between the fast encoder's and transformers' state-dict keys."""

from collections.abc import Mapping

from synclm_fairseq.modeling.encoder.classifier import ENCODER_KEY_PREFIX
from synclm_fairseq.modeling.encoder.config import EncoderConfig
from synclm_fairseq.modeling.families.registry import get_fast_layout

LM_HEAD_KEY_PREFIX = "lm_head."


def map_parameter_keys(module_names: Mapping[str, str]) -> dict[str, str]:
    """Extend the mapping `module_names` to the modules' parameters. An embedding has no bias."""
    key_mapping = {}
    for module_name, hf_module_name in module_names.items():
        is_embedding = module_name.startswith(f"{ENCODER_KEY_PREFIX}embed_")
        for parameter_name in ("weight",) if is_embedding else ("weight", "bias"):
            key_mapping[f"{module_name}.{parameter_name}"] = f"{hf_module_name}.{parameter_name}"
    return key_mapping


def build_key_mapping(config: EncoderConfig) -> dict[str, str]:
    """Map each key of the fast encoder `config` to its key in transformers."""
    layout = get_fast_layout(config.model_type)
    is_present = {
        "embed_token_types": config.num_token_types > 0,
        "project_embeddings": config.embedding_size > 0,
    }
    module_names = {
        ENCODER_KEY_PREFIX + name.format(layer=layer): (
            f"{layout.base_prefix}.{hf_name.format(layer=layer)}"
        )
        for layer in range(config.num_layers)
        for name, hf_name in layout.encoder_modules.items()
        if is_present.get(name, True)
    }
    if not config.has_lm_head:
        return map_parameter_keys(module_names)
    for name, hf_name in layout.lm_head_modules.items():
        module_names[LM_HEAD_KEY_PREFIX + name] = hf_name
    return map_parameter_keys(module_names) | {f"{LM_HEAD_KEY_PREFIX}bias": layout.lm_bias_key}
