"""Encoding a task's examples as arrays of tokens and targets."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, pairwise

import numpy as np

from synclm_fairseq.arrays import IntArray
from synclm_fairseq.console import log_message
from synclm_fairseq.corpus.tokenizers.vocabulary import Vocabulary
from synclm_fairseq.finetuning.datasets.task_specs import Example, TaskSpec
from synclm_fairseq.finetuning.examples import EncodedExamples
from synclm_fairseq.finetuning.sequences import SequenceBuilder
from synclm_fairseq.finetuning.sla.token_trees import ExampleTrees
from synclm_fairseq.finetuning.task_types.registry import get_task_type


def _concatenate_lists(lists: Iterable[list[int]]) -> IntArray:
    return np.fromiter(chain.from_iterable(lists), np.int64)


def encode_examples(
    task: TaskSpec,
    labels: Sequence[str],
    examples: Sequence[Example],
    vocabulary: Vocabulary,
    max_length: int,
    trees: ExampleTrees | None = None,
    source_name: str = "the input",
) -> EncodedExamples:
    """Encode examples, and log how many were truncated.

    Args:
        task: The task.
        labels: The names of the head's outputs.
        examples: At least one example. Either all or none are labelled.
        vocabulary: The model's tokenizer.
        max_length: The maximum number of tokens in a sequence.
        trees: For SLA, the trees of `examples`.
        source_name: The name of `examples` in the log message.
    """
    task_type = get_task_type(task)
    builder = SequenceBuilder(vocabulary, max_length, trees)
    sequences = list(task_type.build_sequences(examples, builder))
    truncated_count = sum(sequence.is_truncated for sequence in sequences)
    if truncated_count:
        log_message(
            f"{truncated_count:,} of {len(examples):,} examples in {source_name} were truncated to "
            f"{max_length} tokens."
        )

    lengths = [len(sequence.token_ids) for sequence in sequences]
    row_token_indices = [
        start + position
        for start, sequence in zip(accumulate(lengths, initial=0), sequences, strict=False)
        for position in sequence.row_positions
    ]
    is_row = np.zeros(sum(lengths), bool)
    is_row[row_token_indices] = True
    repeated_rows = [index for previous, index in pairwise(row_token_indices) if index == previous]

    golds = [example.gold for example in examples]
    empty_indices = np.empty(0, np.int64)
    return EncodedExamples(
        tokens=_concatenate_lists(sequence.token_ids for sequence in sequences),
        is_row=is_row,
        lengths=np.array(lengths),
        targets=np.empty(0) if golds[0] is None else task_type.encode_targets(golds, labels),
        word_indices=_concatenate_lists(sequence.word_indices for sequence in sequences),
        parents=empty_indices if trees is None else trees.trees.parents,
        sentence_indices=empty_indices if trees is None else trees.trees.sentence_indices,
        repeated_rows=np.array(repeated_rows, np.int64),
    )
