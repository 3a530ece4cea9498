"""`Predictor`, which must answer as `synclm predict` does."""

import json

import numpy as np
import pytest

from synclm_fairseq import api
from tests.support.commands import run_synclm
from tests.support.format_v1 import FIXTURE_DIRECTORY

COLA_RUN = FIXTURE_DIRECTORY / "runs" / "cola"
NER_RUN = FIXTURE_DIRECTORY / "runs" / "ner"
INPUT_PATH = FIXTURE_DIRECTORY / "inputs" / "new_text.txt"
TEXTS = INPUT_PATH.read_text("utf-8").splitlines()


def test_predictor_matches_command_for_classifier():
    expected = json.loads(run_synclm("predict", COLA_RUN, INPUT_PATH, "--json").out)
    blank, *predictions = api.Predictor(COLA_RUN)(iter([" ", *TEXTS]))
    assert blank == api.TextPrediction()
    assert [prediction.label for prediction in predictions] == expected["predictions"]
    assert [prediction.score for prediction in predictions] == expected["probabilities"]
    assert api.predict(COLA_RUN, INPUT_PATH).predictions == predictions


def test_predictor_matches_command_for_tagger():
    flags = ["--threshold", 0, "--json"]
    expected = json.loads(run_synclm("predict", NER_RUN, INPUT_PATH, *flags).out)
    predictor = api.Predictor(NER_RUN, threshold=0)
    spans = [[span._asdict() for span in result.spans] for result in predictor(TEXTS)]
    assert spans == expected["spans"]
    assert all(spans)
    from_words = predictor(expected["texts"])
    assert [len(result.spans) for result in from_words] == list(map(len, spans))
    assert predictor(np.array([["Owls", "hunt"]])) == predictor([["Owls", "hunt"]])


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ("one text", "must be a list, not a str"),
        ({"text": ["a"]}, "must be a list, not a dict"),
        (["a", ("b", "c")], "example 2: this model takes one text, not 2"),
        ([float("nan")], "example 1: expected a string, not a float"),
        (["caf\udce9"], "example 1: not valid UTF-8"),
        (["a" * 1_000_001], "example 1: longer than"),
    ],
    ids=["string", "mapping", "pair", "nan", "surrogate", "length"],
)
def test_predictor_rejects_invalid_examples(examples, message):
    with pytest.raises(api.InputError, match=message):
        api.Predictor(COLA_RUN)(examples)
