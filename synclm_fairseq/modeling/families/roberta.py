"""RoBERTa, XLM-R and CamemBERT, which differ only in their tokenizers."""

from dataclasses import replace

from synclm_fairseq.modeling.families import bert
from synclm_fairseq.modeling.families.base import Family
from synclm_fairseq.syntax.symbols import PAD

FAMILY = Family(
    model_types=("roberta", "xlm-roberta", "camembert"),
    fast_layout=replace(
        bert.LAYOUT,
        base_prefix="roberta",
        lm_head_modules={"dense": "lm_head.dense", "layer_norm": "lm_head.layer_norm"},
        lm_bias_key="lm_head.bias",
        lm_output_module="lm_head.decoder",
        sequence_head_modules={"dense": "classifier.dense", "out_proj": "classifier.out_proj"},
        required_config_values={**bert.LAYOUT.required_config_values, "pad_token_id": PAD},
        is_roberta=True,
    ),
    attention_module=bert.ATTENTION_MODULE,
)
