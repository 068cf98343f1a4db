"""What a run's files bear out: whether it has finished, and whether it can go on. Any of them may be damaged."""

import contextlib
import re
from collections.abc import Iterator

from spotfit.errors import first_few
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.commits import Damaged
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.manifests import Manifest
from spotfit.runfolder.metrics_log import read_metrics
from spotfit.runfolder.records import METRICS, Status
from spotfit.runfolder.saves import Checkpoint, list_checkpoints, read_last_save

REBUILD_ADVICE = "Run `train` again: it rebuilds the model from a checkpoint."


def recorded_status(run: RunFolder) -> Status:
    """The run's `status.json`. If that is missing or damaged, the status that its other files show."""
    status, model = run.read_status(), run.read_manifest("model")
    if status and status.state == "finished" and model:
        status.step = model.step  # of the two, the manifest has a checksum
    if status:
        return status
    if model and _is_final(model, _readable_recipe(run)) and _saved_step(run) <= model.step:
        return Status(state="finished", step=model.step)
    logged = read_metrics(run.store.read(METRICS) or b"").steps
    step = max(_saved_step(run), model.step if model else 0, logged[-1]["step"] if logged else 0)
    reason = "status.json is missing or damaged, so the step is the last that the run's other files show."
    return Status(state="interrupted", step=step, reason=reason)


def checked_status(run: RunFolder) -> Status:
    """`recorded_status`, except that a run whose model is seen to be damaged has not finished."""
    status = recorded_status(run)
    if status.state == "finished" and (fault := model_fault(run)):
        return status.model_copy(update={"state": "interrupted", "reason": f"{fault} {REBUILD_ADVICE}"})
    return status


def model_fault(run: RunFolder) -> str | None:
    """What a quick check finds wrong with a finished run's model. The trials of `tune` make none."""
    recipe = _readable_recipe(run)
    return None if recipe and recipe.train.trial_minutes else run.quick_fault("model")


@contextlib.contextmanager
def noting_damage(run: RunFolder, name: str) -> Iterator[None]:
    """Notes damage to the model that no quick check sees. Else `train` would rent no machine to rebuild it."""
    try:
        yield
    except Damaged as damage:
        if name == "model" and not run.quick_fault(name):
            run.note_damage(name, damage)
        raise


def _readable_recipe(run: RunFolder) -> Recipe | None:
    with contextlib.suppress(Damaged):
        if stored := run.read_recipe():
            return stored[0]
    return None


def _is_final(model: Manifest, recipe: Recipe | None) -> bool:
    """Whether this is the model of the run's end. A budget's end exports one too."""
    if "position" not in model.details:  # a script's
        return bool(model.details.get("is_finished"))
    if not recipe:
        return False
    epoch = model.details["position"][0]
    return model.step >= recipe.train.steps if recipe.train.steps else epoch >= recipe.train.epochs


def _saved_step(run: RunFolder) -> int:
    """The step of the newest checkpoint whose manifest can be read."""
    manifests = (run.read_manifest(checkpoint.name) for checkpoint in list_checkpoints(run.store))
    return next((manifest.step for manifest in manifests if manifest), 0)


def lost_snapshots(run: RunFolder) -> dict[int, str]:
    """The snapshots whose manifests are missing or damaged, by step. One that is still being written is not lost."""
    found = filter(None, (re.match(r"step-(\d+)(?=/)", file) for file in run.store.names("snapshots")))
    names = {int(match[1]): f"snapshots/{match[0]}" for match in found}
    unreadable = {step: name for step, name in names.items() if not run.read_manifest(name)}
    if not unreadable:
        return {}
    # A step's snapshot is stored before its checkpoint.
    status = recorded_status(run)
    saved = [checkpoint.step for checkpoint in (*list_checkpoints(run.store), *expected_checkpoints(run))]
    stored_up_to = max([*saved, status.step if status.state == "finished" else 0])
    return {step: name for step, name in unreadable.items() if step <= stored_up_to or run.has_manifest(name)}


def expected_checkpoints(run: RunFolder) -> list[Checkpoint]:
    """The checkpoints that were committed, as far as the run still shows, newest first."""
    expected = {checkpoint for checkpoint, is_committed in list_checkpoints(run.store).items() if is_committed}
    if (last_save := read_last_save(run.store)) and last_save.checkpoint:
        expected.add(last_save.checkpoint)
    return sorted(expected, reverse=True)


def check_resumable(run: RunFolder) -> None:
    """Refuses, without a download, a run that has trained and has no checkpoint left to go on from."""
    faults = []
    for checkpoint in expected_checkpoints(run):
        if not (fault := run.quick_fault(checkpoint.name)):
            return
        faults.append(fault)
    refuse_start_over(run, faults)


def refuse_start_over(run: RunFolder, faults: list[str]) -> None:
    """Lets a run with no whole checkpoint start from step 0 only if it has never saved one.

    `faults` say what is wrong with each of its `expected_checkpoints`.
    """
    signs = run.signs_of_progress()
    if not signs or (not faults and _has_never_saved(run)):
        return
    if not faults:
        names = [checkpoint.name for checkpoint in list_checkpoints(run.store)]
        faults = [f"manifest.json is missing from {first_few(names)}." if names else "checkpoints/ is missing."]
    listed = "".join(f"\n  {fault}" for fault in faults)
    raise Damaged(
        f"{run.location} has no checkpoint that is whole, but it has trained: see {', '.join(signs)}.{listed}\n"
        "Nothing was removed. Restore a checkpoint's folder, or finish the copy (`pull --all`), and run this again.\n"
        "To start over, choose another `name`. To keep this run's weights, `export` them and set `model` to that."
    )


def _has_never_saved(run: RunFolder) -> bool:
    """Only the run's own record proves that, so that a lost file can never be what starts it over."""
    last_save, status = read_last_save(run.store), run.read_status()
    if status and (status.state == "finished" or status.resumed_from):
        return False
    return bool(last_save and not last_save.checkpoint and not run.read_manifest("model"))
