"""Every family in `TINY_MODELS`, against transformers."""

import copy
from dataclasses import replace

import pytest
import torch
import transformers
from safetensors.torch import load_file
from torch.nn import functional

from synclm_fairseq.api import Corpus, InputError, ObjectiveOptions, SynclmLoss
from synclm_fairseq.corpus.tokenizers.vocabulary import SAMPLE_TEXT
from synclm_fairseq.finetuning.datasets.task_specs import Example
from synclm_fairseq.finetuning.sequences import SequenceBuilder
from synclm_fairseq.modeling import backends
from synclm_fairseq.modeling.checkpoints import hf_export
from synclm_fairseq.modeling.checkpoints.loading import export_model, load_model
from synclm_fairseq.modeling.encoder.classifier import ClassifierConfig
from synclm_fairseq.modeling.encoder.config import RuntimeConfig
from synclm_fairseq.modeling.encoder.packing import Packing
from synclm_fairseq.modeling.families.registry import load_families
from synclm_fairseq.objectives.metrics import average_metrics
from synclm_fairseq.objectives.phrase import compute_attention_rows
from synclm_fairseq.objectives.total_loss import TotalLoss
from synclm_fairseq.syntax.symbols import BOS, EOS
from tests.support.commands import DEMO
from tests.support.families import TINY_MODELS, read_config
from tests.support.parity import StepResult, assert_steps_close, assert_tensors_close

TEXTS = ["The old man sneezed, and the owls left the barn at once.", "Salt melts.", "Bees hum."]
PAIRS = [(TEXTS[0], TEXTS[1]), (TEXTS[2], TEXTS[1])]
# The fast encoder folds RoBERTa's only token type into its position embeddings.
FOLDED_KEY = "roberta.embeddings.token_type_embeddings.weight"


@pytest.fixture(scope="module", params=TINY_MODELS)
def family_name(request):
    return request.param


@pytest.fixture(scope="module")
def directory(family_model, family_name):
    return family_model(family_name)


@pytest.fixture(scope="module")
def model(directory):
    return load_model(str(directory))


@pytest.fixture(scope="module")
def hf_tokenizer(directory):
    return transformers.AutoTokenizer.from_pretrained(directory)


def pack_texts(model, texts):
    sequences = [[BOS, *model.vocabulary.tokenizer.encode(text).ids, EOS] for text in texts]
    packing = Packing.from_lengths(list(map(len, sequences)), torch.device("cpu"))
    return torch.tensor([token_id for sequence in sequences for token_id in sequence]), packing


def get_gradients(module):
    """Return the gradients of `module` in the form of its state dict."""
    parameters = module.named_parameters(remove_duplicate=False)
    return {key: parameter.grad for key, parameter in parameters if key != "lm_head.weight"}


def assert_gradients_match(loss, gradient_directory, hf_loss, hf_model):
    """Compare gradients, which were exported to `gradient_directory` as if they were weights."""
    hf_loss.backward()
    gradient_model = type(hf_model).from_pretrained(gradient_directory)
    expected = {key: parameter.grad for key, parameter in hf_model.named_parameters()}
    expected.pop(FOLDED_KEY, None)
    actual = {key: gradient_model.get_parameter(key).detach() for key in expected}
    assert_steps_close(StepResult(loss.item(), actual), StepResult(hf_loss.item(), expected))


def test_tiny_models_cover_every_family():
    tested_types = {
        getattr(transformers, tiny_model.class_name).config_class.model_type
        for tiny_model in TINY_MODELS.values()
    }
    for family in load_families().values():
        assert tested_types.intersection(family.model_types), family.model_types


def test_export_preserves_class_weights_and_tokenizer(
    family_name, directory, model, hf_tokenizer, tmp_path
):
    assert model.config.uses_transformers == TINY_MODELS[family_name].uses_transformers
    export_model(str(directory), "hf", tmp_path)
    assert read_config(tmp_path)["architectures"] == [TINY_MODELS[family_name].class_name]
    torch.testing.assert_close(
        load_file(tmp_path / "model.safetensors"),
        load_file(directory / "model.safetensors"),
        atol=0,
        rtol=0,
    )
    exported_tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert type(exported_tokenizer) is type(hf_tokenizer)
    assert exported_tokenizer(SAMPLE_TEXT, TEXTS[0]) == hf_tokenizer(SAMPLE_TEXT, TEXTS[0])


def test_vocabulary_gives_ids_of_transformers_and_no_special_token(model, hf_tokenizer, demo_text):
    source_ids = model.config.build_source_ids()
    tokenizer = model.vocabulary.tokenizer
    for text in [SAMPLE_TEXT, "a   b \u200b\U0001f989 Éa", *demo_text[:50]]:
        token_ids = [BOS, *tokenizer.encode(text).ids, EOS]
        assert source_ids[token_ids].tolist() == hf_tokenizer(text).input_ids
    literal_ids = tokenizer.encode(" ".join(hf_tokenizer.all_special_tokens)).ids
    assert {0, 1, 2, model.vocabulary.mask_id}.isdisjoint(literal_ids)
    assert source_ids[model.vocabulary.mask_id] == hf_tokenizer.mask_token_id
    assert len(set(model.vocabulary.symbols)) == model.config.vocabulary_size


def test_mlm_loss_and_gradients_match_transformers(directory, model, hf_tokenizer, tmp_path):
    if not model.config.has_lm_head:
        with pytest.raises(InputError, match="no MLM head"):
            TotalLoss(ObjectiveOptions.named("mlm"), model.config)
        return
    tokens, packing = pack_texts(model, TEXTS)
    encoder = copy.deepcopy(model.build_encoder())
    step = backends.start_training_step(encoder)
    loss = step.compute_mlm_loss(step.encode(tokens, packing, [2])[2].hidden_states, tokens)
    loss.backward()
    gradient_model = replace(model, weights=get_gradients(encoder), extra_weights={})
    hf_export.write_model_files(gradient_model, tmp_path)

    hf_model = transformers.AutoModelForMaskedLM.from_pretrained(directory)
    inputs = hf_tokenizer(TEXTS, padding=True, return_tensors="pt")
    is_token = inputs.attention_mask.bool()
    hf_logits = hf_model(**inputs).logits[is_token]
    hf_loss = functional.cross_entropy(hf_logits, inputs.input_ids[is_token], reduction="sum")
    assert_gradients_match(loss, tmp_path, hf_loss, hf_model)


@pytest.mark.parametrize("has_pooler", [True, False], ids=["sequence", "token"])
def test_classifier_logits_and_gradients_on_pairs_match_export(model, has_pooler, tmp_path):
    config = ClassifierConfig(model.config, 3, has_pooler=has_pooler, has_sla_gate=False)
    torch.manual_seed(0)
    weights = backends.add_head_weights(config, model.select_classifier_weights(config))
    classifier = copy.deepcopy(backends.build_classifier(config, weights, RuntimeConfig())).eval()
    builder = SequenceBuilder(model.vocabulary, model.config.max_positions, None)
    examples = [Example(pair, None) for pair in PAIRS]
    sequences = [sequence.token_ids for sequence in builder.build_from_texts(examples)]
    tokens = torch.tensor([token_id for sequence in sequences for token_id in sequence])
    rows = (tokens == BOS).nonzero()[:, 0] if has_pooler else torch.arange(len(tokens))
    logits = classifier({"tokens": tokens, "lengths": list(map(len, sequences)), "rows": rows})
    loss = logits.square().sum()
    loss.backward()
    for name, tensors in {"model": weights, "gradients": get_gradients(classifier)}.items():
        (tmp_path / name).mkdir()
        hf_export.write_classifier_files(
            config, tensors, model.vocabulary, tmp_path / name, ["a", "b", "c"]
        )

    auto_class = getattr(transformers, f"AutoModel{config.class_suffix}")
    hf_model, loading_info = auto_class.from_pretrained(
        tmp_path / "model", output_loading_info=True
    )
    assert not loading_info["missing_keys"]
    assert not loading_info["unexpected_keys"]
    hf_tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")
    inputs = hf_tokenizer(PAIRS, padding=True, return_tensors="pt")
    hf_logits = hf_model(**inputs).logits
    if not has_pooler:
        hf_logits = hf_logits[inputs.attention_mask.bool()]
    assert_tensors_close(logits, hf_logits, torch.float32)
    assert_gradients_match(loss, tmp_path / "gradients", hf_logits.square().sum(), hf_model)


def test_attention_weights_match_transformers_before_dropout(directory, model, hf_tokenizer):
    if not model.config.has_attention_weights:
        with pytest.raises(InputError, match=f"not available for the family {directory.name[7:]}"):
            TotalLoss(ObjectiveOptions(), model.config)
        return
    hf_model = transformers.AutoModel.from_pretrained(directory, attn_implementation="eager")
    inputs = hf_tokenizer(TEXTS, padding=True, return_tensors="pt")
    hf_attentions = hf_model(**inputs, output_attentions=True).attentions
    tokens, packing = pack_texts(model, TEXTS)
    padded_indices, is_token = packing.build_padded_indices(torch.float32)
    # Attention dropout does not affect the input of layer 1. ModernBERT's layer 2 has a window.
    for layer, dropout_rate in [(1, 0.5), (2, 0.0)]:
        encoder = model.build_encoder(RuntimeConfig(attention_dropout=dropout_rate)).train()
        output = encoder.encode(tokens, packing, [layer])[layer]
        if output.compute_attention is None:
            attention = compute_attention_rows(output.qkv, padded_indices, packing)[is_token]
        else:
            attention = output.compute_attention()
        assert attention.requires_grad
        assert_tensors_close(attention, hf_attentions[layer - 1].mean(1)[is_token], torch.float32)


def test_synclm_loss_matches_training_backend(directory, model):
    options = ObjectiveOptions(
        phrase_weight=float(model.config.has_attention_weights),
        arc_weight=1,
        detection_weight=1,
        distillation_weight=1,
    )
    corpus = Corpus.from_treebank(DEMO / "valid" / "kite.conllu", directory, 64)
    batch = next(corpus.batches(6, options))
    auto_class = (
        transformers.AutoModelForMaskedLM if model.config.has_lm_head else transformers.AutoModel
    )
    hf_model = auto_class.from_pretrained(directory)
    criterion = SynclmLoss(hf_model, options)
    actual_loss, metrics = criterion(torch.nn.DataParallel(hf_model), batch)

    encoder = copy.deepcopy(model.build_encoder())
    total_loss = TotalLoss(options, model.config)
    total_loss.load_state_dict(criterion.objectives.state_dict())
    output = total_loss(backends.start_training_step(encoder), batch, model.build_encoder())
    assert_tensors_close(actual_loss, output.loss / output.sample_size, torch.float32)
    assert ("mlm_loss" in metrics) == model.config.has_lm_head
    output.loss.backward()
    unused_keys = [key for key, parameter in encoder.named_parameters() if parameter.grad is None]
    assert not unused_keys  # DistributedDataParallel would fail

    # The corrupted sentences share the forward pass, and must not affect the other losses.
    other_loss = TotalLoss(replace(options, detection_weight=0), model.config)
    other_loss.load_state_dict(total_loss.state_dict(), strict=False)
    expected = other_loss(backends.start_training_step(encoder), batch, model.build_encoder())
    actual_metrics = average_metrics(output.metric_sums)
    for name, (mean, count) in average_metrics(expected.metric_sums).items():
        if name != "loss":
            assert actual_metrics[name] == pytest.approx((mean, count), rel=1e-3, abs=1e-6), name


def test_export_to_fairseq_accepts_only_roberta_architecture(family_name, directory, tmp_path):
    if family_name == "camembert":
        with pytest.raises(InputError, match="layer_norm_eps"):
            export_model(str(directory), "fairseq", tmp_path)
    else:
        with pytest.raises(InputError, match="fairseq has no such model"):
            export_model(str(directory), "fairseq", tmp_path)
