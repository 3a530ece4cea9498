"""What must be known about a family of encoders, beyond what transformers reports.

In a module's name, `{layer}` is the index of a layer, from 0.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class FastLayout:
    """The names that transformers gives to the parts of a model that has RoBERTa's layer.

    Attributes:
        base_prefix: The attribute of a transformers model that holds its encoder.
        encoder_modules: transformers' module, below `base_prefix`, for each module of
            `SentenceEncoder`. A module that a model's configuration omits is skipped.
        lm_head_modules: The same for `LanguageModelHead`, without `base_prefix`.
        lm_bias_key: The key of the output layer's bias.
        lm_output_module: The output layer, whose weight is tied to the token embeddings.
        sequence_head_modules: The modules of the sequence classifier for `dense` and `out_proj`.
        pooler_activation: The function of `torch.nn.functional` between those two.
        required_config_values: A model with other values runs on the transformers backend.
        fixed_layer_norm_eps: LayerNorm's epsilon, if the configuration does not set it.
        is_roberta: Whether its positions start after the padding index, and fairseq has the model.
    """

    base_prefix: str
    encoder_modules: Mapping[str, str]
    lm_head_modules: Mapping[str, str]
    lm_bias_key: str
    lm_output_module: str
    sequence_head_modules: Mapping[str, str]
    pooler_activation: str
    required_config_values: Mapping[str, Any]
    fixed_layer_norm_eps: float | None = None
    is_roberta: bool = False


@dataclass(frozen=True, kw_only=True)
class Family:
    """A family of encoders. The defaults describe one that has no module in this package.

    Attributes:
        model_types: The values of `model_type` in config.json.
        fast_layout: Its names for the fast encoder. Without them, transformers runs the model.
        attention_module: A layer's self-attention in transformers' base model. Its second result
            must be the attention weights. Without it, the phrase objective is refused.
        attention_arguments: The keyword arguments with which that module returns its weights.
        token_head_module: The module, if any, that the token classifier applies before its linear
            layer. The masked language model must have it under the same name.
    """

    model_types: tuple[str, ...] = ()
    fast_layout: FastLayout | None = None
    attention_module: str = ""
    attention_arguments: Mapping[str, Any] = field(default_factory=dict)
    token_head_module: str = ""
