"""The completion of fairseq's configuration."""

import math
from types import SimpleNamespace

import pytest

from synclm_fairseq.trainer.config_defaults import estimate_device_tokens


@pytest.mark.parametrize(
    ("max_update", "max_epoch", "max_tokens", "expected"),
    [
        (10, 0, None, 10 * 4 * 128 * 3),
        (10, 0, 100, 10 * 100 * 3),
        (10, 5, None, 5 * 1000 / 2),
        (0, 0, None, math.inf),
    ],
)
def test_estimate_device_tokens_takes_nearer_limit(max_update, max_epoch, max_tokens, expected):
    config = SimpleNamespace(
        dataset=SimpleNamespace(batch_size=4, max_tokens=max_tokens),
        optimization=SimpleNamespace(max_update=max_update, max_epoch=max_epoch, update_freq=[3]),
        distributed_training=SimpleNamespace(distributed_world_size=2),
    )
    assert estimate_device_tokens(config, sequence_length=128, epoch_tokens=1000) == expected
