"""`FusedAdamW`, against torch's unfused AdamW."""

import torch
from omegaconf import OmegaConf

from synclm_fairseq.trainer.optimizer import FusedAdamW


def create_parameters():
    return [torch.nn.Parameter(torch.ones(size)) for size in (3, 50)]


def test_fused_adamw_scales_clips_and_steps_like_torch():
    torch.manual_seed(0)
    actual_parameters = create_parameters()
    expected_parameters = create_parameters()
    config = {"lr": [0.1], "adam_betas": "(0.8, 0.9)", "adam_eps": 1e-2, "weight_decay": 0.1}
    optimizer = FusedAdamW(OmegaConf.create(config), actual_parameters)
    reference_optimizer = torch.optim.AdamW(
        expected_parameters, lr=0.1, betas=(0.8, 0.9), eps=1e-2, weight_decay=0.1, foreach=False
    )
    for gradient_scale in (0.01, 1.0, 0.02, 5.0):
        optimizer.zero_grad()
        for actual, expected in zip(actual_parameters, expected_parameters, strict=True):
            actual.grad = torch.randn_like(actual)
            expected.grad = actual.grad * gradient_scale
        optimizer.multiply_grads(gradient_scale)
        expected_norm = torch.nn.utils.clip_grad_norm_(expected_parameters, 1)
        torch.testing.assert_close(optimizer.clip_grad_norm(1), expected_norm)
        optimizer.step()
        reference_optimizer.step()
        torch.testing.assert_close(actual_parameters, expected_parameters)
