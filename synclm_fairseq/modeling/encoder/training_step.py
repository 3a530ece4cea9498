"""The forward passes of one training step, and its masked-LM loss."""

from collections.abc import Collection

import torch
from torch import Tensor

from synclm_fairseq.modeling.encoder.chunked_cross_entropy import ChunkedCrossEntropy, TiedLookup
from synclm_fairseq.modeling.encoder.interface import LayerOutput
from synclm_fairseq.modeling.encoder.layer import compile_if_enabled
from synclm_fairseq.modeling.encoder.packing import Packing, pad_rows
from synclm_fairseq.modeling.encoder.roberta import LanguageModelHead, Roberta


class TrainingStep:
    """`model` during one step: any number of `encode` calls, then one `compute_mlm_loss`.

    On a CPU, each embedding lookup is chained before the output layer. All of them then accumulate
    into one gradient of the tied table, where autograd would allocate a table for each pass.
    """

    def __init__(self, model: Roberta) -> None:
        self._model = model
        self._runtime_config = model.runtime_config
        self._embedding_table: Tensor = model.sentence_encoder.embed_tokens.weight
        self._is_chunked = self._embedding_table.is_cpu and not self._runtime_config.compiled

    def encode(
        self, tokens: Tensor, packing: Packing, output_layers: Collection[int]
    ) -> dict[int, LayerOutput]:
        """Run the packed `tokens` (tokens,), and return each of `output_layers` by its index."""
        # Under no_grad the chained table would be detached, and lose the output layer's gradient.
        needs_gradient = torch.is_grad_enabled() and self._embedding_table.requires_grad
        if not (self._is_chunked and needs_gradient):
            return self._model.encode(tokens, packing, output_layers)
        embeddings, self._embedding_table = TiedLookup.apply(self._embedding_table, tokens)
        encoder = self._model.sentence_encoder
        _, layer_outputs = encoder(embeddings, packing, output_layers, self._runtime_config)
        return layer_outputs

    def compute_token_features(self, hidden_states: Tensor) -> Tensor:
        """Return `hidden_states`, which a token classifier's linear layer reads directly."""
        return hidden_states

    def compute_mlm_loss(self, hidden_states: Tensor, targets: Tensor) -> Tensor:
        """Return the summed cross-entropy of `targets` (masked,) given their `hidden_states`."""
        head = self._model.lm_head
        runtime_config = self._runtime_config
        if self._is_chunked:
            padded_states = pad_rows(hidden_states, runtime_config.dtype)
            features = head.compute_features(padded_states, runtime_config)
            return ChunkedCrossEntropy.apply(features, self._embedding_table, head.bias, targets)
        compute_loss = compile_if_enabled(
            LanguageModelHead.compute_loss, runtime_config, hidden_states, targets
        )
        return compute_loss(head, hidden_states, targets, runtime_config)
