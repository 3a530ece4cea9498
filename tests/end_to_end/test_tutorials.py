"""The tutorials' commands. Tiny models and data sets stand in for the downloads."""

import json
import shutil
import threading
from http.client import HTTPConnection
from http.server import HTTPServer
from pathlib import Path

import pytest

from tests.support import task_files
from tests.support.commands import DEMO, parse_in_this_process, parse_log_records, run_synclm
from tests.support.manual import create_links, list_commands, read_code_blocks, run_page_commands

DOWNLOAD_PROGRAMS = ("git", "rm", "curl", "unzip")


@pytest.fixture(autouse=True)
def tutorial_directory(roberta, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parse_in_this_process(monkeypatch)
    create_links({"FacebookAI/roberta-base": roberta, "distilbert/distilroberta-base": roberta})


def list_offline_commands(page_name):
    return [command for command in list_commands(page_name) if command[0] not in DOWNLOAD_PROGRAMS]


def post_to_handler(handler_class, body):
    """Serve one request on a free loopback port, and return the response's status and JSON."""
    with HTTPServer(("127.0.0.1", 0), handler_class) as server:
        thread = threading.Thread(target=server.handle_request)
        thread.start()
        connection = HTTPConnection(*server.server_address, timeout=60)
        connection.request("POST", "/", body)
        with connection.getresponse() as response:
            result = response.status, json.load(response)
        thread.join()
    return result


def test_detector_tutorial_serves_the_records_of_detect():
    page_name = "docs/tutorial-detector.md"
    commands = list_offline_commands(page_name)
    genre_directories = [Path(argument) for argument in commands[0] if argument.endswith("/dep")]
    for directory, path in zip(genre_directories, sorted(DEMO.glob("*/*.conllu")), strict=False):
        directory.mkdir(parents=True)
        shutil.copy(path, directory)
    task_files.write_tagged_file(
        Path("multiged-2023/english/en_realec_dev.tsv"),
        lambda word, upos: "i" if upos == "DET" else "c",
        task_files.SENTENCES[:10],
    )
    output = run_page_commands(commands, {"synclm pretrain": "--max-update 2"})
    assert output.count("\nf05") == 3

    variables = {"__name__": "serve"}
    (program,) = read_code_blocks(page_name, "python")
    exec(program, variables)
    handler_class = variables["DetectionHandler"]
    texts = ["She go to school.", "Ann’s owl sat."]
    expected = json.loads(run_synclm("detect", "run", "--text", *texts, "--json").out)
    assert post_to_handler(handler_class, "\r\n".join(texts).encode()) == (200, expected)
    for invalid_body in (b"", b"\xff"):
        assert post_to_handler(handler_class, invalid_body)[0] == 400


def test_paper_tutorial_reports_both_models():
    for name, pattern in (("dep", "*.conllu"), ("const", "*.ptb")):
        Path("gum", name).mkdir(parents=True)
        for path in (DEMO / "train").glob(pattern):
            shutil.copy(path, Path("gum", name))
    pair = {"sentence_good": task_files.TEXTS[0], "sentence_bad": task_files.TEXTS[1]}
    task_files.write_lines(Path("blimp/data/agreement.jsonl"), [json.dumps(pair)] * 20)
    task_files.write_cola(Path("glue"))
    commands = list_offline_commands("docs/tutorial-paper.md")
    # The baseline's fine-tuning differs from the next command in its MODEL alone.
    commands.remove(next(command for command in commands if "recipes/glue.sh" in command))
    short_run_flags = {
        "fairseq-train": "--max-update 2 --log-interval 1",
        "bash recipes/glue.sh": "--max-update 2",
    }
    output = run_page_commands(commands, short_run_flags)

    assert {"mlm_loss", "phrase_loss", "tree_loss"} <= parse_log_records(output)[-1].keys()
    report = json.loads(run_synclm("report", "results", "--json").out)
    assert len(report["models"]) == 2
    assert len(report["tasks"]) == 2
    assert Path("results/synclm-base/submission/CoLA.tsv").exists()
