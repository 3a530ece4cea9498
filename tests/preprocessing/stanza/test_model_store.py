"""Stanza's own downloader against a mock of its servers, on the loopback interface."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from huggingface_hub import constants
from stanza.resources import common

from synclm_fairseq.errors import InputError
from synclm_fairseq.preprocessing.options import ParseOptions
from synclm_fairseq.preprocessing.stanza.resources import resolve_stanza_models

PROCESSORS = ("tokenize", "pos", "depparse")
RESOURCES_URL_PATH = f"/resources_{common.DEFAULT_RESOURCES_VERSION}.json"
POS_URL_PATH = "/en/pos/craft.pt"


def compute_md5(content):
    return hashlib.md5(content).hexdigest()


class MockHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        """Answer huggingface_hub's request for a file's metadata."""
        self.send_response(200)
        for name, value in {"ETag": "1", "X-Repo-Commit": "0" * 40, "Content-Length": 9}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.server.requested_paths.append(self.path)
        if "/resolve/" in self.path:  # the hub stalls after the headers, until the client leaves
            self.do_HEAD()
            self.rfile.read()
            return
        self.send_response(200 if self.path in self.server.files else 404)
        self.end_headers()
        self.wfile.write(self.server.files.get(self.path, b"Not found"))

    def log_message(self, *arguments):
        pass


def publish_models(server, version, model_url=None):
    resources = {"url": model_url or server.url + "/{lang}/{filename}", "en": {}}
    for processor in PROCESSORS:
        content = f"{processor} {version}".encode()
        server.files[f"/en/{processor}/craft.pt"] = content
        resources["en"][processor] = {"craft": {"md5": compute_md5(content)}}
    server.files[RESOURCES_URL_PATH] = json.dumps(resources).encode()


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.files = {}
        server.requested_paths = []
        publish_models(server, 1)
        monkeypatch.setattr(common, "DEFAULT_RESOURCES_URL", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def resolve_checksums(directory):
    options = ParseOptions(lang="en", stanza_package="craft", stanza_dir=str(directory))
    return resolve_stanza_models(options).description["models"]


def get_expected_checksums(version):
    return {f"{name}/craft": compute_md5(f"{name} {version}".encode()) for name in PROCESSORS}


def test_resolve_stanza_models_downloads_once(server, tmp_path):
    assert resolve_checksums(tmp_path) == get_expected_checksums(1)
    assert resolve_checksums(tmp_path) == get_expected_checksums(1)
    assert len(server.requested_paths) == 1 + len(PROCESSORS)


@pytest.mark.parametrize(
    ("url_path", "content"),
    [(POS_URL_PATH, b"po"), (POS_URL_PATH, None), (RESOURCES_URL_PATH, b"<html>Log in</html>")],
    ids=["truncated", "404", "login page"],
)
def test_resolve_stanza_models_discards_bad_download(server, tmp_path, url_path, content):
    del server.files[url_path]
    if content:
        server.files[url_path] = content
    for _ in range(2):
        with pytest.raises(InputError, match=r"stanza.download\('en', package='craft', model_dir"):
            resolve_checksums(tmp_path)
    stored_contents = {path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert stored_contents <= {b"tokenize 1", server.files[RESOURCES_URL_PATH]} - {content}
    publish_models(server, 1)
    assert resolve_checksums(tmp_path) == get_expected_checksums(1)


def test_resolve_stanza_models_replaces_corrupt_file_by_refreshed_list(server, tmp_path):
    resolve_checksums(tmp_path)
    model_path = tmp_path / "en" / "pos" / "craft.pt"
    model_path.write_bytes(b"corrupt")
    server.files.clear()
    with pytest.raises(InputError, match=f"corrupt or modified file, {model_path}"):
        resolve_checksums(tmp_path)

    publish_models(server, 2)
    assert resolve_checksums(tmp_path) == get_expected_checksums(2)
    assert model_path.read_bytes() == b"pos 2"
    assert [path.read_bytes() for path in model_path.parent.glob("*.bak")] == [b"corrupt"]


def test_resolve_stanza_models_accepts_alternate_md5_and_keeps_custom_list(server, tmp_path):
    resolve_checksums(tmp_path)
    server.requested_paths.clear()
    resources_path = tmp_path / "resources.json"
    resources = json.loads(resources_path.read_text())
    del resources["url"]
    entry = resources["en"]["pos"]["craft"]
    entry.update(md5="other", alternate_md5=entry["md5"])
    resources_path.write_text(json.dumps(resources))
    assert resolve_checksums(tmp_path) == get_expected_checksums(1)

    (tmp_path / "en" / "pos" / "craft.pt").unlink()
    with pytest.raises(InputError, match="has no url"):
        resolve_checksums(tmp_path)
    assert json.loads(resources_path.read_text()) == resources
    assert not server.requested_paths


def test_resolve_stanza_models_reports_hub_timeout(server, tmp_path, monkeypatch):
    """Stanza hands this URL to huggingface_hub, whose template is pointed at the mock."""
    publish_models(server, 1, "https://huggingface.co/stanfordnlp/stanza-en/resolve/v/{filename}")
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 60)
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.2)
    monkeypatch.setattr("huggingface_hub.file_download.time", SimpleNamespace(sleep=float))
    with pytest.raises(InputError, match="could not be downloaded") as error_info:
        resolve_checksums(tmp_path / "models")
    assert type(error_info.value.__cause__).__name__ == "ReadTimeout"
