"""The fairseq-train flags that `synclm pretrain` derives from the user's."""

import pytest
from fairseq.dataclass.utils import merge_with_parent
from omegaconf import OmegaConf

from synclm_fairseq.criterions.synclm import SynclmConfig
from synclm_fairseq.errors import InputError
from synclm_fairseq.options import extract_options
from synclm_fairseq.pretraining import hyperparameters
from synclm_fairseq.pretraining.budget import RunBudget, compute_default_token_budget
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions


def resolve_flags(flags, num_layers=6):
    objective_name = hyperparameters.infer_objective_name(flags)
    flags = hyperparameters.add_objective_flags(flags, objective_name)
    flags = hyperparameters.add_lr_and_dropout_flags(flags, objective_name, num_layers)
    return hyperparameters.parse_training_flags(flags)


@pytest.mark.parametrize(
    ("flags", "num_layers", "objective", "learning_rate", "dropout"),
    [
        ([], 6, ObjectiveOptions.named("default"), 6e-5, 0),
        (
            ["--detection-weight=2"],
            24,
            ObjectiveOptions.named("detection", detection_weight=2),
            3e-5,
            0,
        ),
        (["--tether=1"], 24, ObjectiveOptions.named("arc", tether=1), 1e-4, 0),
        (["--lr", "1e-5"], 12, ObjectiveOptions.named("default"), 1e-5, 0),
        (["--tree-weight", "0"], 6, ObjectiveOptions.named("phrase"), 5e-5, 0.1),
        (["--arc-weight", "2"], 6, ObjectiveOptions(arc_weight=2), 5e-5, 0.1),
    ],
)
def test_weight_flag_selects_paper_objective(flags, num_layers, objective, learning_rate, dropout):
    arguments = resolve_flags(flags, num_layers)
    assert extract_options(ObjectiveOptions, arguments) == objective
    assert arguments.lr == [learning_rate]
    assert arguments.dropout == dropout


@pytest.mark.parametrize(
    ("flags", "expected_weight"),
    [
        (["--tether", "1"], 1),
        (["--tether=1"], 1),
        (["--tether", "0"], 0),
        (["--distillation-weight", "1"], 1),
        (["--distillation-weight=1"], 1),
        (["--distillation-weight", "0"], 0),
    ],
)
def test_distillation_flag_selects_arc_objective(flags, expected_weight):
    assert hyperparameters.infer_objective_name(flags) == "arc"
    expected = ObjectiveOptions.named("arc", distillation_weight=expected_weight)
    assert extract_options(ObjectiveOptions, resolve_flags(flags)) == expected


def test_distillation_flag_rejects_contradicting_alias():
    with pytest.raises(InputError, match="they are the same option"):
        resolve_flags(["--distillation-weight", "2", "--tether", "1"])


@pytest.mark.parametrize("key", ["tether", "distillation_weight"])
def test_distillation_hydra_key_sets_weight(key):
    overrides = OmegaConf.from_dotlist(["criterion._name=synclm", f"criterion.{key}=1.5"])
    criterion_config = merge_with_parent(SynclmConfig(), overrides.criterion)
    expected = ObjectiveOptions(distillation_weight=1.5)
    assert extract_options(ObjectiveOptions, criterion_config) == expected


@pytest.mark.parametrize(
    ("corpus_tokens", "core_count", "flags", "length", "global_batch", "max_update", "decay_end"),
    [
        (5_000, 2, [], 128, 8, 60, 60),
        (200_000, 2, [], 128, 8, 586, 586),
        (200_000, 2, ["--max-update", "200"], 128, 8, 200, 200),
        (200_000, 2, ["--batch-size=4", "--tokens-per-sample=512"], 512, 0, 293, 293),
        (200_000, 2, ["--update-freq", "2"], 128, 0, 293, 293),
        (7_000, 2, ["--max-epoch", "2"], 128, 8, 0, 26),  # 100 blocks, which are not full
        (3_000_000_000, 2, [], 128, 32, 977, 977),
        (3_000_000_000, None, [], 512, 512, 34_333, 34_333),
    ],
)
def test_add_schedule_flags_scales_with_corpus_and_machine(
    corpus_tokens, core_count, flags, length, global_batch, max_update, decay_end
):
    budget = RunBudget(compute_default_token_budget(corpus_tokens, core_count), "detection")
    flags = hyperparameters.add_schedule_flags(
        flags,
        budget,
        count_blocks=lambda sequence_length: corpus_tokens // 70,
        max_positions=512,
        process_count=1,
    )
    arguments = hyperparameters.parse_training_flags(flags)
    assert arguments.tokens_per_sample == length
    assert arguments.global_batch == global_batch
    assert arguments.max_update == max_update
    assert int(arguments.total_num_update) == decay_end


@pytest.mark.parametrize(
    ("budget", "max_update", "expected"),
    [
        (RunBudget(10_000, "arc"), 10, 20),
        (RunBudget(10_000, "arc"), 1000, 80),
        (RunBudget.from_dict({"training_tokens": 10_000, "objective": "default"}), 10, 0),
    ],
    ids=["short", "long", "stored by version 0.3"],
)
def test_add_schedule_flags_warms_up_every_new_run(budget, max_update, expected):
    flags = hyperparameters.add_schedule_flags(
        ["--max-update", str(max_update)], budget, int, max_positions=512, process_count=1
    )
    assert hyperparameters.parse_training_flags(flags).warmup_updates == expected
