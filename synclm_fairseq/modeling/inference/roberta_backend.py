"""Runs a model with RoBERTa's layer on this package's padding-free encoder."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import override

import torch
from torch import Tensor, nn

from synclm_fairseq.arrays import IntArray
from synclm_fairseq.modeling.checkpoints.pretrained_model import PretrainedModel, hash_weights
from synclm_fairseq.modeling.encoder.packing import Packing, pad_rows
from synclm_fairseq.modeling.encoder.roberta import Roberta
from synclm_fairseq.modeling.inference.base import InferenceModel, TokenIds
from synclm_fairseq.syntax.symbols import BOS, EOS


class RobertaBackend(InferenceModel):
    """Runs the weights of `model`, called `name`, on `device` with matmuls in `dtype`."""

    def __init__(
        self, name: str, model: PretrainedModel, device: torch.device, dtype: torch.dtype
    ) -> None:
        super().__init__(
            name=name,
            checksum=hash_weights(model.weights),
            tokenizer=model.vocabulary.tokenizer,
            prefix_token_ids=(BOS,),
            suffix_token_ids=(EOS,),
            mask_id=model.vocabulary.mask_id,
            max_positions=model.config.max_positions,
            num_layers=model.config.num_layers,
            device=device,
            dtype=dtype,
        )
        encoder = model.build_frozen_encoder(device, dtype)
        assert isinstance(encoder, Roberta)
        self._encoder = encoder
        if model.config.has_lm_head:
            # Cast the output projection once, rather than in every batch.
            lm_head = encoder.lm_head
            lm_head.weight = nn.Parameter(lm_head.weight.to(dtype), requires_grad=False)

    def _pack_sequences(self, sequences: Sequence[TokenIds]) -> tuple[Tensor, Packing]:
        tokens = torch.tensor(list(chain.from_iterable(sequences)), device=self.device)
        lengths = [len(sequence) for sequence in sequences]
        return tokens, Packing.from_lengths(lengths, self.device)

    @override
    @torch.no_grad()
    def compute_hidden_states(self, sequences: Sequence[TokenIds]) -> Tensor:
        tokens, packing = self._pack_sequences(sequences)
        _, layer_outputs = self._encoder(tokens, packing, range(self.num_layers + 1))
        return torch.stack([output.hidden_states for output in layer_outputs.values()], 1)

    @override
    @torch.no_grad()
    def compute_attention(self, sequences: Sequence[TokenIds]) -> Iterator[Tensor]:
        tokens, packing = self._pack_sequences(sequences)
        _, layer_outputs = self._encoder(tokens, packing, range(1, self.num_layers + 1))
        # (num_layers, tokens, 2, num_heads, head_size)
        queries_and_keys = torch.stack([output.qkv[:, :2] for output in layer_outputs.values()])
        for projections in queries_and_keys.split(packing.lengths, 1):
            # Each (num_layers, num_heads, length, head_size)
            queries, keys = projections.float().permute(2, 0, 3, 1, 4)
            scale = queries.shape[-1] ** -0.5
            yield (queries @ keys.mT * scale).softmax(-1)

    @override
    @torch.no_grad()
    def compute_logits(self, sequences: Sequence[TokenIds], token_indices: IntArray) -> Tensor:
        runtime_config = self._encoder.runtime_config
        tokens, packing = self._pack_sequences(sequences)
        row_indices = torch.as_tensor(token_indices, device=self.device)
        hidden_states = self._encoder.sentence_encoder.encode_rows(
            tokens, packing, row_indices, runtime_config
        )
        padded_states = pad_rows(hidden_states, runtime_config.dtype)
        return self._encoder.lm_head(padded_states, runtime_config)[: len(token_indices)]
