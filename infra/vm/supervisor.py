"""A launch's life on one machine: boot, train, record the ending, and end the group whatever else has failed."""

from __future__ import annotations

import contextlib
import json
import time
from concurrent.futures import Future

from spotfit.remote.protocol import Ending, Secrets, SupervisorJob

from .boot import Boot
from .container import DockerRunner
from .ledger import Ledger
from .machine import Machine, in_background
from .runner import Runner
from .stop_conditions import ShuttingDown, StopConditions
from .trainer_watch import TrainerWatch
from .vm_group import VmGroup
from .vm_provider import VmProvider
from .webhook import Webhook

BEAT_SECONDS = 15


class Supervisor:
    """Takes one launch from the machine's boot to the end of its bill."""

    def __init__(self, machine: Machine, provider: VmProvider) -> None:
        self.machine, self.provider, self.config = machine, provider, machine.config
        self.ledger = Ledger(machine, provider)
        self.heartbeat = self.ledger.heartbeat
        self.stop = StopConditions(machine, self.ledger)
        self.webhook = Webhook(machine, self.ledger)
        self.group = VmGroup(machine, provider, self.ledger, self.webhook)
        self.runner: Runner | None = None
        """None until the boot is done."""

    def run(self) -> None:
        self.stop.listen(self.provider)
        try:
            ending = None if self.heartbeat.ending else self._boot_and_train()
        except ShuttingDown:
            self.heartbeat.state = "evicted" if self.stop.notice else "shut down"
            self.machine.attempt(self.ledger.beat, 10)
            return
        except Exception as error:
            ending = Ending("failed", "failure" if self.heartbeat.has_run else "boot", str(error))
        try:
            if ending:
                self._record(ending)
        finally:
            self.group.end(self.stop)

    def _boot_and_train(self) -> Ending | None:
        """None if an earlier VM has already ended this launch. The limits hold even while the boot hangs."""
        self.heartbeat.state, self.heartbeat.right, self.heartbeat.right_error = "booting", "proving", ""
        booted: Future[None] = Future()

        def boot() -> None:
            try:
                self.runner = self._boot()
                booted.set_result(None)
            except Exception as error:
                booted.set_exception(error)

        in_background(boot)
        started = time.monotonic()
        while not booted.done():
            if self.stop.is_shutting_down:
                raise ShuttingDown
            if time.monotonic() - started > self.machine.simulation.boot_seconds:
                raise OSError("The boot did not end within its time")
            if ending := self.stop.limit(is_training=False):
                return ending
            self.machine.sleep(1)
        booted.result()
        return TrainerWatch(self.machine, self.ledger, self.stop, self.runner).run() if self.runner else None

    def _boot(self) -> Runner | None:
        """Returns a runner that is ready to start, or None if the launch has already ended."""
        machine, provider, ledger = self.machine, self.provider, self.ledger
        has_ended = machine.with_retries(lambda: provider.read(ledger.files.ending(self.config.launch)))
        machine.with_retries(ledger.claim_number)
        if has_ended:
            return None
        in_background(self.group.prove_right)
        host_key = machine.path("/etc/ssh/ssh_host_ed25519_key.pub")
        if host_key.exists():
            self.heartbeat.host_key = " ".join(host_key.read_text().split()[:2])
        machine.every(BEAT_SECONDS, self._beat)
        secrets = Secrets.from_dict(json.loads(machine.with_retries(provider.secret)))
        ledger.hide(secrets)
        self.webhook.secrets = secrets
        job = SupervisorJob.from_dict(machine.with_retries(lambda: json.load(provider.open(self.config.job))))
        runner = DockerRunner(machine, provider, job, secrets)
        Boot(machine, provider, ledger).run(runner)
        return runner

    def _beat(self) -> None:
        """Sends a heartbeat, and reads what the user's side has left for this machine."""
        files = self.ledger.files
        self.webhook.warn_of_budget()
        self.ledger.beat()
        self.stop.is_asked_down = self.provider.read(files.stop_request(self.config.launch)) is not None
        if self.machine.is_cloud and (key := self.provider.read(files.visitor_key)):
            path = self.machine.path("/home/spotfit/.ssh/authorized_keys")  # for `ssh` from another machine
            if key not in path.read_bytes():
                path.write_bytes(path.read_bytes() + key)

    def _record(self, ending: Ending) -> None:
        """Stores and announces the ending. That precedes the group's end, so no VM that boots meanwhile trains."""
        ledger = self.ledger
        ending.reason, ending.time = ledger.without_secrets(ending.reason), time.time()
        self.heartbeat.state, self.heartbeat.ending = "ended", ending.to_dict()
        with contextlib.suppress(OSError):
            self.machine.log(f"The launch has ended: {ending.state} ({ending.cause}).")
            ledger.save()
        if self.runner:
            self.runner.remove()

        def write_marker() -> None:
            ledger.beat()
            self.provider.write(ledger.files.ending(self.config.launch), ending.to_json().encode())

        def correct_status() -> None:
            """A trainer that crashed or hung has left `running`, or `interrupted`, in its status file."""
            if ending.state != "finished" and (status := self.provider.read(self.config.status)):
                changes = {"state": ending.state, "reason": ending.reason, "spend": round(ledger.spend(), 4)}
                self.provider.write(self.config.status, json.dumps({**json.loads(status), **changes}).encode())

        self.machine.attempt(correct_status, 10)
        self.machine.attempt(write_marker, 60)
        because = f": {ending.reason}" if ending.reason else ""
        self.webhook.announce(ending.cause, f"is {ending.state}{because}")
