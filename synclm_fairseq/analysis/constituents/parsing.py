"""`synclm constituents parse`: cluster the words of new sentences into binary trees."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from synclm_fairseq.analysis.constituents.clustering import Merge
from synclm_fairseq.analysis.constituents.parse_results import (
    ConstituentParseResult,
    ParsedSentence,
)
from synclm_fairseq.analysis.constituents.plots import (
    plot_dendrogram,
    validate_dendrogram_sentences,
)
from synclm_fairseq.analysis.constituents.space import ConstituentSpace
from synclm_fairseq.analysis.options import SpaceParseOptions
from synclm_fairseq.console import strip_control_characters
from synclm_fairseq.corpus.readers.annotated_sentence import (
    AnnotatedSentence,
    read_annotated_sentences,
)
from synclm_fairseq.corpus.readers.detokenize import escape_leaf
from synclm_fairseq.corpus.readers.file_formats import detect_file_format
from synclm_fairseq.corpus.readers.word_tokenizer import split_words
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import read_lines
from synclm_fairseq.modeling.inference.word_pooling import (
    compute_word_vectors,
    validate_sentence_lengths,
)
from synclm_fairseq.plotting.figures import lock_plot_paths, save_figure

# One word with a slash or a file extension is a mistyped path, not a sentence.
_PATH_PATTERN = re.compile(r"\S*(/\S*|\.[a-z]{3,6})")


def format_bracketed_tree(words: Sequence[str], merges: Sequence[Merge]) -> str:
    """Return the tree that `merges` build over `words` in Penn Treebank notation, labeled X."""
    # Each cluster's subtree is at the index of its first word.
    subtrees = [f"(X {escape_leaf(strip_control_characters(word))})" for word in words]
    for merge in merges:
        subtrees[merge.start] = f"(X {subtrees[merge.start]} {subtrees[merge.split]})"
    return subtrees[0]


def _read_sentences(text_or_path: str) -> list[AnnotatedSentence]:
    if os.path.isfile(text_or_path):
        path = Path(text_or_path)
        if detect_file_format(path) == "text":
            sentences = [
                split_words(line, f"{text_or_path}:{line_number}")
                for line_number, line in read_lines(path)
            ]
        else:
            sentences = read_annotated_sentences([text_or_path], "trees")
    elif _PATH_PATTERN.fullmatch(text_or_path):
        raise InputError(f"{text_or_path}: no such file.")
    else:
        sentences = [split_words(line, "TEXT") for line in text_or_path.splitlines()]
    sentences = [sentence for sentence in sentences if sentence.forms]
    if not sentences:
        raise InputError("TEXT contains no sentence.")
    return sentences


def parse_constituents(
    space_path: Path,
    text_or_path: str,
    plot_path: Path | None,
    options: SpaceParseOptions,
    *,
    overwrite: bool,
) -> ConstituentParseResult:
    """Parse sentences with a trained constituent space.

    Args:
        space_path: The space's directory or file.
        text_or_path: Text with one sentence on each line, or the path of such a file or of a
            treebank file, whose trees the dendrogram marks.
        plot_path: The file for the dendrogram of a single sentence, or None to plot nothing.
        options: The sentence to select, the device, and the model's location if it has moved.
        overwrite: Whether to replace an existing `plot_path`.
    """
    space = ConstituentSpace.load(space_path)
    sentences = _read_sentences(text_or_path)
    if options.sentence:
        if not 0 < options.sentence <= len(sentences):
            raise InputError(f"--sentence must be from 1 to {len(sentences):,}.")
        sentences = [sentences[options.sentence - 1]]
    validate_sentence_lengths(sentences)
    if plot_path is not None:
        validate_dendrogram_sentences(sentences)
    with lock_plot_paths(plot_path, overwrite=overwrite):
        model = space.load_model(options)
        merges_by_sentence = {
            sentence_index: space.projection.cluster_words(word_vectors)
            for sentence_index, word_vectors in compute_word_vectors(model, sentences)
        }
        parsed_sentences = []
        for sentence_index, sentence in enumerate(sentences):
            merges = merges_by_sentence[sentence_index]
            bracketed_tree = format_bracketed_tree(sentence.forms, merges)
            parsed_sentences.append(ParsedSentence(sentence, bracketed_tree, merges))
        result = ConstituentParseResult(parsed_sentences)
        if plot_path is not None:
            save_figure(plot_dendrogram(result), plot_path)
    return result
