"""One run's folder, in a local folder or a bucket."""

import json
import re
import uuid
from collections.abc import Callable, Container
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from spotfit.errors import SpotfitError
from spotfit.recipe.changes import altering_changes, public_settings
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.moved_paths import followed_to
from spotfit.runfolder.records import FORMAT, MANIFEST, Entry, Frozen, Manifest, Status
from spotfit.storage.store import Folder, open_store

LOCK = ".lock"
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_Dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


class Damaged(SpotfitError):
    """Committed files do not match their manifest."""


class Superseded(SpotfitError):
    """A later start has taken the run over."""


class RunFolder:
    """A run's recipe, status, checkpoints and results, at `OUTPUT/NAME`. docs/run-folder.md lists its files."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.store = open_store(location)
        self.path = self.store.root if isinstance(self.store, Folder) else None
        """The folder on this machine, or None if the run is stored elsewhere."""

    def read_recipe(self) -> tuple[Recipe, Frozen] | None:
        """The stored recipe, with what the first start fixed. None if there is no run here."""
        if (content := self.store.read("recipe.yaml")) is None:
            return None
        try:
            settings = yaml.load(content, _Loader)
            self._check_format(settings.pop("format"))
            frozen = Frozen.model_validate(settings.pop("frozen"))
            return Recipe.model_validate(settings), frozen
        except (yaml.YAMLError, ValidationError, KeyError, AttributeError, TypeError):
            raise SpotfitError(
                f"{self.location}/recipe.yaml is damaged, or no run wrote it.\nRestore it, or choose another `name`."
            ) from None

    def write_recipe(self, recipe: Recipe, frozen: Frozen) -> None:
        settings = {"format": FORMAT, **public_settings(recipe), "frozen": frozen.model_dump()}
        self.store.write("recipe.yaml", yaml.dump(settings, Dumper=_Dumper, sort_keys=False, encoding="utf-8"))

    def _check_format(self, found: int) -> None:
        if found > FORMAT:
            raise SpotfitError(f"{self.location} has format {found}, from a newer Spotfit.\nUpgrade Spotfit.")

    def continued_by(self, recipe: Recipe) -> tuple[Recipe, Frozen] | None:
        """The stored run that this recipe continues, or None for a fresh start. Refuses to overwrite anything."""
        stored = self.read_recipe()
        if stored is None:
            if any(name not in (LOCK, ".DS_Store") for name in self.store.names()):
                raise SpotfitError(f"{self.location} holds files that are not a run's.\nChoose another `name`.")
            return None
        status = self.read_status()
        has_work = (status and status.step > 0) or self.committed("checkpoints") or self.read_manifest("model")
        if not has_work and (status is None or status.state != "running"):
            return None  # a start that never trained a step binds nothing
        stored = followed_to(recipe, *stored)
        if changes := altering_changes(stored[0], recipe):
            listed = "".join(f"\n  {change}" for change in changes)
            raise SpotfitError(
                f"{self.location} already holds a run with other settings:{listed}\n"
                "Put them back to resume it, or choose another `name` for a new run."
            )
        return stored

    def read_status(self) -> Status | None:
        """The run's last status, or None if that is missing or damaged."""
        try:
            return Status.model_validate_json(self.store.read("status.json") or b"")
        except ValidationError:
            return None

    def write_status(self, status: Status) -> None:
        """Stores the status, with the present time as its heartbeat."""
        status.heartbeat = datetime.now(UTC).isoformat(timespec="seconds")
        self.store.write("status.json", status.model_dump_json(indent=2).encode())

    def claim_attempt(self) -> int:
        """Takes the next attempt's number. Earlier attempts that still run will see it and stop."""
        attempt = max((int(name) for name in self.store.names("attempts") if name.isdigit()), default=0) + 1
        claim = json.dumps({"id": uuid.uuid4().hex, "started": datetime.now(UTC).isoformat()}).encode()
        while not self.store.create(f"attempts/{attempt:06}", claim):
            attempt += 1
        return attempt

    def check_latest(self, attempt: int) -> None:
        """Raises `Superseded` if a later attempt than this one has claimed the run."""
        if self.store.read(f"attempts/{attempt + 1:06}") is not None:
            raise Superseded(f"{self.location} has been taken over by a later start, so this one stops.")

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
