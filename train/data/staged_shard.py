"""A shard that is ready on this machine, and the reading of its samples' bytes."""

import contextlib
import os
import weakref
from pathlib import Path
from typing import IO, Any

import numpy as np

from spotfit.errors import BadSample, TransientError
from spotfit.inputs.shards import Shard
from spotfit.recipe.schema import Source
from spotfit.storage.files import File
from spotfit.storage.transfers import changed_under_run, read_range
from train.data.index import SPILL, read_index
from train.data.lots import is_below
from train.data.shared_indexes import Traffic

CHANGED = "picture has changed since the run started: put the old one back before a resume"


class StagedShard:
    """A shard with its index, ready to be read. It stays on the disk for as long as anything refers to it."""

    def __init__(
        self,
        shard: Shard,
        source: Source,
        content: Path | File,
        spill: Path | File,
        index: Path,
        lock: IO[bytes] | None,
        traffic: Traffic,
    ) -> None:
        """`content` or `spill` may be a `File` on another machine or disk, which is then read by range."""
        self.shard = shard
        self.weight = source.weight
        self.content = content
        self.spill = spill
        self.traffic = traffic
        self.rows, self.notes = read_index(index)
        is_sound = self.rows["reason"].is_null().to_numpy()
        is_held = self.rows["held_out"].to_numpy() if "held_out" in self.rows.column_names else np.False_
        self.usable = np.flatnonzero(is_sound & ~is_held)
        """The numbers of the rows to train on."""
        self.held_out = np.flatnonzero(is_sound & is_held)
        """Those of the rows that `data.holdout` keeps for validation."""
        if lock:
            weakref.finalize(self, lock.close)

    def hold_out_below(self, limit: int) -> None:
        """Moves the usable rows whose lots are below the limit to `held_out`."""
        is_held = is_below(self.rows, limit)[self.usable]
        self.usable, self.held_out = self.usable[~is_held], self.usable[is_held]

    @property
    def sizes(self) -> np.ndarray:
        """Each row's size in bytes."""
        return self.rows["size"].fill_null(0).to_numpy()

    def row(self, number: int) -> dict[str, Any]:
        return self.rows.slice(number, 1).to_pylist()[0]

    def read(self, row: dict[str, Any]) -> bytes:
        """The bytes of the sample that a row of the index describes."""
        container = row["container"]
        place = self.spill if container == SPILL else self.content
        if isinstance(place, File):
            self.traffic.total += row["size"]
            if not place.is_local:
                return read_range(place, row["offset"], row["size"])
        if container not in (None, SPILL):
            return self._read_from_folder(os.fsdecode(container.encode("latin-1")), row["size"])
        path = Path(place.url) if isinstance(place, File) else place
        is_original = path == Path(self.shard.file.url)
        with contextlib.suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
            content = os.pread(file.fileno(), row["size"], row["offset"])
            has_changed = is_original and str(os.fstat(file.fileno()).st_mtime_ns) != self.shard.file.stamp
            if len(content) == row["size"] and not has_changed:
                return content
        if is_original:
            raise changed_under_run(self.shard.name)
        raise TransientError(f"{path}, a copy of {self.shard.name}, was cut or removed in use.\nRun this again.")

    def _read_from_folder(self, name: str, size: int) -> bytes:
        """A picture that is a file of its own. One that has changed is skipped, since its index no longer fits it."""
        folder = Path(self.shard.file.url)
        try:
            with (folder / name).open("rb") as file:
                content = file.read(size + 1)
        except OSError as error:
            if not folder.exists():
                raise changed_under_run(self.shard.name) from None
            raise BadSample(f"picture cannot be read: {error.strerror}") from None
        if len(content) != size:
            raise BadSample(CHANGED)
        return content
