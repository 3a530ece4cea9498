"""`synclm perplexity` against transformers, and its column in a report."""

import json

import numpy as np
import pytest
import torch
import transformers

from synclm_fairseq.evaluation.options import PerplexityOptions
from synclm_fairseq.evaluation.perplexity import build_masked_queries
from synclm_fairseq.modeling.inference.loading import load_inference_model
from tests.support.commands import DEMO, run_synclm
from tests.support.parity import FP32_TOLERANCE
from tests.support.task_files import TEXTS, write_lines


def test_perplexity_loss_matches_transformers_on_same_masks(roberta, tmp_path):
    paragraphs = [*TEXTS[:5], " ".join(TEXTS[:20])]  # the last exceeds the maximum length
    text_path = write_lines(tmp_path / "text.txt", paragraphs)
    output = run_synclm("perplexity", roberta, text_path, "--precision", "fp32", "--json")
    result = json.loads(output.out)

    options = PerplexityOptions()
    model = load_inference_model(str(roberta), options)
    reference_model = transformers.AutoModelForMaskedLM.from_pretrained(roberta)
    rng = np.random.default_rng(options.seed)
    expected_losses = []
    for paragraph in paragraphs:
        for input_ids, position, target_id in build_masked_queries(model, paragraph, rng):
            assert input_ids[position] == model.mask_id
            logits = reference_model(torch.tensor([input_ids])).logits[0, position]
            expected_losses.append(-logits.log_softmax(0)[target_id].item())
    token_count = sum(len(model.tokenizer.encode(paragraph)) for paragraph in paragraphs)
    assert result["masked"] == len(expected_losses)
    assert 0.15 < result["masked"] / token_count < 0.17
    assert result["loss"] == pytest.approx(np.mean(expected_losses), rel=FP32_TOLERANCE)


def test_perplexity_report_shows_nats_and_separates_tokenizers(roberta, xlmr, tmp_path):
    losses = []
    for name, model in (("a", roberta), ("b", xlmr)):
        flags = ["--sample", 4, "--name", name, "--out", tmp_path / name, "--json"]
        output = run_synclm("perplexity", model, DEMO / "valid", *flags)
        losses.append(json.loads(output.out)["loss"])
    report = run_synclm("report", tmp_path).out
    for loss in losses:
        assert f"{loss:.3f}" in report
    assert "Against" not in report


def test_perplexity_rejects_causal_model(non_roberta_model):
    model = non_roberta_model("gpt2")
    assert "causal" in run_synclm("perplexity", model, DEMO / "valid", expect_failure=True).err
