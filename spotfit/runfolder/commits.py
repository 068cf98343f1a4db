"""Folders that count only once their manifest is stored: checkpoints, snapshots and the model."""

import json
import re
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any

from spotfit.errors import SpotfitError
from spotfit.runfolder.manifests import MANIFEST, Entry, Manifest
from spotfit.runfolder.records import FORMAT
from spotfit.storage.store import Folder, open_store


class Damaged(SpotfitError):
    """Committed files do not match their manifest."""


class Commits:
    """The committed folders under one location, in a local folder or a bucket."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.store = open_store(location)
        self.path = self.store.root if isinstance(self.store, Folder) else None
        """The folder on this machine, or None if the run is stored elsewhere."""

    def _check_format(self, found: int) -> None:
        if found > FORMAT:
            raise SpotfitError(f"{self.location} has format {found}, from a newer Spotfit.\nUpgrade Spotfit.")

    def committed(self, group: str) -> list[str]:
        """The folders under `checkpoints` or `snapshots` that have a manifest."""
        manifests = (re.fullmatch(rf"([^/]+)/{MANIFEST}", name) for name in self.store.names(group))
        return [f"{group}/{match[1]}" for match in manifests if match]

    def read_manifest(self, name: str) -> Manifest | None:
        """The manifest of a checkpoint, a snapshot or the model. None if it is missing or damaged."""
        try:
            settings = json.loads(self.store.read(f"{name}/{MANIFEST}") or b"")
            self._check_format(settings["format"])
            return Manifest.model_validate(settings) if settings["digest"] else None
        except (ValueError, KeyError, TypeError):
            return None

    def commit(
        self,
        name: str,
        files: dict[str, Path],
        step: int,
        details: dict[str, Any],
        guard: Callable[[], None],
        uploaded: dict[str, Entry] | None = None,
    ) -> None:
        """Uploads the files, then their manifest. `guard` runs before each write, and may raise to stop it.

        The files must never change again. Those given as symbolic links belong to someone else, and are copied.
        `uploaded` are files that other processes have already put there.
        """
        entries = {file: Entry.of(path) for file, path in files.items()} | (uploaded or {})
        manifest = Manifest(step=step, files=entries, details=details)
        guard()
        earlier = self.read_manifest(name)
        if earlier and earlier.digest == manifest.digest:
            return
        if earlier:
            for file in (MANIFEST, *earlier.files.keys() - entries.keys()):
                self.store.remove(f"{name}/{file}")
        for file, path in files.items():
            if not earlier or earlier.files.get(file) != manifest.files[file]:
                self.store.upload(path, f"{name}/{file}", may_link=not path.is_symlink())
                guard()
        # The manifest goes last: object stores have no rename, so its presence is the commit.
        self.store.write(f"{name}/{MANIFEST}", manifest.model_dump_json(indent=1).encode())

    def fetch(
        self, name: str, into: Path, *, copy: bool = False, leave_out: Container[str] = ()
    ) -> tuple[Manifest, Path]:
        """Checks committed files and says where they are. A local run's are read in place, unless `copy` is set."""
        if not (manifest := self.read_manifest(name)):
            raise Damaged(f"{self.location}/{name} is damaged: its {MANIFEST} cannot be read.")
        folder = self.path / name if self.path and not copy else into
        for file, wanted in manifest.files.items():
            if file in leave_out:
                continue
            if not self._obtain(f"{name}/{file}", wanted, folder / file, may_download=folder == into):
                raise Damaged(f"{self.location}/{name} is damaged: {file} is missing or fails its checksum.")
        return manifest, folder

    def _obtain(self, name: str, wanted: Entry, path: Path, may_download: bool) -> bool:
        """Whether `path` holds the file that the manifest describes, once it has been downloaded if need be."""
        try:
            if wanted.describes(path):
                return True
            if may_download:
                for _ in range(2):  # the first fault may be the network's
                    self.store.download(name, path)
                    if wanted.describes(path):
                        return True
        except FileNotFoundError:
            pass
        return False
