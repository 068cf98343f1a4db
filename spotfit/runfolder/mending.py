"""Checks a finished run, and mends it from the spare copies that it holds. That needs no GPU and no data."""

import os
from collections.abc import Iterator
from pathlib import Path

from spotfit.console import log
from spotfit.errors import first_few
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.manifests import Entry, Manifest
from spotfit.runfolder.records import LOGS
from spotfit.runfolder.soundness import expected_checkpoints, noting_damage, recorded_status
from spotfit.storage.temporary import temporary_folder


def mend_model(run: RunFolder, model: Manifest, scratch: Path) -> list[str]:
    """Reads the whole model, and returns the files that it has restored. Raises `Damaged` if one has no spare."""
    with temporary_folder(scratch) as folder, noting_damage(run, "model"):
        copy = folder / "file"
        if run.path:
            damaged = run.damaged_here("model", model)
        else:
            keys = {file: run.key("model", file, model) for file in model.files}
            damaged = [file for file, key in keys.items() if not run.obtain(key, model.files[file], copy)]
        for file in damaged:
            entry = model.files[file]
            if not any(run.obtain(key, entry, copy) for key in _spares(run, entry)):
                raise run.damage("model", [file])
            run.store.upload(copy, run.key("model", file, model))
    if run.path and model.layout:
        lost = [name for name in model.names if not os.path.lexists(run.path / "model" / name)]
        if damaged := damaged + lost:
            model.layout.apply(run.path / "model")
    if damaged:
        log.warning("%s/model was damaged. Restored from the run's other copies: %s.", run.location, first_few(damaged))
    run.clear_damage("model")
    return damaged


def _spares(run: RunFolder, wanted: Entry) -> Iterator[str]:
    """Where else the run has stored the same content: in its last snapshot, or a script's last checkpoint."""
    for name in (*reversed(run.committed("snapshots")), *reversed(run.committed("checkpoints")), "base"):
        if manifest := run.read_manifest(name):
            yield from (run.key(name, file, manifest) for file, entry in manifest.files.items() if entry == wanted)


def mend_records(run: RunFolder) -> None:
    """Writes a finished run's status and logs again, where they are damaged."""
    status = recorded_status(run)
    if status != run.read_status():
        log.warning("%s/status.json was missing or damaged, and is written again.", run.location)
        run.write_status(status)
    for checkpoint in expected_checkpoints(run)[:1]:
        if (manifest := run.read_manifest(checkpoint.name)) and manifest.step == status.step:
            for name in manifest.files.keys() & LOGS:
                _mend_log(run, name, checkpoint.name, manifest.files[name])


def _mend_log(run: RunFolder, name: str, checkpoint: str, wanted: Entry) -> None:
    if Entry.of_content((run.store.read(name) or b"")[: wanted.size]) == wanted:
        return
    if Entry.of_content(saved := run.store.read(f"{checkpoint}/{name}") or b"") == wanted:
        log.warning("%s/%s was missing or damaged, and is restored from a checkpoint.", run.location, name)
        run.store.write(name, saved)
