"""The reasons to stop training before it is done: an eviction, a shutdown, `down`, the budget and the deadline."""

from __future__ import annotations

import math
import signal
import time

from spotfit.remote.protocol import Ending

from .ledger import Ledger
from .machine import Machine
from .vm_provider import VmProvider


class ShuttingDown(BaseException):
    """The VM is stopping, but the launch goes on."""


class StopConditions:
    """Which of those reasons hold now. Other threads and a signal handler keep it up to date."""

    def __init__(self, machine: Machine, ledger: Ledger) -> None:
        self.machine, self.ledger = machine, ledger
        self.notice: str | None = None
        """Why the cloud is about to stop this VM, if it is."""
        self.is_shutting_down = False
        self.is_asked_down = False

    def listen(self, provider: VmProvider) -> None:
        """Starts to watch for the machine's shutdown, the cloud's notice and `down`. Each has its own thread."""

        def on_shutdown(*_: object) -> None:
            self.is_shutting_down = True

        def read_notice() -> None:
            self.notice = provider.notice()

        def read_request() -> None:
            if provider.read(self.ledger.files.stop_request(self.machine.config.launch)) is not None:
                self.is_asked_down = True

        signal.signal(signal.SIGTERM, on_shutdown)
        self.machine.every(1, read_notice)
        self.machine.every(15, read_request)

    def seconds_left(self) -> float:
        """Until the budget or the deadline is reached."""
        config = self.machine.config
        left = config.deadline - time.time() if config.deadline else math.inf
        if config.budget_usd and config.price_per_hour:
            return min(left, (config.budget_usd - self.ledger.spend()) / config.price_per_hour * 3600)
        return left

    def limit(self, is_training: bool) -> Ending | None:
        """The ending that a limit calls for. It comes early enough to save, or, with nothing to save, to end."""
        config = self.machine.config
        reserve = config.reserve_seconds if is_training else config.reserve_seconds / 4
        if self.is_asked_down:
            return Ending("interrupted", "down", "`down` asked it to stop")
        if config.budget_usd and self.ledger.spend() + reserve / 3600 * config.price_per_hour >= config.budget_usd:
            return Ending("interrupted", "budget", "it reached compute.budget_usd")
        if config.deadline and time.time() + reserve >= config.deadline:
            key = "budget_usd" if config.deadline_cause == "budget" else "max_hours"
            return Ending("interrupted", config.deadline_cause, f"it reached compute.{key}")
        return None
