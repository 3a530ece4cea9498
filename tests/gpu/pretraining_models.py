"""The trainer's model, without a fairseq run."""

from argparse import Namespace

from synclm_fairseq.trainer.pretraining_model import PretrainingModel


def build_pretraining_model(model, options, dtype):
    """Return a copy of `model` in training mode, with dropout and the objectives of `options`."""
    args = Namespace(dropout=0.1, attention_dropout=0.1, activation_dropout=0.0)
    return PretrainingModel(args, model, dtype, compiled=False, objective=options).train()
