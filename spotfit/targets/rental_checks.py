"""What is checked here, before a remote machine is asked to find it out at a price."""

import json
from collections.abc import Collection

from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.inputs.shards import shards_in
from spotfit.paths import cache_folder
from spotfit.recipe.changes import changes_the_result
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.findings import Findings
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.job import Inspection
from spotfit.runfolder.soundness import check_resumable, model_fault, recorded_status
from spotfit.specs.source_accounts import accounts_of, check_by_names, told_of
from spotfit.specs.task_spec import spec_of
from spotfit.storage.locations import MissingLibrary, scheme_of
from spotfit.storage.store import NoBucket, open_store
from spotfit.storage.temporary import temporary_folder
from spotfit.targets.native import Native
from spotfit.targets.target import Options


def glance_at(recipe: Recipe, as_first_read: bool = False, skips_regularisation: bool = False) -> Findings | None:
    """What the training loader finds in one shard of each source.

    It is None if this interpreter lacks the trainer, since installing that only for a glance would take gigabytes.
    """
    native = Native(recipe, ["inspect"], Options())
    if not native.starts_at_once:
        return None
    with temporary_folder(cache_folder()) as folder:
        result, sheet = folder / "found.json", folder / "sheet.html"
        native.run(
            Inspection(
                result=str(result),
                sheet=str(sheet),
                glance=True,
                as_first_read=as_first_read,
                skips_regularisation=skips_regularisation,
            )
        )
        return Findings.model_validate(json.loads(result.read_bytes()))


def check_sample(recipe: Recipe, as_first_read: bool = False, skips_regularisation: bool = False) -> Findings | None:
    """Gives the account of the data, and refuses data that would stop the run.

    That takes a glance. Without the trainer, it goes by the files' names and by the start of one.
    """
    spec = spec_of(recipe)
    if not spec.has_own_loop and (found := glance_at(recipe, as_first_read, skips_regularisation)):
        if found.refusal:
            raise SpotfitError("The data would stop the run, as the warning above says.\nSee `spotfit inspect`.")
        return found
    listings = spec.data.listings(
        recipe.data.source, as_first_read=as_first_read, skips_regularisation=skips_regularisation, data=recipe.data
    )
    accounts = [] if spec.has_own_loop else accounts_of(recipe, recipe.data.source, listings)
    told = told_of(accounts)
    told.warnings.extend([*spec.idle_settings(recipe), *(change for each in accounts for change in each.changes())])
    told.show()
    check_by_names(recipe.data, shards_in(listings))
    spec.data.check_roughly(shards_in(listings))
    return None


def check_serving(recipe: Recipe, foreign_schemes: Collection[str]) -> None:
    """Refuses a `compute.serving` that cannot be written, which the run would find out only at its very end.

    For `foreign_schemes` the VM will have this machine's login, so a refusal here would be one there too.
    """
    if not (serving := recipe.compute.serving):
        return
    if not scheme_of(serving):
        log.warning("compute.serving is a folder, which would go with the VM, so it is left out. Name a bucket.")
        return
    try:
        store, probe = open_store(serving), f".{recipe.name}-may-write"
        store.write(probe, b"probe")
        store.remove(probe)
    except NoBucket:
        raise SpotfitError(f"compute.serving: {serving} is in no bucket that exists.\nCreate it first.") from None
    except SpotfitError as error:
        if scheme_of(serving) in foreign_schemes and not isinstance(error, MissingLibrary):
            raise type(error)(f"compute.serving: {error}") from None
        log.warning("compute.serving is not checked. %s", str(error).splitlines()[0])


def has_finished(run: RunFolder, stored: Recipe, recipe: Recipe) -> bool:
    """Whether the run has trained all that `recipe` asks for. `stored` is the one that it was last started with.

    A run that has more to do, and nothing to resume from, is refused here, before a machine is paid for.
    """
    status = recorded_status(run)
    before, now = stored.train, recipe.train
    has_its_epochs = not before.steps and now.epochs <= before.epochs
    is_done = now.steps <= status.step if now.steps else has_its_epochs
    if status.state == "finished" and is_done and not changes_the_result(stored, recipe):
        if not (fault := model_fault(run)):
            log.info(
                "%s has already finished%s. %s",
                run.location,
                f", at step {status.step}" if status.step else "",  # a script need not count steps
                spec_of(recipe).rerun_advice,
            )
            return True
        log.warning("%s It has to be rebuilt from a checkpoint.", fault)
    check_resumable(run)
    return False
