"""Import of fairseq checkpoints that this package did not write."""

import json
import shutil

import pytest
import sentencepiece
import torch

from synclm_fairseq.corpus.tokenizers.vocabulary import SAMPLE_TEXT
from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.checkpoints.loading import load_model, load_vocabulary
from tests.modeling.checkpoints.model_files import assert_same_logits, write_legacy_directory
from tests.support.commands import run_synclm

SENTENCEPIECE_FILE = "sentencepiece.bpe.model"


@pytest.mark.parametrize("tokenizer_format", ["fairseq", "hf"])
def test_load_model_imports_legacy_roberta(
    fairseq_export, roberta, model, tmp_path, monkeypatch, tokenizer_format
):
    directory = write_legacy_directory(fairseq_export, tmp_path / "roberta.base", monkeypatch)
    if tokenizer_format == "hf":  # the ids in vocab.json are not the symbols in dict.txt
        for fairseq_file, hf_file in (("encoder.json", "vocab.json"), ("vocab.bpe", "merges.txt")):
            (directory / fairseq_file).unlink()
            shutil.copy(roberta / hf_file, directory)

    imported_model = load_model(str(directory))
    torch.testing.assert_close(imported_model.weights, model.weights, atol=0, rtol=0)
    assert imported_model.vocabulary.fingerprint == model.vocabulary.fingerprint
    run_synclm("export", directory, "--out", tmp_path / "hf")
    assert_same_logits(tmp_path / "hf", roberta)


def test_load_model_imports_legacy_xlmr(xlmr, tmp_path):
    def split_sample_text(directory):
        processor = sentencepiece.SentencePieceProcessor(str(directory / SENTENCEPIECE_FILE))
        return processor.encode(SAMPLE_TEXT, out_type=str)

    run_synclm("export", xlmr, "--to", "fairseq", "--out", tmp_path / "export")
    assert split_sample_text(tmp_path / "export") == split_sample_text(xlmr)

    directory = write_legacy_directory(tmp_path / "export", tmp_path / "xlmr.base")
    shutil.copy(xlmr / SENTENCEPIECE_FILE, directory)
    expected_fingerprint = load_vocabulary(str(xlmr)).fingerprint
    assert load_model(str(directory)).vocabulary.fingerprint == expected_fingerprint
    run_synclm("export", directory, "--out", tmp_path / "hf")
    assert_same_logits(tmp_path / "hf", xlmr)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("activation_fn", "relu"),
        ("encoder_normalize_before", True),
        ("no_token_positional_embeddings", True),
    ],
)
def test_load_model_rejects_other_fairseq_architecture(fairseq_export, tmp_path, name, value):
    directory = write_legacy_directory(fairseq_export, tmp_path / "model", **{name: value})
    with pytest.raises(InputError, match=name):
        load_model(str(directory))


def test_load_model_rejects_dictionary_of_other_size(fairseq_export, tmp_path):
    directory = write_legacy_directory(fairseq_export, tmp_path / "model")
    with (directory / "dict.txt").open("a") as file:
        file.write("madeupword0001 0\n")
    with pytest.raises(InputError, match=r"embeddings, but its dict\.txt"):
        load_model(str(directory))


def write_partial_dictionary(fairseq_export, directory, removed_token):
    """Write a RoBERTa whose dict.txt has a padding symbol instead of the id of `removed_token`."""
    write_legacy_directory(fairseq_export, directory)
    removed_id = json.loads((directory / "encoder.json").read_bytes())[removed_token]
    lines = (directory / "dict.txt").read_text().splitlines()
    lines[lines.index(f"{removed_id} 1")] = "madeupword0001 0"
    (directory / "dict.txt").write_text("\n".join(lines))
    return directory


def test_load_model_names_partial_dictionary_as_cause(fairseq_export, tmp_path):
    directory = write_partial_dictionary(fairseq_export, tmp_path / "model", "z")
    with pytest.raises(InputError, match=r"lists only 1,199 of the 1,200 ids.*--srcdict"):
        load_model(str(directory))


def test_export_accepts_dictionary_without_end_of_text(fairseq_export, roberta, tmp_path):
    directory = write_partial_dictionary(fairseq_export, tmp_path / "model", "<|endoftext|>")
    run_synclm("export", directory, "--out", tmp_path / "hf")
    assert_same_logits(tmp_path / "hf", roberta)
