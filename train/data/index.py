"""A shard's index: a table with a row for each sample, which says where the sample lies or why it is skipped."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from spotfit.errors import BadSample
from spotfit.inputs.remarks import Remarks
from spotfit.inputs.shards import Shard
from spotfit.recipe.schema import Source
from spotfit.storage.files import File
from train.data.disk_room import CountedFile
from train.data.formats.archives import Fault, decompress_tar

RECORDS_AT_ONCE = 20_000
SPILL = "\0spill"
"""The container of a sample that cannot be read in place, and is written out to a file beside the index."""
COLUMNS = {
    "key": pa.string(),
    "container": pa.string(),  # null for the shard itself, SPILL, or a path in the shard's folder
    "offset": pa.int64(),
    "size": pa.int64(),
    "repeats": pa.int16(),
    "table_row": pa.int64(),  # its row in data.metadata
    "reason": pa.string(),  # why it is skipped; null if it is not
    "filtered": pa.bool_(),  # whether the recipe asked for that
}
"""Those of every index. A kind of data adds its own, and may mark rows in a column `held_out` or give them lots."""


class FilteredOut(BadSample):
    """The recipe leaves this sample out on purpose."""


@dataclass
class Notes:
    """What indexing found out about a shard as a whole."""

    warnings: list[str] = field(default_factory=list)
    """Sentences on damage to this very shard."""
    remarks: Remarks = field(default_factory=Remarks)
    """All else that was recognised, guessed or left out. It is added up over a source before it is told."""
    fields: list[str] = field(default_factory=list)
    """The names of the fields that its samples have."""
    labels: dict[str, int] = field(default_factory=dict)
    is_multi_label: bool = False


class Indexer(ABC):
    """Makes the indexes of one kind of data."""

    settings: tuple[object, ...]
    """All that decides an index, beside the shard. An index is made again when they change."""
    slowness = 1
    """A window holds this many times less data than usual, so that the first step need not wait long for its index."""

    @property
    def portable_settings(self) -> object:
        """The same, without what differs between machines, such as a file's time of change."""
        return self.settings

    def must_unpack(self, file: File, fetched: Path) -> bool:
        """Whether the file has to become a plain tar before it is indexed."""
        return False

    def unpack(self, shard: Shard, source: Source, fetched: Path, tar: CountedFile, remarks: Remarks) -> Fault | None:
        """Writes such a file to `tar`. The remarks join those of its index."""
        return decompress_tar(fetched, tar, shard.name)

    @abstractmethod
    def index(self, shard: Shard, source: Source, content: Path, spill: CountedFile) -> tuple[pa.Table, Notes]:
        """The index of the shard at `content`. It has `COLUMNS`."""

    def check_together(self, indexes: Iterable[tuple[pa.Table, Notes]]) -> None:
        """Refuses settings that suit none of these shards."""
        return

    def conclude(self, remarks: Remarks) -> None:
        """Adds to the remarks on one source what only their sum shows."""
        return

    def idle_settings(self, remarks: Remarks) -> list[str]:
        """A sentence for each setting that changes nothing in the data, given the remarks on all of its sources."""
        return []

    def fix_for(self, reason: str) -> str | None:
        """What a user can do about samples that are skipped for this reason."""
        return None

    def unused_rows_note(self, matched_rows: int) -> str | None:
        """A sentence on the rows of data.metadata that no sample of a whole epoch matched."""
        return None


def write_index(rows: pa.Table, notes: Notes, path: Path) -> None:
    """Saves an index as an Arrow file, with the notes in its metadata."""
    rows = rows.replace_schema_metadata({"notes": json.dumps(vars(notes) | {"remarks": notes.remarks.to_json()})})
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, rows.schema) as writer:
        writer.write_table(rows)


def read_index(path: Path) -> tuple[pa.Table, Notes]:
    """The index, memory-mapped so that the processes of a machine share one copy."""
    with pa.memory_map(str(path)) as file:
        rows = pa.ipc.open_file(file).read_all()
    stored = json.loads(rows.schema.metadata[b"notes"])
    return rows, Notes(**stored | {"remarks": Remarks.from_json(stored["remarks"])})
