"""This VM's entries in the bucket: its heartbeat and spend, its log, and the launch's final marker."""

from __future__ import annotations

import contextlib
import json
import threading
import time
from typing import Any

from .machine import Machine
from .provider import Base

LOG_PART_BYTES = 256 << 10


class Ledger:
    def __init__(self, machine: Machine, provider: Base) -> None:
        self.machine, self.provider, self.config = machine, provider, machine.config
        self.prefix, self.saved = self.config["prefix"], machine.home / "entry.json"
        self.marker = f"{self.prefix}/ends/{self.config['launch']:04}.json"
        self.lock = threading.Lock()
        self.hidden: list[str] = []
        uptime = float(machine.path("/proc/uptime").read_text().split()[0]) if machine.is_cloud else 0
        self.entry: dict[str, Any] = {
            "launch": self.config["launch"],
            "started": time.time() - uptime,
            "spent_before": 0.0,
            "phases": {"os": round(uptime, 1)},
            "log_part": 0,
            "log_offset": 0,
        }
        with contextlib.suppress(OSError, ValueError):  # the same VM, after a reboot
            self.entry = json.loads(self.saved.read_text())

    def _name(self, number: int) -> str:
        return f"{self.prefix}/vms/{number:04}.json"

    def open(self) -> None:
        """Takes the run's next VM number, and adds up what the VMs before it have spent."""
        number, spent = 1, 0.0
        while "number" not in self.entry:
            if found := self.provider.read(self._name(number)):
                earlier = json.loads(found)
                number, spent = number + 1, spent + earlier["spend"]
                self.entry["warned_at"] = earlier.get("warned_at")
            elif self.provider.create(self._name(number), self._stamped({"number": number, "spent_before": spent})):
                self.entry.update(number=number, spent_before=spent)
                self.saved.write_text(json.dumps(self.entry))

    def own_spend(self) -> float:
        return (time.time() - self.entry["started"]) / 3600 * self.config["price_per_hour"]

    def spend(self) -> float:
        return self.entry["spent_before"] + self.own_spend()

    def _stamped(self, more: dict[str, Any]) -> bytes:
        return json.dumps({**self.entry, **more, "beat": time.time(), "spend": self.own_spend()}).encode()

    def has_successor(self) -> bool:
        with contextlib.suppress(Exception):
            return self.provider.read(self._name(self.entry["number"] + 1)) is not None
        return False

    def without_secrets(self, text: str) -> str:
        for secret in self.hidden:
            text = text.replace(secret, "[secret]")
        return text

    def beat(self) -> None:
        with self.lock:
            if "number" in self.entry:
                self._ship_log()
                self.provider.write(self._name(self.entry["number"]), self._stamped({}))
                self.saved.write_text(json.dumps(self.entry))

    def _ship_log(self) -> None:
        """A part is written again until it is full, since not every store can append."""
        entry = self.entry
        with self.machine.log_file.open("rb") as file:
            while True:
                file.seek(entry["log_offset"])
                part = file.read(LOG_PART_BYTES)
                is_full = len(part) == LOG_PART_BYTES
                part = part[: part.rfind(b"\n") + 1] or part * is_full
                if entry["log_offset"] + len(part) > entry.get("log_shipped", 0):
                    name = f"{self.prefix}/logs/{entry['number']:04}-{entry['log_part']:04}.log"
                    self.provider.write(name, self.without_secrets(part.decode(errors="replace")).encode())
                    entry["log_shipped"] = entry["log_offset"] + len(part)
                if not is_full:
                    return
                entry.update(log_part=entry["log_part"] + 1, log_offset=entry["log_shipped"])
