"""Reading named entities from CoNLL-U's `Entity` annotation."""

from synclm_fairseq.analysis.constituents.entities import Entity, read_entities
from tests.support.task_files import write_lines


def test_read_entities_keeps_multiword_mentions_with_proper_noun_head(tmp_path):
    words = [
        ("the", "DET", 3, "(1-place-new"),
        ("old", "ADJ", 3, ""),
        ("town", "NOUN", 0, ""),
        ("of", "ADP", 6, ""),
        ("New", "PROPN", 6, "(2-place-x"),
        ("York", "PROPN", 3, "(3-x)2)1)"),
    ]
    rows = [
        f"{word_id}\t{form}\t_\t{upos}\t_\t_\t{head}\t_\t_\tEntity={annotation}"
        for word_id, (form, upos, head, annotation) in enumerate(words, 1)
    ]
    dataset = read_entities(write_lines(tmp_path / "a.conllu", rows))
    assert dataset.entities == [[Entity(4, 6, "place")]]
