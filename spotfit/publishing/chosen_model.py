"""Which of a run's models is published, and which of its files."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from spotfit.console import log
from spotfit.errors import SpotfitError, first_few
from spotfit.paths import is_utf8, scratch_folder
from spotfit.publishing.hub import Files
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.export import advising_on_damage, frozen_parts_of
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.manifests import Manifest
from spotfit.runfolder.records import Frozen
from spotfit.runfolder.snapshot_choice import chosen_snapshot
from spotfit.runfolder.soundness import noting_damage, recorded_status
from spotfit.specs.task_spec import spec_of
from spotfit.storage.raw_names import under_utf8_name

WEIGHTS = re.compile(r".*\.(safetensors|bin|pt|pth|ckpt|gguf|onnx|h5|msgpack)", re.DOTALL)
# What a script keeps for its own resume, or for its author. Much of it names folders, hosts and arguments.
_NO_PART_OF_A_MODEL = re.compile(
    r"(.*/)?(\..*|.*\.(log|out|err|lock)|events\.out\.tfevents\..*|wandb/.*|trainer_state\.json|training_args\.bin"
    r"|(optimizer|scheduler|scaler|rng_state(_\d+)?)\.(pt|pth|bin))|README\.md",
    re.DOTALL,
)
_IN_A_CHECKPOINT = re.compile(r"(.*/)?checkpoint-\d+/.*", re.DOTALL)


@dataclass(frozen=True)
class ChosenModel:
    """A run's finished model, or one of its snapshots."""

    run: RunFolder
    recipe: Recipe
    frozen: Frozen
    name: str
    """Its folder in the run."""
    manifest: Manifest


def choose_model(run: RunFolder, step: str | None) -> ChosenModel:
    """The model that `--step` names. Without that, the run must have finished."""
    if not (stored := run.read_recipe()):
        raise run.lost_recipe()
    if step is None and (status := recorded_status(run)).state != "finished":
        has_snapshot = run.committed("snapshots") or run.read_manifest("model")
        other_way = ", or publish a snapshot with --step latest, best or a number" if has_snapshot else ""
        raise SpotfitError(
            f"{run.location} has not finished: its state is {status.state}, at step {status.step:,}.\n"
            f"Let `train` finish it{other_way}."
        )
    return ChosenModel(run, *stored, *chosen_snapshot(run, (step or "latest").strip().lower()))


def fetch_files(model: ChosenModel, leave_out: Sequence[str], folder: Path) -> Files:
    """The model's files, checked against their checksums. A local run's stay in place, and others come to `folder`."""
    with advising_on_damage(model.run):
        frozen = list(frozen_parts_of(model.run, model.name, model.manifest).items())[-1:]
        holders = dict([*frozen, (model.name, model.manifest)])
        holder_of = {file: name for name, manifest in holders.items() for file in manifest.files}
        stored_as = {file: file for file in holder_of} | _links_to_files(model.manifest)
        links = model.manifest.layout.links if model.manifest.layout else {}
        wanted = _wanted(model, sorted(stored_as), leave_out)
        if left := sorted({*stored_as, *links}.difference(wanted)):
            log.info("Leaving out %s.", first_few(_shortened(left, wanted), 20))
        paths: Files = {}
        for name, manifest in holders.items():
            files = {stored_as[file] for file in wanted if holder_of[stored_as[file]] == name}
            with noting_damage(model.run, name):
                paths |= _fetched(model.run, name, manifest, files, folder)
    return {file: paths[stored_as[file]] for file in wanted}


def _links_to_files(manifest: Manifest) -> dict[str, str]:
    """A repository holds no links, so a link to one of the model's files is sent as a copy of that."""
    links = manifest.layout.links if manifest.layout else {}
    targets = {link: posixpath.normpath(posixpath.join(posixpath.dirname(link), to)) for link, to in links.items()}
    return {link: target for link, target in targets.items() if target in manifest.files}


def _wanted(model: ChosenModel, names: list[str], leave_out: Sequence[str]) -> list[str]:
    for pattern in leave_out:
        if not any(_matches(name, pattern) for name in names):
            raise SpotfitError(f"--leave-out: {pattern} matches no file.\nThe model has {first_few(names, 20)}.")
    names = [name for name in names if not any(_matches(name, pattern) for pattern in leave_out)]
    if spec_of(model.recipe).has_own_loop:
        names = [name for name in names if not _NO_PART_OF_A_MODEL.fullmatch(name)]
        outside = [name for name in names if not _IN_A_CHECKPOINT.fullmatch(name)]
        names = outside if any(map(WEIGHTS.fullmatch, outside)) else names
        _tell_of_inner_models(names)
    if odd := [name for name in names if not (is_utf8(name) and name.isprintable())]:
        raise SpotfitError(f"The Hub cannot hold a file called {odd[0]!a}.\nPass --leave-out with a glob for it.")
    if not names:
        raise SpotfitError(
            f"{model.run.location}/{model.name} has no file to publish.\n`export` shows all that it has."
        )
    return names


def _tell_of_inner_models(names: list[str]) -> None:
    """A script may leave several models, such as a second training's, or a merged one beside its adapter."""
    configs = (posixpath.split(name) for name in names)
    folders = {folder for folder, file in configs if file in ("config.json", "adapter_config.json")}
    if "" in folders and (inner := sorted(folders - {""})):
        log.warning("The card loads the model at the top of the folder, and not the one in %s.", first_few(inner))


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern.rstrip('/')}/*")


def _shortened(left: list[str], kept: list[str]) -> list[str]:
    """The names, with one for each folder that is left out whole."""
    used = {name.partition("/")[0] for name in kept}
    parts = (name.partition("/") for name in left)
    return list(dict.fromkeys(top + slash + (rest if top in used else "") for top, slash, rest in parts))


def _fetched(run: RunFolder, name: str, manifest: Manifest, files: set[str], folder: Path) -> Files:
    if run.path:
        _, folder = run.fetch(name, folder, leave_out=manifest.files.keys() - files)
    else:  # `fetch` would also lay out the files that are left out
        for file in sorted(files):
            if not run.obtain(run.key(name, file, manifest), manifest.files[file], folder / file):
                raise run.damage(name, [file])
    return {file: under_utf8_name(folder, scratch_folder()) / file for file in files}
