"""The objective's options, and the two names of the distillation weight."""

from argparse import Namespace
from dataclasses import replace

import pytest

from synclm_fairseq.errors import InputError
from synclm_fairseq.options import extract_options
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions


def test_objective_options_accept_tether_as_keyword_and_attribute():
    options = ObjectiveOptions(tether=3)
    assert options == ObjectiveOptions(distillation_weight=3)
    assert options.tether == options.weights["distillation"] == 3
    assert replace(options, tether=4).distillation_weight == 4
    assert replace(options, distillation_weight=5).tether == 5
    assert ObjectiveOptions.named("arc", tether=0).weights == {"arc": 4}
    options.tether = 6
    assert options.distillation_weight == 6


@pytest.mark.parametrize(
    ("distillation_weight", "tether", "expected"), [(2, None, 2), (0, 3, 3), (3, 3, 3)]
)
def test_extract_options_reads_either_name(distillation_weight, tether, expected):
    config = Namespace(**vars(ObjectiveOptions(distillation_weight=distillation_weight)))
    config.tether = tether
    assert extract_options(ObjectiveOptions, config).distillation_weight == expected


def test_extract_options_rejects_contradicting_names():
    config = Namespace(**vars(ObjectiveOptions(distillation_weight=2)), tether=3)
    with pytest.raises(InputError, match="--distillation-weight 2 contradicts --tether 3"):
        extract_options(ObjectiveOptions, config)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tether": -1}, "--distillation-weight must be 0 or more"),
        ({"arc_layers": [1, 2]}, "numbers with commas between"),
        ({"min_subtree": 5, "max_subtree": 4}, "--max-subtree must be"),
    ],
)
def test_objective_options_reject_invalid_values(changes, message):
    with pytest.raises(InputError, match=message):
        ObjectiveOptions(**changes)
