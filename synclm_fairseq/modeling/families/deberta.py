"""DeBERTa-v2 and DeBERTa-v3, with disentangled relative attention."""

from synclm_fairseq.modeling.families.base import Family

FAMILY = Family(
    model_types=("deberta-v2",),
    attention_module="encoder.layer.{layer}.attention.self",
    attention_arguments={"output_attentions": True},
)
