"""ELECTRA. Its generator has an MLM head, and its discriminator has none."""

from dataclasses import replace

from synclm_fairseq.modeling.families import bert
from synclm_fairseq.modeling.families.base import Family

FAMILY = Family(
    model_types=("electra",),
    fast_layout=replace(
        bert.LAYOUT,
        base_prefix="electra",
        encoder_modules={**bert.LAYOUT.encoder_modules, "project_embeddings": "embeddings_project"},
        lm_head_modules={
            "dense": "generator_predictions.dense",
            "layer_norm": "generator_predictions.LayerNorm",
        },
        lm_bias_key="generator_lm_head.bias",
        lm_output_module="generator_lm_head",
        sequence_head_modules={"dense": "classifier.dense", "out_proj": "classifier.out_proj"},
        pooler_activation="gelu",
    ),
    attention_module=bert.ATTENTION_MODULE,
)
