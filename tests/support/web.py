"""A web server with faults on demand. It also gives the Hub's documented replies."""

import hashlib
import json
import re
import shutil
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit


class Web:
    def __init__(self):
        self.hub_home = Path(tempfile.mkdtemp(prefix="hub-"))
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self.server.web = self
        self.server.handle_error = lambda *_: None  # clients hang up on purpose
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        self.reset()
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def reset(self):
        self.files, self.repositories, self.gated, self.requests = {}, {}, set(), []
        # For each whole download in turn: "cut", "corrupt", "ignore range" or a status.
        self.faults = []
        shutil.rmtree(self.hub_home, ignore_errors=True)

    def close(self):
        self.server.shutdown()
        self.reset()

    def serve(self, folder):
        self.files |= {f"/{path.name}": path.read_bytes() for path in Path(folder).iterdir()}

    def publish(self, repository, contents):
        """`repository` is `models/OWNER/NAME` or `datasets/OWNER/NAME`; `contents` a folder or a mapping."""
        if not isinstance(contents, dict):
            found = filter(Path.is_file, Path(contents).rglob("*"))
            contents = {path.relative_to(contents).as_posix(): path.read_bytes() for path in found}
        commit = hashlib.sha1(repr(sorted(contents.items())).encode()).hexdigest()
        self.repositories.setdefault(repository, {}).update({commit: (commit, contents), "main": (commit, contents)})

    def downloads(self):
        return [path for method, path, span in self.requests if method == "GET" and span != "bytes=0-0"]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=(), sent=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[:sent])

    def do_GET(self):
        web, path = self.server.web, unquote(urlsplit(self.path).path)
        web.requests.append((self.command, path, self.headers.get("Range")))
        if path in web.files:
            return self.send_file(web.files[path])
        api = re.fullmatch(r"/api/(\w+/[^/]+/[^/]+)(?:/(revision|tree)/([^/]+)/?(.*))?", path)
        file = re.fullmatch(r"/(datasets/)?([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path)
        repository = api[1] if api else (file[1] or "models/") + file[2] if file else None
        if repository not in web.repositories:
            return self.reply(404, {"error": "Repository not found"}, {"X-Error-Code": "RepoNotFound"})
        commit, contents = web.repositories[repository][(api or file)[3] or "main"]
        if api and api[2] == "tree":
            return self.reply(200, [_entry(name, data) for name, data in contents.items() if name.startswith(api[4])])
        if api:
            siblings = [{"rfilename": name} for name in contents]
            return self.reply(200, {"id": repository.partition("/")[2], "sha": commit, "siblings": siblings})
        if repository in web.gated:
            return self.reply(401, {"error": "Access is restricted."}, {"X-Error-Code": "GatedRepo"})
        return self.send_file(contents[file[4]], {"X-Repo-Commit": commit})

    do_HEAD = do_GET

    def send_file(self, content, headers=()):
        span, faults = self.headers.get("Range"), self.server.web.faults
        fault = faults.pop(0) if faults and span != "bytes=0-0" and self.command == "GET" else None
        if isinstance(fault, int):
            return self.reply(fault, b"", {"RateLimit": '"resolvers";r=0;t=1'})
        headers = {"ETag": f'"{hashlib.sha256(content).hexdigest()}"', **dict(headers)}
        if fault == "corrupt":
            content = content[:-1] + b"!"
        if span and fault != "ignore range":
            first, _, last = span.removeprefix("bytes=").partition("-")
            first, last = int(first), int(last or len(content) - 1)
            headers["Content-Range"] = f"bytes {first}-{last}/{len(content)}"
            content = content[first : last + 1]
        return self.reply(
            206 if "Content-Range" in headers else 200, content, headers, len(content) // 2 if fault == "cut" else None
        )


def _entry(name, content):
    lfs = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
    return {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest(), "lfs": lfs}
