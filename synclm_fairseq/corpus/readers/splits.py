"""Hold-out sets for data that has none, and random subsets.

Both hold-out policies assign groups of consecutive items to a split, because adjacent items have
names and topics in common. Both are deterministic: stored results and checksums depend on them.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Protocol

import numpy as np

from synclm_fairseq.console import log_message
from synclm_fairseq.errors import InputError

# For examples. Consecutive groups are assigned to the folds in rotation.
_FOLD_COUNT = 10
_MAX_EXAMPLE_GROUPS = 100
_HELD_OUT_FOLDS = {"valid": 4, "test": 9}

# For a pre-training corpus.
HELD_OUT_TOKEN_FRACTION = 0.05
MAX_HELD_OUT_TOKENS = 500_000
_HELD_OUT_SEGMENT_COUNT = 8  # of consecutive lines, where whole documents cannot be held out


class CorpusLine(Protocol):
    """What `hold_out_documents` needs to know about a line."""

    @property
    def is_document_start(self) -> bool:
        """Whether the line is the first of a document."""

    @property
    def token_count(self) -> int:
        """The line's length."""


def _assign_splits[T](
    grouped_items: Iterable[tuple[int, T]], held_out_groups: Mapping[int, str]
) -> Iterator[tuple[str, T]]:
    """Replace each item's group index with its split in `held_out_groups`, or with "train"."""
    for group_index, item in grouped_items:
        yield held_out_groups.get(group_index, "train"), item


def _partition_by_stratum(strata: Sequence[Hashable]) -> list[list[int]]:
    """Return the indices of each value in `strata`. Values too rare to split share one list."""
    counts = Counter(strata)
    partitions: dict[tuple[Hashable, ...], list[int]] = {}
    for index, stratum in enumerate(strata):
        partitions.setdefault((stratum,) if counts[stratum] >= _FOLD_COUNT else (), []).append(
            index
        )
    return list(partitions.values())


def hold_out_splits[T](
    splits: Mapping[str, Sequence[T]],
    *required_splits: str,
    get_stratum: Callable[[T], Hashable] | None = None,
) -> dict[str, list[T]]:
    """Create each missing split from a tenth of the training examples.

    Args:
        splits: The examples of each given split, including "train".
        required_splits: "valid", "test" or both.
        get_stratum: Gives an example's class. A tenth of each class is then held out.

    Raises:
        InputError: A split is missing, and there are fewer than 10 training examples.
    """
    missing_splits = [split for split in required_splits if split not in splits]
    examples = splits["train"]
    if missing_splits and len(examples) < _FOLD_COUNT:
        flags = " and ".join(f"--{split}" for split in missing_splits)
        raise InputError(
            f"Holding out a tenth takes {_FOLD_COUNT} examples, not {len(examples)}. Give {flags}."
        )
    strata = [get_stratum(example) if get_stratum else None for example in examples]
    group_indices = [0] * len(examples)
    for indices in _partition_by_stratum(strata):
        group_count = min(_MAX_EXAMPLE_GROUPS, len(indices))
        for rank, index in enumerate(indices):
            group_indices[index] = rank * group_count // len(indices)
    held_out_groups = {
        group_index: split
        for split in missing_splits
        for group_index in range(_HELD_OUT_FOLDS[split], _MAX_EXAMPLE_GROUPS, _FOLD_COUNT)
    }
    result = {split: [] if split == "train" else list(splits[split]) for split in splits}
    grouped_examples = zip(group_indices, examples, strict=True)
    for split, example in _assign_splits(grouped_examples, held_out_groups):
        result.setdefault(split, []).append(example)
    for split in missing_splits:
        log_message(
            f"No {split} set was given, so {len(result[split]):,} training examples are held out."
        )
    return result


def hold_out_documents[Line: CorpusLine](
    read_lines: Callable[[], Iterable[Line]],
) -> Iterator[tuple[str, Line]]:
    """Yield each line with its split, "train" or "valid".

    The validation set has about `HELD_OUT_TOKEN_FRACTION` of the tokens, up to about
    `MAX_HELD_OUT_TOKENS`. It consists of whole documents, or of segments of consecutive lines if
    the documents are too few or too large.

    Args:
        read_lines: Starts a new pass over the corpus, which may not fit in memory.

    Raises:
        InputError: The corpus has fewer than two lines.
    """
    segment_tokens = None
    group_sizes = _count_group_tokens(read_lines(), segment_tokens)
    target_tokens = min(HELD_OUT_TOKEN_FRACTION * sum(group_sizes), MAX_HELD_OUT_TOKENS)
    if not _can_hold_out_groups(group_sizes, target_tokens):
        segment_tokens = target_tokens / _HELD_OUT_SEGMENT_COUNT
        group_sizes = _count_group_tokens(read_lines(), segment_tokens)
    if len(group_sizes) < 2:
        raise InputError("The corpus is too small for --hold-out: it needs two lines or more.")
    held_out_groups = dict.fromkeys(_choose_groups(group_sizes, target_tokens), "valid")
    yield from _assign_splits(_group_lines(read_lines(), segment_tokens), held_out_groups)


def _group_lines[Line: CorpusLine](
    lines: Iterable[Line], segment_tokens: float | None
) -> Iterator[tuple[int, Line]]:
    """Yield each line with the index of its document, or of its segment of `segment_tokens`."""
    group_index = -1
    group_size = 0
    for line in lines:
        is_segment_full = segment_tokens is not None and group_size >= segment_tokens
        if line.is_document_start or is_segment_full:
            group_index += 1
            group_size = 0
        group_size += line.token_count
        yield group_index, line


def _count_group_tokens(lines: Iterable[CorpusLine], segment_tokens: float | None) -> list[int]:
    group_sizes: Counter[int] = Counter()
    for group_index, line in _group_lines(lines, segment_tokens):
        group_sizes[group_index] += line.token_count
    return list(group_sizes.values())


def _can_hold_out_groups(group_sizes: list[int], target_tokens: float) -> bool:
    if len(group_sizes) < 2:
        return False
    token_count = sum(group_sizes[index] for index in _choose_groups(group_sizes, target_tokens))
    return target_tokens / 2 <= token_count <= 4 * target_tokens


def _choose_groups(group_sizes: list[int], target_tokens: float) -> list[int]:
    """Choose random groups that total about `target_tokens`, or else the smallest group."""
    group_indices = []
    token_count = 0
    for index in np.random.RandomState(0).permutation(len(group_sizes)).tolist():
        if token_count >= target_tokens:
            break
        if token_count + group_sizes[index] <= 2 * target_tokens:
            group_indices.append(index)
            token_count += group_sizes[index]
    return group_indices or [group_sizes.index(min(group_sizes))]


def sample_items[T](items: Sequence[T], size: int, seed: int | Sequence[int]) -> list[T]:
    """Sample up to `size` of `items` with `seed`, preserving their order. Size 0 means all."""
    indices = np.random.default_rng(seed).permutation(len(items))[: size or None]
    return [items[index] for index in sorted(indices.tolist())]


def subsample_splits[T](
    splits: Mapping[str, Sequence[T]], sizes: Mapping[str, int]
) -> dict[str, list[T]]:
    """Limit each of `splits` to its entry in `sizes`. A size that is 0 or absent means all.

    The seed is fixed, so that every model and training seed gets the same examples.
    """
    return {
        split: sample_items(items, sizes.get(split, 0), seed=0) for split, items in splits.items()
    }


def count_overlaps(texts: Mapping[str, Sequence[Hashable]]) -> dict[tuple[str, str], int]:
    """For each earlier and later split, count the later one's `texts` that are in the earlier."""
    split_names = [split for split in ("train", "valid", "test") if split in texts]
    overlap_counts = {}
    for earlier, later in combinations(split_names, 2):
        earlier_texts = set(texts[earlier])
        overlap_counts[earlier, later] = sum(text in earlier_texts for text in texts[later])
    return overlap_counts


def warn_on_overlap(texts: Mapping[str, Sequence[Hashable]]) -> None:
    """Warn if most of a split's `texts` occur in an earlier split.

    A few duplicates are normal. A majority suggests that one file was given twice.
    """
    for (earlier, later), overlap_count in count_overlaps(texts).items():
        example_count = len(texts[later])
        if 2 * overlap_count > example_count:
            log_message(
                f"Warning: most of the {later} set is in the {earlier} set ({overlap_count:,} of "
                f"{example_count:,} examples). This data leakage inflates its scores."
            )
