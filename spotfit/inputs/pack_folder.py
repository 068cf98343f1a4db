"""The folder that `pack` fills. Its shards appear only once all are whole, so that no run trains on half a pack."""

import contextlib
import filecmp
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from spotfit.errors import SpotfitError
from spotfit.storage.locks import take_lock
from spotfit.storage.temporary import unwinding_on_signals

STAGING = ".spotfit-packing"


class PackFolder:
    """A folder of shards, with a hidden one inside where they are written."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.staging = out / STAGING
        self.moving = self.staging / "moving"
        """It exists while the shards are moved into place, and lists the tables that go with them."""
        self.tables: list[str] = []

    def staged(self, number: int) -> Path:
        """Where to write a shard. The name is no shard's, so a copy of the folder in a bucket is safe too."""
        return self.staging / f"{number:06}.partial"

    def stage_table(self, table: Path, name: str) -> None:
        """Copies a table that is to lie beside the shards, at the path `name`."""
        if not (there := self.out / name).exists():
            shutil.copyfile(table, self.staging / f"{len(self.tables)}.table")
            self.tables.append(name)
        elif not filecmp.cmp(table, there, shallow=False):
            raise SpotfitError(
                f"--out: {there} is not the table of these pictures.\nRemove it, or name another folder."
            )

    def _waiting(self) -> list[int]:
        return sorted(int(path.stem) for path in self.staging.glob("*.partial"))

    def _shard(self, number: int) -> Path:
        return self.out / f"{number:06}.tar"

    def publish(self) -> list[Path]:
        """Moves the shards into place, in order. The tables go first, so that no shard is ever read without them."""
        listed = self.staging / "list.table"
        listed.write_text(json.dumps(self.tables))
        listed.replace(self.moving)
        for number, name in enumerate(self.tables):
            (self.out / name).parent.mkdir(parents=True, exist_ok=True)
            (self.staging / f"{number}.table").replace(self.out / name)
        return [self.staged(number).replace(self._shard(number)) for number in self._waiting()]

    def is_half_published(self) -> bool:
        return self.moving.exists() and bool(self._waiting())

    def clear(self) -> None:
        """Removes the files of a pack that did not end, with any that it had already moved."""
        if self.is_half_published():
            for number in range(self._waiting()[0]):
                self._shard(number).unlink(missing_ok=True)
            for name in json.loads(self.moving.read_text() or "[]"):
                self._remove_table(name)
        self.moving.unlink(missing_ok=True)
        for table in self.staging.glob("*.table"):
            table.unlink()
        for number in self._waiting():
            self.staged(number).unlink()

    def _remove_table(self, name: str) -> None:
        (self.out / name).unlink(missing_ok=True)
        for folder in Path(name).parents[:-1]:
            with contextlib.suppress(OSError):  # it is not empty
                (self.out / folder).rmdir()


@contextlib.contextmanager
def packing_into(out: Path) -> Iterator[PackFolder]:
    """Yields `out` for one pack at a time, cleared of a killed one. Unless the block publishes, it leaves nothing."""
    folder = PackFolder(out)
    new_folders = [each for each in (out, *out.parents) if not each.exists()]
    with unwinding_on_signals():
        if not (lock := take_lock(folder.staging / "lock", wait=False)):
            raise SpotfitError(f"--out: another `pack` is writing to {out}.\nWait for it, or name another folder.")
        try:
            folder.clear()
            if any(out.glob("*.tar")):
                raise SpotfitError(f"--out: {out} already holds shards.\nName another folder, or remove them first.")
            yield folder
        finally:
            with lock:
                folder.clear()
                (folder.staging / "lock").unlink(missing_ok=True)
            for each in (folder.staging, *new_folders):
                with contextlib.suppress(OSError):  # it is not empty
                    each.rmdir()


def refuse_half_a_pack(out: Path, key: str) -> None:
    """Refuses a folder whose `pack` was killed while it moved the shards in. `key` is the recipe's, for the message."""
    if PackFolder(out).is_half_published():
        raise SpotfitError(f"{key}: {out} holds only some of its shards, as `pack` did not end.\nRun `pack` again.")
