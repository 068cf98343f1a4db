"""Tables in Parquet and Arrow, as pandas, pyarrow and `datasets` write them."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from train.data.formats.table_file import TableFile
from train.data.formats.table_format import ReadOptions, Row, Table

PARQUET_MAGIC = b"PAR1"
ARROW_FILE_MAGIC = b"ARROW1\0\0"  # Feather is this too
ARROW_STREAM_MAGIC = b"\xff\xff\xff\xff"  # what `save_to_disk` writes
ROWS_AT_ONCE = 16  # a long text that is stored once may fill every row


def is_columnar(first_bytes: bytes) -> bool:
    """Whether a file that starts with these eight or more bytes is Parquet or Arrow."""
    return first_bytes.startswith((PARQUET_MAGIC, ARROW_FILE_MAGIC, ARROW_STREAM_MAGIC))


class ColumnarFile:
    """A Parquet or Arrow file that is read as it goes. A damaged one raises one of `compression.STREAM_ERRORS`."""

    def __init__(self, path: Path) -> None:
        self._file = pa.OSFile(os.fsencode(path))  # as text, pyarrow refuses a path that is not UTF-8
        self._magic = self._file.read(len(ARROW_FILE_MAGIC))
        self._is_parquet = self._magic.startswith(PARQUET_MAGIC)
        reader = self._open()
        self.schema: pa.Schema = reader.schema_arrow if self._is_parquet else reader.schema

    @property
    def class_names(self) -> dict[str, dict[int, str]]:
        """For each column of classes, their names by number. `datasets` keeps those in the file's metadata."""
        metadata = self.schema.metadata or {}
        features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features", {})
        inner = {column: each.get("feature", each) for column, each in features.items() if isinstance(each, dict)}
        return {
            column: dict(enumerate(each["names"]))
            for column, each in inner.items()
            if isinstance(each, dict) and each.get("_type") == "ClassLabel"
        }

    def batches(
        self, rows_at_once: int = ROWS_AT_ONCE, columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """The rows from the start, with these columns or all."""
        reader = self._open()
        if self._is_parquet:
            yield from reader.iter_batches(rows_at_once, columns=columns, use_threads=False)
            return
        is_stream = self._magic != ARROW_FILE_MAGIC
        for stored in reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)):
            batch = stored if columns is None else stored.select(columns)
            batch.validate(full=True)  # Arrow has no checksums, and a damaged offset would crash the process
            for start in range(0, batch.num_rows, rows_at_once):
                yield batch.slice(start, rows_at_once)

    def _open(self) -> Any:
        self._file.seek(0)
        if self._is_parquet:
            import pyarrow.parquet as pq

            # By default pyarrow would hold a whole row group in memory.
            return pq.ParquetFile(self._file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
        return pa.ipc.open_file(self._file) if self._magic == ARROW_FILE_MAGIC else pa.ipc.open_stream(self._file)


class Columnar(Table):
    """Typed columns, of which only the wanted ones are read."""

    unit = "row"
    header: list[str]

    def __init__(self, file: TableFile, options: ReadOptions) -> None:
        super().__init__(file, options)
        with file.naming_damage():
            self.stored = ColumnarFile(file.path)
            self.header = self.stored.schema.names

    @classmethod
    def recognises(cls, file: TableFile, options: ReadOptions) -> bool:
        return is_columnar(file.first_bytes)

    def __iter__(self) -> Iterator[Row]:
        wanted = list(filter(self.options.wants_column, self.header))
        class_names = {} if self.options.numbers_as_stored else self.stored.class_names
        with self.file.naming_damage():
            batches = self.stored.batches(columns=None if wanted == self.header else wanted)
            for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                for column, names in class_names.items():
                    value = row.get(column)
                    row[column] = [names.get(each) for each in value] if isinstance(value, list) else names.get(value)
                yield number, row, None
