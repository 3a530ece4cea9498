"""recipes/compare_detectors.py, with a stub for Hunspell."""

import json
import re
import runpy

import pytest

from tests.support.commands import ROOT, run_synclm

HUNSPELL_STUB = "#!/bin/sh\ngrep -x -e hunnt -e Kestrels\n"
TAGGED_WORDS = "The c,owls c,hunnt i,,Kestrels c,hovers i,. c,,She c,go i,home c"
COLA_ROWS = ["1\t\tThe owls hunt.", "0\t*\tOwls the hunts.", "1\t\tShe left.", "0\t*\tLeft a she."]


@pytest.fixture
def compare(monkeypatch, capsys, tmp_path):
    """`compare(*arguments)` runs the recipe, and returns each row's cells by its name."""
    (tmp_path / "hunspell").write_text(HUNSPELL_STUB)
    (tmp_path / "hunspell").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    def run_recipe(*arguments):
        monkeypatch.setattr("sys.argv", ["compare_detectors.py", *map(str, arguments)])
        runpy.run_path(ROOT / "recipes" / "compare_detectors.py", run_name="__main__")
        rows = [re.split(" {2,}", line) for line in capsys.readouterr().out.splitlines()]
        return {name: cells for name, *cells in rows}

    return run_recipe


def test_compare_detectors_scores_hunspell_and_its_union(compare, detection_run, tmp_path):
    path = tmp_path / "errors.tsv"
    path.write_text(TAGGED_WORDS.replace(" ", "\t").replace(",", "\n"))
    rows = compare("ged", path, "en_GB", f"run={detection_run}")
    assert [rows["Hunspell"][index] for index in (0, 3, 4)] == ["45.5", "50.0", "33.3"]
    expected = json.loads(run_synclm("detect", detection_run, path, "--task", "ged", "--json").out)
    assert rows["run"][0] == f"{100 * expected['f05']:.1f}"
    assert float(rows["run or Hunspell"][4]) >= max(float(rows["run"][4]), 33.3)


def test_compare_detectors_scores_cola_as_detect_does(compare, detection_run, roberta, tmp_path):
    path = tmp_path / "dev.tsv"
    path.write_text("".join(f"source\t{row}\n" for row in COLA_ROWS))
    rows = compare("cola", path, roberta, f"run={detection_run}")
    assert rows["pseudo-log-likelihood"][2] == "0.0 to 0.0"
    expected = json.loads(run_synclm("detect", detection_run, path, "--task", "cola", "--json").out)
    assert rows["run"][0] == f"{100 * expected['mcc']:.1f}"
