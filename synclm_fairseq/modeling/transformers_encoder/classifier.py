"""transformers' own sequence and token classifiers, with the interface of `Classifier`."""

from collections.abc import Mapping

from torch import Tensor, nn

from synclm_fairseq.modeling.encoder.classifier import (
    ClassifierBatch,
    ClassifierConfig,
    build_classifier_packing,
    make_missing_weights_error,
)
from synclm_fairseq.modeling.encoder.config import RuntimeConfig
from synclm_fairseq.modeling.encoder.packing import gather_rows
from synclm_fairseq.modeling.transformers_encoder.construction import (
    build_hf_config,
    build_hf_model,
    create_autocast,
)
from synclm_fairseq.modeling.transformers_encoder.padding import PaddedBatches
from synclm_fairseq.syntax.symbols import PAD


class TransformersClassifier(nn.Module):
    """A transformers task model, whose output layer is moved to `out_proj` as in `Classifier`.

    Args:
        config: The architecture.
        weights: The state dict. Other keys are ignored.
        runtime_config: The compute dtype and the dropout rates.
        has_new_head: Let transformers sample the weights of the head that `weights` lacks.

    Raises:
        InputError: If `weights` lacks another parameter.
    """

    source_ids: Tensor

    def __init__(
        self,
        config: ClassifierConfig,
        weights: Mapping[str, Tensor],
        runtime_config: RuntimeConfig,
        *,
        has_new_head: bool = False,
    ) -> None:
        super().__init__()
        self._config = config
        self._dtype = runtime_config.dtype
        label_names = {index: str(index) for index in range(config.num_labels)}
        hf_config = build_hf_config(config.encoder, id2label=label_names, label2id=None)
        hf_model, sampled_keys = build_hf_model(
            hf_config, config.class_suffix, weights, runtime_config
        )
        # Fine-tuned models store the names of both submodules.
        self.hf_model = hf_model
        self._output_layer_name = [  # a task model adds its output layer last
            name for name, module in hf_model.named_modules() if isinstance(module, nn.Linear)
        ][-1]
        self.out_proj: nn.Linear = hf_model.get_submodule(self._output_layer_name)
        hf_model.set_submodule(self._output_layer_name, nn.Identity())

        missing_keys = sorted(hf_model.state_dict().keys() & sampled_keys)
        for key, parameter in self.out_proj.named_parameters("out_proj"):
            if key in weights:
                parameter.detach().copy_(weights[key])
            else:
                missing_keys.append(key)
        if has_new_head:
            base_prefix = f"{hf_model.base_model_prefix}."
            missing_keys = [
                key for key in missing_keys if key.startswith(base_prefix) and "pooler" not in key
            ]
        if missing_keys:
            raise make_missing_weights_error(missing_keys)
        self.register_buffer("source_ids", config.encoder.build_source_ids(), persistent=False)
        self.train()

    def get_hf_weights(self) -> dict[str, Tensor]:
        """Return the state dict that transformers' own task model would have."""
        output_weights = self.out_proj.state_dict(prefix=f"{self._output_layer_name}.")
        return self.hf_model.state_dict() | output_weights

    def forward(self, batch: ClassifierBatch[Tensor]) -> Tensor:
        """Return the fp32 logits (rows, num_labels) of `batch`."""
        tokens = batch["tokens"]
        token_types = build_classifier_packing(batch, self._config.encoder).token_types
        batches = PaddedBatches(batch["lengths"], tokens.device)
        features = []
        with create_autocast(next(self.parameters()), self._dtype):
            for group in batches.groups:
                inputs = {
                    "input_ids": self.source_ids[group.pad(tokens, PAD)],
                    "attention_mask": group.attention_mask,
                }
                if token_types is not None:
                    inputs["token_type_ids"] = group.pad(token_types, 0)
                features.append(self.hf_model(**inputs).logits.float())
        if self._config.has_pooler:
            return self.out_proj(batches.pack_sequences(features))
        return self.out_proj(gather_rows(batches.pack_tokens(features), batch["rows"]))
