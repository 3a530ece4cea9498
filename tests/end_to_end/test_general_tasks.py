"""`synclm finetune classify` and `predict` on a user's own table, with a tiny model."""

import csv
import json

from tests.support.commands import run_synclm
from tests.support.task_files import TEXTS, write_lines

LABELS_BY_ENDING = {".": "statement", "?": "question", "!": "exclamation"}


def test_classify_learns_three_classes_from_csv(fairseq_export, tmp_path):
    endings = list(LABELS_BY_ENDING)
    texts = [f"{text.split()[0]} {endings[index % 3]}" for index, text in enumerate(TEXTS[:100])]
    with (tmp_path / "data.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [[text, LABELS_BY_ENDING[text[-1]]] for text in texts]
        csv.writer(file).writerows([["Utterance", "Label"], *rows])
    command = ["finetune", "classify", fairseq_export, tmp_path / "data.csv", "--lr", 2e-3]
    command += ["--out", tmp_path / "run"]

    output = run_synclm(*command, "--json")
    assert "text column Utterance, label column Label" in output.err
    result = json.loads(output.out)
    assert result["split"] == "test"
    # The first epoch that is perfect on about ten validation examples is kept, so one may be wrong.
    assert min(result[metric] for metric in ("accuracy", "macro_f1", "mcc")) > 0.8
    assert sum(result["confusion"]["question"].values()) == result["classes"]["question"]["support"]
    assert "Confusion matrix" in run_synclm(*command).out
    assert "Classification data Macro-F1" in run_synclm("report", tmp_path / "run").out

    input_path = write_lines(tmp_path / "new.csv", ["id,utterance", "1,The ?", "2,The !"])
    labels = run_synclm("predict", tmp_path / "run", input_path).out.split()
    assert labels == ["question", "exclamation"]
