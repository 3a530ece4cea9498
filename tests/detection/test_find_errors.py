"""`synclm detect` on unlabelled text."""

import io
import json
import os
import shutil
import sys
from contextlib import redirect_stdout

import pytest
import torch
import transformers

from synclm_fairseq import api
from synclm_fairseq.cli.detect import run_command
from synclm_fairseq.cli.main import build_parser
from synclm_fairseq.corpus.readers.word_tokenizer import split_words
from synclm_fairseq.detection import find_errors
from synclm_fairseq.syntax.blocks import split_into_windows
from synclm_fairseq.syntax.corruption.labels import Label
from synclm_fairseq.syntax.symbols import BOS, EOS
from tests.support.commands import run_synclm
from tests.support.detectors import run_detect, write_checkpoint


class TerminalOutput(io.StringIO):
    def isatty(self):
        return True


def list_probabilities(record):
    return [record["acceptable"], *(error["probability"] for error in record["errors"])]


def write_constant_detector(directory, model, label_weights):
    """Write a checkpoint whose softmax at every token is proportional to `label_weights`."""
    bias = torch.tensor([label_weights.get(label, 1e-12) for label in Label]).log()
    weight = torch.zeros(len(Label), model.config.hidden_size)
    return write_checkpoint(directory, model, {"weight": weight, "bias": bias})


def test_detect_normalizes_words_and_sentences_over_their_classes(model, tmp_path):
    label_weights = {
        Label.CORRECT: 4,
        Label.WORD_ORDER: 3,
        Label.SPELLING: 2,
        Label.EXTRA_WORD: 1,
        Label.UNGRAMMATICAL: 18,
    }
    checkpoint_path = write_constant_detector(tmp_path, model, label_weights)
    (record,) = run_detect(checkpoint_path, "--text", " Go")
    expected_error = {"start": 1, "end": 3, "word": "Go", "kind": "word_order"}
    assert record == {
        "line": 1,
        "text": " Go",
        "acceptable": pytest.approx(6 / 24),
        "errors": [expected_error | {"probability": pytest.approx(6 / 10)}],
    }
    (record,) = run_detect(checkpoint_path, "--text", " Go", "--threshold", 0.61)
    assert record["errors"] == []


def test_detect_offsets_index_text(detection_run):
    texts = ["\t I don't  like 🙂 naïve cafe\u0301s, \u200b<mask>. ", "\u200b", "", "A\nb"]
    records = run_detect(detection_run, "--text", *texts, "--threshold", 0)
    assert [record["line"] for record in records] == [1, 2, 4]
    for record in records:
        text = record["text"]
        assert text == texts[record["line"] - 1]
        words = [error["word"] for error in record["errors"]]
        assert words == split_words(text).forms
        assert words == [text[error["start"] : error["end"]] for error in record["errors"]]


def test_detect_scores_long_line_in_windows(detection_run, model, demo_text):
    text = " ".join(demo_text[:20])
    encoding = model.vocabulary.tokenizer.encode(text)
    hf_model = transformers.AutoModelForTokenClassification.from_pretrained(
        detection_run / "detector"
    )
    acceptabilities = []
    token_probabilities = []
    for input_slice, output_slice in split_into_windows(len(encoding), 126):
        with torch.no_grad():
            logits = hf_model(torch.tensor([[BOS, *encoding.ids[input_slice], EOS]])).logits[0]
        sentence_logits = logits[0, [Label.CORRECT, Label.SPELLING, Label.UNGRAMMATICAL]]
        acceptabilities.append(sentence_logits.softmax(0)[:2].sum().item())
        word_logits = logits[1:][output_slice, : Label.UNGRAMMATICAL]
        token_probabilities += (1 - word_logits.softmax(1)[:, Label.CORRECT]).tolist()
    assert len(acceptabilities) > 2

    (record,) = run_detect(detection_run, "--text", text, "--threshold", 0)
    assert [error["word"] for error in record["errors"]] == split_words(text).forms
    expected = [
        token_probabilities[encoding.char_to_token(error["start"])] for error in record["errors"]
    ]
    assert list_probabilities(record) == pytest.approx([min(acceptabilities), *expected], abs=1e-4)


def test_detect_accepts_every_form_of_run(detection_run, tmp_path):
    shutil.copytree(detection_run / "checkpoints", tmp_path / "checkpoints")  # no export yet
    flags = ["--text", "She go to school.", "--threshold", 0]
    (expected,) = run_detect(detection_run, *flags)
    for name in ("detector", "checkpoints", "checkpoints/checkpoint_last.pt", tmp_path):
        (actual,) = run_detect(detection_run / name, *flags)
        assert list_probabilities(actual) == pytest.approx(list_probabilities(expected), abs=1e-4)


def test_detect_reads_crlf_and_byte_order_mark(detection_run, tmp_path):
    path = tmp_path / "input.txt"
    path.write_bytes("\ufeffShe go.\r\n\r\n \r\nÇa va.".encode())
    expected = run_detect(detection_run, "--text", "She go.", "", "", "Ça va.")
    assert [record["line"] for record in expected] == [1, 4]
    assert run_detect(detection_run, path) == expected
    assert run_detect(detection_run, path, "--json") == [{"sentences": expected}]
    path.write_text("\n")
    assert run_detect(detection_run, path) == []


@pytest.mark.parametrize("file_arguments", [[], ["-"]])
def test_detect_reads_standard_input(detection_run, file_arguments, monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, b"She go.\nHe go.\n")
    os.close(write_descriptor)
    with open(read_descriptor) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        records = run_detect(detection_run, *file_arguments)
    assert records == run_detect(detection_run, "--text", "She go.", "He go.")


def test_find_errors_streams_chunks(detection_run, demo_text, tmp_path, monkeypatch):
    texts = demo_text[:12]
    detector = api.Detector(detection_run, precision="fp32", cpu=True)
    blank, *expected = detector([" ", *texts])
    assert blank == api.LineResult(1, " ", acceptability=1.0, errors=[])
    path = tmp_path / "input.txt"
    path.write_bytes("\n".join(texts).encode() + b"\n\xff\n")
    monkeypatch.setattr(find_errors, "CHUNK_CHARACTERS", 1)
    results = detector.scan_file(path)
    for expected_result in expected:  # each precedes the reading of the invalid line
        assert next(results).acceptability == pytest.approx(expected_result.acceptability, abs=1e-4)


def test_detect_underlines_on_terminal(model, tmp_path):
    label_weights = {Label.CORRECT: 1, Label.INFLECTION: 3, Label.UNGRAMMATICAL: 1}
    checkpoint_path = write_constant_detector(tmp_path, model, label_weights)
    command = ["detect", str(checkpoint_path), "--cpu", "--text", "He\tgo\x1b"]
    with redirect_stdout(TerminalOutput()) as output:
        run_command(build_parser().parse_args(command))
    assert output.getvalue().splitlines()[:3] == [
        "1: \x1b[4mHe\x1b[24m \x1b[4mgo\x1b[24m\x1b[4m \x1b[24m  (acceptable 0.50)",
        "    He: inflection 0.75",
        "    go: inflection 0.75",
    ]
    assert output.getvalue().count("\x1b") == 6


def test_detect_in_bf16_approximates_fp32(detection_run):
    flags = ["--text", "She go to school.", "--threshold", 0]
    (expected,) = run_detect(detection_run, *flags)
    actual = json.loads(run_synclm("detect", detection_run, *flags, "--precision", "bf16").out)
    assert list_probabilities(actual) == pytest.approx(list_probabilities(expected), abs=0.05)


def test_detect_reports_bad_input(detection_run, model, roberta, tmp_path):
    invalid_path = tmp_path / "latin1.txt"
    invalid_path.write_bytes(b"Fine.\ncaf\xe9\n")
    write_checkpoint(tmp_path / "arc", model, {})
    damaged_directory = shutil.copytree(detection_run / "detector", tmp_path / "damaged")
    (damaged_directory / "model.safetensors").write_bytes(b"truncated")
    nan_path = write_constant_detector(tmp_path / "nan", model, {Label.CORRECT: -1})
    cases = [
        ([detection_run, invalid_path], f"{invalid_path}:2: not valid UTF-8"),
        ([detection_run, tmp_path / "absent.txt"], "absent.txt: no such file"),
        ([detection_run, "--text", "a", "caf\udce9"], "text 2: not valid UTF-8"),
        ([detection_run, invalid_path, "--text", "a"], "either FILE or --text"),
        ([detection_run, "--threshold", "nan"], "--threshold must be from 0 to 1"),
        ([detection_run, "--task", "ged"], "needs a labelled FILE"),
        ([tmp_path / "absent", "--text", "a"], "no such run"),
        ([tmp_path / "arc", "--text", "a"], "--objective detection"),
        ([tmp_path, "--text", "a"], "--objective detection"),
        ([roberta, "--text", "a"], "--objective detection"),
        ([damaged_directory, "--text", "a"], "is damaged"),
        ([nan_path, "--text", "a"], "not finite"),
    ]
    for arguments, expected_message in cases:
        output = run_synclm("detect", *arguments, expect_failure=True)
        assert not output.out
        assert output.err.count("\n") == 1
        assert expected_message in output.err
