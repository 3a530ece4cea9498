"""The losses and gradients of a training step, against fairseq, transformers and the equations."""

from dataclasses import replace
from itertools import pairwise

import pytest
import torch
import transformers
from fairseq import checkpoint_utils
from fairseq.criterions.masked_lm import MaskedLmConfig, MaskedLmLoss
from torch.nn.utils.rnn import pad_sequence

from synclm_fairseq.modeling.checkpoints.key_mapping import build_key_mapping
from synclm_fairseq.modeling.encoder import chunked_cross_entropy
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from synclm_fairseq.syntax.symbols import PAD
from tests.support import oracles
from tests.support.batches import build_batch, build_empty_batch
from tests.support.parity import StepResult, assert_steps_close, run_training_step

MLM = ObjectiveOptions.named("mlm")
PAPER = ObjectiveOptions.named("paper")


@pytest.fixture(autouse=True)
def split_vocabulary_into_chunks(monkeypatch):
    monkeypatch.setattr(chunked_cross_entropy, "CHUNK_SIZE", 500)


def pad_blocks(packed_values, lengths):
    return pad_sequence(packed_values.split(lengths), batch_first=True, padding_value=PAD)


def test_training_step_of_mlm_matches_fairseq(model, blocks, fairseq_export):
    batch = build_batch(blocks, model.vocabulary, MLM, [0, 7, 30, 51])
    lengths = batch["lengths"]
    assert len(set(lengths)) > 1
    (fairseq_model,), _, task = checkpoint_utils.load_model_ensemble_and_task(
        [str(fairseq_export / "model.pt")], arg_overrides={"data": str(fairseq_export)}
    )
    targets = torch.full_like(batch["tokens"], PAD).index_put((batch["masked"],), batch["targets"])
    sample = {
        "net_input": {"src_tokens": pad_blocks(batch["tokens"], lengths)},
        "target": pad_blocks(targets, lengths),
        "ntokens": 0,
        "nsentences": 0,
    }
    criterion = MaskedLmLoss(MaskedLmConfig(tpu=False), task)
    loss, sample_size, _ = criterion(fairseq_model.eval(), sample)
    loss.backward()

    fairseq_encoder = fairseq_model.encoder
    assert sample_size == len(batch["masked"])
    assert list(model.build_encoder().state_dict()) == list(fairseq_encoder.state_dict())
    gradients = {name: parameter.grad for name, parameter in fairseq_encoder.named_parameters()}
    assert_steps_close(run_training_step(model, batch, MLM), StepResult(loss.item(), gradients))


def compute_reference_similarities(objective_name, sample, index, block_start, outputs, layer):
    """Return Eq. 2 or 3 for anchor `index` of `sample`, from transformers' `outputs` of a block."""
    anchor = int(sample["anchors"][index]) - block_start
    if objective_name == "phrase":
        attention = outputs.attentions[layer - 1][0].mean(0)
        candidates = sample["rows"].flatten()[sample["tuples"][index, 1:]] - block_start
        return [
            oracles.compute_phrase_similarity(attention[anchor], attention[candidate])
            for candidate in candidates
        ]
    hidden_states = outputs.hidden_states[layer][0]
    slots = sample["slots"][index] - block_start
    return [
        oracles.compute_tree_similarity(hidden_states, anchor, slots[is_member])
        for is_member in sample["sets"][index]
    ]


def compute_reference_loss(hf_model, batch, options):
    """Return the paper's total loss, one block and one anchor at a time."""
    layer = hf_model.config.num_hidden_layers if options.layer == -1 else options.layer
    loss = 0
    for start, stop in pairwise(batch["offsets"].tolist()):
        outputs = hf_model(
            batch["tokens"][None, start:stop], output_attentions=True, output_hidden_states=True
        )
        is_in_block = (start <= batch["masked"]) & (batch["masked"] < stop)
        masked_positions = batch["masked"][is_in_block] - start
        log_probabilities = outputs.logits[0].log_softmax(-1)
        loss -= log_probabilities[masked_positions, batch["targets"][is_in_block]].sum()
        for name, weight in options.weights.items():
            sample = batch["samples"][name]
            terms = []
            for index, anchor in enumerate(sample["anchors"].tolist()):
                if not start <= anchor < stop:
                    continue
                positive, *negatives = compute_reference_similarities(
                    name, sample, index, start, outputs, layer
                )
                assert len(negatives) == options.negatives
                terms.append(oracles.compute_info_nce(positive, negatives, options.temperature))
            loss += weight * len(masked_positions) * sum(terms) / len(terms)
    return loss


@pytest.mark.parametrize(
    "options",
    [
        ObjectiveOptions(phrase_weight=3, tree_weight=0),
        ObjectiveOptions(phrase_weight=0, tree_weight=3),
        ObjectiveOptions(
            phrase_weight=2, tree_weight=0.5, temperature=0.3, negatives=5, layer=1, phrase_height=3
        ),
    ],
    ids=["phrase", "tree", "both"],
)
def test_training_step_matches_paper_equations(model, blocks, roberta, options):
    batch = build_batch(blocks, model.vocabulary, options, [3, 11, 40])
    hf_model = transformers.AutoModelForMaskedLM.from_pretrained(
        roberta, attn_implementation="eager"
    )
    loss = compute_reference_loss(hf_model.double().eval(), batch, options)
    loss.backward()

    hf_parameters = dict(hf_model.named_parameters())
    gradients = {
        fairseq_key: hf_parameters[hf_key].grad.float()
        for fairseq_key, hf_key in build_key_mapping(model.config).items()
    }
    assert_steps_close(run_training_step(model, batch, options), StepResult(loss.item(), gradients))
    assert run_training_step(model, batch, MLM).loss < 0.95 * loss.item()


def test_training_step_of_batch_equals_sum_over_blocks(model, blocks):
    def run_blocks(block_indices):
        batch = build_batch(blocks, model.vocabulary, PAPER, block_indices)
        return run_training_step(model, batch, PAPER)

    actual = run_blocks([4, 20, 33])
    block_results = [run_blocks([index]) for index in (4, 20, 33)]
    summed_loss = sum(result.loss for result in block_results)
    summed_gradients = {
        name: sum(result.gradients[name] for result in block_results) for name in actual.gradients
    }
    assert_steps_close(actual, StepResult(summed_loss, summed_gradients))


def test_training_step_of_empty_batch_has_zero_loss_and_gradients(model):
    batch = build_empty_batch(model.vocabulary, PAPER)
    loss, gradients = run_training_step(model, batch, PAPER, dropout=0.1, attention_dropout=0.1)
    assert loss == 0
    assert all(gradient.count_nonzero() == 0 for gradient in gradients.values())


def test_training_step_in_bf16_matches_fp32(model, blocks):
    batch = build_batch(blocks, model.vocabulary, PAPER, [1, 2, 3, 4])
    actual = run_training_step(model, batch, PAPER, dtype=torch.bfloat16)
    assert_steps_close(actual, run_training_step(model, batch, PAPER), torch.bfloat16)
    assert all(gradient.dtype == torch.float32 for gradient in actual.gradients.values())


@pytest.mark.slow
def test_training_step_compiles_once_and_matches_eager_mode(model, blocks):
    torch._dynamo.reset()
    for step, block_indices in enumerate(([1, 2, 3], [8, 9], [10, 11, 12, 13, 14])):
        batch = build_batch(blocks, model.vocabulary, PAPER, block_indices)
        with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
            actual = run_training_step(model, batch, PAPER, compiled=True)
        assert_steps_close(actual, run_training_step(model, batch, PAPER))


@pytest.mark.parametrize(("dtype", "weight_scale"), [(torch.float32, 1.001), (torch.bfloat16, 1.2)])
def test_assert_steps_close_rejects_wrong_weight(model, blocks, dtype, weight_scale):
    batch = build_batch(blocks, model.vocabulary, PAPER, [1, 2, 3, 4])
    key = "sentence_encoder.layers.0.fc1.weight"
    wrong_model = replace(model, weights=model.weights | {key: weight_scale * model.weights[key]})
    actual = run_training_step(wrong_model, batch, PAPER, dtype=dtype)
    expected = run_training_step(model, batch, PAPER)
    with pytest.raises(AssertionError):
        assert_steps_close(actual, expected, dtype)
