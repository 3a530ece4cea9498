"""BERT. Its sequence classifier starts from the pretrained pooler."""

from synclm_fairseq.modeling.families.base import Family, FastLayout

LAYOUT = FastLayout(
    base_prefix="bert",
    encoder_modules={
        "embed_tokens": "embeddings.word_embeddings",
        "embed_positions": "embeddings.position_embeddings",
        "embed_token_types": "embeddings.token_type_embeddings",
        "layernorm_embedding": "embeddings.LayerNorm",
        "layers.{layer}.self_attn.q_proj": "encoder.layer.{layer}.attention.self.query",
        "layers.{layer}.self_attn.k_proj": "encoder.layer.{layer}.attention.self.key",
        "layers.{layer}.self_attn.v_proj": "encoder.layer.{layer}.attention.self.value",
        "layers.{layer}.self_attn.out_proj": "encoder.layer.{layer}.attention.output.dense",
        "layers.{layer}.self_attn_layer_norm": "encoder.layer.{layer}.attention.output.LayerNorm",
        "layers.{layer}.fc1": "encoder.layer.{layer}.intermediate.dense",
        "layers.{layer}.fc2": "encoder.layer.{layer}.output.dense",
        "layers.{layer}.final_layer_norm": "encoder.layer.{layer}.output.LayerNorm",
    },
    lm_head_modules={
        "dense": "cls.predictions.transform.dense",
        "layer_norm": "cls.predictions.transform.LayerNorm",
    },
    lm_bias_key="cls.predictions.bias",
    lm_output_module="cls.predictions.decoder",
    sequence_head_modules={"dense": "bert.pooler.dense", "out_proj": "classifier"},
    pooler_activation="tanh",
    required_config_values={"hidden_act": "gelu", "tie_word_embeddings": True},
)
ATTENTION_MODULE = "encoder.layer.{layer}.attention.self"
FAMILY = Family(model_types=("bert",), fast_layout=LAYOUT, attention_module=ATTENTION_MODULE)
