"""This machine: its settings, paths, commands, requests and log."""

from __future__ import annotations

import contextlib
import os
import subprocess
import threading
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, TypeVar
from urllib.error import HTTPError

from spotfit.remote.protocol import SSH_PROVIDER, Record, SupervisorConfig

from .journal import Journal
from .mask import Mask

T = TypeVar("T")


@dataclass
class Simulation(Record):
    """What tests change about a machine, through $SPOTFIT_VM_SETTINGS. The defaults describe a real one."""

    root: str = ""
    """The folder that stands for `/`."""
    gateway: str = ""
    """The server that stands in for every address."""
    pace: float = 1
    """The factor on every wait."""
    boot_seconds: float = 3600
    """A boot that takes longer has failed."""


class Machine:
    """All of the supervisor's dealings with the system. `home` is the folder of its source, config and log."""

    def __init__(self, config: SupervisorConfig, home: Path, simulation: Simulation) -> None:
        self.config, self.home, self.simulation = config, home, simulation
        self.is_cloud = config.provider != SSH_PROVIDER
        self.scratch = self.path(config.scratch)
        self.log_file = home / "log"
        with contextlib.suppress(OSError):
            self.log_file.touch(0o600)
        self.mask = Mask()
        self.journal = Journal(self.log_file, self.mask)
        # Made once: a new opener reads every root certificate, and the metadata service is asked each second.
        self.opener = urllib.request.build_opener()
        self.opener_without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def path(self, absolute: str) -> Path:
        return Path(self.simulation.root + absolute)

    def log(self, text: str) -> None:
        """It never fails."""
        self.journal.write(f"[vm {time.strftime('%H:%M:%S', time.gmtime())}] {self.mask.cover(text)}\n")

    def start(self, command: list[str], stdin: int, env: dict[str, str]) -> tuple[Any, threading.Thread]:
        """Starts a command. Returns its process, and the thread that copies its output to the log."""
        process = subprocess.Popen(
            command, env={**os.environ, **env}, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        return process, in_background(lambda: self.journal.copy(process.stdout))

    def run(self, *command: str, stdin: str = "", **env: str) -> str:
        """Returns the command's output. Its failure is an OSError."""
        done = subprocess.run(
            command, input=stdin, env={**os.environ, **env}, capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            said = self.mask.cover(done.stderr or done.stdout)  # before the cut, which could halve a secret
            raise OSError(f"`{' '.join(command[:3])}` failed: {said.strip()[-400:]}")
        return done.stdout

    def tries(self, *command: str) -> bool:
        """Runs a command whose failure is only logged. Returns whether it worked."""
        try:
            self.run(*command)
        except OSError as error:
            self.log(f"Going on without it: {error}")
            return False
        return True

    def open(self, method: str, url: str, headers: dict[str, str], body: bytes | None = None, wait: int = 30) -> Any:
        """Sends an HTTP request, and returns its reply as a stream."""
        is_metadata = url.startswith("http://169.254.")
        if self.simulation.gateway and not url.startswith("http://127.0.0.1:"):
            url = f"{self.simulation.gateway}/{url.partition('://')[2]}"
        request = urllib.request.Request(url, body, method=method)
        for name, value in headers.items():
            request.add_unredirected_header(name, value)  # a redirect must not carry a token elsewhere
        return (self.opener_without_proxy if is_metadata else self.opener).open(request, timeout=wait)

    def fetch(self, method: str, url: str, headers: dict[str, str], body: bytes | None = None, wait: int = 30) -> bytes:
        with self.open(method, url, headers, body, wait) as reply:
            return reply.read()

    def with_retries(self, action: Callable[[], T], seconds: float = 600) -> T:
        """Repeats the action for this long, even after a refusal: a new role can take ten minutes to hold."""
        deadline, pause = time.monotonic() + seconds * self.simulation.pace, 1.0
        while True:
            try:
                return action()
            except Exception:
                if time.monotonic() > deadline:
                    raise
            time.sleep(pause * self.simulation.pace)
            pause = min(2 * pause, 20)

    def attempt(self, action: Callable[[], object], seconds: float) -> bool:
        """Like `with_retries`, but a failure is only logged. Returns whether it worked."""
        try:
            self.with_retries(action, seconds)
        except Exception as error:
            self.log(f"{action.__name__} failed: {error}")
            return False
        return True

    def every(self, seconds: float, action: Callable[[], object]) -> None:
        """Repeats the action in a thread, so that a hung service holds up neither the limits nor the ending."""

        def repeat() -> None:
            while True:
                with contextlib.suppress(Exception):
                    action()
                self.sleep(seconds)

        in_background(repeat)

    def sleep(self, seconds: float) -> None:
        time.sleep(max(0.05, seconds * self.simulation.pace))


def in_background(action: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=action, daemon=True)
    thread.start()
    return thread


def has_status(error: Exception, *statuses: int) -> bool:
    """Whether the error is an HTTP reply with one of these statuses."""
    return isinstance(error, HTTPError) and error.code in statuses
