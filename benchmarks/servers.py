"""Servers on loopback, for benchmarks and tests."""

import os
import socket
import subprocess
import time
from pathlib import Path
from typing import Self

START_SECONDS = 60


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    def __init__(self, command: list[str], port: int, folder: Path, settings: dict[str, str] | None = None) -> None:
        self.command, self.port, self.folder, self.settings = command, port, folder, settings or {}

    def start(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "server.log").open("ab") as log:
            self.process = subprocess.Popen(
                self.command, cwd=self.folder, env=os.environ | self.settings, stdout=log, stderr=log
            )
        deadline = time.monotonic() + START_SECONDS
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"{self.command[0]} did not start:\n{(self.folder / 'server.log').read_text()}")
            time.sleep(0.05)

    def is_ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class Minio(Server):
    def __init__(self, folder: Path) -> None:
        port, user, password = free_port(), "loopback", "loopback-only"
        command = ["minio", "server", "data", "--address", f"127.0.0.1:{port}", "--certs-dir", "certs", "--quiet"]
        settings = {
            "MINIO_ROOT_USER": user,
            "MINIO_ROOT_PASSWORD": password,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        super().__init__(command, port, folder, settings)
        self.client_settings = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": user,
            "AWS_SECRET_ACCESS_KEY": password,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def is_ready(self) -> bool:
        import requests

        return super().is_ready() and requests.get(f"http://127.0.0.1:{self.port}/minio/health/cluster", timeout=5).ok
