"""gluon.utils.download, against a server of the test's own on the loopback interface."""

import hashlib
import http.server
import threading

import pytest

from mxops.gluon_compat.gluon import utils

CONTENT = b"weights"
SHA1 = hashlib.sha1(CONTENT).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        fails = self.path == "/missing" or (self.path == "/flaky" and self.server.requests < 3)
        self.send_response(404 if fails else 200)
        self.send_header("Content-Length", str(len(CONTENT) + (self.path == "/short")))
        self.end_headers()
        self.wfile.write(CONTENT)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.chdir(tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = 0, f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.mark.parametrize("path,target", [(None, "file"), (".", "./file"), ("new/name", "new/name")])
def test_download_chooses_the_file(server, tmp_path, path, target):
    assert utils.download(f"{server.url}/file", path, sha1_hash=SHA1) == target
    assert (tmp_path / target).read_bytes() == CONTENT


@pytest.mark.parametrize(
    "options,kept", [({}, True), ({"overwrite": True}, False), ({"sha1_hash": SHA1}, False)]
)
def test_existing_file(server, tmp_path, options, kept):
    (tmp_path / "file").write_bytes(b"old")
    utils.download(f"{server.url}/file", **options)
    assert (tmp_path / "file").read_bytes() == (b"old" if kept else CONTENT)


def test_download_tries_again(server):
    assert utils.check_sha1(utils.download(f"{server.url}/flaky", retries=2), SHA1)


@pytest.mark.parametrize(
    "name,error,message",
    [("missing", RuntimeError, "404"), ("short", RuntimeError, "broke off"), ("file", UserWarning, "SHA-1")],
)
def test_failed_download_leaves_no_file(server, tmp_path, name, error, message):
    with pytest.raises(error, match=message):
        utils.download(f"{server.url}/{name}", sha1_hash="0", retries=1)
    assert server.requests == 2 and not list(tmp_path.iterdir())


def test_bad_arguments_send_no_request(server, tmp_path):
    with pytest.raises(AssertionError, match="file name"):
        utils.download(f"{server.url}/")
    with pytest.raises(AssertionError, match="retries"):
        utils.download(f"{server.url}/file", retries=-1)
    with pytest.raises(ValueError, match="http"):
        utils.download((tmp_path / "file").as_uri())
    assert server.requests == 0


def test_repository_follows_the_environment(server, monkeypatch):
    monkeypatch.setenv("MXNET_GLUON_REPO", server.url)
    assert utils._get_repo_file_url("models", "a.zip") == f"{server.url}/models/a.zip"


def test_failed_replacement_keeps_the_source(tmp_path):
    (tmp_path / "new").write_bytes(CONTENT)
    with pytest.raises(OSError):
        utils.replace_file(str(tmp_path / "new"), str(tmp_path / "nowhere" / "file"))
    assert (tmp_path / "new").read_bytes() == CONTENT
