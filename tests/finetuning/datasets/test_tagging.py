"""Files of tagged words, in each layout."""

import json

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.datasets.bio_spans import find_spans, to_iob2_tags
from synclm_fairseq.finetuning.datasets.data_file import LabelMode
from synclm_fairseq.finetuning.datasets.options import DataOptions
from synclm_fairseq.finetuning.datasets.tagging import read_tagged_file
from synclm_fairseq.finetuning.datasets.task_specs import TASKS, Example

ENTITIES = [Example(("Ada", "King", "rows"), ["B-PER", "I-PER", "O"]), Example(("Go",), ["O"])]
ENTITY_FILES = {
    "running.tsv": "1\tAda\tB-PER\n2\tKing\tI-PER\n3\trows\tO\n\n4\tGo\tO\n",
    "zero_based.tsv": "0\tAda\tB-PER\n1\tKing\tI-PER\n3\trows\tO\n\n0\tGo\tO\n",
    "sentence_ids.tsv": "0\tAda\tB-PER\n0\tKing\tI-PER\n0\trows\tO\n\n1\tGo\tO\n",
    "wikiann": "en:Ada\tB-PER\nen:King\tI-PER\nen:rows\tO\n\nen:Go\tO\n",
    "crcrlf.txt": "Ada B-PER\r\r\nKing I-PER\r\r\nrows O\r\r\n\r\r\nGo O\r\r\n",
    "bmes.txt": "Ada B-PER\nKing E-PER\nrows O\n\nGo O\n",
    "io.tsv": "Ada\tPER\nKing\tPER\nrows\tO\n\nGo\tO\n",
    "suffixes.tsv": "Ada\tPER-B\nKing\tPER-I\nrows\tO\n\nGo\tO\n",
    "tag_first.bio": "B-PER\tAda\nI-PER\tKing\nO\trows\n\nO\tGo\n",
    "comment.tsv": "# a comment\nAda\tB-PER\nKing\tI-PER\nrows\tO\n\n#id=2\nGo\tO\n",
    "germ.tsv": "#\tx\t[1]\t\n1\tAda\tB-PER\tO\n2\tKing\tI-PER\tO\n3\trows\tO\tO\n\n1\tGo\tO\tO",
    "uner.iob2": "# id = 1\n1\tAda\tB-PER\t-\n2\tKing\tI-PER\t-\n3\trows\tO\t-\n\n1\tGo\tO\t-\n",
    "title.tsv": "My entity data\n\nWord\tTag\nAda\tB-PER\nKing\tI-PER\nrows\tO\n\nGo\tO\n",
    "kaggle.csv": "Sentence #,Word,POS,Tag\nS 1,Ada,N,B-PER\n,King,N,I-PER\n,rows,V,O\nS 2,Go,V,O",
    "pandas.csv": ",word,tag\n0,Ada,B-PER\n1,King,I-PER\n2,rows,O\n3,,\n4,Go,O\n",
    "ids.csv": "sentence_id;words;labels\n0;Ada;B-PER\n0;King;I-PER\n0;rows;O\n1;Go;O\n",
    "spaces.csv": "text,labels\nAda King rows,B-PER I-PER O\nGo,O\nx y,O O\n",
    "lists.csv": "tokens;ner_tags\n['Ada', 'King', 'rows'];['B-PER', 'I-PER', 'O']\n['Go'];['O']",
    "lists.json": "\n".join(json.dumps({"tokens": e.texts, "ner_tags": e.gold}) for e in ENTITIES),
}
CONLLU = (
    "# text = du vin\n1-2\tdu\t_\t_\t_\t_\t_\t_\t_\t_\n1\tde\tde\tADP\tP\t_\t3\tcase\t_\t_\n"
    "2\tle\tle\tDET\tD\t_\t3\tdet\t_\t_\n3\tvin\tvin\tNOUN\tN\t_\t0\troot\t_\t_\n"
)
M2 = (
    "S He go to school the\nA 1 2|||R:VERB|||goes|||REQUIRED|||-NONE-|||0\n"
    "A 3 3|||M:DET|||a|||REQUIRED|||-NONE-|||0\nA 0 1|||R:PRON|||It|||REQUIRED|||-NONE-|||1\n\n"
    "S We row\nA 2 2|||M:PUNCT|||.|||REQUIRED|||-NONE-|||0\n\n"
    "S Yes\nA -1 -1|||noop|||-NONE-|||REQUIRED|||-NONE-|||0\n"
)
NESTED = "Bank\tB-ORG\tO\nLeeds\tI-ORG\tB-LOC\n"
INTEGER_TAGS = '{"tokens": ["Ada", "rows"], "ner_tags": [1, 0]}'


@pytest.fixture
def read_text(tmp_path):
    def read(task_name, file_name, text, mode=LabelMode.DEFINE_TASK, **flags):
        path = tmp_path / file_name
        path.write_bytes(text.encode(flags.get("encoding", "utf-8")))
        return read_tagged_file(TASKS[task_name], path, DataOptions(**flags), mode)

    return read


@pytest.mark.parametrize("file_name", ENTITY_FILES)
def test_read_tagged_file_reads_each_layout(read_text, file_name):
    text = ENTITY_FILES[file_name]
    for task_name in ("ner", "tag"):
        data_file = read_text(task_name, file_name, text)
        assert data_file.examples[:2] == ENTITIES
        assert data_file.task.task_type == "entity_recognition"
    unlabelled = read_text("ner", file_name, text, LabelMode.IGNORED).examples
    assert unlabelled[:2] == [Example(example.texts) for example in ENTITIES]


@pytest.mark.parametrize(
    ("task_name", "file_name", "text", "flags", "expected"),
    [
        ("ner", "a.txt", "EU N B-NP B-ORG\nrows V B-VP O", {}, ["B-ORG O"]),
        ("ner", "a.bmes", "北 B-LOC\n京 M-LOC\n市 E-LOC", {}, ["B-LOC I-LOC I-LOC"]),
        ("ner", "a.tsv", NESTED, {"label_column": "2"}, ["B-ORG I-ORG"]),
        ("ner", "a.txt", "Cádiz B-LOC", {"encoding": "latin-1"}, ["B-LOC"]),
        ("ner", "a.csv", 'Al N B-PER\n" Q O', {"format": "text"}, ["B-PER O"]),
        ("tag", "a.json", INTEGER_TAGS, {"label_names": ("O", "B-PER")}, ["B-PER O"]),
        ("tag", "a.txt", "I PRON\nrow VERB\n# SYM", {}, ["PRON VERB SYM"]),
        ("tag", "a.txt", "# newdoc\nI\tPRON\n#\tSYM", {}, ["PRON SYM"]),
        ("tag", "a.conllu", CONLLU, {}, ["ADP DET NOUN"]),
        ("tag", "a.conllu", CONLLU, {"label_column": "deprel"}, ["case det root"]),
        ("tag", "a.conll", CONLLU, {"label_column": "5"}, ["P D N"]),
        ("ged", "a.m2", M2, {}, ["c i c i c", "c i", "c"]),
        ("tag", "a.m2", M2, {}, ["c R:VERB c M:DET c", "c M:PUNCT", "c"]),
        ("ged", "a.tsv", "He\tC\ngo\tR:VERB:SVA", {}, ["c i"]),
        ("ged", "a.tsv", "He\tc\ngo\tSVA\nhome\tc", {}, ["c i c"]),
    ],
)
def test_read_tagged_file_converts_tags(read_text, task_name, file_name, text, flags, expected):
    examples = read_text(task_name, file_name, text, **flags).examples
    assert [" ".join(example.gold) for example in examples] == expected


@pytest.mark.parametrize(
    ("task_name", "file_name", "text", "message"),
    [
        ("ner", "a.tsv", NESTED, "could be in column 2 .* or column 3 .*--label-column"),
        ("tag", "a.txt", "EU N B-ORG\nrows V O", "could be in column 2 .* or column 3"),
        ("ner", "a.txt", "doc Ada B-PER\ndoc rows O", "column 1 has one value .*--text-column"),
        ("ner", "a.txt", "Ada B-PER\nrows O\n" * 60, ":1: .* no sentence breaks"),
        ("ner", "a.txt", "Ada B-PER\nNew York B-LOC\nrows O", ":2: 3 columns where"),
        ("ner", "a.txt", "Ada B-PER\nKing PER\nrows O", ":2: expected a word and a tag such"),
        ("ner", "a.csv", "Ada N B-PER\nrows V O", ":1: .*--format text"),
        ("ner", "a.json", INTEGER_TAGS, "integers.*--label-names"),
        ("ner", "a.json", '{"tokens": ["a", "b"], "tags": ["O"]}', ":1: 2 words have 1 tags"),
        ("tag", "a.csv", "Wort,Klasse\n" + "a,X\nb,Y\n\n" * 10, ":1: 'Klasse' could be a tag or"),
        ("ged", "a.tsv", "It rain a lot\ti", ":1: expected a word on each row"),
        ("ged", "a.tsv", "Ada\tB-PER\nrows\tO", ":1: expected a word and c, i or"),
        ("ged", "a.m2", "S a\nA 1 2|||R|||b|||REQUIRED|||-NONE-|||0", ":2: words 1 to 2 are not"),
    ],
    ids=lambda value: value[:12],
)
def test_read_tagged_file_names_cause_of_error(read_text, task_name, file_name, text, message):
    with pytest.raises(InputError, match=message):
        read_text(task_name, file_name, text)


def test_read_tagged_file_reads_worksheet(tmp_path):
    workbook = openpyxl.Workbook()
    rows = [["Title"], ["Word", "Tag"], ["Ada", "B-PER"], [1815, "O"], [], ["Go", "O"]]
    for row in rows:
        workbook.active.append(row)
    workbook.save(tmp_path / "a.xlsx")
    data_file = read_tagged_file(
        TASKS["ner"], tmp_path / "a.xlsx", DataOptions(), LabelMode.REQUIRED
    )
    assert data_file.examples == [Example(("Ada", "1815"), ["B-PER", "O"]), ENTITIES[1]]


def test_read_tagged_file_skips_comments_between_unlabelled_words(read_text):
    data_file = read_text("ner", "a.txt", "# id = 1\nAda\n#\n", LabelMode.OPTIONAL)
    assert data_file.examples == [Example(("Ada", "#"))]


def test_read_tagged_file_names_encoding_flag(tmp_path):
    (tmp_path / "a.txt").write_bytes("Cádiz B-LOC".encode("latin-1"))
    with pytest.raises(InputError, match=r":1: .*--encoding"):
        read_tagged_file(TASKS["ner"], tmp_path / "a.txt", DataOptions(), LabelMode.REQUIRED)


def test_read_tagged_file_unquotes_commas_in_excel_tsv(read_text):
    (example,) = read_text("ner", "a.txt", '","\tO\n"1,000"\tO\n"a"\tO').examples
    assert example.texts == (",", "1,000", '"a"')


@settings(max_examples=40)
@given(
    st.lists(
        st.lists(
            st.tuples(
                st.sampled_from(["#", '"', ",", "#a", "7", "I", "O", "word", "é"]),
                st.sampled_from(["O", "B-X", "I-X"]),
            ),
            min_size=1,
            max_size=5,
        ),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from([("a.txt", " "), ("a.txt", "\t"), ("a.tsv", "\t"), ("a.tsv", " ")]),
)
def test_read_tagged_file_round_trips_words_like_syntax(read_text, sentences, layout):
    file_name, separator = layout
    sentences = [[("Ada", "B-X"), ("rows", "O")], *sentences]
    text = "\n\n".join("\n".join(map(separator.join, rows)) for rows in sentences)
    expected = []
    for rows in sentences:
        words, tags = zip(*rows, strict=True)
        expected.append(Example(words, to_iob2_tags(find_spans(tags), len(tags))))
    assert read_text("ner", file_name, text).examples == expected
