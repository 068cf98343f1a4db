"""One OpenTofu root: a stack's files, its variables, and its state in the state bucket."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
from collections import deque
from pathlib import Path
from typing import Any

from spotfit.console import live_line
from spotfit.errors import SpotfitError
from spotfit.paths import BUNDLE, cache_folder
from spotfit.storage.locks import locked


class TofuFailed(SpotfitError):
    """An OpenTofu command has failed. `said` is all that it wrote to stderr."""

    def __init__(self, what: str, said: str) -> None:
        super().__init__(f"{what}:\n{said[-3000:]}\nMend the fault shown, then run this again.")
        self.said = said


def check_tofu() -> str:
    """The path of `tofu`. Its absence is an error that says how to install it."""
    if not (path := shutil.which("tofu")):
        raise SpotfitError(
            "OpenTofu is not installed.\nInstall 1.10 or newer: https://opentofu.org/docs/intro/install/"
        )
    return path


class Stack:
    """The files of `infra/CLOUD/KIND`, with values for their variables. `kind` is `base` or `run`."""

    def __init__(self, cloud: str, kind: str, variables: dict[str, Any]) -> None:
        self.cloud, self.kind = cloud, kind
        self.files = {path.name: path.read_text() for path in sorted((BUNDLE / "infra" / cloud / kind).glob("*.tf"))}
        # As JSON, in which OpenTofu interpolates nothing, so users' text stays text.
        self.files["terraform.tfvars.json"] = json.dumps(variables, indent=2, sort_keys=True)

    @property
    def digest(self) -> str:
        """Changes whenever an apply could change something."""
        return hashlib.sha256(repr(self.files).encode()).hexdigest()

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in self.files.items():
            (folder / name).write_text(content)

    def run(self, backend: dict[str, Any], *arguments: str) -> dict[str, Any]:
        """Runs `apply` or `destroy` in a fresh folder, and returns the outputs. `backend` says where the state is."""
        home = cache_folder() / "stacks"
        folder = home / f"{self.cloud}-{self.kind}-{hashlib.sha256(repr(backend).encode()).hexdigest()[:12]}"
        with locked(folder.with_suffix(".lock")):
            shutil.rmtree(folder, ignore_errors=True)
            self.write(folder)
            (folder / "backend.tf.json").write_text(json.dumps({"terraform": {"backend": backend}}))
            with locked(home / "providers/.lock"):  # the providers' cache takes one writer
                self._tofu(folder, "init", "-input=false")
            self._tofu(folder, *arguments, "-input=false", "-auto-approve", "-lock-timeout=2m")
            outputs = json.loads(self._tofu(folder, "output", "-json") or "{}") if arguments[0] == "apply" else {}
            shutil.rmtree(folder)
        return {name: output["value"] for name, output in outputs.items()}

    def _tofu(self, folder: Path, verb: str, *arguments: str) -> str:
        """Runs one command with its progress on one line, and returns the end of its stdout."""
        environment = {"TF_PLUGIN_CACHE_DIR": str(folder.parent / "providers"), "TF_IN_AUTOMATION": "1"} | os.environ
        environment["TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE"] = "1"  # or each new root downloads them again
        command, said = [check_tofu(), verb, "-no-color", *arguments], deque[str](maxlen=2000)
        errors = folder / "errors"
        with (
            errors.open("w") as stderr,
            subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
                start_new_session=True,
            ) as tofu,
            live_line() as show,
        ):
            try:
                for line in tofu.stdout or ():
                    said.append(line)
                    if ": " in line and not line.startswith(" ") and verb in ("apply", "destroy"):
                        show(f"OpenTofu, {self.kind}: {line.strip()}"[:110])
            except KeyboardInterrupt:
                tofu.send_signal(signal.SIGINT)  # it finishes the calls that are under way, and records them
                tofu.communicate()
                raise
        if tofu.returncode:
            raise TofuFailed(f"`tofu {verb}` failed on the {self.kind} stack, in {folder}", errors.read_text().strip())
        return "".join(said)
