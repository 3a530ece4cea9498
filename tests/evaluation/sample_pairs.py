"""Minimal pairs for the BLiMP tests."""

import json

from synclm_fairseq.evaluation.minimal_pairs import MinimalPair
from tests.support.task_files import TEXTS, write_lines

SENTENCE_PAIRS = [
    MinimalPair("p", "p", (text, text.replace(" the ", " an ")), {}) for text in TEXTS[:6]
]


def write_two_prefix_pair(path):
    """Write one pair in BLiMP's JSON Lines format to `path`, and return `path`."""
    record = {
        "sentence_good": "The owls hunt.",
        "sentence_bad": "The owl hunt.",
        "two_prefix_prefix_good": "The owls",
        "two_prefix_prefix_bad": "The owl",
        "two_prefix_word": " hunt voles",
        "two_prefix_method": True,
        "one_prefix_method": False,
        "UID": "agreement",
    }
    return write_lines(path, [json.dumps(record)])
