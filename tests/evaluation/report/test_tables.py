"""The text, Markdown and LaTeX output of `synclm report`."""

import re
import shutil
import subprocess

import pytest

from tests.evaluation.sample_runs import make_trials, write_run, write_two_models
from tests.support.commands import run_synclm


@pytest.mark.parametrize(
    ("output_format", "expected_text", "expected_cell"),
    [
        ("text", "a_b|<i>$\\x% [31m", "81.0 ± 1.0*"),
        ("markdown", r"a\_b\|\<i\>\$\\x% \[31m", r"81.0 ± 1.0\*"),
        (
            "latex",
            r"a\_b\textbar{}\textless{}i\textgreater{}\$\textbackslash{}x\% {[}31m",
            r"\textbf{81.0} $\pm$ 1.0\rlap{$^*$}",
        ),
    ],
)
def test_render_report_escapes_user_text(tmp_path, output_format, expected_text, expected_cell):
    write_two_models(tmp_path)
    document = run_synclm("report", tmp_path, "--format", output_format, "--examples", 1).out
    assert f"{expected_text} 3" in document  # the text of an example from 300 to 319
    assert expected_cell in document
    assert "missing" in document
    assert "\x1b" not in document
    if output_format != "text":
        assert "a_b" not in re.sub(r"^% .*", "", document, flags=re.MULTILINE)


def test_render_report_aligns_digits_and_omits_unused_notes(tmp_path):
    for model_name, accuracy in (("base", 0.5), ("same", 0.5), ("good", 0.9)):
        write_run(tmp_path / model_name, model_name, make_trials(accuracy))
    document = run_synclm("report", tmp_path).out
    score_lines = document.splitlines()[3:6]
    assert len({line.index(".") for line in score_lines}) == 1
    assert "90.0*" in document
    assert " 0.0 to 0.0 " in document
    assert "±" not in document


def test_render_report_in_latex_has_minus_signs_bold_scores_and_commented_warnings(tmp_path):
    write_two_models(tmp_path)
    document = run_synclm("report", tmp_path, "--format", "latex", "--baseline", tmp_path / "b").out
    assert r"base & RTE Acc & $-$10.0 & " in document
    assert re.findall(r"\\textbf\{(.*?)\}", document) == ["81.0"]  # SST2 has only one model
    assert r"\caption{GLUE. Scores are percentages" in document
    assert len(re.findall("^% Warning", document, re.MULTILINE)) == document.count("Warning") == 2


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_render_report_in_latex_compiles_within_the_page(tmp_path):
    write_two_models(tmp_path / "runs")
    for task in ("mrpc", "qqp", "mnli", "qnli"):
        write_run(tmp_path / "runs" / task, "--wide " * 8, make_trials(0.5, 0.6), task=task)
    tables = run_synclm("report", tmp_path / "runs", "--format", "latex", "--examples", 40).out
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{tables}\n\\end{{document}}\n", "utf-8")

    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    if "booktabs.sty' not found" in process.stdout:
        pytest.skip("LaTeX's booktabs package is not installed")
    assert process.returncode == 0, process.stdout
    assert "Float too large" not in process.stdout
    assert (tmp_path / "paper.pdf").read_bytes().startswith(b"%PDF")
