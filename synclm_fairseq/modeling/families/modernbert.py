"""ModernBERT, with rotary positions and sliding-window attention."""

from synclm_fairseq.modeling.families.base import Family

FAMILY = Family(
    model_types=("modernbert",), attention_module="layers.{layer}.attn", token_head_module="head"
)
