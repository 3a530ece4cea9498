"""A transformers model behind the encoder interface. Its weights keep their order and names."""

from collections.abc import Collection, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.encoder.config import EncoderConfig, RuntimeConfig
from synclm_fairseq.modeling.encoder.interface import LayerOutput, PretrainedEncoder
from synclm_fairseq.modeling.encoder.packing import Packing
from synclm_fairseq.modeling.families.registry import get_family
from synclm_fairseq.modeling.transformers_encoder.attention import AttentionRecorder
from synclm_fairseq.modeling.transformers_encoder.construction import (
    build_hf_config,
    build_hf_model,
    create_autocast,
)
from synclm_fairseq.modeling.transformers_encoder.padding import PaddedBatches
from synclm_fairseq.syntax.symbols import PAD


class HeadlessModel(nn.ModuleDict):
    """The transformers `base_model` without its pooler, under the keys that a task model has."""

    def __init__(self, base_model: Any) -> None:
        if getattr(base_model, "pooler", None) is not None:
            base_model.pooler = None  # it would get no gradient, which DDP does not allow
        super().__init__({base_model.base_model_prefix: base_model})

    @property
    def base_model(self) -> Any:
        """The encoder."""
        return next(iter(self.values()))


class TransformersEncoder(PretrainedEncoder):
    """Runs a transformers model on packed blocks.

    Args:
        config: The description of the model.
        hf_model: A masked language model, or if `config` has no LM head any model that has a
            `base_model`. Checkpoints store this attribute's name.
        dtype: The compute dtype of the matmuls.
    """

    source_ids: Tensor

    def __init__(self, config: EncoderConfig, hf_model: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.config = config
        self.hf_model = hf_model
        self._dtype = dtype
        self._family = get_family(config.model_type)
        self._output_class: Any = None
        device = next(hf_model.parameters()).device
        self.register_buffer("source_ids", config.build_source_ids().to(device), persistent=False)

    @classmethod
    def from_weights(
        cls,
        config: EncoderConfig,
        weights: Mapping[str, Tensor] | None,
        runtime_config: RuntimeConfig,
    ) -> "TransformersEncoder":
        """Build the model `config` from `weights`, or with None from placeholders.

        Raises:
            InputError: If a weight is missing or has the wrong shape.
        """
        class_suffix = "ForMaskedLM" if config.has_lm_head else ""
        hf_model, missing_keys = build_hf_model(
            build_hf_config(config), class_suffix, weights or {}, runtime_config
        )
        if weights and (missing_keys := [key for key in missing_keys if "pooler" not in key]):
            raise InputError(f"The {config.model_type} model's weights lack {missing_keys[0]}.")
        if not config.has_lm_head:
            hf_model = HeadlessModel(hf_model)
        return cls(config, hf_model, runtime_config.dtype)

    def get_token_embeddings(self) -> nn.Module:
        """Return the embedding table of the tokens, in the order of their source ids."""
        return self.hf_model.base_model.get_input_embeddings()

    def _create_autocast(self) -> torch.autocast:
        return create_autocast(next(self.hf_model.parameters()), self._dtype)

    def run_base_model(self, **inputs: Any) -> Any:
        """Return the output of transformers' base model for the keyword arguments `inputs`."""
        return self.hf_model.base_model(**inputs)

    def encode(
        self, tokens: Tensor, packing: Packing, output_layers: Collection[int]
    ) -> dict[int, LayerOutput]:
        """Run the packed `tokens` (tokens,), and return each of `output_layers` by its index."""
        batches = PaddedBatches(packing.lengths, tokens.device)
        recorders = self._create_recorders(output_layers)
        with ExitStack() as stack:
            stack.enter_context(self._create_autocast())
            for recorder in recorders.values():
                stack.enter_context(recorder.record_calls())
            outputs = [
                self.run_base_model(
                    input_ids=self.source_ids[group.pad(tokens, PAD)],
                    attention_mask=group.attention_mask,
                    output_hidden_states=True,
                    return_dict=True,
                )
                for group in batches.groups
            ]
        self._output_class = type(outputs[0])

        layer_outputs = {}
        for layer in output_layers:
            is_last = layer == self.config.num_layers  # a pre-norm model normalizes it afterwards
            hidden_states = batches.pack_tokens(
                [
                    output.last_hidden_state if is_last else output.hidden_states[layer]
                    for output in outputs
                ]
            )
            compute_attention = None
            if layer in recorders:
                compute_attention = partial(self._compute_attention, recorders[layer], batches)
            no_qkv = hidden_states.new_empty(0, dtype=self._dtype)
            layer_outputs[layer] = LayerOutput(hidden_states.float(), no_qkv, compute_attention)
        return layer_outputs

    def _create_recorders(self, output_layers: Collection[int]) -> dict[int, AttentionRecorder]:
        family = self._family
        base_model = self.hf_model.base_model
        return {
            layer: AttentionRecorder(
                base_model.get_submodule(family.attention_module.format(layer=layer - 1)),
                base_model.config,
                family.attention_arguments,
            )
            for layer in output_layers
            if layer and family.attention_module
        }

    def _compute_attention(self, recorder: AttentionRecorder, batches: PaddedBatches) -> Tensor:
        with self._create_autocast():
            weights = recorder.compute_weights()
        max_length = weights[0].shape[-1]
        return batches.pack_tokens(
            [functional.pad(matrix, (0, max_length - matrix.shape[-1])) for matrix in weights]
        )

    def _apply_lm_head(self, hidden_states: Tensor) -> Tensor:
        """Map `hidden_states` (rows, hidden_size) from `encode` to fp32 logits by source id.

        transformers has no common name for the head, so the whole model runs, with its base model
        replaced by a constant.
        """
        base_model = self.hf_model.base_model
        head_input = hidden_states[None].to(next(self.hf_model.parameters()).dtype)
        output = self._output_class(last_hidden_state=head_input)
        input_ids = self.source_ids.new_zeros(1, len(hidden_states))
        base_forward = base_model.__dict__.get("forward")  # accelerate sets one, for its hooks
        base_model.forward = lambda *arguments, **keywords: output
        try:
            with self._create_autocast():
                return self.hf_model(input_ids=input_ids).logits[0].float()
        finally:
            del base_model.forward
            if base_forward is not None:
                base_model.forward = base_forward

    def compute_lm_logits(self, hidden_states: Tensor) -> Tensor:
        """Map `hidden_states` (rows, hidden_size) to fp32 logits (rows, vocabulary_size)."""
        return self._apply_lm_head(hidden_states)[:, self.source_ids]

    def compute_mlm_loss(self, hidden_states: Tensor, targets: Tensor) -> Tensor:
        """Return the summed cross-entropy of `targets` (masked,) given their `hidden_states`."""
        logits = self._apply_lm_head(hidden_states)
        return functional.cross_entropy(logits, self.source_ids[targets], reduction="sum")

    def compute_token_features(self, hidden_states: Tensor) -> Tensor:
        """Map the last `hidden_states` to the input of the token classifier's linear layer."""
        if not self._family.token_head_module:
            return hidden_states
        token_head = self.hf_model.get_submodule(self._family.token_head_module)
        with self._create_autocast():
            return token_head(hidden_states.to(next(token_head.parameters()).dtype)).float()
