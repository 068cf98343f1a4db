"""What a start finds before it changes anything: the stored run, its data, and whether it has finished."""

import contextlib
import time

from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.inputs.shards import find_table, shards_in
from spotfit.paths import scratch_folder
from spotfit.recipe.changes import changes_the_result
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.commits import Damaged
from spotfit.runfolder.folder import LOCK, RunFolder
from spotfit.runfolder.manifests import Manifest
from spotfit.runfolder.mending import mend_model, mend_records
from spotfit.runfolder.soundness import recorded_status
from spotfit.specs.task_spec import spec_of
from spotfit.storage.locks import take_lock
from spotfit.storage.store import clear_partials
from train.launch.frozen_data import check_unchanged, with_frozen_splits
from train.session import Progress

LOCK_PATIENCE_SECONDS = 3  # a start that has just been killed may need a moment to die


class RunState:
    """A recipe's run as it is stored, if it is. Making one refuses a recipe or data that cannot continue it."""

    def __init__(self, recipe: Recipe, cleanup: contextlib.ExitStack) -> None:
        self.recipe, self.cleanup = recipe, cleanup
        self.run, self.spec = RunFolder(recipe.run_location), spec_of(recipe)
        self.is_locked = False
        if self.run.path and (self.run.path / LOCK).exists():
            self.lock()
        stored = self.run.continued_by(recipe)
        self.stored_recipe = stored[0] if stored else None
        self.frozen = stored[1] if stored else None
        self.revisions = dict(self.frozen.dataset_revisions) if self.frozen else {}
        self.as_first_read = bool(self.frozen and self.frozen.as_first_read)
        self.listings = self.spec.data.listings(
            recipe.data.source,
            self.revisions,
            as_first_read=self.as_first_read,
            skips_regularisation=bool(self.frozen and self.frozen.skips_regularisation),
            data=recipe.data,
        )
        self.shards = shards_in(self.listings)
        self.table = find_table(recipe.data.metadata, self.revisions)
        if self.frozen and not self.spec.has_own_loop:
            if self.as_first_read:
                self.shards = with_frozen_splits(self.frozen, self.shards, recipe.data.source)
            check_unchanged(self.frozen, self.shards, self.table, self.run.location)

    def lock(self) -> None:
        """Keeps other processes from starting a local run, until the cleanup."""
        if self.is_locked or not self.run.path:
            return
        deadline = time.monotonic() + LOCK_PATIENCE_SECONDS
        while not (lock := take_lock(self.run.path / LOCK, wait=False)):
            if time.monotonic() > deadline:
                raise SpotfitError(
                    f"{self.run.location} is already running in another process.\nWait for it, or stop it."
                )
            time.sleep(0.05)
        self.cleanup.enter_context(lock)
        self.is_locked = True
        clear_partials(self.run.path)

    def is_over(self) -> bool:
        """Whether the run has finished as the recipe asks, and is whole or could be mended here. It says so."""
        run = self.run
        if not (model := self._final_model()):
            return False
        try:
            restored = mend_model(run, model, scratch_folder(self.recipe.compute.scratch))
        except Damaged as damage:
            log.warning("%s It has to be rebuilt from a checkpoint.", damage)
            return False
        mend_records(run)
        if restored:
            log.info("The model of step %d is whole again, in %s/model.", model.step, run.location)
        else:
            log.info(
                "%s has already finished%s. %s",
                run.location,
                f", at step {model.step}" if model.step else "",  # a script need not count steps
                spec_of(self.recipe).rerun_advice,
            )
        return True

    def _final_model(self) -> Manifest | None:
        """The model's manifest, if the recipe asks for nothing more."""
        if not self.stored_recipe or not (model := self.run.read_manifest("model")):
            return None
        if self.spec.has_own_loop:
            is_done = self.spec.made_by_program(model.details["script"], self.stored_recipe, self.recipe)
        else:
            progress = Progress(step=model.step, position=model.details["position"])
            self.refuse_shorter(progress)
            is_done = progress.is_done(self.recipe.train)
        has_finished = recorded_status(self.run).state == "finished"
        return model if is_done and has_finished and not changes_the_result(self.stored_recipe, self.recipe) else None

    def refuse_shorter(self, progress: Progress) -> None:
        train = self.recipe.train
        if progress.is_past(train) and not self.spec.has_own_loop:
            length = f"train.steps is {train.steps}" if train.steps else f"train.epochs is {train.epochs}"
            raise SpotfitError(
                f"{length}, but {self.run.location} is already past that, at step {progress.step}.\n"
                "Raise it, take an earlier snapshot with `export --step`, or choose another `name`."
            )
