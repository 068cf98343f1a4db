"""A script's processes, and all that the launcher does for them: inputs, saves, metrics and the outcome."""

import json
import os
import sys
import time
from pathlib import Path

from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.inputs.folder_contents import printable
from spotfit.recipe.schema import NO_MODEL, Recipe
from spotfit.runfolder.layouts import contents
from spotfit.specs.script_files import script_digest, script_files
from spotfit.storage.store import replacing
from train.gpu.choices import choose
from train.gpu.gpu_errors import is_lost_gpu, is_lost_peer
from train.gpu.preflight import Hardware
from train.launch.processes import Accelerate
from train.launch.script.__main__ import CLEAN, ORDERS, Ending
from train.launch.script.autosave import Autosave, cause_of
from train.launch.script.data_paths import local_paths, plain_path
from train.launch.script.metrics import ScriptMetrics
from train.launch.script.saved_folder import SavedFolder
from train.session import FINAL, REPORT, STOP, Outcome, Report, Session

CAUSE_SECONDS = 2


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
        self.failed_at: float | None = None

    def begin(self, session: Session) -> None:
        recipe, folder = session.recipe, session.work / "script"
        self.session, self.saved, self.metrics = session, SavedFolder(session, self.process.pid), ScriptMetrics(session)
        self.autosave = Autosave(self.saved)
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
            "SPOTFIT_MODEL": plain_path(recipe.model, session.work) if recipe.model != NO_MODEL else "",
            "SPOTFIT_DATA": local_paths(recipe.data.source, session.shards, session),
            "SPOTFIT_VALIDATION": local_paths(recipe.data.validation, session.validation, session),
            "HF_DATASETS_CACHE": os.environ.get("HF_DATASETS_CACHE") or scratch / "datasets",
        }
        orders = {"file": folder / Path(recipe.script.file).name, "args": recipe.script.args, "env": env}
        with replacing(session.work / ORDERS) as partial:
            partial.write_text(json.dumps(orders, default=str))

    def wait(self, seconds: float) -> bool:
        has_ended, work = self._has_ended_within(seconds), self.session.work
        stop = (work / STOP).read_text() if (work / STOP).exists() else None
        if stop:
            (work / f"script-{STOP}").touch()
        records = sorted(work.glob("exit-*.json"), key=lambda path: path.stat().st_mtime_ns)
        endings: list[Ending] = [json.loads(path.read_text()) for path in records]
        faults = [each for each in endings if each not in CLEAN and not (stop and each is None)]
        is_over = has_ended or self._is_settled(faults)
        self.activity += self.metrics.collect(is_over)
        self.activity += self.autosave.poll(
            self.metrics.logged, may_save=not (faults or has_ended or self.session.node)
        )
        activity = self.activity + self.output.chunks
        report = Report(processes=self.session.processes, total_steps=0, step=self.metrics.step, activity=activity)
        if report != self.reported:
            report.write(work / REPORT)
            self.reported = report
        if is_over:
            self.autosave.wait()
            self._conclude(endings, faults, stop).write(work / "outcome-0.json")
        return is_over

    def _is_settled(self, faults: list[Ending]) -> bool:
        """Whether the start has failed. A process that has only lost another waits a moment for word of the cause."""
        if not faults:
            return False
        self.failed_at = self.failed_at or time.monotonic()
        return not all(map(_is_secondary, faults)) or time.monotonic() - self.failed_at > CAUSE_SECONDS

    def _conclude(self, endings: list[Ending], faults: list[Ending], stop: str | None) -> Outcome:
        if fault := min(faults, key=_is_secondary, default=None):  # of equals, the earliest
            what = f"exit status {fault}" if isinstance(fault, int) else fault
            is_transient = bool(stop) or is_lost_gpu(str(fault)) or _is_secondary(fault)
            reason = f"{printable(self.session.recipe.script.file)} ended with {what}.\nIts output is above."
            return Outcome(state="interrupted" if is_transient else "failed", reason=reason)
        has_exited = len(endings) == self.processes and None not in endings  # else a file may be half written
        if not has_exited and not stop:
            self.output.catch_up()
            reason = "The script was killed.\nRun the same command again to resume."
            return self.output.abort or Outcome(state="interrupted", reason=reason)
        is_finished = not stop and not any(endings)
        if has_exited and self.session.node == 0:
            is_last = is_finished or (stop or "").startswith(FINAL)
            details = {"script": self.digest, "is_whole": True, "is_finished": is_finished}
            try:
                self.saved.finish(self.metrics.logged, details if is_last else None)
            except (SpotfitError, OSError) as error:
                reason = f"The script's folder could not be saved.\n{cause_of(error)}"
                return Outcome(state="interrupted", reason=reason)
        elif has_exited and contents(self.saved.path).keys() - self.saved.changes.saved.keys():
            log.warning("Only the first node's $SPOTFIT_OUTPUT is saved, but node %d wrote there.", self.session.node)
        if is_finished:
            return Outcome(state="finished", is_orderly=True)
        return Outcome(state="interrupted", reason=(stop or "the script").removeprefix(FINAL), is_orderly=True)


def _is_secondary(fault: Ending) -> bool:
    return is_lost_peer(str(fault))
