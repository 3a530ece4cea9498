"""Small data sets in each task's own format, made from the demo corpus, with labels to learn."""

import io
import json

import torch

from synclm_fairseq.analysis.embedding_store import EmbeddingStore
from synclm_fairseq.corpus.readers.annotated_sentence import read_annotated_sentences
from tests.support.commands import DEMO

SENTENCES = read_annotated_sentences([str(DEMO / "train")], "heads")
TEXTS = [sentence.text for sentence in SENTENCES]
HEADERS = {
    "MNLI": "index\tsentence1\tsentence2\tgold_label",
    "STS-B": "index\tsentence1\tsentence2\tscore",
    "RTE": "index\tsentence1\tsentence2\tlabel",
}


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def write_cola(directory):
    """A sentence is acceptable if it ends in a full stop."""
    rows = [f"x\t{index % 2}\t\t{text[:-1]}{'?.'[index % 2]}" for index, text in enumerate(TEXTS)]
    write_lines(directory / "CoLA" / "train.tsv", rows[:160])
    write_lines(directory / "CoLA" / "dev.tsv", rows[160:200])
    write_lines(directory / "CoLA" / "test.tsv", ["index\tsentence", "0\tIt ends.", '1\t"It ends?'])
    return directory


def write_pair_task(directory, task, labels, names):
    for part, name in enumerate(names):
        texts = TEXTS[20 * part : 20 * part + 20]
        rows = [
            f"{index}\t{text}\t{TEXTS[index]}\t{labels[index % len(labels)]}"
            for index, text in enumerate(texts)
        ]
        rows = [HEADERS[task], *rows]
        write_lines(
            directory / task / name,
            [row.rpartition("\t")[0] if "test" in name else row for row in rows],
        )
    return directory


def write_tagged_file(path, get_tag, sentences=SENTENCES):
    lines = [
        line
        for sentence in sentences
        for line in [
            *(
                f"{word}\t{get_tag(word, upos)}"
                for word, upos in zip(sentence.forms, sentence.upos_tags, strict=True)
            ),
            "",
        ]
    ]
    return write_lines(path, lines)


def get_entity_tag(word, upos):
    return "I-ART" if word in ("the", "a") else "O"


def write_typing_file(path):
    items = [
        {
            "sent": sentence.text,
            "start": 0,
            "end": sentence.word_ends[0],
            "labels": [sentence.upos_tags[0], "word"][: index % 3],
        }
        for index, sentence in enumerate(SENTENCES[:40])
    ]
    return write_lines(path, [json.dumps(items, indent=1)])


def build_embedding_store(word_vectors):
    """Return an in-memory store of `word_vectors`: (words, layers, hidden_size) per sentence."""
    word_counts = [len(vectors) for vectors in word_vectors]
    return EmbeddingStore(
        io.BytesIO(), word_counts, enumerate(word_vectors), torch.device("cpu"), torch.float32
    )
