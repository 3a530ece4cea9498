"""Tagged sentences: a word in each row, a list of words in each row, CoNLL-U or M2."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from synclm_fairseq.console import log_message
from synclm_fairseq.corpus.readers.file_formats import get_uncompressed_name
from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.datasets import tag_schemes
from synclm_fairseq.finetuning.datasets.bio_spans import find_spans, to_iob2_tags
from synclm_fairseq.finetuning.datasets.data_file import DataFile, LabelMode
from synclm_fairseq.finetuning.datasets.labels import (
    PLACEHOLDER_LABELS,
    parse_label,
)
from synclm_fairseq.finetuning.datasets.m2 import read_m2_sentences
from synclm_fairseq.finetuning.datasets.options import DataOptions
from synclm_fairseq.finetuning.datasets.task_specs import TASKS, Example, TaskSpec
from synclm_fairseq.finetuning.datasets.word_rows import (
    TaggedSentence,
    read_tagged_rows,
)


def _name_tags(path: Path, sentences: Sequence[TaggedSentence], label_names: Sequence[str]) -> None:
    """Normalize the tags of `sentences` in place, and replace integers by `label_names`."""
    names: dict[str, str] = {}
    for sentence in sentences:
        for index, tag in enumerate(sentence.tags):
            if tag not in names:
                try:
                    names[tag] = parse_label(tag, label_names)
                except ValueError as error:
                    raise InputError(f"{path}{sentence.locations[index]}: {error}.") from None
            sentence.tags[index] = names[tag]


def _convert_tags(
    task: TaskSpec, path: Path, sentences: Sequence[TaggedSentence], tag_counts: Counter[str]
) -> list[Example]:
    """Return the examples of `sentences`, with IOB2 tags for spans and c or i for errors."""
    has_spans = task.task_type == "entity_recognition"
    if has_spans:
        valid_tags = tag_schemes.map_entity_tags(tag_counts)
        expected = "a tag such as O, B-PER or I-PER"
    elif task.task_type == "error_detection":
        valid_tags = tag_schemes.map_error_tags(tag_counts)
        expected = "c, i or an error type such as R:VERB"
        error_types = [tag for tag in tag_counts if valid_tags.get(tag, tag).lower() != tag.lower()]
        if error_types:
            mapping = ", ".join(f"{tag[:30]!r} as {valid_tags[tag]}" for tag in error_types[:5])
            log_message(f"{path}: {len(error_types):,} tags are read as c or i: {mapping}.")
    else:
        valid_tags = {tag: tag for tag in tag_counts if tag}
        expected = "a tag"
    examples = []
    for words, tags, locations in sentences:
        for word, tag, location in zip(words, tags, locations, strict=True):
            if tag not in valid_tags:
                raise InputError(
                    f"{path}{location}: expected a word and {expected}, not {word[:30]!r} and "
                    f"{tag[:30]!r}. --text-column and --label-column select other columns."
                )
        tags = [valid_tags[tag] for tag in tags]
        gold = to_iob2_tags(find_spans(tags), len(tags)) if has_spans else tags
        examples.append(Example(words, gold))
    return examples


def _read_m2_file(task: TaskSpec, path: Path, options: DataOptions, mode: LabelMode) -> DataFile:
    if task.task_type == "entity_recognition" and mode is not LabelMode.IGNORED:
        raise InputError(f"{path} is M2, which marks errors and not entities. Use the task ged.")
    examples = list(read_m2_sentences(path, options.encoding))
    if mode is LabelMode.IGNORED:
        return DataFile(path, task, [Example(example.texts) for example in examples], {})
    if task.task_type == "error_detection":
        for example in examples:
            example.gold[:] = [
                tag if tag == tag_schemes.CORRECT_TAG else tag_schemes.INCORRECT_TAG
                for tag in example.gold
            ]
    return DataFile(path, task, examples, {})


def read_tagged_file(task: TaskSpec, path: Path, options: DataOptions, mode: LabelMode) -> DataFile:
    """Read the sentences of a tagging `task`.

    Args:
        task: The task, which decides the valid tags.
        path: The file. Its extension or --format decides how it is read.
        options: The format, the columns, and the names of integer tags.
        mode: What to do with the tags.

    Raises:
        InputError: If the file is malformed, or its columns are ambiguous.
    """
    if options.format == "auto" and get_uncompressed_name(path).suffix.lower() == ".m2":
        return _read_m2_file(task, path, options, mode)
    sentences, columns, class_names = read_tagged_rows(task, path, options, mode)
    tags = {tag for sentence in sentences for tag in sentence.tags}
    if tags <= PLACEHOLDER_LABELS:
        if sentences and mode in (LabelMode.DEFINE_TASK, LabelMode.REQUIRED):
            raise InputError(
                f"{path}{sentences[0].locations[0]}: expected a word and a tag, and no row has a "
                "tag. --format says what separates them, and --label-column selects the tags."
            )
        columns.pop("label", None)
        return DataFile(path, task, [Example(sentence.words) for sentence in sentences], columns)

    _name_tags(path, sentences, options.label_names or class_names)
    tag_counts = Counter(tag for sentence in sentences for tag in sentence.tags)
    expects_spans = task.task_type == "entity_recognition" or "ner" in columns["label"][0].lower()
    if expects_spans and all(map(str.isdecimal, tag_counts)):
        raise InputError(
            f"{path}: the tags are integers. Pass their names in order, such as "
            "--label-names O B-PER I-PER."
        )
    if task.is_general and mode is LabelMode.DEFINE_TASK and tag_schemes.are_span_tags(tag_counts):
        task = task.with_task_type("entity_recognition")
    return DataFile(path, task, _convert_tags(task, path, sentences, tag_counts), columns)


def read_entity_sentences(path: Path) -> list[Example]:
    """Read the words and the IOB2 tags in `path`, as `synclm finetune ner` does by default."""
    return read_tagged_file(TASKS["ner"], path, DataOptions(), LabelMode.REQUIRED).examples
