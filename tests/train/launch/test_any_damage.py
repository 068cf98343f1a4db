"""Any files of a run and its scratch are damaged. Each command gives the right result or a clear error.

`DAMAGE_SEEDS=500 pytest …` tries more cases than a test run has time for.
"""

import json
import os
import random
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from spotfit.commands.found_run import FoundRun
from spotfit.commands.report import write_report
from spotfit.errors import SpotfitError
from spotfit.runfolder.export import export_snapshot
from tests.support import damage, data, runs, texts
from tests.support.damage import files_in

SEEDS = int(os.environ.get("DAMAGE_SEEDS", "8"))
LAST_STEP, STOPPED_AT = 6, 4
SAVES = (f"train.steps={LAST_STEP}", "checkpoint.every_steps=2", "checkpoint.snapshot_every=2", "train.schedule=cosine")
RECIPES = {
    "pictures": (*SAVES, "data.cache=disk", "data.window=1", "preview.steps=1"),
    "text": (*SAVES, *texts.LANGUAGE, "train.method=lora"),
}
RUN = Path("runs/run")
NEWER = "from a newer Spotfit"  # what one flipped bit can make a manifest claim
REWRITTEN = ("report.html", ".lock", "attempts/")  # they hold no work


def weights_and_settings(folder):
    files = files_in(folder).items()  # an export has ComfyUI's file under a second name too
    return {name: content for name, content in files if name != "manifest.json" and "-comfyui-step-" not in name}


@dataclass
class Case:
    """A damaged run, and what its commands gave before the damage."""

    settings: tuple
    step: int
    whole: dict
    exports: dict
    history: tuple

    @property
    def run(self):
        return FoundRun("run", os.path.abspath(RUN))

    def is_whole(self, name):
        now = files_in(RUN)
        return all(now.get(file) == content for file, content in self.whole.items() if file.startswith(name))

    def whole_checkpoints(self):
        names = {file.split("/")[1] for file in self.whole if file.startswith("checkpoints/")}
        return [int(name.split("-")[1]) for name in names if self.is_whole(f"checkpoints/{name}")]

    def status(self):
        status = json.loads(json.dumps(self.run.status()))
        if status["state"] == "finished":
            assert status["step"] == self.step == LAST_STEP
            assert weights_and_settings(RUN / "model") == self.exports[LAST_STEP]
        elif self.step == LAST_STEP:
            assert not (self.is_whole("model/") and (self.is_whole("status.json") or self.is_whole("recipe.yaml")))
        if self.whole_checkpoints() and not self.run.folder().read_status():
            assert status["step"] >= max(self.whole_checkpoints())

    def export(self):
        folder = export_snapshot(self.run.folder(), "latest", None)
        step = int(folder.name.rpartition("-")[2])
        assert weights_and_settings(folder) == self.exports[step]
        # A snapshot may be passed over only if nothing shows that it was stored.
        if self.is_whole("last-save.json") and list(RUN.glob(f"snapshots/step-{self.step:08}/*")):
            assert step == self.step

    def pull(self):
        folder = self.run.pull("pulled", everything=True)
        for name, content in files_in(folder).items():
            if name.startswith(("model/", "checkpoints/", "snapshots/", "base/")) and "manifest" not in name:
                assert content == self.whole[name]
        if self.step == LAST_STEP and self.is_whole("status.json"):
            assert weights_and_settings(folder / "model") == self.exports[LAST_STEP]

    def report(self):
        page = write_report([self.run], "report.html").read_text()
        assert ("<dd>finished" in page) == (self.run.status()["state"] == "finished")

    def check_reader(self, command, needs):
        """A command that only reads changes nothing, and fails only if something that it `needs` is damaged."""
        before = files_in(RUN)
        try:
            command()
        except SpotfitError as error:
            assert "run" in str(error)
            assert NEWER in str(error) or not all(map(self.is_whole, needs)), error
        assert files_in(RUN) == before

    def check_train(self):
        before, checkpoints = files_in(RUN), self.whole_checkpoints()
        could_go_on = self.is_whole("recipe.yaml") and (
            checkpoints or (self.step == LAST_STEP and self.is_whole("model/"))
        )
        try:
            runs.train(*self.settings)
        except SpotfitError as error:
            assert NEWER in str(error) or not could_go_on, error
            assert "runs/run" in str(error) and "\n" in str(error) and "Traceback" not in str(error)
            now = files_in(RUN)
            assert all(now[name] == content for name, content in before.items() if not name.startswith(REWRITTEN))
            return
        status = runs.status(RUN)
        assert (status["state"], status["step"]) == ("finished", LAST_STEP)
        assert weights_and_settings(RUN / "model") == self.exports[LAST_STEP]
        assert self.run.status()["state"] == "finished"
        if files_in(RUN / "attempts").keys() - {name.removeprefix("attempts/") for name in before}:
            assert status["resumed_from"] >= max(checkpoints, default=1)
        if LAST_STEP in checkpoints or self.step < LAST_STEP:
            assert runs.history(RUN) == self.history


def damage_some(rng):
    """Returns what it did. Half of the damage goes to the few small files that steer the commands."""
    done = []
    for _ in range(rng.choice([1, 1, 2, 3, 6])):
        paths = sorted([*RUN.rglob("*"), *Path("scratch").rglob("*")] if rng.random() < 0.7 else RUN.rglob("*"))
        steering = [path for path in paths if path.parent == RUN or path.name == "manifest.json"]
        path = rng.choice(steering if steering and rng.random() < 0.5 else paths)
        kind = damage.remove if path.is_dir() else rng.choice(damage.KINDS)
        kind(path, rng)
        done.append(f"{kind.__name__} {path}")
    return done


def copy(source, target):
    """With hard links kept as they are."""
    subprocess.run(["rm", "-rf", target], check=True)
    subprocess.run(["cp", "-a", source, target], check=True)


@pytest.mark.parametrize("kind", RECIPES)
@pytest.mark.slow
def test_any_damage_gives_the_right_result_or_a_clear_error_and_loses_nothing_whole(kind):
    settings = RECIPES[kind]
    data.shards("shards", [7, 4], ((32, 32), (32, 32)))
    texts.jsonl(texts.chats())
    runs.train_until_evicted(STOPPED_AT, *settings)
    for step in (STOPPED_AT, LAST_STEP):
        if step == LAST_STEP:
            runs.train(*settings)
        copy(RUN, f"run-at-{step}")
        copy("scratch", f"scratch-at-{step}")
    folder, history = FoundRun("run", os.path.abspath(RUN)).folder(), runs.history(RUN)
    exports = {step: weights_and_settings(export_snapshot(folder, str(step), None)) for step in (2, 4, 6)}

    for seed in range(SEEDS):
        rng, step = random.Random(f"{kind} {seed}"), (STOPPED_AT, LAST_STEP)[seed % 2]
        copy(f"run-at-{step}", RUN)
        copy(f"scratch-at-{step}", "scratch")
        subprocess.run(["rm", "-rf", "exports", "pulled"], check=True)
        case = Case(settings, step, files_in(RUN), exports, history)
        print(f"Seed {seed}, at step {step}: {damage_some(rng)}")
        case.check_reader(case.status, needs=["recipe.yaml"])
        case.check_reader(case.report, needs=["recipe.yaml"])
        case.check_reader(case.export, needs=["snapshots/", "model/", "base/", "status.json"])
        case.check_reader(case.pull, needs=["checkpoints/", "snapshots/", "model/", "base/", "status.json"])
        case.check_train()
