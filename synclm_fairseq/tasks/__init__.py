"""Importing this package registers the tasks, the criterions and the optimizer with fairseq."""

from synclm_fairseq.criterions import finetune as finetune_criterion
from synclm_fairseq.tasks import finetune, syntax_masked_lm
from synclm_fairseq.trainer import optimizer, patches

__all__ = ["finetune", "finetune_criterion", "optimizer", "syntax_masked_lm"]

patches.apply_launch_patches()
