"""A cluster's login node: this machine, or one that is reached by SSH."""

import shlex
import subprocess
from functools import cached_property
from pathlib import Path

from spotfit.backends.slurm.a4_layout import CHECKPOINTS, PARTITION, SHARED
from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Slurm
from spotfit.remote.launch_records import Launch, read_launches
from spotfit.storage.mounts import bucket_behind
from spotfit.storage.ssh import AS_USER, SshHost
from spotfit.storage.store import Store, open_store

_PROBE = f"""
command -v sbatch >/dev/null && echo slurm
srun --help 2>/dev/null | grep -q -- --container-image && echo pyxis
command -v enroot >/dev/null && echo enroot
sinfo --noheader --partition={PARTITION} 2>/dev/null | grep -q . && echo {PARTITION}
command -v apptainer >/dev/null && echo apptainer
true"""


class LoginNode:
    """Runs commands where Slurm's are, and keeps the records of launches there."""

    def __init__(self, settings: Slurm) -> None:
        self.settings = settings
        self.host = SshHost(f"{AS_USER}://{settings.login}") if settings.login else None
        self.prefix = f"{AS_USER}://{settings.login}" if settings.login else ""
        """What makes a path on the cluster a location that this machine can open."""

    def __str__(self) -> str:
        return f"Slurm at {self.settings.login}" if self.host else "Slurm"

    def run(self, script: str, stdin: bytes = b"") -> str:
        """Runs a bash script, and returns its output."""
        if self.host:  # in a login shell, which is where sites put Slurm on the PATH; what that prints is left out
            line = f"exec 3>&1; bash -lc {shlex.quote(f'exec >&3 3>&-; {script}')} >/dev/null"
            return self.host.run(line, stdin=stdin).decode(errors="replace")
        done = subprocess.run(["bash", "-c", script], input=stdin, capture_output=True)
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()[-600:]
            raise SpotfitError(f"A command for Slurm failed: {said}\nMend that, then run this again.")
        return done.stdout.decode(errors="replace")

    @cached_property
    def features(self) -> list[str]:
        """Which of `slurm`, `pyxis`, `enroot`, `apptainer` and A4 High's partition it has. No Slurm is an error."""
        found = self.run(_PROBE).split()
        if "slurm" not in found:
            raise SpotfitError(
                f"{self.settings.login or 'This machine'} has no `sbatch`.\n"
                "Set slurm.login to user@host of the login node."
            )
        return found

    @cached_property
    def bucket(self) -> str | None:
        """The bucket behind an A4 High cluster's mounts. None on any other cluster."""
        mounts = self.run('cat "${SPOTFIT_MOUNTS:-/proc/mounts}"')
        # Its login node has only /gcs. So may another cluster's, whose nodes lack the other three.
        shared = bucket_behind(SHARED, mounts)
        return bucket_behind(CHECKPOINTS, mounts) or (shared if shared and PARTITION in self.features else None)

    @cached_property
    def folder(self) -> str:
        """Spotfit's folder on the cluster: `slurm.folder`, else ~/spotfit."""
        folder = self.settings.folder
        if not folder:
            home = self.run("echo ~").strip() if self.host else Path.home()
            folder = f"{home}/spotfit"
        if not all(character.isalnum() or character in "/._-@" for character in folder):
            raise SpotfitError(f"{folder} cannot go in a batch script.\nName a plain folder in slurm.folder.")
        return folder.rstrip("/")

    @property
    def records(self) -> str:
        """The cluster's folder for launches and control folders."""
        return f"{self.folder}/slurm"

    @cached_property
    def store(self) -> Store:
        return open_store(self.prefix + self.records)

    def launches(self, name: str) -> list[Launch]:
        return read_launches(self.store, name)

    def record(self, launch: Launch) -> None:
        self.store.write(launch.file, launch.model_dump_json().encode())
