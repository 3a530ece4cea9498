"""Unknown keys and invalid values in a configuration of fairseq-hydra-train."""

import pytest
from fairseq.dataclass.configs import FairseqConfig
from fairseq_cli import hydra_train
from omegaconf import OmegaConf

from synclm_fairseq.trainer.patches import apply_launch_patches


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ("task.init_fro=x", "task.init_fro is unknown. Did you mean task.init_from?"),
        ("criterion.tree_weigt=1", "criterion.tree_weigt is unknown. Did you mean criterion.tree_"),
        ("criterion.negatives=x", "criterion.negatives is invalid: Value 'x'"),
        ("model.dropot=0", "model.dropot is unknown. Did you mean model.dropout?"),
        ("optimization.max_updat=1", "optimization.max_updat is unknown"),
        ("optimisation.max_update=1", "optimisation is unknown. Did you mean optimization?"),
    ],
)
def test_hydra_main_names_invalid_key(override, expected_message):
    apply_launch_patches()
    valid_overrides = [
        "common.user_dir=synclm_fairseq",
        "task._name=syntax_masked_lm",
        "criterion._name=synclm",
        "model._name=roberta_base",
        "model.attention_dropout=0",
    ]
    defaults = OmegaConf.to_container(OmegaConf.structured(FairseqConfig), enum_to_str=True)
    config = OmegaConf.merge(defaults, OmegaConf.from_dotlist([*valid_overrides, override]))
    with pytest.raises(SystemExit) as exit_info:
        hydra_train._hydra_main(config)
    assert str(exit_info.value).startswith(f"error: The Hydra key {expected_message}")
