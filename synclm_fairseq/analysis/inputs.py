"""Resolve the inputs that the analyses have in common: treebank splits and layer indices."""

from collections.abc import Mapping, Sequence

from synclm_fairseq.corpus.readers.annotated_sentence import (
    AnnotatedSentence,
    read_annotated_sentences,
)
from synclm_fairseq.corpus.readers.splits import hold_out_splits, warn_on_overlap
from synclm_fairseq.modeling.encoder.config import resolve_layer
from synclm_fairseq.modeling.inference.word_pooling import validate_sentence_lengths

# Both are keyed by the split's name: "train", "valid" or "test".
SplitPaths = Mapping[str, Sequence[str]]
TreebankSplits = Mapping[str, Sequence[AnnotatedSentence]]


def read_treebank_splits(
    split_paths: SplitPaths, *, require_heads: bool
) -> dict[str, list[AnnotatedSentence]]:
    """Read the "train", "valid" and "test" splits of a treebank.

    Args:
        split_paths: Each split's files or directories. A split with none is held out of "train".
        require_heads: Whether sentences need a dependency tree. Otherwise a bracketed tree will do.
    """
    required_annotation = "heads" if require_heads else "trees"
    splits = {
        split: read_annotated_sentences(paths, required_annotation)
        for split, paths in split_paths.items()
        if paths
    }
    for sentences in splits.values():
        validate_sentence_lengths(sentences)
    splits = hold_out_splits(splits, "valid", "test")
    split_texts = {split: [sentence.text for sentence in splits[split]] for split in splits}
    warn_on_overlap(split_texts)
    return splits


def resolve_layers(requested_layers: Sequence[int], num_layers: int, min_layer: int) -> list[int]:
    """Return the sorted, distinct layers that `--layer` selects. Layer 0 is the embeddings.

    Args:
        requested_layers: The flag's values, where -1 is the last layer. Empty selects all layers.
        num_layers: The model's number of transformer layers.
        min_layer: The lowest layer that may be selected.
    """
    if not requested_layers:
        return list(range(min_layer, num_layers + 1))
    return sorted({resolve_layer(layer, num_layers, min_layer) for layer in requested_layers})
