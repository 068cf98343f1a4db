"""Folders that count only once their manifest is stored: checkpoints, snapshots and the model."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any

import xxhash

from spotfit.errors import SpotfitError, first_few
from spotfit.runfolder.layouts import Layout, unlinked
from spotfit.runfolder.manifests import MANIFEST, Entry, Manifest
from spotfit.runfolder.records import FORMAT
from spotfit.storage.store import Bucket, Folder, SshFolder, open_store, replacing

# In place of a manifest beside its folder. While that file exists, the manifest.json inside is never taken for ours.
_WITHDRAWN = b'{"committed": false}'
# What some object store, or its library, refuses or alters in a name.
_UNFIT_FOR_BUCKETS = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\uffff\\?#]|[.\s](/|$)|(^|/)\s")
_LONGEST_KEY_BYTES = 250
_MOST_BYTES_IN_A_QUICK_CHECK = 10**9


class Damaged(SpotfitError):
    """Committed files do not match their manifest."""


class Commits:
    """The committed folders under one location, in a local folder or a bucket."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.store = open_store(location, private=False)
        self.path = self.store.root if isinstance(self.store, Folder) else None
        """The folder on this machine, or None if the run is stored elsewhere."""

    def _check_format(self, name: str, found: int) -> None:
        if found > FORMAT:
            raise SpotfitError(
                f"{self.location}/{name} has format {found}, from a newer Spotfit.\n"
                "Upgrade Spotfit. If none wrote it, it is damaged: restore it."
            )

    def committed(self, group: str) -> list[str]:
        """The folders under `checkpoints` or `snapshots` that have a manifest."""
        manifests = (re.fullmatch(rf"([^/]+)/{MANIFEST}", name) for name in self.store.names(group))
        return [f"{group}/{match[1]}" for match in manifests if match]

    def has_manifest(self, name: str) -> bool:
        """Whether the folder was committed, even if its manifest has been damaged since."""
        return self._stored_manifest(name) is not None

    def _stored_manifest(self, name: str) -> bytes | None:
        if (content := self.store.read(beside(name))) is not None:
            return None if content == _WITHDRAWN else content
        try:
            return self.store.read(f"{name}/{MANIFEST}")
        except IsADirectoryError:
            return None

    def read_manifest(self, name: str) -> Manifest | None:
        """The manifest of a checkpoint, a snapshot or the model. None if it is missing or damaged."""
        try:
            settings = json.loads(self._stored_manifest(name) or b"")
            if not settings["digest"]:
                return None
            self._check_format(name, settings["format"])
            return Manifest.model_validate(settings)
        except (ValueError, KeyError, TypeError, RecursionError):
            return None

    def write_manifest(self, name: str, manifest: Manifest) -> None:
        """Commits a folder whose files are stored. The manifest goes beside one that has a manifest.json of its own."""
        if _has_own_manifest(manifest):
            self.store.write(beside(name), manifest.encoded())
            return
        self.store.write(f"{name}/{MANIFEST}", manifest.encoded())
        if self.store.read(beside(name)) is not None:
            self.store.remove(beside(name))

    def remove_manifest(self, name: str, before: Manifest | None = None) -> None:
        """Makes the folder count no longer, wherever its manifest is. `before` lists what is to be stored next."""
        if self.store.read(beside(name)) is not None:
            self.store.write(beside(name), _WITHDRAWN)
            return
        self.store.remove(f"{name}/{MANIFEST}")
        if before and _has_own_manifest(before):
            self.store.write(beside(name), _WITHDRAWN)

    def commit(
        self,
        name: str,
        files: dict[str, Path],
        step: int,
        details: dict[str, Any],
        guard: Callable[[], None],
        uploaded: dict[str, Entry] | None = None,
        layout: Layout | None = None,
    ) -> None:
        """Uploads the files, then their manifest. `guard` runs before each write, and may raise to stop it.

        The files must never change again. Those given as symbolic links belong to someone else, and are copied.
        `uploaded` are files that other processes have already put there.
        With a `layout`, the folder is stored anew, and holds nothing else.
        """
        entries = {file: Entry.of(path) for file, path in files.items()} | (uploaded or {})
        manifest = Manifest(step=step, files=entries, details=details, layout=layout)
        guard()
        earlier = self.read_manifest(name)
        kept = self._still_stored(name, earlier, manifest) if earlier else set()
        if earlier and earlier.digest == manifest.digest and kept == entries.keys():
            return
        if earlier or layout:
            self.remove_manifest(name, before=manifest)
        if layout:  # what was a file or a link may now be a folder
            self.store.remove(name)
            earlier, kept = None, set()
        if earlier:
            for file in earlier.files.keys() - entries.keys():
                self.store.remove(f"{name}/{file}")
        for file, path in files.items():
            if file not in kept:
                # Two commits never share a file's bytes, so that each is a spare for the other.
                may_link = not path.is_symlink() and path.stat().st_nlink == 1
                self.store.upload(path, self.key(name, file, manifest), may_link=may_link)
                guard()
        if layout and self.path:
            layout.apply(self.path / name)
        elif layout and isinstance(self.store, SshFolder):
            layout.apply_over_ssh(self.store.host, name)
        # The manifest goes last: object stores have no rename, so its presence is the commit.
        self.write_manifest(name, manifest)
        self.clear_damage(name)

    def _still_stored(self, name: str, earlier: Manifest, manifest: Manifest) -> set[str]:
        """The files that an earlier commit has stored as the new one wants them, and that have stayed so."""
        same = {file: entry for file, entry in manifest.files.items() if earlier.files.get(file) == entry}
        if self.path:
            return {file for file, entry in same.items() if entry.describes(self.path / name / file)}
        return set() if self._noted_damage(name) else same.keys() - self._of_wrong_size(name, earlier)

    def quick_fault(self, name: str) -> str | None:
        """What is wrong with a committed folder, as far as a moment's check with no download shows."""
        if not (manifest := self.read_manifest(name)):
            return str(self.without_manifest(name))
        wrong = self._of_wrong_size(name, manifest)
        if self.path and sum(entry.size for entry in manifest.files.values()) <= _MOST_BYTES_IN_A_QUICK_CHECK:
            wrong = wrong or self.damaged_here(name, manifest)
        return str(self.damage(name, wrong)) if wrong else self._noted_damage(name)

    def _of_wrong_size(self, name: str, manifest: Manifest) -> list[str]:
        sizes = {f"{name}/{file}": size for file, size in self.store.sizes(name).items()}
        return [
            file for file, entry in manifest.files.items() if sizes.get(self.key(name, file, manifest)) != entry.size
        ]

    def damaged_here(self, name: str, manifest: Manifest) -> list[str]:
        """Of a local folder: the files that fail their checksums."""
        assert self.path
        return [file for file, entry in manifest.files.items() if not entry.describes(self.path / name / file)]

    def note_damage(self, name: str, damage: Damaged) -> None:
        """Keeps what only reading the files has shown, so that quick checks know it until the next commit."""
        note = f"{damage} If it has been restored since, remove {damage_note(name)}."
        with contextlib.suppress(SpotfitError, OSError):  # the reader may have no right to write
            self.store.write(damage_note(name), note.encode(errors="replace"))

    def clear_damage(self, name: str) -> None:
        if self._noted_damage(name):
            self.store.remove(damage_note(name))

    def _noted_damage(self, name: str) -> str | None:
        content = self.store.read(damage_note(name))
        return content.decode(errors="replace") if content else None

    def damage(self, name: str, files: list[str]) -> Damaged:
        verb = "is missing or fails its checksum" if len(files) == 1 else "are missing or fail their checksums"
        return Damaged(f"{self.location}/{name} is damaged: {first_few(files, 3)} {verb}.")

    def without_manifest(self, name: str) -> Damaged:
        if not self.store.names(name):
            return Damaged(f"{self.location}/{name} is missing.")
        return Damaged(f"{self.location}/{name} is damaged: its {MANIFEST} is missing or cannot be read.")

    def key(self, name: str, file: str, manifest: Manifest) -> str:
        """Where a file is stored. A script's file gets another name in a bucket, if its own might not survive there."""
        is_unfit = _UNFIT_FOR_BUCKETS.search(file) or len(os.fsencode(file)) > _LONGEST_KEY_BYTES
        if manifest.layout and isinstance(self.store, Bucket) and is_unfit:
            return f"{name}/renamed-{xxhash.xxh3_128_hexdigest(os.fsencode(file))}"
        return f"{name}/{file}"

    def fetch(
        self, name: str, into: Path, *, copy: bool = False, leave_out: Container[str] = ()
    ) -> tuple[Manifest, Path]:
        """Checks committed files and says where they are. A local run's are read in place, unless `copy` is set.

        A copy also gets the manifest's layout.
        """
        if not (manifest := self.read_manifest(name)):
            raise self.without_manifest(name)
        folder = self.path / name if self.path and not copy else into
        for file, wanted in manifest.files.items():
            if file in leave_out:
                continue
            path = unlinked(folder, file) if folder == into else folder / file
            if wanted.describes(path):
                continue
            if not (folder == into and self.obtain(self.key(name, file, manifest), wanted, path)):
                raise self.damage(name, [file])
        if manifest.layout and folder == into:
            manifest.layout.apply(folder)
        return manifest, folder

    def obtain(self, key: str, wanted: Entry, path: Path) -> bool:
        """Downloads a stored file, and says whether it was whole. If not, `path` stays as it was."""
        for _ in range(2):  # the first fault may be the network's
            with contextlib.suppress(FileNotFoundError, Damaged), replacing(path) as partial:
                self.store.download(key, partial)
                if not wanted.describes(partial):
                    raise Damaged(key)
                return True
        return False


def damage_note(name: str) -> str:
    return f"{name}.damaged"


def beside(name: str) -> str:
    """The place of a folder's manifest if the folder has a manifest.json of its own."""
    return f"{name}.{MANIFEST}"


def _has_own_manifest(manifest: Manifest) -> bool:
    return any(name.lower() == MANIFEST for name in manifest.names)  # a Mac's disk ignores case
