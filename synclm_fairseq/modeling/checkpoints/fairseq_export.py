"""Export to a checkpoint that fairseq loads without this package."""

from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.dataclass.configs import FairseqConfig
from omegaconf import OmegaConf

from synclm_fairseq.corpus.tokenizers.byte_level_bpe import serialize_byte_level_files
from synclm_fairseq.corpus.tokenizers.unigram import serialize_unigram_files
from synclm_fairseq.corpus.tokenizers.vocabulary import format_dictionary
from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.checkpoints.fairseq_import import (
    MODEL_METADATA_KEY,
    ROBERTA_FIXED_ARGS,
    get_fairseq_size_args,
)
from synclm_fairseq.modeling.checkpoints.pretrained_model import PretrainedModel
from synclm_fairseq.modeling.encoder.config import EncoderConfig
from synclm_fairseq.modeling.families.registry import get_fast_layout

_TOKENIZER_SERIALIZERS = {"BPE": serialize_byte_level_files, "Unigram": serialize_unigram_files}


def write_model(model: PretrainedModel, directory: Path) -> float:
    """Write `model` to `directory`, reload it with fairseq's RoBERTa, and compare the logits.

    Returns:
        The largest absolute logit difference.

    Raises:
        InputError: If fairseq cannot represent the model, or the logits differ.
    """
    config = model.config
    is_roberta = not config.uses_transformers and get_fast_layout(config.model_type).is_roberta
    if not is_roberta or config.num_token_types or not config.has_lm_head:
        raise InputError(
            f"{model.name} is a {config.model_type} model, and fairseq has no such model: it has "
            "only the plain RoBERTa, with an MLM head and no token types. Export it with `--to hf`."
        )
    if model.config.layer_norm_eps != EncoderConfig.layer_norm_eps:
        raise InputError(
            f"{model.name} has layer_norm_eps={model.config.layer_norm_eps}, and fairseq's RoBERTa "
            f"always uses {EncoderConfig.layer_norm_eps}. Export it with `--to hf`."
        )
    tokenizer_type = model.vocabulary.tokenizer_model["type"]
    if tokenizer_type not in _TOKENIZER_SERIALIZERS:
        raise InputError(
            f"{model.name} has a {tokenizer_type} tokenizer, which fairseq's RoBERTa does not "
            "support. Export it with `--to hf`."
        )

    checkpoint_path = directory / "model.pt"
    with checkpoint_path.open("wb") as file:  # Given a path, torch loses a failed write's errno.
        torch.save(_build_checkpoint(model), file)
    (directory / "dict.txt").write_bytes(format_dictionary(model.vocabulary.symbols).encode())
    for file_name, content in _TOKENIZER_SERIALIZERS[tokenizer_type](model.vocabulary).items():
        (directory / file_name).write_bytes(content)

    (fairseq_model,), _ = checkpoint_utils.load_model_ensemble(
        [str(checkpoint_path)], arg_overrides={"data": str(directory)}
    )
    fairseq_model.eval()
    return model.check_logits(lambda tokens: fairseq_model(tokens)[0], "the export")


def _build_checkpoint(model: PretrainedModel) -> dict[str, Any]:
    """Return a checkpoint of fairseq's `masked_lm` task at update 0, as plain containers."""
    fairseq_config = OmegaConf.to_container(
        OmegaConf.structured(FairseqConfig), resolve=True, enum_to_str=True
    )
    assert isinstance(fairseq_config, dict)
    fairseq_config["model"] = {
        "_name": "roberta",
        **get_fairseq_size_args(model.config),
        **ROBERTA_FIXED_ARGS,
    }
    fairseq_config["task"] = {
        "_name": "masked_lm",
        "data": ".",
        "tokens_per_sample": model.config.max_positions,
    }
    fairseq_config["criterion"] = {"_name": "masked_lm"}
    return {
        "args": None,
        "cfg": fairseq_config,
        "model": model.build_encoder().state_dict(prefix="encoder."),
        "optimizer_history": [
            {"criterion_name": "MaskedLmLoss", "lr_scheduler_state": {}, "num_updates": 0}
        ],
        "extra_state": {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}},
        "task_state": {MODEL_METADATA_KEY: model.to_metadata()},  # `masked_lm` ignores this key
    }
