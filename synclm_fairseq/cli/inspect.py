"""Check a prepared corpus, and show its counts and one sentence with its samples."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from synclm_fairseq import api
from synclm_fairseq.cli.flags import CommandOutput, add_options
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions

if TYPE_CHECKING:
    from synclm_fairseq.preprocessing.example_sentence import ExampleSentence
    from synclm_fairseq.preprocessing.inspect_corpus import SplitStatistics
    from synclm_fairseq.syntax.corruption.corrupter import CorruptedSentence

_SAMPLER_OPTIONS = ("negatives", "phrase_height", "min_subtree", "max_subtree")


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `synclm inspect` to `parser`."""
    parser.add_argument("corpus", metavar="DIR|DATA", help="streams, binarized or not")
    parser.add_argument("--sentence", type=int, default=0, help="the sentence to show, from 1")
    parser.add_argument("--split", default="train", help="that sentence's split (default: train)")
    parser.add_argument("--seed", type=int, default=1, help="seed of its samples (default: 1)")
    add_options(parser, ObjectiveOptions, *_SAMPLER_OPTIONS)


def run_command(arguments: Namespace) -> CommandOutput:
    """Validate the corpus that `arguments` name, and return its statistics and an example."""
    names = ("split", "sentence", "seed", *_SAMPLER_OPTIONS)
    options = {name: getattr(arguments, name) for name in names}
    result = api.inspect_corpus(arguments.corpus, **options)
    title = f"Sentence {result.example_number} of {arguments.split}"
    sections = [
        _format_statistics(result.splits),
        f"{title}\n{_format_example(result.example)}",
        "No damage found.",
    ]
    return result.to_dict(), "\n\n".join(sections)


def _format_statistics(splits: Mapping[str, "SplitStatistics"]) -> str:
    from synclm_fairseq.console import format_table

    columns = [_format_statistics_column(statistics) for statistics in splits.values()]
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    return format_table(["", *splits], rows)


def _format_statistics_column(statistics: "SplitStatistics") -> dict[str, str]:
    cells = {
        "documents": f"{statistics.document_count:,}",
        "lines": f"{statistics.line_count:,}",
        "sentences": f"{statistics.sentence_count:,}",
        "words that start a token": f"{statistics.word_count:,}",
        "tokens": f"{statistics.token_count:,}",
        "tokens that are <unk>": f"{statistics.unknown_fraction:.2%}",
        "tokens in the median sentence": f"{statistics.median_sentence_length:,}",
        "tokens in the longest sentence": f"{statistics.max_sentence_length:,}",
        "sentences with a dependency tree": f"{statistics.dependency_tree_fraction:.1%}",
    }
    for name, fraction in statistics.anchor_fractions.items():
        cells[f"tokens that can be {name} anchors"] = f"{fraction:.1%}"
    return cells


def _format_example(example: "ExampleSentence") -> str:
    lines = [_format_token_table(example), ""]
    if example.heights is not None:
        lines.append(_format_brackets(example.token_texts[1:-1], example.heights[1:-1]))
    for sample in example.samples:
        anchor_text = _format_tokens(example, [sample.anchor])
        lines += ["", f"{sample.objective.capitalize()} anchor {anchor_text}"]
        lines.append(f"  positive  {_format_tokens(example, sample.positive)}")
        for negative in sample.negatives:
            lines.append(f"  negative  {_format_tokens(example, negative)}")
    if example.corruptions:
        lines += ["", "Corrupted copies", *map(_format_corruption, example.corruptions)]
    return "\n".join(lines)


def _format_corruption(sentence: "CorruptedSentence") -> str:
    """Format `sentence` on one line, with each labelled word as `[word:label]`."""
    from synclm_fairseq.console import strip_control_characters
    from synclm_fairseq.syntax.corruption.labels import LABEL_NAMES
    from synclm_fairseq.syntax.corruption.words import join_words

    words = [
        word._replace(form=f"[{word.form}:{LABEL_NAMES[label]}]") if label else word
        for word, label in zip(sentence.words, sentence.labels, strict=True)
    ]
    return f"  {strip_control_characters(join_words(words)[0])}"


def _format_tokens(example: "ExampleSentence", positions: Iterable[int]) -> str:
    return " ".join(f"{position}:{example.token_texts[position]}" for position in positions)


def _format_token_table(example: "ExampleSentence") -> str:
    """Format a row for each token and a column for each stream. The head is also resolved."""
    from tabulate import tabulate

    from synclm_fairseq.syntax.tree_batch import HEAD_STREAM

    parent_texts = [
        "" if parent is None else _format_tokens(example, [parent]) for parent in example.parents
    ]
    columns = [("token", example.token_texts)]
    for stream_name, symbols in example.symbols.items():
        columns.append((stream_name, symbols))
        if stream_name == HEAD_STREAM:
            columns.append(("", parent_texts))
    rows = [
        [position, *(cells[position] for _, cells in columns)]
        for position in range(1, len(example.token_texts) - 1)  # without `<s>` and `</s>`
    ]
    return tabulate(rows, ["", *(header for header, _ in columns)], disable_numparse=True)


def _format_brackets(token_texts: Sequence[str], heights: Sequence[int]) -> str:
    """Format the constituency tree. `heights[i]` is the join height before token `i`."""
    bracketed_texts = list(token_texts)
    pending_spans = [(0, len(token_texts))]
    while pending_spans:
        start, stop = pending_spans.pop()
        span_height = max(heights[start + 1 : stop], default=0)
        if span_height == 0:  # a single word
            continue
        bracketed_texts[start] = "[" + bracketed_texts[start]
        bracketed_texts[stop - 1] += "]"
        boundaries = [index for index in range(start + 1, stop) if heights[index] == span_height]
        pending_spans += zip([start, *boundaries], [*boundaries, stop], strict=True)
    return " ".join(bracketed_texts)
