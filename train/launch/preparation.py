"""Everything between a job and the workers' first step: checks, the claim on the run, and the checkpoint."""

import contextlib
import shutil
from itertools import count
from pathlib import Path
from pkgutil import resolve_name

from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.inputs.shards import shards_in
from spotfit.paths import scratch_folder
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.job import Job, run_id
from spotfit.runfolder.records import QUOTE, READING, Frozen
from spotfit.runfolder.stored_previews import remove_first_previews
from spotfit.specs.model_lookup import find_model
from spotfit.specs.model_sources import ModelSource
from spotfit.specs.source_accounts import Told, told_of_validation
from spotfit.storage.locks import take_lock
from train.data.batch_plan import Position
from train.data.data_account import DataAccount
from train.data.data_kind import DataKind, kind_of
from train.engine.checkpoints import fetch_newest, restore_logs
from train.gpu.preflight import find_hardware
from train.launch.frozen_data import freeze, warn_if_short
from train.launch.kept_lora import keep_lora, lora_to_keep
from train.launch.refits import Refits
from train.launch.run_state import RunState
from train.session import Session
from train.threads import ThreadPool


class Preparation:
    """The way from a job to its session. Making one runs the quick checks; `session()` then does the slow work."""

    def __init__(self, job: Job, state: RunState, cleanup: contextlib.ExitStack) -> None:
        self.job, self.recipe, self.state, self.cleanup = job, job.recipe, state, cleanup
        self.run, self.spec, self.frozen = state.run, state.spec, state.frozen
        self.shards, self.table, self.revisions = state.shards, state.table, state.revisions
        self.scratch = scratch_folder(self.recipe.compute.scratch)
        self.validation = self.spec.data.listings(
            self.recipe.data.validation,
            self.revisions,
            "data.validation",
            as_first_read=state.as_first_read,
            data=self.recipe.data,
        )
        self.account = DataAccount(self.recipe, state.listings)
        self.hardware = find_hardware(self.recipe, job.flavour, self.frozen.gpu if self.frozen else None)
        self.model = self._find_model()
        self.init = lora_to_keep(self.recipe.train.lora.init, self.model, self.run, is_resumed=bool(self.frozen))
        self.refits = Refits(self.run, self.recipe, self.hardware)
        self.work = take_work_folder(self.recipe, self.scratch, cleanup)
        self.bytes_read = 0

    def _find_model(self) -> ModelSource:
        model = find_model(self.recipe, self.frozen.model_revision if self.frozen else None)
        if self.frozen and model.revision != self.frozen.model_revision:
            raise SpotfitError(
                f"model: {model.location} has changed since {self.run.location} started from it.\n"
                "Put it back to resume, or choose another `name`."
            )
        return model

    def session(self) -> Session:
        """Freezes the data at a first start, claims the run, and fetches the checkpoint to resume from."""
        recipe, run = self.recipe, self.run
        if not self.frozen:
            self.spec.told_of_model(recipe, self.model).show()
        if self.model.kind == "hub" and self.spec.fetcher:
            # It downloads while the data is staged. The workers report any fault.
            self.cleanup.enter_context(ThreadPool(1)).submit(
                resolve_name(self.spec.fetcher), self.model, recipe, self.scratch
            )
        table = self.table.file if self.table else None
        frozen = self.frozen or self._first_start(recipe)
        self.state.lock()
        if not self.frozen:
            if (stored := run.continued_by(recipe)) and stored[1].shards != frozen.shards:
                raise SpotfitError(f"{run.location} has just been started elsewhere.\nRun this again to take it over.")
            remove_first_previews(run.store)  # a start that trained no step may have had another model or prompts
            run.write_recipe(recipe, frozen)
        if self.init:
            keep_lora(self.init, run, self.work)
        attempt = run.claim_attempt()
        if self.job.quote:
            run.store.write(QUOTE, self.job.quote.model_dump_json().encode())
        checkpoint, progress = fetch_newest(run, self.work / "resume")
        self.state.refuse_shorter(progress)
        if self.frozen:
            frozen = self._continued(frozen)
            run.write_recipe(recipe, frozen)
            log.info("Resuming %s from step %d.", run.location, progress.step)
            if frozen.as_first_read and not self.spec.has_own_loop:
                self._tell_changes(frozen, progress.position)
        logs = run.path or self.work / "logs"
        logs.mkdir(exist_ok=True)
        restore_logs(checkpoint, logs)
        refit, refit_attempt = self.refits.latest()
        session = Session(
            recipe=recipe,
            frozen=frozen,
            attempt=attempt,
            model=self.model,
            shards=self.shards,
            validation=shards_in(self.validation),
            table=table,
            gpus=self.hardware.gpus,
            processes=self.hardware.processes * recipe.compute.nodes,
            nodes=recipe.compute.nodes,
            scratch=self.scratch,
            work=self.work,
            logs=logs,
            checkpoint=checkpoint,
            progress=progress,
            told=self.account.facts(),
            refit=refit,
            refit_attempt=refit_attempt,
        )
        if session.nodes > 1 and session.shards and not self.frozen and not self.spec.has_own_loop:
            dataset = session.dataset(self.shards, window=frozen.window)
            for visit in dataset.windows(0)[0]:  # checking them has indexed them
                dataset.stager.stage(self.shards[visit.shard], indexes_here=True)
            self.bytes_read += dataset.stager.traffic.total
        return session

    def _first_start(self, recipe: Recipe) -> Frozen:
        if self.spec.has_own_loop:
            Told([], self.spec.idle_settings(recipe)).show()
            steps = recipe.train.steps or 0
            frozen = Frozen(window=1, steps_per_epoch=1, schedule_steps=steps, reading=READING, shards=[])
        else:
            kind = self._kind()
            dataset = kind.dataset(self.shards)
            window = dataset.open(0, 0, dataset.windows(0))
            told = self.account.close()
            told.warnings.extend(told_of_validation(recipe, self.validation, self.state.listings))
            told.show()
            frozen = freeze(kind, dataset, window, self.table)
            warn_if_short(recipe, frozen)
            self.bytes_read += dataset.stager.traffic.total
        gpu = self.hardware.gpus[0].name if self.hardware.gpus else None
        fixed = {"image": self.job.image, "model_revision": self.model.revision, "gpu": gpu}
        return frozen.model_copy(update=fixed | {"dataset_revisions": self.revisions})

    def _kind(self) -> DataKind:
        kind = kind_of(self.recipe, self.scratch, self.table.file if self.table else None, self.model)
        kind.account = self.account
        return kind

    def _tell_changes(self, frozen: Frozen, position: Position) -> None:
        """Tells a run of the first release how its data is read now, as far as the window that it resumes in shows."""
        dataset = self._kind().dataset(self.shards, window=frozen.window)
        windows = dataset.windows(position.epoch)
        dataset.stage(visit.shard for visit in windows[min(position.window, len(windows) - 1)])
        self.bytes_read += dataset.stager.traffic.total
        if changes := self.account.changes():
            log.warning(
                "%s began with an earlier release, and the reading of its data has changed since:%s\n"
                "To train on it as `spotfit inspect` shows it, choose another `name`.",
                self.run.location,
                "".join(f"\n  {change}" for change in changes),
            )

    def _continued(self, frozen: Frozen) -> Frozen:
        train = self.recipe.train
        if frozen.image and self.job.image and frozen.image != self.job.image:
            log.warning("This run started in the image %s, and resumes in %s.", frozen.image, self.job.image)
        return frozen.model_copy(update={"schedule_steps": train.steps or train.epochs * frozen.steps_per_epoch})


def take_work_folder(recipe: Recipe, scratch: Path, cleanup: contextlib.ExitStack) -> Path:
    """An empty folder on the scratch disk that is this start's alone, even beside another start of the same run."""
    for slot in count():
        folder = scratch / "runs" / f"{run_id(recipe)}-{slot}"
        if lock := take_lock(folder.with_name(f"{folder.name}.lock"), wait=False):
            cleanup.enter_context(lock)
            break
    folder.mkdir(mode=0o700, exist_ok=True)
    empty_work_folder(folder)
    return folder


def empty_work_folder(folder: Path) -> None:
    """Removes all but the encoders' cache, which stays for the next start on this machine."""
    for entry in folder.iterdir():
        if entry.name == "encoded":
            continue
        if entry.is_dir():
            shutil.rmtree(entry, ignore_errors=True)
        else:
            entry.unlink(missing_ok=True)
