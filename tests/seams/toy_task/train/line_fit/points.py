"""A toy kind of data: each line of a file is a point."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from train.data.batch_loader import Sample
from train.data.data_kind import DataKind
from train.data.index import COLUMNS, Indexer, Notes


@dataclass(kw_only=True)
class Point(Sample):
    x: float
    y: float


def read_point(pick):
    x, y = map(float, pick.shard.read(pick.shard.row(pick.row)).split())
    return Point(slot=pick.slot, id=pick.id, weight=pick.shard.weight, x=x, y=y)


class PointIndexer(Indexer):
    settings = ("points",)

    def index(self, shard, source, content, spill):
        rows, offset = [], 0
        for number, line in enumerate(content.read_bytes().splitlines(keepends=True)):
            reason = None if len(line.split()) == 2 else "not a pair"
            rows.append({"key": str(number), "offset": offset, "size": len(line), "repeats": 1, "reason": reason})
            offset += len(line)
        return pa.Table.from_pylist(rows, pa.schema(COLUMNS)), Notes()


class Points(DataKind):
    def indexer(self):
        return PointIndexer()

    def buckets(self, shard, rows):
        return np.zeros(len(rows), int)
