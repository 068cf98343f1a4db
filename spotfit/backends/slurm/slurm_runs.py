"""A launch as a Slurm job."""

import os
import subprocess
import time
from typing import Any

from spotfit.backends.slurm.login_node import LoginNode
from spotfit.console import log
from spotfit.errors import SpotfitError, TransientError
from spotfit.remote.launch_records import Group, Launch, poll_seconds
from spotfit.remote.remote_run import RemoteRun
from spotfit.runfolder.folder import RunFolder

LEAVING_SECONDS = 15  # for a job that has recorded its ending to leave the queue by itself
GONE_SECONDS = 900


class SlurmRun(RemoteRun):
    """A launch that Slurm runs. No supervisor reports on it, so its progress comes from the run folder."""

    machine_word = "turn"

    def __init__(self, login: LoginNode, launch: Launch) -> None:
        super().__init__(launch, login.store)
        self.login = login

    def group(self) -> Group | None:
        """The job, found by its name, since its submitter may have been cut off before it had the number."""
        listed = self.login.run(f'squeue --noheader --user="$(id -un)" --name={self.launch.label} --format="%T %r"')
        if not listed.strip():
            return None
        state, _, reason = listed.strip().splitlines()[0].partition(" ")
        if state == "PENDING":
            return Group(wanted=1, error=f"Slurm says: {reason}.")
        return Group(wanted=1, vms=[""])

    def describe(self) -> dict[str, Any]:
        described, run = super().describe(), RunFolder(self.launch.run_location)
        status, stored = run.read_status(), run.read_recipe()
        is_training = status and status.state == "running" and status.attempt > self.launch.variables.get("attempt", 0)
        if described["state"] != "running":
            phase = None
        elif not described["vms_billing"]:
            phase = "queued"
        else:
            phase = "training" if is_training else "starting"
        described |= {"phase": phase, "seconds_waiting": None, "job": self.launch.variables.get("job")}
        if status:
            described |= status.model_dump(include={"step", "processes", "resumed_from", "verdict"})
        return described | {"total_steps": stored[1].schedule_steps if stored else None}

    def remove(self) -> None:
        deadline = time.monotonic() + float(os.environ.get("SPOTFIT_GONE_SECONDS", GONE_SECONDS))
        grace = time.monotonic() + (LEAVING_SECONDS if self.control.ending(self.launch) else 0)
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
        if not self.login.host:
            raise SpotfitError(f"This is the login node.\nSee `squeue --name={self.launch.label}` for the job's nodes.")
        raise SystemExit(subprocess.run(self.login.host.command()).returncode)
