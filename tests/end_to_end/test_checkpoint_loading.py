"""Loading checkpoints in a new process: with fairseq's tools, and without a network."""

import json
import re
import shutil
import socketserver
import threading

import pytest
import transformers

from tests.support.commands import ROOT, parse_log_records, run_command, run_python, run_synclm
from tests.support.format_v1 import FIXTURE_DIRECTORY, copy_fixtures, read_files

FILL_MASK_SCRIPT = """
import json, sys, torch
from fairseq.models.roberta import RobertaModel

directory = sys.argv[1]
torch.load(directory + "/model.pt", weights_only=True)
roberta = RobertaModel.from_pretrained(
    directory,
    gpt2_encoder_json=directory + "/encoder.json",
    gpt2_vocab_bpe=directory + "/vocab.bpe",
).eval()
assert "synclm_fairseq" not in sys.modules
token_ids = roberta.encode("The old table.").tolist()
probability = roberta.fill_mask("The <mask> sat.", 1)[0][1]
print("export", json.dumps([token_ids, probability]), flush=True)
"""
CHECKPOINT_SCRIPT = """
import os

fixtures, user_dir = sys.argv[2:]

def fill_mask(**arguments):
    roberta = RobertaModel.from_pretrained(
        fixtures + "/checkpoints/default",
        "checkpoint_last.pt",
        gpt2_encoder_json=fixtures + "/fairseq_export/encoder.json",
        gpt2_vocab_bpe=fixtures + "/fairseq_export/vocab.bpe",
        **arguments,
    )
    print("result", json.dumps(roberta.fill_mask("The <mask> sat.", 1)[0][1]), flush=True)

# Forked, so that each import order starts from a process with only fairseq imported.
for imports_package_first, name in ((False, user_dir), (True, user_dir), (True, "synclm_fairseq")):
    if not os.fork():
        if imports_package_first:
            import synclm_fairseq
        fill_mask(user_dir=name)
        os._exit(0)
    os.wait()
try:
    fill_mask()
except Exception as error:
    print("without the user-dir:", type(error).__name__)
"""


def test_from_pretrained_fills_mask_on_export_and_on_checkpoint(fairseq_export, roberta, tmp_path):
    """The export needs no user-dir. A checkpoint does, in either import order."""
    arguments = [fairseq_export, FIXTURE_DIRECTORY, ROOT / "synclm_fairseq"]
    output = run_python("-c", FILL_MASK_SCRIPT + CHECKPOINT_SCRIPT, *arguments, cwd=tmp_path)
    token_ids, probability = json.loads(re.search(r"^export (.*)", output, re.MULTILINE)[1])
    tokenizer = transformers.AutoTokenizer.from_pretrained(roberta)
    assert token_ids == tokenizer("The old table.").input_ids
    fill_mask = transformers.pipeline("fill-mask", str(roberta), device="cpu")
    assert probability == pytest.approx(fill_mask("The<mask> sat.")[0]["score"], rel=1e-3)

    probabilities = [float(text) for text in re.findall(r"^result (.*)", output, re.MULTILINE)]

    run_synclm("export", FIXTURE_DIRECTORY / "checkpoints" / "default", "--out", tmp_path / "hf")
    fill_mask = transformers.pipeline("fill-mask", str(tmp_path / "hf"), device="cpu")
    expected_probability = fill_mask("The<mask> sat.")[0]["score"]
    assert probabilities == pytest.approx([expected_probability] * 3, rel=1e-3), output[-3000:]
    assert "without the user-dir: UnpicklingError" in output
    page = (ROOT / "docs" / "troubleshooting.md").read_text("utf-8")
    assert re.search(r"UnpicklingError.*--to fairseq", page)


def test_fairseq_validate_scores_stored_distillation_checkpoint_without_teacher(tmp_path):
    copy_fixtures(tmp_path)
    original_files = read_files(tmp_path)
    command = ["fairseq-validate", "data", "--path", "checkpoints/default/checkpoint_last.pt"]
    command += ["--user-dir", ROOT / "synclm_fairseq", "--task", "syntax_masked_lm", "--cpu"]
    command += ["--log-format", "json", "--batch-size", 6, "--num-workers", 0]
    (scores,) = parse_log_records(run_command(*command, cwd=tmp_path), "valid")

    # Logged by the release that wrote the checkpoint. Its loss has no distillation term either.
    expected_scores = {"valid_loss": 38.0331, "valid_mlm_loss": 8.3721, "valid_arc_loss": 7.4069}
    actual_scores = {name: scores[name] for name in expected_scores}
    assert actual_scores == pytest.approx(expected_scores, abs=3e-4, rel=2e-5)
    assert "valid_drift" not in scores
    assert read_files(tmp_path) == original_files
    assert not list(tmp_path.rglob(".lock"))


def test_export_uses_hub_cache_after_one_failed_request(roberta, tmp_path):
    repository = tmp_path / "hub" / "models--some--model"
    revision = "0" * 40
    shutil.copytree(roberta, repository / "snapshots" / revision)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(revision)
    requests = []

    def record_request_and_disconnect(connection, *unused):
        requests.append(connection.recv(999))

    with socketserver.TCPServer(("127.0.0.1", 0), record_request_and_disconnect) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_address[1]}",
            "HF_HUB_CACHE": str(repository.parent),
            "HF_HUB_DISABLE_TELEMETRY": "1",  # telemetry would make a second request
            "HF_HUB_ETAG_TIMEOUT": str(10**9),
            "HF_HUB_OFFLINE": "0",
            "no_proxy": "*",
        }
        arguments = ["-m", "synclm_fairseq", "export", "some/model", "--out", tmp_path / "out"]
        output = run_python(*arguments, env=environment)
        server.shutdown()
    assert (tmp_path / "out" / "model.safetensors").exists()
    assert [request[:7] for request in requests] == [b"HEAD / "]
    assert output.count("Hugging Face is unreachable") == 1
