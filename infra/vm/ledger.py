"""This VM's entries in the bucket: its heartbeat, with its spend, and its log."""

from __future__ import annotations

import contextlib
import json
import threading
import time
from dataclasses import replace
from typing import Iterator

from spotfit.remote.protocol import ControlFiles, Heartbeat, Secrets

from .machine import Machine
from .vm_provider import VmProvider

LOG_PART_BYTES = 256 << 10


class Ledger:
    """Holds the heartbeat, which the supervisor's parts fill in, and stores it in the bucket and on the disk."""

    def __init__(self, machine: Machine, provider: VmProvider) -> None:
        self.machine, self.provider = machine, provider
        self.files, self.saved = ControlFiles(machine.config.prefix), machine.home / "entry.json"
        self.lock = threading.Lock()
        self.hidden: list[str] = []
        uptime = float(machine.path("/proc/uptime").read_text().split()[0]) if machine.is_cloud else 0
        self.heartbeat = Heartbeat(
            launch=machine.config.launch, started=time.time() - uptime, phases={"os": round(uptime, 1)}
        )
        with contextlib.suppress(OSError, ValueError):  # the same VM, after a reboot
            self.heartbeat = Heartbeat.from_dict(json.loads(self.saved.read_text()))

    def claim_number(self) -> None:
        """Takes the run's next VM number, and adds up what the VMs before it have spent."""
        heartbeat, number, spent = self.heartbeat, 1, 0.0
        while not heartbeat.number:
            name = self.files.heartbeat(number)
            if found := self.provider.read(name):
                earlier = Heartbeat.from_dict(json.loads(found))
                number, spent = number + 1, spent + earlier.spend
                heartbeat.warned_at = earlier.warned_at
            elif self.provider.create(name, self._stamped(replace(heartbeat, number=number, spent_before=spent))):
                heartbeat.spent_before, heartbeat.number = spent, number
                self.save()

    def own_spend(self) -> float:
        return (time.time() - self.heartbeat.started) / 3600 * self.machine.config.price_per_hour

    def spend(self) -> float:
        """What all of the run's VMs have cost so far, in dollars."""
        return self.heartbeat.spent_before + self.own_spend()

    def _stamped(self, heartbeat: Heartbeat) -> bytes:
        return replace(heartbeat, beat=time.time(), spend=self.own_spend()).to_json().encode()

    def has_successor(self) -> bool:
        """Whether a later VM has joined the run. False if the bucket does not answer."""
        with contextlib.suppress(Exception):
            return self.provider.read(self.files.heartbeat(self.heartbeat.number + 1)) is not None
        return False

    @contextlib.contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        """Records how long a phase of the boot takes, if it succeeds."""
        started = time.monotonic()
        yield
        self.heartbeat.phases[phase] = seconds = round(time.monotonic() - started, 1)
        self.machine.log(f"Boot: {phase} took {seconds} s.")

    def hide(self, secrets: Secrets) -> None:
        """Keeps these out of the bucket's log. A short value, such as a flag, would match harmless text."""
        self.hidden = [each for each in (*secrets.env.values(), secrets.webhook or "") if len(each) > 7]

    def without_secrets(self, text: str) -> str:
        for secret in self.hidden:
            text = text.replace(secret, "[secret]")
        return text

    def save(self) -> None:
        """Keeps the heartbeat on this machine's disk, for after a reboot."""
        self.saved.write_text(self.heartbeat.to_json())

    def beat(self) -> None:
        """Sends the new part of the log and the heartbeat, once this VM has a number."""
        with self.lock:
            if self.heartbeat.number:
                self._ship_log()
                self.provider.write(self.files.heartbeat(self.heartbeat.number), self._stamped(self.heartbeat))
                self.save()

    def _ship_log(self) -> None:
        """A part is written again until it is full, since not every store can append."""
        heartbeat = self.heartbeat
        with self.machine.log_file.open("rb") as file:
            while True:
                file.seek(heartbeat.log_offset)
                part = file.read(LOG_PART_BYTES)
                is_full = len(part) == LOG_PART_BYTES
                if b"\n" in part or not is_full:  # whole lines only, unless one line fills the part
                    part = part[: part.rfind(b"\n") + 1]
                if heartbeat.log_offset + len(part) > heartbeat.log_shipped:
                    name = self.files.log(heartbeat.number, heartbeat.log_part)
                    self.provider.write(name, self.without_secrets(part.decode(errors="replace")).encode())
                    heartbeat.log_shipped = heartbeat.log_offset + len(part)
                if not is_full:
                    return
                heartbeat.log_part, heartbeat.log_offset = heartbeat.log_part + 1, heartbeat.log_shipped
