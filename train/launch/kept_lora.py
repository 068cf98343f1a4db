"""A run keeps its own copy of `train.lora.init`, so that every start has the same one, wherever the original goes."""

import contextlib
import os
from pathlib import Path

from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.manifests import Entry
from spotfit.runfolder.records import INIT
from spotfit.specs.families.initial_lora import KEY, checked_init
from spotfit.specs.lora_lookup import LoraFiles, fetch_lora
from spotfit.specs.model_sources import ModelSource


def lora_to_keep(location: str | None, model: ModelSource, run: RunFolder, is_resumed: bool) -> LoraFiles | None:
    """The checked LoRA, if the run needs a copy of it: at its first start, or after damage to that copy."""
    if not location:
        return None
    kept = run.read_manifest(INIT) if is_resumed else None
    if kept and not run.quick_fault(INIT):
        with contextlib.suppress(SpotfitError):
            if os.path.isabs(location) and _entries(fetch_lora(location)) != kept.files:
                log.warning("%s: %s has changed. The run goes on from what it was at the first start.", KEY, location)
        return None
    files, warnings = checked_init(location, model)
    if kept and _entries(files) != kept.files:
        raise SpotfitError(
            f"{KEY}: {location} has changed since {run.location} started from it, and the run's own copy is damaged.\n"
            "Put it back to resume, or choose another `name`."
        )
    for warning in warnings:
        log.warning("%s", warning)
    return files


def _entries(files: LoraFiles) -> dict[str, Entry]:
    return {name: Entry.of(path) for name, path in files.by_usual_name.items()}


def keep_lora(files: LoraFiles, run: RunFolder, work: Path) -> None:
    links = {name: work / name for name in files.by_usual_name}
    for name, link in links.items():
        link.symlink_to(files.by_usual_name[name])  # a commit copies what a link leads to, and leaves it as it is
    run.commit(INIT, links, 0, {}, lambda: None)
