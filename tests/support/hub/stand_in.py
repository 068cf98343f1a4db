"""The Hub's routes, as huggingface_hub's hf_api.py, _commit_api.py and lfs.py call them, and its rules of access."""

import base64
import hashlib
import json
import math
import re
import socket
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatch
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import unquote, urlsplit

import yaml

from tests.support.hub import xet

USER, WRITE_TOKEN, READ_TOKEN, XET_TOKEN = "ada", "a-token-2-write", "a-token-2-read", "a-token-4-xet"
PART_BYTES = 256 << 10  # a larger file goes in parts
LARGEST_REGULAR = 10 << 20
LICENCES = ("apache-2.0", "mit", "other")
_REPO = r"([\w.-]+/[\w.-]+)"


class Refusal(Exception):
    def __init__(self, status, message, code=None):
        self.status, self.message, self.code = status, message, code


@dataclass
class Repo:
    is_private: bool
    files: dict = field(default_factory=lambda: {".gitattributes": b"*.safetensors filter=lfs\n"})
    commits: int = 1

    @property
    def sha(self):
        return hashlib.sha1(
            repr(sorted((name, oid(name, data)) for name, data in self.files.items())).encode()
        ).hexdigest()


def is_large(name, size):
    return name.endswith((".safetensors", ".bin", ".pt", ".png", ".gguf")) or size > LARGEST_REGULAR


def oid(name, content):
    if is_large(name, len(content)):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def front_matter(card):
    found = re.match(r"---\n(.*?)\n---\n", card, re.DOTALL)
    return yaml.safe_load(found[1]) if found else {}


class StandInHub:
    def __init__(self, url):
        self.url, self.repos, self.large, self.parts, self.xorbs = url, {}, {}, {}, {}
        self.calls, self.unknown = [], []
        self.faults = {}
        """By route: a function that is called first. It may raise a `Refusal`, or return "hang up" or "lose reply"."""

    def add(self, name, files, is_private=False):
        """`files` is a mapping or a folder."""
        if not isinstance(files, dict):
            found = filter(Path.is_file, Path(files).rglob("*"))
            files = {path.relative_to(files).as_posix(): path.read_bytes() for path in found}
        self.repos.setdefault(name, Repo(is_private)).files.update(files)
        return self.repos[name]

    def _readable(self, request, name, revision=None):
        repo = self.repos.get(name)
        if not repo or (repo.is_private and request.token not in (READ_TOKEN, WRITE_TOKEN)):
            raise Refusal(404 if request.token else 401, "Repository not found", "RepoNotFound")
        if revision not in (None, "main", repo.sha):
            raise Refusal(404, "Invalid rev id", "RevisionNotFound")
        return repo

    def _writable(self, request, name):
        repo = self._readable(request, name)
        if request.token != WRITE_TOKEN or not name.startswith(f"{USER}/"):
            raise Refusal(403, "Authorization error")
        return repo

    def whoami(self, request):
        if not (role := {WRITE_TOKEN: "write", READ_TOKEN: "read"}.get(request.token)):
            raise Refusal(401, "Invalid credentials in Authorization header")
        return {"type": "user", "name": USER, "orgs": [], "auth": {"accessToken": {"role": role}}}

    def create(self, request):
        wish = json.loads(request.body)
        name = f"{wish['organization'] or USER}/{wish['name']}"
        if request.token != WRITE_TOKEN or not name.startswith(f"{USER}/"):
            raise Refusal(403, f'You don\'t have the rights to create a model under "{wish["organization"]}"')
        if name in self.repos:
            return 409, {"error": "You already created this model repo", "url": f"{self.url}/{name}"}, {}
        self.repos[name] = Repo(wish.get("visibility") == "private")
        return {"url": f"{self.url}/{name}"}

    def info(self, request, name, revision):
        repo = self._readable(request, name, revision)
        siblings, card = [{"rfilename": file} for file in repo.files], repo.files.get("README.md", b"").decode()
        return {
            "id": name,
            "sha": repo.sha,
            "private": repo.is_private,
            "siblings": siblings,
            "cardData": front_matter(card),
        }

    def tree(self, request, name, revision, folder):
        files = self._readable(request, name, revision).files
        if not (inside := [file for file in files if not folder or file.startswith(f"{folder}/")]):
            raise Refusal(404, "Entry not found", "EntryNotFound")
        return [
            {"type": "file", "path": file, "size": len(files[file]), "oid": oid("", files[file])} for file in inside
        ]

    def resolve(self, request, name, revision, file):
        repo = self._readable(request, name, revision)
        if file not in repo.files:
            raise Refusal(404, "Entry not found", "EntryNotFound")
        return 200, repo.files[file], {"X-Repo-Commit": repo.sha, "ETag": f'"{oid(file, repo.files[file])}"'}

    def validate(self, request):
        keys = front_matter(json.loads(request.body)["content"])
        errors = [] if keys.get("license", "mit") in LICENCES else ['"license" must be one of the known licences']
        if not re.fullmatch(_REPO, keys.get("base_model", "a/b")):
            errors.append('"base_model" is not a valid model id')
        if not keys.get("license_link", "http").startswith("http"):
            errors.append('"license_link" must be a valid uri')
        return 400 if errors else 200, {"errors": [{"message": each} for each in errors], "warnings": []}, {}

    def preupload(self, request, name):
        files = self._writable(request, name).files
        ignored = files.get(".gitignore", b"").decode().split()
        return {
            "files": [
                {
                    "path": (path := each["path"]),
                    "uploadMode": "lfs" if is_large(path, each["size"]) else "regular",
                    "shouldIgnore": any(fnmatch(path, pattern) for pattern in ignored),
                    "oid": oid(path, files[path]) if path in files else None,
                }
                for each in json.loads(request.body)["files"]
            ]
        }

    def lfs_batch(self, request, name):
        self._writable(request, name)
        objects = json.loads(request.body)["objects"]
        for each in objects:
            if each["oid"] not in self.large:
                upload = {"href": f"{self.url}/storage/{each['oid']}"}
                if (count := math.ceil(each["size"] / PART_BYTES)) > 1:
                    parts = {f"{number:05}": f"{upload['href']}/{number}" for number in range(1, count + 1)}
                    upload["header"] = {"chunk_size": str(PART_BYTES), **parts}
                each["actions"] = {"upload": upload}
        return {"transfer": "basic", "objects": objects}

    def lfs_whole(self, request, digest):
        return self._keep(digest, request.body)

    def lfs_part(self, request, digest, number):
        self.parts[tag := f"{digest}-{number}"] = request.body
        return 200, b"", {"ETag": tag}

    def lfs_join(self, request, digest):
        return self._keep(digest, b"".join(self.parts[each["etag"]] for each in json.loads(request.body)["parts"]))

    def _keep(self, digest, content):
        if hashlib.sha256(content).hexdigest() != digest:
            raise Refusal(400, "The content does not match its oid")
        self.large[digest] = content
        return {}

    def xet_token(self, request, name):
        self._writable(request, name)
        expiry = int(time.time()) + 900
        headers = {"X-Xet-Cas-Url": self.url, "X-Xet-Access-Token": XET_TOKEN, "X-Xet-Token-Expiration": expiry}
        return 200, {"casUrl": self.url, "accessToken": XET_TOKEN, "exp": expiry}, headers

    def xet_absent(self, request):
        """An unknown chunk, or a route of a later version, for which the client has another way."""
        raise Refusal(404, "Not found")

    def xet_xorb(self, request, digest):
        assert request.token == XET_TOKEN
        self.xorbs[digest] = xet.chunks_in(request.body)
        return {"was_inserted": True}

    def xet_shard(self, request):
        assert request.token == XET_TOKEN
        self.large |= xet.files_in(request.body, self.xorbs)
        return {"result": 1}

    def commit(self, request, name):
        repo = self._writable(request, name)
        header, *lines = map(json.loads, request.body.splitlines())
        if header["value"].get("parentCommit", repo.sha) != repo.sha:
            raise Refusal(412, "A commit has happened since. Please refresh and try again.")
        files = dict(repo.files)
        for kind, value in ((line["key"], line["value"]) for line in lines):
            if kind == "file" and not is_large(value["path"], len(content := base64.b64decode(value["content"]))):
                files[value["path"]] = content
            elif kind == "lfsFile" and value["oid"] in self.large:
                files[value["path"]] = self.large[value["oid"]]
            elif kind != "deletedFile" or files.pop(value["path"], None) is None:
                raise Refusal(400, f"Cannot commit the {kind} {value['path']}")
        repo.files, repo.commits = files, repo.commits + 1
        return {"commitUrl": f"{self.url}/{name}/commit/{repo.sha}", "commitOid": repo.sha}


ROUTES = {
    "whoami": "GET /api/whoami-v2",
    "create": "POST /api/repos/create",
    "validate": "POST /api/validate-yaml",
    "info": rf"GET /api/models/{_REPO}(?:/revision/([^/]+))?",
    "tree": rf"GET /api/models/{_REPO}/tree/([^/]+)/?(.*)",
    "resolve": rf"(?:GET|HEAD) /{_REPO}/resolve/([^/]+)/(.+)",
    "preupload": rf"POST /api/models/{_REPO}/preupload/main",
    "lfs_batch": rf"POST /{_REPO}\.git/info/lfs/objects/batch",
    "lfs_whole": r"PUT /storage/(\w+)",
    "lfs_part": r"PUT /storage/(\w+)/(\d+)",
    "lfs_join": r"POST /storage/(\w+)",
    "xet_token": rf"GET /api/models/{_REPO}/xet-write-token/main",
    "xet_absent": r"GET /v1/chunks/.*|POST /v2/shards|POST /v1/(?:xorb-grants/.*|telemetry)",
    "xet_xorb": r"POST /v1/xorbs/default/(\w+)",
    "xet_shard": r"POST /v1/shards",
    "commit": rf"POST /api/models/{_REPO}/commit/main",
}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        hub, call = self.server.hub, f"{self.command} {unquote(urlsplit(self.path).path)}"
        self.token, self.body = self.headers.get("Authorization", "").removeprefix("Bearer "), self._body()
        route = next((name for name, pattern in ROUTES.items() if re.fullmatch(pattern, call)), None)
        try:
            if not route:
                hub.unknown.append(call)
                raise Refusal(400, f"The stand-in does not know {call}")
            hub.calls.append(route)
            if (fault := hub.faults.get(route, lambda: None)()) != "hang up":
                reply = getattr(hub, route)(self, *re.fullmatch(ROUTES[route], call).groups())
            if fault in ("hang up", "lose reply"):
                return self.connection.shutdown(socket.SHUT_RDWR)
        except Refusal as refusal:
            headers = {"X-Error-Message": refusal.message} | ({"X-Error-Code": refusal.code} if refusal.code else {})
            reply = refusal.status, {"error": refusal.message}, headers
        return self._reply(*reply if isinstance(reply, tuple) else (200, reply, {}))

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    def _body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        parts = []
        while size := int(self.rfile.readline(), 16):
            parts.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(parts)

    def _reply(self, status, body, headers):
        if not isinstance(body, bytes):
            body, headers = json.dumps(body).encode(), headers | {"Content-Type": "application/json"}
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


@contextmanager
def standing_in(web):
    """Takes over the server at `$HF_ENDPOINT`, which the libraries read once, when they are imported."""
    usual, web.server.RequestHandlerClass = web.server.RequestHandlerClass, _Handler
    web.server.hub = hub = StandInHub(web.url)
    try:
        yield hub
    finally:
        web.server.RequestHandlerClass = usual
    assert hub.unknown == []
