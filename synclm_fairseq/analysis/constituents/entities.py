"""Read named entities as word spans, from NER files or from CoNLL-U's `Entity` annotation."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from synclm_fairseq.corpus.readers.annotated_sentence import (
    AnnotatedSentence,
    read_annotated_sentences,
)
from synclm_fairseq.corpus.readers.word_tokenizer import join_words
from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.datasets.bio_spans import find_spans
from synclm_fairseq.finetuning.datasets.tagging import read_entity_sentences

_ENTITY_ATTRIBUTE_PATTERN = re.compile(r"(?:^|\|)Entity=([^|]*)")
# The groups: an opening bracket's fields, its `)` if the mention is one word, a closing id.
_MENTION_BRACKET_PATTERN = re.compile(r"\(([^()]+)(\)?)|([^()]+)\)")
_DEFAULT_ENTITY_TYPE = "entity"


class Entity(NamedTuple):
    """The words [`start`, `stop`) of a sentence, which mention an entity of `entity_type`."""

    start: int
    stop: int
    entity_type: str


class EntityDataset(NamedTuple):
    """A list of `sentences`, and the `entities` of each sentence in the same order."""

    sentences: list[AnnotatedSentence]
    entities: list[list[Entity]]


def _parse_mentions(sentence: AnnotatedSentence) -> Iterator[Entity]:
    """Parse GUM's and CorefUD's notation: `(id-type-...` opens a mention, and `id)` closes it."""
    # For each entity id, a stack of the start and type of its unclosed mentions.
    open_mentions: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for word_index, misc_column in enumerate(sentence.misc):
        annotation = "".join(_ENTITY_ATTRIBUTE_PATTERN.findall(misc_column))
        for bracket in _MENTION_BRACKET_PATTERN.finditer(annotation):
            opening_fields, immediate_close, entity_id = bracket.groups()
            if opening_fields:
                entity_id, *attributes = opening_fields.split("-")
                entity_type = attributes[0] if attributes else _DEFAULT_ENTITY_TYPE
                open_mentions[entity_id].append((word_index, entity_type))
                if not immediate_close:
                    continue
            is_discontinuous = "[" in entity_id  # Its parts have ids such as `e1[1/2]`.
            if open_mentions[entity_id] and not is_discontinuous:
                start, entity_type = open_mentions[entity_id].pop()
                yield Entity(start, word_index + 1, entity_type)


def _has_proper_noun_head(sentence: AnnotatedSentence, mention: Entity) -> bool:
    heads = sentence.heads or []
    word_indices = range(mention.start, mention.stop)
    return any(
        heads[word_index] not in word_indices and sentence.upos_tags[word_index] == "PROPN"
        for word_index in word_indices
    )


def _read_conllu_entities(path: Path) -> EntityDataset:
    sentences = read_annotated_sentences([str(path)], "trees")
    entities = []
    for sentence in sentences:
        mentions = _parse_mentions(sentence)
        entities.append(
            [mention for mention in mentions if _has_proper_noun_head(sentence, mention)]
        )
    return EntityDataset(sentences, entities)


def _read_tagged_entities(path: Path) -> EntityDataset:
    dataset = EntityDataset([], [])
    for sentence_index, example in enumerate(read_entity_sentences(path)):
        location = f"{path}: sentence {sentence_index + 1}"
        dataset.sentences.append(join_words(example.texts, location))
        dataset.entities.append([Entity(*span) for span in find_spans(example.gold)])
    return dataset


def read_entities(path: Path) -> EntityDataset:
    """Read the named entities of two or more words, and the sentences that have one.

    Args:
        path: A file of tagged words, or a CoNLL-U file or directory. In CoNLL-U, a named entity is
            a mention whose head is a proper noun.

    Raises:
        InputError: If `path` cannot be read or has no such entity.
    """
    if not path.exists():
        raise InputError(f"{path}: no such file or directory.")
    is_conllu = path.is_dir() or ".conllu" in path.name.lower()
    full_dataset = _read_conllu_entities(path) if is_conllu else _read_tagged_entities(path)
    dataset = EntityDataset([], [])
    for sentence, entities in zip(full_dataset.sentences, full_dataset.entities, strict=True):
        if multiword_entities := [entity for entity in entities if entity.stop - entity.start > 1]:
            dataset.sentences.append(sentence)
            dataset.entities.append(multiword_entities)
    if not dataset.sentences:
        raise InputError(f"{path} has no named entity of two words or more.")
    return dataset
