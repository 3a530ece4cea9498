"""Keyword arguments as options, and the API's coverage of the command line."""

import argparse
import inspect
from pathlib import Path

import numpy as np
import pytest

from synclm_fairseq import api
from synclm_fairseq.api.keywords import build_options, format_fairseq_flags
from synclm_fairseq.cli.main import build_parser
from synclm_fairseq.finetuning.options import FinetuneOptions

FUNCTION_NAMES = {
    "pretrain": "pretrain",
    "demo": "run_demo",
    "parse": "parse",
    "binarize": "binarize",
    "inspect": "inspect_corpus",
    "export": "export_model",
    "detect": "detect_errors",
    "finetune": "finetune",
    "predict": "predict",
    "blimp": "score_blimp",
    "perplexity": "compute_perplexity",
    "report": "build_report",
    "probe": "train_probe",
    "attention": "analyze_attention",
    "constituents train": "train_constituent_space",
    "constituents parse": "parse_constituents",
    "constituents recall": "score_entity_recall",
}


def iterate_commands(parser, words=()):
    groups = [a for a in parser._actions if isinstance(a, argparse._SubParsersAction)]
    if not groups:
        yield " ".join(words), parser
    for group in groups:
        for name, subparser in group.choices.items():
            yield from iterate_commands(subparser, (*words, name))


def test_api_has_every_argument_of_every_command():
    parsers = dict(iterate_commands(build_parser()))
    assert parsers.keys() == FUNCTION_NAMES.keys()
    for name, parser in parsers.items():
        parameters = inspect.signature(getattr(api, FUNCTION_NAMES[name])).parameters
        kinds = [parameter.kind for parameter in parameters.values()]
        positional_count = sum(not action.option_strings for action in parser._actions)
        assert kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD) == positional_count, name
        defaults = {a.dest: a.default for a in parser._actions if a.option_strings}
        for keyword in defaults.keys() - {"help", "json"}:
            if keyword not in parameters:
                assert name == "inspect", (name, keyword)  # it takes any `ObjectiveOptions`
            elif defaults[keyword] or parameters[keyword].default is not inspect.Parameter.empty:
                expected = defaults[keyword] or None
                assert (parameters[keyword].default or None) == expected, (name, keyword)


def test_build_options_converts_python_values():
    keywords = {
        "lr": 1e-5,
        "seed": np.arange(2),
        "dropout": 0,
        "passes": 2,
        "label_column": 3,
        "parse_cache": Path("cache"),
        "max_epoch": None,
    }
    assert build_options(FinetuneOptions, keywords) == FinetuneOptions(
        lr=(1e-5,),
        seed=(0, 1),
        dropout=0.0,
        gradient_accumulation=2,
        label_column="3",
        parse_cache="cache",
    )


@pytest.mark.parametrize(
    ("keywords", "error_type", "message"),
    [
        ({"max_epochs": 2}, TypeError, "Did you mean 'max_epoch'"),
        ({"max_epoch": 2.5}, TypeError, "max_epoch must be of type int"),
        ({"max_epoch": True}, TypeError, "max_epoch must be of type int"),
        ({"cpu": "false"}, TypeError, "cpu must be of type bool"),
        ({"lr": "1e-5"}, TypeError, "lr must be of type float"),
        ({"passes": 2, "gradient_accumulation": 4}, TypeError, "the same option"),
        ({"precision": "fp8"}, api.InputError, "precision must be one of auto"),
        ({"lr": [1e-5, 0]}, api.InputError, "--lr must be above 0"),
    ],
)
def test_build_options_rejects_invalid_keywords(keywords, error_type, message):
    with pytest.raises(error_type, match=message):
        build_options(FinetuneOptions, keywords)


def test_format_fairseq_flags_spells_each_type():
    keywords = {"max_update": 5, "tree_weight": 0, "cpu": True, "fp16": False, "seed": None}
    keywords |= {"adam_betas": (0.9, 0.98), "arc_layers": [-1, -2]}
    assert format_fairseq_flags(keywords) == [
        *("--max-update", "5", "--tree-weight", "0", "--cpu"),
        *("--adam-betas", "0.9,0.98", "--arc-layers=-1,-2"),
    ]
