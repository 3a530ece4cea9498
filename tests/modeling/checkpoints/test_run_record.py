"""The run record's stored form, and the model card that is written from it."""

import re
from dataclasses import replace

import numpy as np
import pytest

from synclm_fairseq.corpus.streams.block_dataset import describe_corpus
from synclm_fairseq.corpus.streams.manifest import Manifest
from synclm_fairseq.modeling.checkpoints.model_card import write_card, write_pretrained_card
from synclm_fairseq.modeling.checkpoints.run_record import RunRecord, extract_saved_run
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from synclm_fairseq.trainer.resume_validation import collect_settings
from tests.support.commands import load_checkpoint
from tests.support.format_v1 import FIXTURE_DIRECTORY, MODEL_NAME


def load_stored_checkpoint(objective):
    return load_checkpoint(FIXTURE_DIRECTORY / "checkpoints" / objective)


@pytest.mark.parametrize("objective", ["default", "paper"])
def test_run_record_round_trip_preserves_stored_keys(objective):
    stored = load_stored_checkpoint(objective)["task_state"]["synclm_run"]
    assert RunRecord.from_dict(stored).to_dict() == stored

    stored |= {"scores": {"ppl": 9.0, "num_updates": 4.0}, "patience": {"num_runs": 2}}
    assert RunRecord.from_dict(stored).to_dict() == stored


def test_extract_saved_run_reads_record_and_progress():
    saved_run = extract_saved_run(load_stored_checkpoint("default"))
    assert saved_run.update_count == 4
    assert saved_run.epoch == 1
    assert saved_run.has_optimizer_state
    assert saved_run.record.initial_model_name == MODEL_NAME
    assert saved_run.record.settings["--distillation-weight"] == 20
    assert "--tether" not in saved_run.record.settings


def test_extract_saved_run_returns_none_for_export():
    checkpoint = load_checkpoint(FIXTURE_DIRECTORY / "fairseq_export", "model.pt")
    assert extract_saved_run(checkpoint) is None


def test_write_pretrained_card_lists_objectives_settings_and_scores(tmp_path):
    saved_run = extract_saved_run(load_stored_checkpoint("default"))
    record = replace(saved_run.record, validation_scores={"ppl": 9.5, "num_updates": 4.0})
    write_pretrained_card(tmp_path, replace(saved_run, record=record))

    card = (tmp_path / "README.md").read_text("utf-8")
    rows = dict(re.findall(r"^\| (.*?) +\| (.*?) +\|$", card, re.MULTILINE))
    assert rows["arc"] == "4"
    assert rows["distillation"] == rows["--distillation-weight"] == "20"
    assert rows["checksum"] == record.data_checksum
    assert rows["ppl"] == "9.5"
    assert "phrase" not in rows
    assert "## Validation at update 4\n" in card
    assert "tether" not in card
    assert "tokens with line separators" in rows


@pytest.mark.parametrize(
    ("objective", "expected_flags"),
    [
        ("mlm", ""),
        ("seprem", "--head-weight --distance-weight --layer"),
        (
            "phrase",
            "--phrase-weight --temperature --negatives --layer --phrase-height --phrase-anchors",
        ),
    ],
)
def test_write_pretrained_card_lists_only_settings_in_use(tmp_path, objective, expected_flags):
    """A new objective option fails here until `_OBJECTIVES_BY_SETTING` covers it."""
    saved_run = extract_saved_run(load_stored_checkpoint("default"))
    settings = collect_settings([ObjectiveOptions.named(objective)])
    record = replace(saved_run.record, settings=settings, hyperparameters={"--adam-eps": None})
    write_pretrained_card(tmp_path, replace(saved_run, record=record))
    card = (tmp_path / "README.md").read_text("utf-8")
    assert re.findall(r"^\| (--\S+)", card, re.MULTILINE) == expected_flags.split()


def test_describe_corpus_counts_tokens_as_parse_and_trainer_do(data_directory, blocks):
    rows = describe_corpus([data_directory], blocks)
    assert rows["text tokens"] == f"{Manifest.read(data_directory).splits['train']['tokens']:,}"
    tokens, _ = blocks.read(np.arange(len(blocks)))
    assert rows["tokens with <s> and </s>"] == f"{len(tokens):,}"


def test_write_card_names_parent_directory_only_if_it_is_a_run(tmp_path):
    model_directory = tmp_path / "first.last" / "model"
    model_directory.mkdir(parents=True)
    write_card(tmp_path, str(model_directory), "converted")
    assert "first.last" not in (tmp_path / "README.md").read_text("utf-8")

    (model_directory.parent / ".synclm").touch()
    write_card(tmp_path, str(model_directory), "converted")
    assert "\nfirst.last/model, converted" in (tmp_path / "README.md").read_text("utf-8")
