"""Import of Hugging Face directories."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file

from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.checkpoints.loading import load_model, load_vocabulary
from tests.modeling.checkpoints.model_files import assert_same_logits, copy_with_config
from tests.support.commands import run_synclm


def test_load_model_accepts_added_tokens_only_with_embeddings(roberta, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(roberta)
    tokenizer.add_tokens(["covid", "New York", "1234567"])
    source_directory = copy_with_config(roberta, tmp_path / "source")
    tokenizer.save_pretrained(source_directory)
    with pytest.raises(InputError, match="'covid' has id"):
        load_model(str(source_directory))

    resized_model = transformers.AutoModelForMaskedLM.from_pretrained(roberta)
    resized_model.resize_token_embeddings(
        len(tokenizer), pad_to_multiple_of=64, mean_resizing=False
    )
    resized_model.save_pretrained(source_directory)
    text = "covid in New York, 1234567 times"
    vocabulary = load_vocabulary(str(source_directory))
    assert vocabulary.tokenizer.encode(text).ids == tokenizer(text).input_ids[1:-1]
    assert len(set(vocabulary.symbols)) == resized_model.config.vocab_size

    run_synclm("export", source_directory, "--to", "fairseq", "--out", tmp_path / "fairseq")
    run_synclm("export", tmp_path / "fairseq", "--out", tmp_path / "hf")
    assert_same_logits(tmp_path / "hf", source_directory, text)


@pytest.mark.parametrize(
    ("config_values", "message"),
    [
        ({"model_type": "gpt2"}, "is a gpt2 model"),
        ({"is_decoder": True}, "is a roberta decoder"),
        ({"tie_word_embeddings": False}, "weights missing"),
        ({"num_hidden_layers": 3}, "weights missing"),
        ({"intermediate_size": 48}, "cannot be loaded"),
    ],
)
def test_load_model_rejects_unsupported_config(roberta, tmp_path, config_values, message):
    directory = copy_with_config(roberta, tmp_path / "model", **config_values)
    with pytest.raises(InputError, match=message):
        load_model(str(directory))


def test_load_model_runs_other_activation_on_transformers(roberta, model, tmp_path):
    relu_model = load_model(str(copy_with_config(roberta, tmp_path / "model", hidden_act="relu")))
    assert relu_model.config.uses_transformers
    assert relu_model.config.max_positions == model.config.max_positions


def test_export_round_trip_through_fairseq_restores_other_special_token_ids(roberta, tmp_path):
    directory = copy_with_config(roberta, tmp_path / "model")
    token_ids = json.loads((directory / "vocab.json").read_text())
    (directory / "vocab.json").write_text(json.dumps(token_ids | {"<s>": 2, "</s>": 0}))
    run_synclm("export", directory, "--to", "fairseq", "--out", tmp_path / "fairseq")
    run_synclm("export", tmp_path / "fairseq", "--out", tmp_path / "hf")
    weights = [load_file(path / "model.safetensors") for path in (tmp_path / "hf", directory)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert_same_logits(tmp_path / "hf", directory)


def test_load_model_reads_legacy_names_from_pickled_shards(family_model, tmp_path):
    directory = copy_with_config(family_model("bert"), tmp_path / "model")
    weights = {
        key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for key, tensor in load_file(directory / "model.safetensors").items()
    }
    weight_map = {key: f"shard{index % 2}.bin" for index, key in enumerate(weights)}
    for name in set(weight_map.values()):
        shard = {key: tensor for key, tensor in weights.items() if weight_map[key] == name}
        torch.save(shard, directory / name)
    index = {"metadata": {}, "weight_map": weight_map}
    (directory / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    (directory / "model.safetensors").unlink()
    expected_weights = load_model(str(family_model("bert"))).weights
    torch.testing.assert_close(load_model(str(directory)).weights, expected_weights)


def test_load_model_rejects_missing_tokenizer(roberta, tmp_path):
    directory = copy_with_config(roberta, tmp_path / "model")
    (directory / "vocab.json").unlink()
    (directory / "merges.txt").unlink()
    with pytest.raises(InputError, match="has no tokenizer files"):
        load_model(str(directory))
