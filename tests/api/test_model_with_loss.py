"""Training with transformers' `Trainer`."""

import pytest
import torch
import transformers

from synclm_fairseq import api
from tests.support.commands import DEMO


def train_model(model_name, objective_name, output_directory, checkpoint=None):
    torch.manual_seed(0)
    objective = api.ObjectiveOptions.named(objective_name)
    corpus = api.Corpus.from_treebank(DEMO / "valid", model_name, block_length=64)
    model, _ = api.load_model(model_name)
    arguments = transformers.TrainingArguments(
        output_directory,
        max_steps=6,
        save_steps=3,
        learning_rate=1e-3,
        use_cpu=True,
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        api.ModelWithLoss(model, objective),
        arguments,
        train_dataset=corpus,
        eval_dataset=corpus,
        data_collator=corpus.build_collator(objective),
    )
    initial_loss = trainer.evaluate()["eval_loss"]
    trainer.train(checkpoint)
    assert trainer.evaluate()["eval_loss"] < initial_loss
    return trainer.model.state_dict()


@pytest.mark.parametrize(("family", "objective_name"), [("roberta", "default"), ("bert", "paper")])
def test_trainer_lowers_loss_and_resumes_exactly(
    roberta, family_model, tmp_path, family, objective_name
):
    model_name = roberta if family == "roberta" else family_model(family)
    expected = train_model(model_name, objective_name, tmp_path / "a")
    checkpoint = str(tmp_path / "a" / "checkpoint-3")
    actual = train_model(model_name, objective_name, tmp_path / "b", checkpoint)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_collator_draws_new_masks_for_another_epoch_or_batch(roberta):
    corpus = api.Corpus.from_treebank(DEMO / "valid", roberta, block_length=64)
    collator = corpus.build_collator(api.ObjectiveOptions.named("mlm"))

    def get_first_block(*indices):
        batch = collator([corpus[index] for index in indices])
        return batch["tokens"][: batch["lengths"][0]].tolist()

    first_block = get_first_block(0, 1)
    assert get_first_block(0, 1) == first_block != get_first_block(0, 2)
    corpus.set_epoch(1)
    assert get_first_block(0, 1) != first_block
    assert len(list(corpus)) == len(corpus)
