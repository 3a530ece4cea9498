"""Agreement and valency, as counted in a corpus."""

import pytest

from synclm_fairseq.syntax.corruption.arc_statistics import ArcStatistics, find_dependents
from synclm_fairseq.syntax.corruption.words import Word

SINGULAR, PLURAL, PAST = 10, 11, 12


def build_clause(subject_features, verb_features, verb="sleep"):
    words = [
        Word("owl", upos="NOUN", relation="nsubj", features=subject_features, head=1),
        Word(verb, upos="VERB", relation="root", features=verb_features),
    ]
    return [*words, Word("mice", upos="NOUN", relation="obj", head=1)] if verb == "hunt" else words


@pytest.fixture(scope="module")
def statistics():
    statistics = ArcStatistics()
    for verb in ("sleep", "hunt") * 10:
        for number in (SINGULAR, PLURAL):
            statistics.add_sentence(build_clause(number, number, verb))
            statistics.add_sentence(build_clause(number, PAST, verb))
    return statistics


@pytest.mark.parametrize(("features", "expected"), [(PLURAL, True), (PAST, False)])
def test_is_violation_separates_agreement_from_tense(statistics, features, expected):
    words = build_clause(SINGULAR, SINGULAR)
    new_verb = words[1]._replace(features=features)
    assert statistics.is_violation(words, find_dependents(words), 1, new_verb) == expected


@pytest.mark.parametrize(("verb", "expected"), [("hunt", 41 / 42), ("sleep", 1 / 42), ("new", 0.5)])
def test_estimate_valency_smooths_toward_the_upos(statistics, verb, expected):
    assert statistics.estimate_valency(Word(verb, upos="VERB"), "obj") == pytest.approx(expected)
