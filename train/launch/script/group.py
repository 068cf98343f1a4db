"""A script's processes, and all that the launcher does for them: inputs, saves, metrics and the outcome."""

import json
import os
import sys
from concurrent.futures import Future
from pathlib import Path

import xxhash

from spotfit.console import log
from spotfit.errors import EXIT_INTERRUPTED, SpotfitError, TransientError
from spotfit.inputs.shards import Shard
from spotfit.recipe.schema import NO_MODEL, Recipe, Source
from spotfit.specs.script_files import script_digest, script_files
from spotfit.storage.files import own_names
from spotfit.storage.locks import locked
from spotfit.storage.store import replacing
from spotfit.storage.transfers import download
from train.gpu.choices import choose
from train.gpu.gpu_errors import is_lost_gpu, is_lost_peer
from train.gpu.preflight import Hardware
from train.launch.processes import Accelerate
from train.launch.script.__main__ import ORDERS
from train.launch.script.metrics import ScriptMetrics
from train.launch.script.saved_folder import SavedFolder
from train.session import FINAL, REPORT, STOP, Outcome, Report, Session
from train.threads import ThreadPool


class ScriptGroup(Accelerate):
    """The `WorkerGroup` that runs a user's script."""

    def __init__(self, recipe: Recipe, hardware: Hardware, work: Path) -> None:
        own = Path(os.environ.get("SPOTFIT_SCRIPT_VENV", work), "bin/python")
        precision = choose(recipe.train, hardware.gpus).precision.replace("fp32", "no")
        python = str(own) if own.exists() else sys.executable
        super().__init__(recipe, hardware, work, python=python, module="train.launch.script", precision=precision)
        self.processes = hardware.processes
        self.activity = 0
        """It grows with each sign of life beside output: a logged line or a changed file."""
        self.reported: Report | None = None
        self.uploader = ThreadPool(1)
        self.saving: Future[None] | None = None

    def begin(self, session: Session) -> None:
        recipe, folder = session.recipe, session.work / "script"
        self.session, self.saved, self.metrics = session, SavedFolder(session), ScriptMetrics(session)
        self.digest = script_digest(recipe.script)
        for name, path in script_files(recipe.script).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).symlink_to(path)
        (scratch := session.scratch / "script").mkdir(exist_ok=True)
        env = {
            "SPOTFIT_OUTPUT": self.saved.path,
            "SPOTFIT_SCRATCH": scratch,
            "SPOTFIT_METRICS": self.metrics.own,
            "SPOTFIT_STOP_FILE": session.work / f"script-{STOP}",
            "SPOTFIT_MODEL": recipe.model if recipe.model != NO_MODEL else "",
            "SPOTFIT_DATA": _local_paths(recipe.data.source, session.shards, session.scratch),
            "SPOTFIT_VALIDATION": _local_paths(recipe.data.validation, session.validation, session.scratch),
            "HF_DATASETS_CACHE": os.environ.get("HF_DATASETS_CACHE") or scratch / "datasets",
        }
        orders = {"file": folder / Path(recipe.script.file).name, "args": recipe.script.args, "env": env}
        with replacing(session.work / ORDERS) as partial:
            partial.write_text(json.dumps(orders, default=str))

    def wait(self, seconds: float) -> bool:
        has_ended, work = self._has_ended_within(seconds), self.session.work
        self.activity += self.metrics.collect() + self.saved.has_changed()
        activity = self.activity + self.output.chunks
        report = Report(processes=self.session.processes, total_steps=0, step=self.metrics.step, activity=activity)
        if report != self.reported:
            report.write(work / REPORT)
            self.reported = report
        stop = (work / STOP).read_text() if (work / STOP).exists() else None
        if self.saving and self.saving.done():
            if error := self.saving.exception():
                log.warning("A save failed, and will be tried again: %s", error)
            self.saving = None
        if not (self.saving or has_ended or self.session.node) and self.saved.is_due(self.process.pid):
            self.saving = self.uploader.submit(self.saved.checkpoint, self.metrics.step)
        if stop:
            (work / f"script-{STOP}").touch()
        exits = [json.loads(path.read_text()) for path in sorted(work.glob("exit-*.json"))]
        if has_ended or any(status not in (0, EXIT_INTERRUPTED) for status in exits):
            self._conclude(exits, stop).write(work / "outcome-0.json")
            return True
        return False

    def _conclude(self, exits: list[int | str], stop: str | None) -> Outcome:
        if self.saving:
            self.saving.exception()
        if fault := next((status for status in exits if status not in (0, EXIT_INTERRUPTED)), None):
            what = f"exit status {fault}" if isinstance(fault, int) else fault
            is_transient = bool(stop) or is_lost_gpu(str(fault)) or is_lost_peer(str(fault))
            reason = f"{self.session.recipe.script.file} ended with {what}.\nIts output is above."
            return Outcome(state="interrupted" if is_transient else "failed", reason=reason)
        if len(exits) < self.processes and not stop:
            reason = "The script was killed.\nRun the same command again to resume."
            return self.output.abort or Outcome(state="interrupted", reason=reason)
        is_finished = not stop and not any(exits)
        try:
            if len(exits) == self.processes and self.session.node == 0:  # else a file may be half written
                self.saved.checkpoint(self.metrics.step)
                if is_finished or (stop or "").startswith(FINAL):
                    self.saved.commit_model(self.metrics.step, self.digest)
        except (SpotfitError, OSError) as error:
            raise TransientError(f"The script's folder could not be saved.\n{error}") from None
        if is_finished:
            return Outcome(state="finished", is_orderly=True)
        return Outcome(state="interrupted", reason=(stop or "the script").removeprefix(FINAL), is_orderly=True)


def _local_paths(sources: list[Source], shards: list[Shard], scratch: Path) -> str:
    """A path on this machine for each source, joined as in PATH. A remote source is downloaded."""
    paths = []
    for number, source in enumerate(sources):
        files = [shard.file for shard in shards if shard.source == number]
        if files[0].is_local:
            paths.append(source.path)
            continue
        identity = repr([(file.name, file.stamp) for file in files])
        folder = scratch / "script-data" / xxhash.xxh3_64_hexdigest(identity.encode())
        with locked(folder.with_suffix(".lock")):
            for file, name in zip(files, own_names(files), strict=True):
                path = folder / os.path.normpath(f"/{name}").lstrip("/")
                if not path.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    download(file, path)
        paths.append(str(path if len(files) == 1 and source.path.partition("?")[0].endswith(path.name) else folder))
    return os.pathsep.join(paths)
