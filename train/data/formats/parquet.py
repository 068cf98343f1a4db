"""Tables in Parquet, as pandas, pyarrow and `datasets` write them."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from train.data.formats.table_file import TableFile
from train.data.formats.table_format import ReadOptions, Row, Table

PARQUET_MAGIC = b"PAR1"
ROWS_AT_ONCE = 16  # a long text that is stored once may fill every row


def open_parquet(path: Path) -> Any:
    """A `ParquetFile` that reads as it goes. By default pyarrow would hold a whole row group in memory."""
    import pyarrow.parquet as pq

    file = pa.OSFile(os.fsencode(path))  # as text, pyarrow refuses a path that is not UTF-8
    return pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)


class Parquet(Table):
    """Typed columns, of which only the wanted ones are read."""

    unit = "row"
    header: list[str]

    def __init__(self, file: TableFile, options: ReadOptions) -> None:
        super().__init__(file, options)
        with file.naming_damage():
            self.parquet = open_parquet(file.path)
            self.header = self.parquet.schema_arrow.names

    @classmethod
    def recognises(cls, file: TableFile, options: ReadOptions) -> bool:
        return file.first_bytes.startswith(PARQUET_MAGIC)

    def __iter__(self) -> Iterator[Row]:
        wanted = list(filter(self.options.wants_column, self.header))
        class_names = {} if self.options.numbers_as_stored else _class_names(self.parquet.schema_arrow.metadata or {})
        with self.file.naming_damage():
            columns = None if wanted == self.header else wanted
            batches = self.parquet.iter_batches(ROWS_AT_ONCE, columns=columns, use_threads=False)
            for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                for column, names in class_names.items():
                    value = row.get(column)
                    row[column] = [names.get(each) for each in value] if isinstance(value, list) else names.get(value)
                yield number, row, None


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, dict[int, str]]:
    """For each column of classes, their names by number. `datasets` keeps those in the file's metadata."""
    features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    inner = {column: each.get("feature", each) for column, each in features.items() if isinstance(each, dict)}
    return {
        column: dict(enumerate(each["names"]))
        for column, each in inner.items()
        if isinstance(each, dict) and each.get("_type") == "ClassLabel"
    }
