"""Loading a checkpoint of the pre-training task for inference."""

import pytest
import torch
from fairseq.models.roberta import RobertaModel

from synclm_fairseq.modeling.checkpoints.loading import load_model
from synclm_fairseq.tasks.syntax_masked_lm import SyntaxMaskedLMTask
from tests.modeling.checkpoints.model_files import assert_logit_parity
from tests.support.commands import load_checkpoint
from tests.support.format_v1 import FIXTURE_DIRECTORY


@pytest.mark.parametrize("removed_options", [{}, {"soft_targets": 0.5}])
def test_from_pretrained_loads_stored_checkpoint_without_preparing_training(
    tmp_path, monkeypatch, removed_options
):
    checkpoint = load_checkpoint(FIXTURE_DIRECTORY / "checkpoints" / "default")
    criterion_config = checkpoint["cfg"]["criterion"]
    assert criterion_config["tether"] == 20
    assert "distillation_weight" not in criterion_config
    criterion_config.update(removed_options)
    torch.save(checkpoint, tmp_path / "model.pt")

    monkeypatch.delattr(SyntaxMaskedLMTask, "prepare_training")
    hub_interface = RobertaModel.from_pretrained(
        str(tmp_path),
        gpt2_encoder_json=str(FIXTURE_DIRECTORY / "fairseq_export" / "encoder.json"),
        gpt2_vocab_bpe=str(FIXTURE_DIRECTORY / "fairseq_export" / "vocab.bpe"),
    ).eval()
    assert hub_interface.task.teacher is None

    tokens = hub_interface.encode("The owls hunt at night.")[None]
    model = load_model(str(tmp_path))
    with torch.no_grad():
        actual_logits, _ = hub_interface.model(tokens)
        expected_logits = model.build_encoder().compute_logits(tokens)
    assert_logit_parity(actual_logits[0], expected_logits, model.config)
