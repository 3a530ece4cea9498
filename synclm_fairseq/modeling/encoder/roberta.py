"""The fast encoder, for every model with RoBERTa's layer, under fairseq's state-dict keys."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from synclm_fairseq.modeling.encoder.config import EncoderConfig, RuntimeConfig
from synclm_fairseq.modeling.encoder.dropout import dropout
from synclm_fairseq.modeling.encoder.interface import LayerOutput, PretrainedEncoder
from synclm_fairseq.modeling.encoder.layer import EncoderLayer, apply_linear
from synclm_fairseq.modeling.encoder.meta_device import use_meta_device
from synclm_fairseq.modeling.encoder.packing import Packing, gather_rows, pad_rows

FIRST_POSITION = EncoderConfig.first_position  # RoBERTa's positions follow the padding index
TOKEN_EMBEDDINGS_KEY = "sentence_encoder.embed_tokens.weight"
POSITION_EMBEDDINGS_KEY = "sentence_encoder.embed_positions.weight"
VOCABULARY_MULTIPLE = 64  # tensor cores need aligned rows of logits


class SentenceEncoder(nn.Module):
    """The embeddings and the transformer layers. The caller must load the weights.

    Args:
        config: The encoder's sizes.
        has_sla_gate: Whether each layer has SLA's gate.
    """

    def __init__(self, config: EncoderConfig, *, has_sla_gate: bool = False) -> None:
        super().__init__()
        embedding_size = config.embedding_size or config.hidden_size
        self._first_position = config.first_position
        self.register_buffer("version", torch.tensor([3.0], device="cpu"))  # fairseq expects it
        self.embed_tokens = _create_embedding(config.vocabulary_size, embedding_size)
        position_count = config.first_position + config.max_positions
        self.embed_positions = _create_embedding(position_count, embedding_size)
        self.embed_token_types = None
        if config.num_token_types:
            self.embed_token_types = _create_embedding(config.num_token_types, embedding_size)
        self.layernorm_embedding = nn.LayerNorm(embedding_size, config.layer_norm_eps)
        self.project_embeddings = None
        if config.embedding_size:
            self.project_embeddings = nn.Linear(embedding_size, config.hidden_size)
        self.layers = nn.ModuleList(
            EncoderLayer(config, has_sla_gate=has_sla_gate) for _ in range(config.num_layers)
        )

    def forward(
        self,
        token_embeddings: Tensor,
        packing: Packing,
        output_layers: Collection[int],
        runtime_config: RuntimeConfig,
    ) -> tuple[Tensor, dict[int, LayerOutput]]:
        """Apply every layer.

        Args:
            token_embeddings: (tokens, hidden_size), without the position embeddings.
            packing: The layout of the tokens.
            output_layers: The indices of the layers to return. 0 is the embeddings.
            runtime_config: The dtype and the dropout rates.

        Returns:
            The last hidden states (tokens, hidden_size), and each of `output_layers` by its index.
        """
        hidden_states = self._add_positions(token_embeddings, packing, runtime_config)
        layer_outputs = {}
        if 0 in output_layers:
            layer_outputs[0] = LayerOutput(hidden_states, hidden_states.new_empty(0))
        token_count = len(hidden_states)
        hidden_states = pad_rows(hidden_states, runtime_config.dtype)
        for index, layer in enumerate(self.layers, 1):
            hidden_states, qkv = layer(hidden_states, packing, runtime_config)
            if index in output_layers:
                layer_outputs[index] = LayerOutput(hidden_states[:token_count], qkv[:token_count])
        return hidden_states[:token_count], layer_outputs

    def encode_rows(
        self, tokens: Tensor, packing: Packing, rows: Tensor, runtime_config: RuntimeConfig
    ) -> Tensor:
        """Compute the last hidden states of some tokens, and skip most of that layer for the rest.

        Args:
            tokens: (tokens,) token ids.
            packing: Their layout.
            rows: (rows,) indices into `tokens`.
            runtime_config: The dtype and the dropout rates.

        Returns:
            (rows, hidden_size).
        """
        hidden_states = self._add_positions(self.embed_tokens(tokens), packing, runtime_config)
        qkv = None
        # On a GPU, finding the distinct inputs would wait for the device.
        if tokens.is_cpu and not (self.training or torch.is_grad_enabled()):
            qkv = self._project_distinct_inputs(tokens, hidden_states, packing, runtime_config)
        hidden_states = pad_rows(hidden_states, runtime_config.dtype)
        for layer in self.layers:
            output_rows = rows if layer is self.layers[-1] else None
            hidden_states, _ = layer(hidden_states, packing, runtime_config, output_rows, qkv)
            qkv = None
        return hidden_states[: len(rows)]

    def _project_distinct_inputs(
        self, tokens: Tensor, embeddings: Tensor, packing: Packing, runtime_config: RuntimeConfig
    ) -> Tensor:
        """Return layer 1's queries, keys and values, computed once for each token at a position.

        The masked copies of a sentence share nearly all of them.
        """
        keys = tokens.long() * max(packing.lengths) + packing.positions
        if packing.token_types is not None:
            keys = 2 * keys + packing.token_types
        _, first_indices, inverse_indices = np.unique(
            keys.numpy(), return_index=True, return_inverse=True
        )
        dtype = runtime_config.dtype
        distinct_embeddings = pad_rows(embeddings[torch.from_numpy(first_indices)], dtype)
        qkv = cast(EncoderLayer, self.layers[0]).project_qkv(distinct_embeddings, runtime_config)
        rows = pad_rows(gather_rows(qkv.flatten(1), torch.from_numpy(inverse_indices)), dtype)
        return rows.unflatten(1, qkv.shape[1:])

    def _add_positions(
        self, token_embeddings: Tensor, packing: Packing, runtime_config: RuntimeConfig
    ) -> Tensor:
        """Return the input of layer 1: the sum of the embeddings, normalized, with dropout."""
        embeddings = token_embeddings
        if self.embed_token_types is not None:
            type_table = self.embed_token_types.weight
            if packing.token_types is None:
                embeddings = embeddings + type_table[0]
            else:
                embeddings = embeddings + gather_rows(type_table, packing.token_types)
        embeddings = embeddings + self.embed_positions(packing.positions + self._first_position)
        embeddings = dropout(self.layernorm_embedding(embeddings), runtime_config.dropout)
        if self.project_embeddings is None:
            return embeddings
        padded_embeddings = pad_rows(embeddings, runtime_config.dtype)
        projected = apply_linear(padded_embeddings, self.project_embeddings, runtime_config.dtype)
        return projected[: len(embeddings)].to(embeddings.dtype)


def _create_embedding(row_count: int, hidden_size: int) -> nn.Embedding:
    """Create an embedding table without random initialization."""
    return nn.Embedding(row_count, hidden_size, _weight=torch.empty(row_count, hidden_size))


class LanguageModelHead(nn.Module):
    """RoBERTa's MLM head.

    Args:
        config: The encoder's sizes.
        embedding_table: (vocabulary_size, embedding_size), which the output layer is tied to.
    """

    def __init__(self, config: EncoderConfig, embedding_table: Tensor) -> None:
        super().__init__()
        self.weight = embedding_table
        self.bias = nn.Parameter(torch.empty(config.vocabulary_size))
        embedding_size = embedding_table.shape[1]
        self.dense = nn.Linear(config.hidden_size, embedding_size)
        self.layer_norm = nn.LayerNorm(embedding_size, config.layer_norm_eps)

    def compute_features(self, hidden_states: Tensor, runtime_config: RuntimeConfig) -> Tensor:
        """Map `hidden_states` (rows, hidden_size) to the input of the output layer."""
        projected = apply_linear(hidden_states, self.dense, runtime_config.dtype)
        activations = functional.gelu(projected.to(hidden_states.dtype))
        return self.layer_norm(activations).to(runtime_config.dtype)

    def forward(self, hidden_states: Tensor, runtime_config: RuntimeConfig) -> Tensor:
        """Map `hidden_states` (rows, hidden_size) to fp32 logits (rows, vocabulary_size)."""
        weight = self.weight.to(runtime_config.dtype)
        if not hidden_states.is_cpu or torch.compiler.is_compiling():
            weight = functional.pad(weight, (0, 0, 0, -len(weight) % VOCABULARY_MULTIPLE))
        scores = functional.linear(self.compute_features(hidden_states, runtime_config), weight)
        return scores[..., : len(self.bias)].float() + self.bias

    def compute_loss(
        self, hidden_states: Tensor, targets: Tensor, runtime_config: RuntimeConfig
    ) -> Tensor:
        """Return the summed cross-entropy of `targets` (rows,) given their `hidden_states`."""
        logits = self(hidden_states, runtime_config)
        return functional.cross_entropy(logits, targets, reduction="sum")


class Roberta(PretrainedEncoder):
    """The encoder on packed blocks. It has the attribute `lm_head` if `config` has an MLM head.

    Args:
        config: The encoder's sizes.
        weights: The state dict, whose tensors become the parameters without a copy. With None,
            the parameters are NaN until a checkpoint is loaded.
        runtime_config: The dtype, and the dropout rates in training mode.
    """

    def __init__(
        self,
        config: EncoderConfig,
        weights: Mapping[str, Tensor] | None,
        runtime_config: RuntimeConfig,
    ) -> None:
        super().__init__()
        self.config = config
        self._training_runtime_config = runtime_config
        with use_meta_device():
            self.sentence_encoder = SentenceEncoder(config)
            if config.has_lm_head:
                self.lm_head = LanguageModelHead(config, self.sentence_encoder.embed_tokens.weight)
        if weights is None:
            weights = {
                name: torch.full(tensor.shape, torch.nan)
                for name, tensor in self.state_dict().items()
            }
        derived_weights = {"sentence_encoder.version": self.sentence_encoder.get_buffer("version")}
        if config.has_lm_head:
            derived_weights["lm_head.weight"] = weights[TOKEN_EMBEDDINGS_KEY]
        self.load_state_dict({**weights, **derived_weights}, assign=True)
        if config.has_lm_head:
            self.lm_head.weight = self.sentence_encoder.embed_tokens.weight  # `assign` unties them

    @property
    def runtime_config(self) -> RuntimeConfig:
        """The configuration in effect, which has no dropout in evaluation mode."""
        runtime_config = self._training_runtime_config
        if not self.training:
            runtime_config = runtime_config.without_dropout()
        # fairseq's --fp16 converts the weights.
        if self.sentence_encoder.layernorm_embedding.weight.dtype == torch.float16:
            runtime_config = replace(runtime_config, dtype=torch.float16)
        return runtime_config

    def forward(
        self, tokens: Tensor, packing: Packing, output_layers: Collection[int] = ()
    ) -> tuple[Tensor, dict[int, LayerOutput]]:
        """Run the encoder without its head.

        Args:
            tokens: (tokens,) token ids.
            packing: Their layout.
            output_layers: The indices of the layers to return. 0 is the embeddings.

        Returns:
            The last hidden states (tokens, hidden_size), and each of `output_layers` by its index.
        """
        encoder = self.sentence_encoder
        return encoder(encoder.embed_tokens(tokens), packing, output_layers, self.runtime_config)

    def encode(
        self, tokens: Tensor, packing: Packing, output_layers: Collection[int]
    ) -> dict[int, LayerOutput]:
        """Run the packed `tokens` (tokens,), and return each of `output_layers` by its index."""
        _, layer_outputs = self(tokens, packing, output_layers)
        return layer_outputs

    def get_token_embeddings(self) -> nn.Module:
        """Return the embedding table of the tokens."""
        return self.sentence_encoder.embed_tokens

    def compute_lm_logits(self, hidden_states: Tensor) -> Tensor:
        """Map `hidden_states` (rows, hidden_size) to fp32 logits (rows, vocabulary_size)."""
        return self.lm_head(hidden_states, self.runtime_config)
