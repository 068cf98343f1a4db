"""The record of how a launch ended: its final marker, and all that tells of it."""

from __future__ import annotations

import contextlib
import json
import threading
import time

from spotfit.remote.protocol import Ending

from .ledger import Ledger
from .machine import in_background
from .stop_conditions import StopConditions
from .webhook import Webhook

PATIENCE_SECONDS = 600  # the longest that a VM bills only to wait for its bucket


class Marker:
    """Stores an ending from a thread, which goes on trying for as long as the supervisor lives."""

    def __init__(self, ledger: Ledger, webhook: Webhook, ending: Ending) -> None:
        self.machine, self.provider, self.ledger, self.webhook = ledger.machine, ledger.provider, ledger, webhook
        self.ending = ending
        self.tried, self.done = threading.Event(), threading.Event()
        self.beside = [self._correct_status, ledger.beat]
        """What is still to be stored beside the marker."""

    def store(self, stop: StopConditions) -> None:
        """Waits for the marker, but only while the budget and the deadline allow it and the VM is to stay."""
        machine = self.machine
        in_background(self._keep_trying)
        self.tried.wait(20)
        patience = PATIENCE_SECONDS if self.ledger.heartbeat.number else 60  # a bucket that never answered
        until = self.ending.time + patience * machine.simulation.pace
        while not self.done.is_set() and not (stop.notice or stop.is_shutting_down):
            # A trainer that saves leaves a tenth of the reserve. Half of that is kept for ending the group.
            if time.time() > until or stop.seconds_left() < machine.config.reserve_seconds / 20:
                machine.log("The bucket has not taken all of the ending, and the VM cannot wait.")
                break
            machine.sleep(1)
        self.webhook.announce_ending(self.ending)

    def _keep_trying(self) -> None:
        while True:
            with contextlib.suppress(Exception):
                self._write()
                if not self.beside:
                    break
            self.tried.set()
            self.machine.sleep(5)
        self.done.set()
        self.tried.set()

    def _write(self) -> None:
        """The marker goes last, since a `train` that follows the run deletes the VM once it sees it."""
        ledger, name = self.ledger, self.ledger.files.ending(self.machine.config.launch)
        earlier = ledger.earlier_ending()
        if earlier and self.ending.state != "finished":  # as when this VM could not read it at boot
            self.ending, ledger.heartbeat.ending = earlier, earlier.to_dict()
        self.beside = [step for step in self.beside if not self.machine.attempt(step, 10)]
        self.provider.write(name, self.ending.to_json().encode())

    def _correct_status(self) -> None:
        """A trainer that crashed or hung has left `running`, or `interrupted`, in its status file."""
        ending, name = self.ending, self.machine.config.status
        if ending.state != "finished" and (stored := self.provider.read(name)):
            changes = {"state": ending.state, "reason": ending.reason, "spend": round(self.ledger.spend(), 4)}
            try:
                status = {**json.loads(stored), **changes}
            except (ValueError, TypeError):  # it is damaged, and no retry mends that
                return
            self.provider.write(name, json.dumps(status).encode())
