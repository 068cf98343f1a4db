"""A launch as a Slurm job."""

import os
import subprocess
import time
from typing import Any

from spotfit.backends.slurm.login_node import Login
from spotfit.console import log
from spotfit.errors import SpotfitError, TransientError
from spotfit.remote.launch_records import Group, Launch, poll_seconds
from spotfit.remote.remote_run import RemoteRun
from spotfit.runfolder.folder import RunFolder

LEAVING_SECONDS, GONE_SECONDS = 15, 900


class SlurmRun(RemoteRun):
    machine_word = "turn"

    def __init__(self, login: Login, launch: Launch) -> None:
        super().__init__(launch, login.store)
        self.login = login

    def group(self) -> Group | None:
        """By name, so that a job is found even if its submitter was cut off before it had the number."""
        listed = self.login.run(f'squeue --noheader --user="$(id -un)" --name={self.launch.label} --format="%T %r"')
        if not listed.strip():
            return None
        state, _, reason = listed.strip().splitlines()[0].partition(" ")
        return Group(1, [""] * (state != "PENDING"), f"Slurm says: {reason}." if state == "PENDING" else None)

    def describe(self) -> dict[str, Any]:
        described, run = super().describe(), RunFolder(self.launch.run_location)
        status, stored = run.read_status(), run.read_recipe()
        is_running = described["state"] == "running"
        is_training = status and status.state == "running" and status.attempt > self.launch.variables.get("attempt", 0)
        phase = "queued" if not described["vms_billing"] else "training" if is_training else "starting"
        own = {"phase": phase if is_running else None, "seconds_waiting": None, "job": self.launch.variables.get("job")}
        figures = status.model_dump(include={"step", "processes", "resumed_from", "verdict"}) if status else {}
        return described | own | figures | {"total_steps": stored and stored[1].schedule_steps}

    def remove(self) -> None:
        deadline = time.monotonic() + float(os.environ.get("SPOTFIT_GONE_SECONDS", GONE_SECONDS))
        grace = time.monotonic() + LEAVING_SECONDS * bool(self.control.ending(self.launch))
        while self.group() and time.monotonic() < grace:  # so that Slurm's accounts do not show it as cancelled
            time.sleep(min(1, poll_seconds()))
        if self.group():
            self.login.run(f'scancel --user="$(id -un)" --name={self.launch.label}')
        while self.group():
            if time.monotonic() > deadline:
                raise TransientError(f"Slurm still shows {self.launch.label}.\nSee `squeue`, and run `down` again.")
            time.sleep(min(1, poll_seconds()))
        for name in (self.launch.job, self.launch.job.replace(".json", ".env"), f"{self.launch.job}.login"):
            self.control.store.remove(name)
        self.launch.ended = self.launch.ended or time.time()
        self.login.record(self.launch)
        log.info("Slurm confirms that no job of %s is left.", self.launch.name)

    def log_in(self) -> None:
        if not self.login.box:
            raise SpotfitError(f"This is the login node.\nSee `squeue --name={self.launch.label}` for the job's nodes.")
        raise SystemExit(subprocess.run(self.login.box.command()).returncode)
