"""`load_model` and `Scorer`."""

import pytest
import torch

from synclm_fairseq.api import InputError, Scorer, load_model
from synclm_fairseq.modeling.checkpoints.parity import compute_parity_bound


def test_load_model_and_scorer_accept_fairseq_export(roberta, fairseq_export, model):
    exported_model, tokenizer = load_model(fairseq_export)
    source_model, _ = load_model(roberta)
    tokens = tokenizer("The owls hunt.", return_tensors="pt")["input_ids"]
    expected_logits = source_model(tokens).logits
    bound = compute_parity_bound(expected_logits, model.config)
    torch.testing.assert_close(exported_model(tokens).logits, expected_logits, atol=bound, rtol=0)

    masked_copies = tokens.repeat(tokens.shape[1], 1).fill_diagonal_(tokenizer.mask_token_id)
    log_probabilities = exported_model(masked_copies).logits.log_softmax(-1)
    token_scores = log_probabilities.diagonal()[tokens[0]].diagonal()
    scorer = Scorer(fairseq_export, precision="fp32", cpu=True)
    expected = [token_scores[1:-1].sum().item(), 0]
    assert scorer(["The owls hunt.", ""]) == pytest.approx(expected, abs=2 * bound * tokens.numel())
    with pytest.raises(InputError, match="sentence 1 has more tokens"):
        scorer(["owl " * 200])


def test_scorer_scores_current_weights_of_model_in_memory(roberta, fairseq_export):
    sentences = ["The owls hunt.", "Owls the hunt at night."]
    expected = Scorer(roberta, precision="fp32", cpu=True)(sentences)
    model, tokenizer = load_model(roberta)
    scorer = Scorer(model.train(), precision="fp32")
    assert scorer(sentences) == pytest.approx(expected, abs=1e-3)
    assert all(module.training for module in model.modules())
    with torch.no_grad():
        model.get_input_embeddings().weight.mul_(20)
    assert scorer(sentences) != pytest.approx(expected, abs=1e-3)

    imported_model, _ = load_model(fairseq_export)
    with pytest.raises(InputError, match="tokenizer="):
        Scorer(imported_model)
    actual = Scorer(imported_model, precision="fp32", tokenizer=tokenizer)(sentences)
    assert actual == pytest.approx(expected, abs=1e-3)
    with pytest.raises(InputError, match="no language-model head"):
        Scorer(model.base_model)
