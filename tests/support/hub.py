"""A stand-in for the Hugging Face hub. Each repository is a folder `OWNER/NAME/COMMIT`."""

import base64
import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "may-write"


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        path, root = self.path.partition("?")[0], self.server.root
        self.server.requests.append((self.command, path))
        if self.server.busy and self.server.requests.count((self.command, path)) == 1:
            self.send_error(self.server.busy)
            return b""
        api = re.fullmatch(r"/api/\w+/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+)(/.*)?)?", path)
        file = re.fullmatch(r"(?:/datasets)?/([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)", path)
        name, route, revision, inside = (api or file).groups() if api or file else ("", "", "", "")
        commit = self.server.revisions.get(revision or "main", revision)
        folder, body = root / name / commit, None
        if folder.is_dir() and file:
            body = (folder / inside).read_bytes() if (folder / inside).is_file() else None
        elif folder.is_dir():
            sizes = {str(each.relative_to(folder)): each.stat().st_size for each in folder.rglob("*.*")}
            tree = [{"type": "file", "path": each, "size": size, "oid": "0"} for each, size in sizes.items()]
            about = {"id": name, "sha": commit, "siblings": [{"rfilename": each} for each in sizes]}
            body = json.dumps(([] if inside else tree) if route == "tree" else about).encode()
        self.send_response(404 if body is None else 200)
        if body is None:
            self.send_header("X-Error-Code", "EntryNotFound" if folder.is_dir() else "RepoNotFound")
        self.send_header("Content-Length", str(len(body or b"")))
        self.send_header("ETag", hashlib.sha256(body or b"").hexdigest())
        self.send_header("X-Repo-Commit", commit)
        self.end_headers()
        return body or b""

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_POST(self):
        """Takes a new repository and a commit to it, with each file inside the request."""
        body, answer = self.rfile.read(int(self.headers["Content-Length"])), {}
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.send_error(401)
        if self.path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization']}/{asked['name']}"
            self.server.created.append(
                (name, asked.get("visibility", "private" if asked.get("private") else "public"))
            )
            answer = {"url": f"{self.server.url}/{name}"}
        elif "/preupload/" in self.path:
            usual = {"uploadMode": "regular", "shouldIgnore": False}
            answer = {"files": [{"path": each["path"], **usual} for each in json.loads(body)["files"]]}
        elif "/commit/" in self.path:
            files = [each["value"] for each in map(json.loads, body.splitlines()) if each["key"] == "file"]
            self.server.uploaded |= {each["path"]: base64.b64decode(each["content"]) for each in files}
            answer = {"commitUrl": f"{self.server.url}/team/merged/commit/{'2' * 40}", "commitOid": "2" * 40}
        self.send_response(200)
        self.send_header("Content-Length", str(len(text := json.dumps(answer).encode())))
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(root, address="127.0.0.1", **revisions):
    """The server has the `url`, the `requests` so far, and the commit of each of its `revisions`.

    If its `busy` is set to a status, it answers each new request with that once.
    """
    with ThreadingHTTPServer((address, 0), Hub) as server:
        server.root, server.revisions, server.requests, server.busy = root, revisions, [], None
        server.created, server.uploaded = [], {}
        server.url = f"http://{address}:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
