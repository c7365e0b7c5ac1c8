"""As much of the Hugging Face hub as downloading and committing need, on this machine."""

import base64
import hashlib
import json
import re
import socket
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants


@dataclass
class Stored:
    """A repository: each commit's files, oldest first, and the commit that each tag names."""

    private: bool
    commits: dict[str, dict[str, bytes]] = field(default_factory=lambda: {"0" * 40: {".gitattributes": b""}})
    tags: dict[str, str] = field(default_factory=dict)

    @property
    def head(self):
        return next(reversed(self.commits))

    @property
    def files(self):
        return self.commits[self.head]

    def commit(self, files):
        self.commits[f"{len(self.commits):040x}"] = self.files | files
        return self.head


class Hub(HTTPServer):
    """`requests` lists each method and path. With `refusal`, every request gets that status."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.requests, self.refusal = {}, [], None

    def answer(self, path, body):
        if self.refusal:
            return self.refusal, {"X-Error-Message": "not allowed"}, {}
        if path == "/api/validate-yaml":
            return 200, {}, {}
        if path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization']}/{asked['name']}"
            self.repositories[name] = Stored(asked.get("visibility") == "private" or bool(asked.get("private")))
            return 200, {}, {"url": f"{self.url}/{name}"}
        name, action, rest = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)/?(\w*)/?(.*)", path).groups()
        if not (stored := self.repositories.get(name)):
            return 404, {"X-Error-Code": "RepoNotFound"}, {}
        if action == "resolve":
            return _resolve(stored, *map(unquote, rest.split("/", 1)))
        if action == "preupload":
            files = json.loads(body)["files"]
            return 200, {}, {"files": [file | {"uploadMode": "regular", "shouldIgnore": False} for file in files]}
        if action == "commit":
            header, *files = (json.loads(line)["value"] for line in body.splitlines())
            if header.get("parentCommit", stored.head) != stored.head:
                return 412, {"X-Error-Message": "A commit has happened since"}, {}
            commit = stored.commit({file["path"]: base64.b64decode(file["content"]) for file in files})
            return 200, {}, {"commitOid": commit, "commitUrl": f"{self.url}/{name}/commit/{commit}"}
        siblings = [{"rfilename": file} for file in stored.files]
        return 200, {}, {"id": name, "sha": stored.head, "private": stored.private, "siblings": siblings}


def _resolve(stored, revision, file):
    commit = (stored.tags | {"main": stored.head}).get(revision, revision)
    if commit not in stored.commits:
        return 404, {"X-Error-Code": "RevisionNotFound"}, {}
    if (content := stored.commits[commit].get(file)) is None:
        return 404, {"X-Error-Code": "EntryNotFound"}, {}
    return 200, {"X-Repo-Commit": commit, "ETag": hashlib.sha256(content).hexdigest()}, content


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, body = urlsplit(self.path).path, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, path))
        status, headers, content = self.server.answer(path, body)
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_HEAD = do_POST = do_GET


@contextmanager
def local_hub(monkeypatch, cache):
    """Point the hub's client at a new `Hub`, with an empty cache, a made-up token and no way to any other host."""
    look_up = socket.getaddrinfo

    def only_here(host, *rest, **options):
        assert host == "127.0.0.1"
        return look_up(host, *rest, **options)

    with Hub() as hub:
        monkeypatch.setattr(socket, "getaddrinfo", only_here)
        monkeypatch.setenv("HF_TOKEN", "hf_made_up")
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
