"""`synclm parse` as a function."""

import os
from pathlib import Path

from synclm_fairseq.api.commands.binarize import CorpusResult
from synclm_fairseq.api.keywords import (
    OptionValue,
    Paths,
    build_options,
    document_options,
    list_split_paths,
)
from synclm_fairseq.call_context import enter_call
from synclm_fairseq.modeling.checkpoints.loading import load_vocabulary
from synclm_fairseq.options import PathLike
from synclm_fairseq.preprocessing.options import ParseOptions
from synclm_fairseq.preprocessing.parse import find_inputs, parse_corpus


@document_options(ParseOptions)
def parse(
    *,
    train: Paths,
    tokenizer: PathLike,
    out: PathLike,
    valid: Paths = (),
    hold_out: bool = False,
    verbose: bool = False,
    **options: OptionValue,
) -> CorpusResult:
    """Write the token, tree and annotation streams of raw text or a treebank.

    Args:
        train: Files, directories or globs of the training text.
        tokenizer: The MODEL whose tokenizer splits the text.
        out: The output directory.
        valid: The validation text.
        hold_out: Without `valid`, take a validation set from `train`.
        verbose: Print progress to standard error.
    """
    parse_options = build_options(ParseOptions, options)
    model_name = os.fspath(tokenizer)
    input_paths = list_split_paths(train=train, valid=valid)
    with enter_call(verbose=verbose):
        sources = find_inputs(input_paths, parse_options)
        vocabulary = load_vocabulary(model_name)
        manifest = parse_corpus(
            sources, vocabulary, model_name, Path(out), parse_options, hold_out=hold_out
        )
    return CorpusResult(Path(out), manifest)
