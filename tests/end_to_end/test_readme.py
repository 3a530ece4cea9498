"""The README's commands. A tiny model is linked under each published name."""

import csv
from pathlib import Path

from tests.support.commands import parse_in_this_process, parse_log_records, run_command
from tests.support.manual import create_links, list_commands, run_page_commands
from tests.support.task_files import TEXTS, write_lines

SHORT_RUN_FLAGS = {
    "synclm pretrain": "--max-update 2",
    "synclm finetune": "--max-update 2",
    "fairseq-train": "--max-update 2 --log-format json --log-interval 1",
}


def test_readme_make_commands_have_targets():
    """CI runs `make test` itself, and so the install."""
    commands = [command for command in list_commands("README.md") if command[0] == "make"]
    dry_runs = [run_command(*command, "--dry-run", "--always-make") for command in commands]
    assert any("/bin/synclm demo" in dry_run for dry_run in dry_runs)
    assert all("pip install" in dry_run for dry_run in dry_runs)


def test_readme_commands_run(roberta, stanza_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("stanza.resources.common.DEFAULT_MODEL_DIR", str(stanza_directory))
    parse_in_this_process(monkeypatch)
    create_links({"FacebookAI/roberta-base": roberta, "distilbert/distilroberta-base": roberta})
    write_lines(Path("corpus.txt"), TEXTS[:40])
    write_lines(Path("new.csv"), ["text", "The owl sat."])
    with Path("reviews.csv").open("w", newline="") as file:
        rows = zip(TEXTS[:40], ["good", "bad"] * 20, strict=True)
        csv.writer(file).writerows([("text", "label"), *rows])

    commands = [command for command in list_commands("README.md") if command[0] != "make"]
    output = run_page_commands(commands, SHORT_RUN_FLAGS)

    assert '"text": "She go to school."' in output
    (row,) = csv.DictReader(Path("predictions.csv").read_text("utf-8").splitlines())
    assert row["prediction"] in ("good", "bad")
    assert {"phrase_loss", "tree_loss"} <= parse_log_records(output)[-1].keys()
