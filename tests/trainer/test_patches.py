"""The patches to fairseq that need no training run. The others are tested end to end."""

import pytest
import torch
from fairseq.optim.amp_optimizer import AMPOptimizer
from omegaconf import OmegaConf

from synclm_fairseq.trainer.optimizer import FusedAdamW
from synclm_fairseq.trainer.patches import unscale_and_clip


@pytest.mark.parametrize(
    ("clip_grad_norm", "is_correct"),
    [(AMPOptimizer.clip_grad_norm, False), (unscale_and_clip, True)],
    ids=["fairseq", "patched"],
)
def test_unscale_and_clip_unscales_once_and_skips_overflow(clip_grad_norm, is_correct):
    """The fp16 path of older GPUs, with the CPU's scaler. fairseq's method shows the bug."""
    optimizer_config = {
        "lr": [0.1],
        "adam_betas": "(0.8, 0.9)",
        "adam_eps": 1e-2,
        "weight_decay": 0,
    }
    common_config = {"fp16_init_scale": 128, "min_loss_scale": 1e-4}
    fairseq_config = OmegaConf.create({"optimizer": optimizer_config, "common": common_config})
    actual = torch.nn.Parameter(torch.ones(3))
    fp32_optimizer = FusedAdamW(fairseq_config.optimizer, [actual])
    amp_optimizer = AMPOptimizer(fairseq_config, [actual], fp32_optimizer)
    amp_optimizer._grad_scaler = torch.amp.GradScaler("cpu", init_scale=128)
    for loss_factor in (torch.inf, 1.0):
        amp_optimizer.zero_grad()
        amp_optimizer.backward(actual.sum() * loss_factor)
        amp_optimizer.multiply_grads(0.9)
        clip_grad_norm(amp_optimizer, 1)
        amp_optimizer.step()

    expected = torch.nn.Parameter(torch.ones(3))
    expected.grad = torch.full((3,), 3**-0.5)  # clipped to norm 1
    torch.optim.AdamW([expected], lr=0.1, betas=(0.8, 0.9), eps=1e-2, weight_decay=0).step()
    assert torch.allclose(actual, expected) == is_correct
