"""A busy hub, web server or S3 is waited for, and never taken for a missing file."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import harness
import hub
import pytest
import scripted_model
from harness import jsonl

from grpo.data.files import Files
from grpo.data.sources import Finder
from grpo.plumbing.http import retries
from grpo.spec import SpecError
from grpo.spec.environment import Dataset
from grpo.trainer.saving.upload import check_destination, upload

COMMIT = "1" * 40


class Objects(BaseHTTPRequestHandler):
    """Stores what is put, as S3 does, after it has refused `server.refusals` requests."""

    protocol_version = "HTTP/1.1"

    def answer(self):
        server, sent = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.refusals -= 1
        status, body = 200, b""
        if server.refusals >= 0:
            status = server.status
        elif self.command == "PUT":
            server.objects[self.path] = sent
        elif self.command == "DELETE":
            del server.objects[self.path]
        else:
            body = server.objects[self.path]
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_HEAD = do_GET = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def s3(monkeypatch):
    import s3fs

    with ThreadingHTTPServer(("127.0.0.1", 0), Objects) as server:
        server.objects, server.refusals, server.status = {}, 0, 503
        server.url = f"http://127.0.0.1:{server.server_port}"
        variables = {"ENDPOINT_URL": server.url, "ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b"}
        for name, value in (variables | {"EC2_METADATA_DISABLED": "true", "MAX_ATTEMPTS": "1"}).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        monkeypatch.setattr(s3fs.S3FileSystem, "cachable", False)
        monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
        monkeypatch.setattr(retries, "FIRST_PAUSE_SECONDS", 0.001)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def find(url, folder):
    return Finder(Dataset(path=url), "dataset", Files({}, folder, folder), {}).sources()


@pytest.mark.slow
def test_validate_waits_for_a_busy_hub_and_web_server(project):
    root = project.folder / "hub"
    scripted_model.save(root / "team/tiny" / COMMIT, template="templated {{ messages[0].content }}")
    project.write(f"hub/team/rows/{COMMIT}/train.jsonl", [{"prompt": "hub", "answer": 1}])
    project.write(f"hub/team/web/{COMMIT}/rows.jsonl", [{"prompt": "web", "answer": 2}])
    with hub.serving(root, main=COMMIT) as server:
        server.busy, project.variables["HF_ENDPOINT"] = 429, server.url
        paths = ["team/rows", f"{server.url}/team/web/resolve/main/rows.jsonl"]
        shown = project.shown(*({"dataset": {"path": path}} for path in paths), model="team/tiny")
    assert shown == [[("templated hub", "1")], [("templated web", "2")]]


@pytest.mark.parametrize("status", [429, 503])
def test_outputs_reach_a_busy_store_whole(s3, tmp_path, status):
    spec = harness.spec(output={"url": "s3://bucket/run"})
    (tmp_path / "summary.json").write_text("{}")
    s3.status, s3.refusals = status, 3
    check_destination(spec)
    s3.refusals = 3
    upload(spec, tmp_path)
    assert s3.objects == {"/bucket/run/summary.json": b"{}"}


@pytest.mark.parametrize("scheme", ["s3", "http"])
def test_data_is_waited_for_until_the_deadline_unless_it_is_forbidden(s3, tmp_path, monkeypatch, scheme):
    url = f"{'s3:/' if scheme == 's3' else s3.url}/bucket/rows.jsonl"
    s3.objects["/bucket/rows.jsonl"], s3.refusals = jsonl([{"prompt": "a"}]).encode(), 5
    assert find(url, tmp_path)[0].shards[0].size == 16

    s3.status, s3.refusals = 403, 10**6
    with pytest.raises(SpecError, match="cannot be read"):
        find(url, tmp_path)

    s3.status = 503
    monkeypatch.setattr(retries, "RETRY_SECONDS", 0.05)
    with pytest.raises(retries.Unavailable, match=r"rows\.jsonl still answered with 503 after 0\.05 s"):
        find(url, tmp_path)
