"""The objective parameters with which held-out text is scored."""

import pytest
import torch

from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.encoder.config import EncoderConfig
from synclm_fairseq.pretraining.validation import initialize_total_loss, load_total_loss
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions

OBJECTIVE = ObjectiveOptions(arc_weight=1)
CONFIG = EncoderConfig(
    vocabulary_size=10,
    num_layers=2,
    hidden_size=8,
    intermediate_size=16,
    num_heads=2,
    max_positions=16,
)


def create_weights(seed):
    return initialize_total_loss(OBJECTIVE, CONFIG, seed).state_dict()


def save_checkpoint(weights, path):
    torch.save({"model": {f"objectives.{key}": weights[key] for key in weights}}, path)
    return path


def test_initialize_total_loss_depends_only_on_seed():
    torch.testing.assert_close(create_weights(seed=1), create_weights(seed=1), atol=0, rtol=0)


def test_load_total_loss_restores_checkpoint_weights(tmp_path):
    expected = {key: tensor + 1 for key, tensor in create_weights(seed=1).items()}
    checkpoint_path = save_checkpoint(expected, tmp_path / "checkpoint.pt")
    actual = load_total_loss(OBJECTIVE, CONFIG, checkpoint_path).state_dict()
    torch.testing.assert_close(dict(actual), expected, atol=0, rtol=0)


@pytest.mark.parametrize("is_empty", [False, True], ids=["one_missing", "all_missing"])
def test_load_total_loss_rejects_missing_weights(tmp_path, is_empty):
    weights = create_weights(seed=1)
    missing_key, _ = weights.popitem()
    checkpoint_path = save_checkpoint({} if is_empty else weights, tmp_path / "checkpoint.pt")
    with pytest.raises(InputError, match=f"missing .*{missing_key}"):
        load_total_loss(OBJECTIVE, CONFIG, checkpoint_path)
