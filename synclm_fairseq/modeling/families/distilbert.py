"""DistilBERT, which is BERT without token types, under other names."""

from synclm_fairseq.modeling.families.base import Family, FastLayout

FAMILY = Family(
    model_types=("distilbert",),
    fast_layout=FastLayout(
        base_prefix="distilbert",
        encoder_modules={
            "embed_tokens": "embeddings.word_embeddings",
            "embed_positions": "embeddings.position_embeddings",
            "layernorm_embedding": "embeddings.LayerNorm",
            "layers.{layer}.self_attn.q_proj": "transformer.layer.{layer}.attention.q_lin",
            "layers.{layer}.self_attn.k_proj": "transformer.layer.{layer}.attention.k_lin",
            "layers.{layer}.self_attn.v_proj": "transformer.layer.{layer}.attention.v_lin",
            "layers.{layer}.self_attn.out_proj": "transformer.layer.{layer}.attention.out_lin",
            "layers.{layer}.self_attn_layer_norm": "transformer.layer.{layer}.sa_layer_norm",
            "layers.{layer}.fc1": "transformer.layer.{layer}.ffn.lin1",
            "layers.{layer}.fc2": "transformer.layer.{layer}.ffn.lin2",
            "layers.{layer}.final_layer_norm": "transformer.layer.{layer}.output_layer_norm",
        },
        lm_head_modules={"dense": "vocab_transform", "layer_norm": "vocab_layer_norm"},
        lm_bias_key="vocab_projector.bias",
        lm_output_module="vocab_projector",
        sequence_head_modules={"dense": "pre_classifier", "out_proj": "classifier"},
        pooler_activation="relu",
        required_config_values={"activation": "gelu", "tie_word_embeddings": True},
        fixed_layer_norm_eps=1e-12,
    ),
    attention_module="transformer.layer.{layer}.attention",
)
