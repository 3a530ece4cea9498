"""The flags that are derived from an options dataclass."""

from argparse import ArgumentParser

import pytest

from synclm_fairseq.cli.flags import add_options
from synclm_fairseq.options import extract_options
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions


@pytest.fixture
def parser():
    parser = ArgumentParser()
    add_options(parser, ObjectiveOptions)
    return parser


@pytest.mark.parametrize("flag", ["--distillation-weight", "--tether"])
def test_add_options_accepts_both_spellings(parser, flag):
    arguments = parser.parse_args([flag, "3"])
    assert extract_options(ObjectiveOptions, arguments).distillation_weight == 3


def test_add_options_rejects_spellings_with_different_values(parser, capsys):
    assert parser.parse_args(["--tether", "1", "--tether", "2"]).distillation_weight == 2
    assert parser.parse_args(["--tether", "2", "--distillation-weight", "2"])
    with pytest.raises(SystemExit):
        parser.parse_args(["--distillation-weight", "0", "--tether", "2"])
    assert "--distillation-weight 0.0 contradicts --tether 2.0" in capsys.readouterr().err


def test_add_options_lists_alias_after_documented_flag(parser):
    (help_line,) = [line for line in parser.format_help().splitlines() if "--tether" in line]
    assert help_line.index("--distillation-weight") < help_line.index("--tether")
