"""A stand-in for the Docker engine, from the Engine API's documented replies, for the real SDK to talk to.

It follows a Dockerfile's COPY, ENV and ENTRYPOINT, and skips RUN: containers are processes of this interpreter.
They run the code that was copied into the image, and can open only those of the test's files that are mounted.
"""

import base64
import contextlib
import hashlib
import io
import json
import os
import re
import shlex
import shutil
import signal
import struct
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingUnixStreamServer
from urllib.parse import parse_qsl, unquote, urlsplit

AMD64_DIGEST = "sha256:" + "a" * 64


class Engine:
    def __init__(self, fenced):
        self.fenced, self.home = fenced, Path(tempfile.mkdtemp(prefix="engine-", dir="/tmp"))  # a short socket path
        self.socket_path = self.home / "socket"
        self.images, self.names, self.registry, self.containers = {}, {}, {}, {}
        self.builds, self.pushes, self.pulls, self.created = [], [], [], []
        # By operation: the error to report, or "silence" to end the reply without a result.
        self.faults = {}
        self.password, self.architecture = None, "amd64"
        self.expiries = 0  # this many pushes outlast their login
        self.push_logins = []

    def __enter__(self):
        self.server = ThreadingUnixStreamServer(str(self.socket_path), _Handler)
        self.server.engine, self.server.daemon_threads = self, True
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        for container in self.containers.values():
            if container.get("process"):
                container["process"].kill()
        self.server.shutdown()
        self.server.server_close()
        shutil.rmtree(self.home)

    def find(self, name):
        return self.images.get(self.names.get(name, name))

    def container(self, name):
        return next((each for key, each in self.containers.items() if name in (key, each["name"])), None)


def instructions(dockerfile):
    joined = re.sub(r"\\\n", " ", re.sub(r"(?m)^#.*\n", "", dockerfile))
    return [tuple(line.split(None, 1)) for line in joined.splitlines() if line.strip()]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def route(self):
        address = urlsplit(self.path)
        self.engine, self.query = self.server.engine, dict(parse_qsl(address.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = f"{self.command} {re.sub(r'^/v[0-9.]+', '', unquote(address.path))}"
        routes = {
            "GET /version": lambda: self.reply(
                200, {"Version": "28.2.2", "ApiVersion": "1.50", "Arch": self.engine.architecture}
            ),
            "GET /info": lambda: self.reply(200, {"SecurityOptions": ["name=seccomp"], "Runtimes": {"runc": {}}}),
            "POST /auth": self.log_in,
            "POST /build": self.build,
            "POST /images/create": self.pull,
            "GET /images/(.+)/get": lambda name: self.stream([self.engine.find(name)["Id"].encode()]),
            "GET /images/(.+)/json": self.inspect_image,
            "DELETE /images/(.+)": lambda name: self.reply(200, [{"Deleted": self.engine.names.pop(name)}]),
            "POST /images/(.+)/tag": self.tag,
            "POST /images/(.+)/push": self.push,
            "GET /distribution/(.+)/json": self.inspect_distribution,
            "POST /containers/create": self.create,
            "(?:GET|POST|DELETE) /containers/([^/]+)/?(.*)": self.on_container,
        }
        for pattern, handle in routes.items():
            if match := re.fullmatch(pattern, request):
                with contextlib.suppress(ConnectionError):
                    handle(*match.groups())
                return
        self.reply(404, {"message": "page not found"})

    do_GET = do_POST = do_DELETE = route

    def reply(self, status, document=None):
        body = b"" if document is None else json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def stream(self, chunks):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in chunks:
            chunk = chunk if isinstance(chunk, bytes) else json.dumps(chunk).encode() + b"\r\n"
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def fails(self, operation, said):
        if fault := self.engine.faults.get(operation):
            errors = [] if fault == "silence" else [{"errorDetail": {"message": fault}, "error": fault}]
            self.stream(said + errors)
        return fault

    def log_in(self):
        if json.loads(self.body)["password"] != self.engine.password:
            return self.reply(401, {"message": "unauthorized: incorrect username or password"})
        return self.reply(200, {"Status": "Login Succeeded"})

    def build(self):
        with tarfile.open(fileobj=io.BytesIO(self.body)) as archive:
            context = {member.name: archive.extractfile(member).read() for member in archive}
        steps = instructions(context[self.query["dockerfile"]].decode())
        said = [{"stream": f"Step {at}/{len(steps)} : {' '.join(step)}\n"} for at, step in enumerate(steps, 1)]
        self.engine.builds.append({**self.query, "files": sorted(context)})
        if self.fails("build", [*said[:3], {"stream": "\x1b[91mE: Unable to locate package\x1b[0m\n"}]):
            return
        image = {"Id": f"sha256:{hashlib.sha256(uuid.uuid4().bytes).hexdigest()}", "Size": len(self.body), "env": {}}
        # With the containerd image store, the classic builder ignores `platform` for a base that has several.
        base = json.loads(self.query["buildargs"]).get("BASE", "")
        image["Architecture"] = "amd64" if base.endswith(AMD64_DIGEST) else self.engine.architecture
        image["root"] = root = self.engine.home / image["Id"][7:19]
        for verb, rest in steps:
            if verb == "COPY":
                _copy(context, *rest.split(), root=root)
            elif verb == "ENV":
                image["env"] |= dict(pair.split("=", 1) for pair in shlex.split(rest))
            elif verb == "ENTRYPOINT":
                image["entrypoint"] = json.loads(rest)
        self.engine.images[image["Id"]], self.engine.names[self.query["t"]] = image, image["Id"]
        self.stream([*said, {"aux": {"ID": image["Id"]}}, {"stream": f"Successfully tagged {self.query['t']}\n"}])

    def inspect_image(self, name):
        if not (image := self.engine.find(name)):
            return self.reply(404, {"message": f"No such image: {name}"})
        digests = [each for each, target in self.engine.names.items() if "@" in each and target == image["Id"]]
        return self.reply(200, {key: image[key] for key in ("Id", "Size", "Architecture")} | {"RepoDigests": digests})

    def tag(self, name):
        self.engine.names[f"{self.query['repo']}:{self.query['tag']}"] = self.engine.find(name)["Id"]
        self.reply(201)

    def push(self, repository):
        name = f"{repository}:{self.query['tag']}"
        said = [{"status": "Pushing", "id": "a1", "progressDetail": {"current": 512, "total": 1024}}]
        self.engine.push_login = json.loads(base64.urlsafe_b64decode(self.headers.get("X-Registry-Auth", "e30=")))
        self.engine.push_logins.append(self.engine.push_login)
        if self.fails("push", said):
            return
        if len(self.engine.push_logins) <= self.engine.expiries:
            self.stream([*said, {"errorDetail": {"message": "unauthorized: authentication required"}}])
            return
        image = self.engine.find(name)
        digest = f"sha256:{hashlib.sha256(image['Id'].encode()).hexdigest()}"
        self.engine.pushes.append(name)
        self.engine.registry[name] = self.engine.registry[f"{repository}@{digest}"] = (digest, image)
        self.engine.names[f"{repository}@{digest}"] = image["Id"]
        self.stream([*said, {"status": f"{self.query['tag']}: digest: {digest} size: 1234"}])

    def pull(self):
        self.engine.pulls.append(name := f"{self.query['fromImage']}@{self.query['tag']}")
        digest, image = self.engine.registry[name]
        self.engine.images[image["Id"]], self.engine.names[name] = image, image["Id"]
        self.stream([{"status": f"Digest: {digest}"}])

    def inspect_distribution(self, name):
        if self.engine.password and "X-Registry-Auth" not in self.headers:
            return self.reply(401, {"message": "unauthorized: authentication required"})
        if name not in self.engine.registry:
            return self.reply(404, {"message": "manifest unknown"})
        return self.reply(200, {"Descriptor": {"digest": self.engine.registry[name][0]}})

    def create(self):
        settings = json.loads(self.body)
        if not self.engine.find(settings["Image"]):
            return self.reply(404, {"message": f"No such image: {settings['Image']}"})
        if self.engine.container(self.query["name"]):
            return self.reply(409, {"message": "Conflict. The container name is already in use."})
        for mount in settings["HostConfig"]["Mounts"]:
            if not os.path.exists(mount["Source"]):
                return self.reply(400, {"message": f"bind source path does not exist: {mount['Source']}"})
        self.engine.created.append(settings)
        key = uuid.uuid4().hex
        self.engine.containers[key] = {"Id": key, "name": self.query["name"], "Config": settings}
        return self.reply(201, {"Id": key})

    def on_container(self, name, action):
        if not (container := self.engine.container(name)):
            return self.reply(404, {"message": f"No such container: {name}"})
        process = container.get("process")
        is_running = bool(process) and process.poll() is None
        if action == "json":
            return self.reply(
                200, {"Id": container["Id"], "Config": container["Config"], "State": {"Running": is_running}}
            )
        if action == "logs":
            return self.stream(self.frames(container))
        if action == "wait":
            return self.reply(200, {"StatusCode": 128 - code if (code := process.wait()) < 0 else code})
        if action == "start":
            if fault := self.engine.faults.get("start"):
                return self.reply(500, {"message": fault})
            self.start(container)
        elif is_running != (action == "kill"):
            return self.reply(409, {"message": f"container is {'' if is_running else 'not '}running"})
        elif action == "kill":
            process.send_signal(signal.Signals[self.query["signal"]])
        else:
            del self.engine.containers[container["Id"]]
        return self.reply(204)

    def start(self, container):
        settings = container["Config"]
        image = self.engine.find(settings["Image"])
        environment = image["env"] | dict(pair.split("=", 1) for pair in settings["Env"])
        environment |= {
            "PYTHONPATH": f"{Path(__file__).with_name('inside')}:{image['root']}{environment['PYTHONPATH']}",
            "PATH": os.environ["PATH"],
            "CUDA_VISIBLE_DEVICES": "",
            "STAND_IN_FENCE": json.dumps([str(self.engine.fenced), settings["HostConfig"]["Mounts"]]),
        }
        with (self.engine.home / container["Id"]).open("wb") as log:
            command = [sys.executable, *image["entrypoint"][1:], *settings["Cmd"]]
            container["process"] = subprocess.Popen(
                command, env=environment, cwd="/", stdin=subprocess.DEVNULL, stdout=log, stderr=log, umask=0o022
            )

    def frames(self, container):
        with (self.engine.home / container["Id"]).open("rb") as log:
            while True:
                has_ended = container["process"].poll() is not None
                if chunk := log.read():
                    yield chunk if container["Config"]["Tty"] else struct.pack(">BxxxL", 2, len(chunk)) + chunk
                if has_ended:
                    return
                time.sleep(0.02)


def _copy(context, *paths, root):
    *sources, destination = paths
    for source in sources:
        prefix = "" if source == "." else f"{source}/"
        inside = {name.removeprefix(prefix): data for name, data in context.items() if name.startswith(prefix)}
        for name, content in (inside or {Path(source).name: context[source]}).items():
            (path := root / destination.lstrip("/") / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
