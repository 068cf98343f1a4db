"""Runs the container until the launch has ended, and then ends the group, whatever else has failed."""

from __future__ import annotations

import contextlib
import json
import shutil
import signal
import threading
import time
from concurrent.futures import Future
from typing import Any, Callable, NamedTuple

from .boot import Boot
from .container import Container
from .ledger import Ledger
from .machine import Machine, has_status
from .provider import Base

BEAT_SECONDS = 15
BOOT_SECONDS = 3600
MOST_CRASHES = 4
FINAL = "final: "  # before a notice's reason, it asks the trainer to export the model too


class Ending(NamedTuple):
    state: str
    cause: str
    reason: str = ""


class ShuttingDown(BaseException):
    """The VM is stopping, but the launch goes on."""


class Supervisor:
    def __init__(self, machine: Machine, provider: Base) -> None:
        self.machine, self.provider, self.config = machine, provider, machine.config
        self.ledger = Ledger(machine, provider)
        self.entry = self.ledger.entry
        self.container: Container | None = None
        self.secrets: dict[str, Any] = {}
        self.notice: str | None = None
        self.is_shutting_down = self.is_asked_down = self.is_ending = False
        self.group_lock = threading.Lock()

    def run(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "is_shutting_down", True))
        self._every(1, lambda: setattr(self, "notice", self.provider.notice()))
        try:
            ending = None if "ending" in self.entry else self._work()
        except ShuttingDown:
            self.entry["state"] = "evicted" if self.notice else "shut down"
            self._try(self.ledger.beat, 10)
            return
        except Exception as error:
            ending = Ending("failed", "failure" if self.entry.get("has_run") else "boot", str(error))
        try:
            if ending:
                self._record(ending)
        finally:
            self._end_group()

    def _end_group(self) -> None:
        self.is_ending = True
        self.group_lock.acquire(timeout=180)  # a proof that is under way could write the group's old size back
        ways = self.provider.ways_to_end()
        while not any(self._try(way, 30) for way in ways) and not self.is_shutting_down:
            self._try(self.ledger.beat, 0)

    def _prove_right(self) -> None:
        """Beside the boot, so that the GPU does not wait. `train` reads the answer in the heartbeat."""

        def prove() -> None:
            with self.group_lock:
                if not self.is_ending:
                    self.provider.prove_right()

        try:
            self.machine.with_retries(prove)
            self.entry["right"] = "proved"
        except Exception as error:
            self.entry.update(right="refused" if has_status(error, 401, 403) else "unproved", right_error=str(error))
            self.machine.log(f"This VM may be unable to end its group: {error}")
            self._announce("no-right", "may be unable to end its VM, so run `down` once it has ended")

    def _try(self, action: Callable[[], object], seconds: float) -> bool:
        try:
            self.machine.with_retries(action, seconds)
        except Exception as error:
            with contextlib.suppress(OSError):
                self.machine.log(f"{action.__name__} failed: {error}")
            return False
        return True

    def _every(self, seconds: float, action: Callable[[], object]) -> None:
        """In a thread, so that a service which hangs holds up neither the limits nor the ending."""

        def repeat() -> None:
            while True:
                with contextlib.suppress(Exception):
                    action()
                self._sleep(seconds)

        threading.Thread(target=repeat, daemon=True).start()

    def _sleep(self, seconds: float) -> None:
        time.sleep(max(0.05, seconds * self.machine.pace))

    def _work(self) -> Ending | None:
        """None if an earlier VM has already ended this launch."""
        self.entry.update(state="booting", right="proving", right_error="")
        booted: Future[bool] = Future()

        def boot() -> None:
            try:
                booted.set_result(self._boot())
            except Exception as error:
                booted.set_exception(error)

        threading.Thread(target=boot, daemon=True).start()
        started = time.monotonic()
        while not booted.done():
            if self.is_shutting_down:
                raise ShuttingDown
            if time.monotonic() - started > self.config.get("boot_seconds", BOOT_SECONDS):
                raise OSError("The boot did not end within its time")
            if ending := self._limit(0.25):
                return ending
            self._sleep(1)
        return self._train() if booted.result() else None

    def _boot(self) -> bool:
        machine, ledger = self.machine, self.ledger
        has_ended = machine.with_retries(lambda: self.provider.read(ledger.marker))
        machine.with_retries(ledger.open)
        if has_ended:
            return False
        threading.Thread(target=self._prove_right, daemon=True).start()
        for key in machine.path("/etc/ssh").glob("ssh_host_ed25519_key.pub"):
            self.entry["host_key"] = " ".join(key.read_text().split()[:2])
        self._every(BEAT_SECONDS, self._beat)
        self.secrets = json.loads(machine.with_retries(self.provider.secret))
        ledger.hidden = [
            each for each in (*self.secrets["env"].values(), self.secrets["webhook"] or "") if len(each) > 7
        ]
        job = machine.with_retries(lambda: json.load(self.provider.open(self.config["job"])))
        Boot(machine, self.provider, self.entry["phases"]).run(job, self.secrets)
        self.container = Container(machine, job, self.secrets)
        return True

    def _beat(self) -> None:
        budget = self.config["budget_usd"]
        if budget and self.secrets and self.ledger.spend() >= 0.8 * budget and self.entry.get("warned_at") != budget:
            self.entry["warned_at"] = budget
            self._announce("budget-80", f"has spent 80% of its budget of ${budget:g}")
        self.ledger.beat()
        self.is_asked_down = self.provider.read(f"{self.ledger.prefix}/stops/{self.config['launch']:04}") is not None
        if self.machine.is_cloud and (key := self.provider.read(f"{self.ledger.prefix}/visitor.pub")):
            path = self.machine.path("/home/spotfit/.ssh/authorized_keys")  # for `ssh` from another machine
            if key not in path.read_bytes():
                path.write_bytes(path.read_bytes() + key)

    def _limit(self, share: float = 1) -> Ending | None:
        """A limit is reached early, by this share of the time that is kept back for saving."""
        config = self.config
        reserve = share * config["reserve_seconds"]
        if self.is_asked_down:
            return Ending("interrupted", "down", "`down` asked it to stop")
        if (
            config["budget_usd"]
            and self.ledger.spend() + reserve / 3600 * config["price_per_hour"] >= config["budget_usd"]
        ):
            return Ending("interrupted", "budget", "it reached compute.budget_usd")
        if config["deadline"] and time.time() + reserve >= config["deadline"]:
            is_budget = config["deadline_cause"] == "budget"
            return Ending(
                "interrupted",
                config["deadline_cause"],
                f"it reached compute.{'budget_usd' if is_budget else 'max_hours'}",
            )
        return None

    def _train(self) -> Ending:
        while True:
            furthest = self.entry.get("furthest", 0)
            status, ending, was_noticed = self._run_container()
            if status == 0:
                return Ending("finished", "success")
            if self.is_shutting_down and not ending:
                raise ShuttingDown
            if self.ledger.has_successor():  # two VMs overlap, and ending the group would end the new one too
                self.machine.log("A newer VM has taken the run over.")
                return self._idle(float("inf")) or Ending("interrupted", "deadline")
            if ending:
                return ending
            if was_noticed:  # the VM should be gone long before this wait ends
                self.entry["state"] = "evicted"
                self._try(self.ledger.beat, 10)
            elif status == 1:
                return Ending("failed", "failure", self._last_words())
            else:
                crashes = self.entry["crashes"] = 1 + self.entry.get("crashes", 0) * (
                    self.entry["furthest"] == furthest
                )
                if crashes >= MOST_CRASHES:
                    return Ending("failed", "crash-loop", f"{crashes} starts in a row failed. {self._last_words()}")
                self.machine.log(f"The container ended with status {status}, and will start again.")
            if ending := self._idle(300 if was_noticed else 15):
                return ending

    def _idle(self, seconds: float) -> Ending | None:
        until = time.monotonic() + seconds * self.machine.pace
        while time.monotonic() < until and not self._limit(0.25):
            if self.is_shutting_down:
                raise ShuttingDown
            self._sleep(1)
        return self._limit(0.25)

    def _run_container(self) -> tuple[int | None, Ending | None, bool]:
        """Its exit status, the ending that it was stopped for, and whether an eviction was announced."""
        container = self.container
        assert container
        container.start()
        self.entry.update(state="training", has_run=True, furthest=self.entry.get("furthest", 0))
        ending, was_noticed, sign, changed_at, kill_at = None, False, None, time.monotonic(), float("inf")
        assert container.process
        while container.process.poll() is None and time.monotonic() < kill_at:
            self._sleep(0.5)
            container.tell("spend", str(self.ledger.spend()))
            # A download is progress too.
            if sign != (sign := (self._note_step(container), shutil.disk_usage(self.machine.scratch).used >> 30)):
                changed_at = time.monotonic()
            is_stalled = time.monotonic() - changed_at > self.config["stall_seconds"]
            stall = Ending("failed", "stall", "no step came within compute.stall_minutes") if is_stalled else None
            if not ending and (ending := self._limit() or stall):
                self.machine.log(f"Saving and stopping: {ending.reason}.")
                container.tell("notice", FINAL + ending.reason.replace("it reached ", ""))
                kill_at = time.monotonic() + 0.9 * self.config["reserve_seconds"]
            if not ending and not was_noticed and (was_noticed := bool(self.notice or self.is_shutting_down)):
                self.machine.log(f"Notice of {self.notice or 'a shutdown'}.")
                container.tell("notice", self.notice or "a shutdown")
        status = container.process.poll()
        self._note_step(container)
        container.remove()
        return status, ending, was_noticed or bool(self.notice)

    def _note_step(self, container: Container) -> tuple[int, int]:
        self.entry["progress"] = container.progress() or self.entry.get("progress", {})
        step = self.entry["progress"].get("step", 0)
        self.entry["furthest"] = max(self.entry["furthest"], step)
        return step, self.entry["progress"].get("activity", 0)

    def _last_words(self) -> str:
        with self.machine.log_file.open("rb") as file:
            file.seek(max(0, self.machine.log_file.stat().st_size - 4000))
            return "\n".join(file.read().decode(errors="replace").splitlines()[-4:])

    def _record(self, ending: Ending) -> None:
        """The marker goes before the group ends, so that a VM which boots meanwhile does not train."""
        reason = self.ledger.without_secrets(ending.reason)
        marker = {**ending._asdict(), "reason": reason, "time": time.time()}
        self.entry.update(state="ended", ending=marker)
        with contextlib.suppress(OSError):
            self.machine.log(f"The launch has ended: {ending.state} ({ending.cause}).")
            self.ledger.saved.write_text(json.dumps(self.entry))
        if self.container:
            self.container.remove()

        def write_marker() -> None:
            self.ledger.beat()
            self.provider.write(self.ledger.marker, json.dumps(marker).encode())

        def correct_status() -> None:
            """A trainer that crashed or hung has left `running`, or `interrupted`, there."""
            if ending.state != "finished" and (status := self.provider.read(self.config["status"])):
                changes = {"state": ending.state, "reason": reason, "spend": round(self.ledger.spend(), 4)}
                self.provider.write(self.config["status"], json.dumps({**json.loads(status), **changes}).encode())

        self._try(correct_status, 10)
        self._try(write_marker, 60)
        self._announce(ending.cause, f"is {ending.state}" + f": {reason}" * bool(reason))

    def _announce(self, event: str, text: str) -> None:
        def post_to_webhook() -> None:
            spend = round(self.ledger.spend(), 2)
            message = f"Spotfit: {self.config['name']} {text} (about ${spend:.2f} spent)."
            # Slack reads `text`, and Discord `content`.
            body = {"event": event, "run": self.config["name"], "spend": spend, "text": message, "content": message}
            headers = {"Content-Type": "application/json", "User-Agent": "spotfit"}
            self.machine.fetch("POST", self.secrets["webhook"], headers, json.dumps(body).encode(), wait=10)

        if self.secrets.get("webhook"):
            self._try(post_to_webhook, 15)
