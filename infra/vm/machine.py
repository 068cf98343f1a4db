"""This machine: its settings, paths, commands, requests and log."""

from __future__ import annotations

import os
import subprocess
import time
import urllib.request
from pathlib import Path
from typing import Any, Callable, TypeVar
from urllib.error import HTTPError

T = TypeVar("T")


class Machine:
    def __init__(self, config: dict[str, Any], home: Path) -> None:
        self.config, self.home, self.pace = config, home, config.get("pace", 1)
        self.is_cloud = config["provider"] != "box"
        self.scratch = self.path(config["scratch"])
        self.log_file = home / "log"
        self.log_file.touch(0o600)
        # Made once: a new opener reads every root certificate, and the metadata service is asked each second.
        self.opener = urllib.request.build_opener()
        self.opener_without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def path(self, absolute: str) -> Path:
        return Path(self.config.get("root", "") + absolute)

    def log(self, text: str) -> None:
        with self.log_file.open("a", encoding="utf-8") as file:
            file.write(f"[vm {time.strftime('%H:%M:%S', time.gmtime())}] {text}\n")

    def run(self, *command: str, stdin: str = "", **env: str) -> str:
        done = subprocess.run(
            command, input=stdin, env={**os.environ, **env}, capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            raise OSError(f"`{' '.join(command[:3])}` failed: {(done.stderr or done.stdout).strip()[-400:]}")
        return done.stdout

    def tries(self, *command: str) -> bool:
        try:
            self.run(*command)
        except OSError as error:
            self.log(f"Going on without it: {error}")
            return False
        return True

    def open(self, method: str, url: str, headers: dict[str, str], body: bytes | None = None, wait: int = 30) -> Any:
        is_metadata = url.startswith("http://169.254.")
        if "gateway" in self.config and not url.startswith("http://127.0.0.1:"):
            url = f"{self.config['gateway']}/{url.partition('://')[2]}"
        request = urllib.request.Request(url, body, method=method)
        for name, value in headers.items():
            request.add_unredirected_header(name, value)  # a redirect must not carry a token elsewhere
        return (self.opener_without_proxy if is_metadata else self.opener).open(request, timeout=wait)

    def fetch(self, method: str, url: str, headers: dict[str, str], body: bytes | None = None, wait: int = 30) -> bytes:
        with self.open(method, url, headers, body, wait) as reply:
            return reply.read()

    def with_retries(self, action: Callable[[], T], seconds: float = 600) -> T:
        """Refusals are retried too: a new role can take ten minutes to hold."""
        deadline, pause = time.monotonic() + seconds * self.pace, 1.0
        while True:
            try:
                return action()
            except Exception:
                if time.monotonic() > deadline:
                    raise
            time.sleep(pause * self.pace)
            pause = min(2 * pause, 20)


def has_status(error: Exception, *statuses: int) -> bool:
    return isinstance(error, HTTPError) and error.code in statuses
