"""The group that keeps this VM running and replaces it. The bill stops only when the group wants no VM."""

from __future__ import annotations

import threading

from .ledger import Ledger
from .machine import Machine, has_status
from .stop_conditions import StopConditions
from .vm_provider import VmProvider
from .webhook import Webhook


class VmGroup:
    """Ends this VM's group, and finds out beforehand whether the cloud will allow that."""

    def __init__(self, machine: Machine, provider: VmProvider, ledger: Ledger, webhook: Webhook) -> None:
        self.machine, self.provider, self.ledger, self.webhook = machine, provider, ledger, webhook
        self.is_ending = False
        self.lock = threading.Lock()

    def prove_right(self) -> None:
        """Puts the answer in the heartbeat, where `train` reads it. It runs beside the boot, so no GPU waits."""
        heartbeat = self.ledger.heartbeat

        def prove() -> None:
            with self.lock:
                if not self.is_ending:
                    self.provider.prove_right()

        try:
            self.machine.with_retries(prove)
            heartbeat.right = "proved"
        except Exception as error:
            heartbeat.right_error = self.machine.mask.cover(str(error))
            heartbeat.right = "refused" if has_status(error, 401, 403) else "unproved"
            self.machine.log(f"This VM may be unable to end its group: {error}")
            self.webhook.announce("no-right", "may be unable to end its VM, so run `down` once it has ended")

    def end(self, stop: StopConditions) -> None:
        """Tries each of the provider's ways in turn, until one works or the machine shuts down."""
        self.is_ending = True
        self.lock.acquire(timeout=180)  # a proof that is under way could write the group's old size back
        ways = self.provider.ways_to_end()
        while not any(self.machine.attempt(way, 30) for way in ways) and not stop.is_shutting_down:
            self.machine.sleep(1)
