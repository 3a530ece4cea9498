"""`synclm pretrain --control`: a second run of MLM alone, with the same data and budget."""

import os
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields, replace

from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.encoder.config import EncoderConfig
from synclm_fairseq.options import format_flag, get_aliases
from synclm_fairseq.pretraining.budget import RunBudget
from synclm_fairseq.pretraining.request import PretrainRequest
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions

CONTROL_DIRECTORY = "control"  # in the run's directory. recipes/evaluate.sh looks for this name.


def validate_control(objective: ObjectiveOptions, config: EncoderConfig) -> None:
    """Raise `InputError` if a run of `objective` on the encoder `config` can have no control."""
    if not config.has_lm_head:
        raise InputError("--control trains MLM alone, and the model has no MLM head.")
    if not objective.weights:
        raise InputError("--control would repeat this run, which already trains MLM alone.")


def _remove_objective_flags(flags: Sequence[str]) -> list[str]:
    """Return `flags` without those of `ObjectiveOptions`, each of which takes one value."""
    names = [*(option.name for option in fields(ObjectiveOptions)), *get_aliases(ObjectiveOptions)]
    objective_flags = set(map(format_flag, names))
    remaining_flags = []
    arguments = iter(flags)
    for argument in arguments:
        if argument in objective_flags:
            next(arguments)
        elif argument.partition("=")[0] not in objective_flags:
            remaining_flags.append(argument)
    return remaining_flags


def build_control_request(
    request: PretrainRequest, data: str, budget: RunBudget, arguments: Namespace
) -> PretrainRequest:
    """Return the request of a run's control.

    It has the run's data, batch size, number of updates, seed and explicit flags. Its default
    learning rate and dropout are those of `--objective mlm`.

    Args:
        request: The run's request.
        data: The run's DATA argument.
        budget: The run's budget, from which the batch size follows.
        arguments: The run's complete fairseq-train flags.
    """
    flags = _remove_objective_flags(request.training_flags)
    if arguments.max_update:  # otherwise `flags` has --max-epoch
        flags += ["--max-update", str(arguments.max_update)]
    if arguments.tensorboard_logdir:
        log_directory = os.path.join(arguments.tensorboard_logdir, CONTROL_DIRECTORY)
        flags += ["--tensorboard-logdir", log_directory]
    return PretrainRequest(
        input_paths={"train": [], "valid": []},
        model_name=request.model_name,
        output_directory=request.output_directory / CONTROL_DIRECTORY,
        training_flags=flags,
        binarized_data=data,
        options=replace(
            request.options, objective="mlm", train_tokens=budget.training_tokens, control=False
        ),
    )
