"""Sentence and prefix log-probabilities, against minicons and transformers."""

import numpy as np
import pytest
import torch
import transformers
from minicons import scorer

from synclm_fairseq.evaluation.minimal_pairs import read_pairs
from synclm_fairseq.evaluation.options import BlimpOptions
from synclm_fairseq.evaluation.pair_scoring import score_pairs
from synclm_fairseq.modeling.inference.likelihood import LOOKAHEAD_MASKS
from synclm_fairseq.modeling.inference.loading import load_inference_model
from tests.evaluation.sample_pairs import SENTENCE_PAIRS, write_two_prefix_pair
from tests.support.parity import FP32_TOLERANCE


def load_fp32_model(model_name):
    options = BlimpOptions(precision="fp32", cpu=True)
    return load_inference_model(str(model_name), options, with_head=True)


def sum_token_scores(token_scores):
    return token_scores.sum().item()


def compute_minicons_scores(model_name, pairs, *, is_causal, within_word):
    sentences = [sentence for pair in pairs for sentence in pair.sentences]
    if is_causal:
        causal_scorer = scorer.IncrementalLMScorer(model_name)
        return causal_scorer.sequence_score(sentences, sum_token_scores, bos_token=True)
    masked_scorer = scorer.MaskedLMScorer(model_name)
    # minicons calls the tokenizer by its method name from before transformers 5.
    masked_scorer.tokenizer.batch_encode_plus = masked_scorer.tokenizer.__call__
    pll_metric = "within_word_l2r" if within_word else "original"
    return masked_scorer.sequence_score(sentences, sum_token_scores, PLL_metric=pll_metric)


@pytest.mark.parametrize("model_type", ["roberta", "xlmr", "bert", "distilbert", "gpt2"])
def test_score_pairs_matches_minicons(request, non_roberta_model, model_type):
    if model_type in ("roberta", "xlmr"):
        model_name = str(request.getfixturevalue(model_type))
    else:
        model_name = str(non_roberta_model(model_type))
    model = load_fp32_model(model_name)
    for within_word in (False, True):
        actual = score_pairs(model, SENTENCE_PAIRS, ["accuracy"], within_word=within_word)
        expected = compute_minicons_scores(
            model_name, SENTENCE_PAIRS, is_causal=model_type == "gpt2", within_word=within_word
        )
        assert actual.ravel() == pytest.approx(expected, rel=FP32_TOLERANCE)


def test_score_pairs_matches_minicons_on_published_model(require_hub_model, real_data_directory):
    model_name = require_hub_model("distilbert/distilroberta-base")
    located_pairs = read_pairs([real_data_directory / "blimp/data/anaphor_gender_agreement.jsonl"])
    pairs = [pair for _, pair in located_pairs[:3]]
    actual = score_pairs(load_fp32_model(model_name), pairs, ["accuracy"], within_word=True)
    expected = compute_minicons_scores(model_name, pairs, is_causal=False, within_word=True)
    assert actual.ravel() == pytest.approx(expected, rel=FP32_TOLERANCE)


def compute_reference_word_score(model, tokenizer, prefix, word, *, is_causal):
    """Sum the log-probabilities of the tokens of `word`, with one forward pass for each."""
    context_ids = [tokenizer.bos_token_id, *tokenizer.encode(prefix, add_special_tokens=False)]
    mask_ids = [tokenizer.mask_token_id] * (1 + LOOKAHEAD_MASKS)
    suffix_ids = [] if is_causal else [*mask_ids, tokenizer.eos_token_id]
    total = 0.0
    for token_id in tokenizer.encode(word, add_special_tokens=False):
        position = len(context_ids) - 1 if is_causal else len(context_ids)
        logits = model(torch.tensor([context_ids + suffix_ids])).logits[0, position]
        total += logits.log_softmax(0)[token_id].item()
        context_ids.append(token_id)
    return total


@pytest.mark.parametrize("is_causal", [False, True])
def test_score_pairs_conditions_word_on_prefix_only(
    roberta, non_roberta_model, tmp_path, is_causal
):
    model_name = non_roberta_model("gpt2") if is_causal else roberta
    ((_, pair),) = read_pairs([write_two_prefix_pair(tmp_path / "pairs.jsonl")])
    one_prefix_scores, two_prefix_scores = score_pairs(
        load_fp32_model(model_name), [pair], ["one_prefix", "two_prefix"], within_word=False
    )[0]
    assert np.isnan(one_prefix_scores).all()

    tokenizer = transformers.AutoTokenizer.from_pretrained(model_name)
    model_class = (
        transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForMaskedLM
    )
    model = model_class.from_pretrained(model_name).eval()
    expected = [
        compute_reference_word_score(model, tokenizer, prefix, " hunt voles", is_causal=is_causal)
        for prefix in ("The owls", "The owl")
    ]
    assert two_prefix_scores == pytest.approx(expected, rel=FP32_TOLERANCE)
