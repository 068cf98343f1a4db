"""Which rows of a table belong to which picture."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from spotfit.errors import SpotfitError, first_few
from spotfit.inputs.folder_contents import printable
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.inputs.shards import Shard
from train.data.pictures.metadata import Metadata, TableRow
from train.data.pictures.picture_records import Record
from train.data.pictures.table_keys import (
    Fit,
    Name,
    PictureName,
    fit_of,
    parse_name,
    path_in_source,
    path_number,
    tail_numbers,
)

_ARCHIVE_ENDING = re.compile(r"(\.(tar|zip|tgz|parquet|arrow))?(\.(gz|bz2|xz|zstd?|lz4))?$", re.IGNORECASE)
_OTHER_FOLDER = Remark(
    "Rows are matched by the file's name alone, since their keys name another folder",
    "picture",
    "If they describe other pictures, correct data.metadata or data.key.",
)
_OTHER_FORMAT = Remark("Rows are matched although their keys have another extension", "picture")
_MATCHED_OTHERWISE = Remark(
    "A new run would match other rows of the table to some pictures, and this one goes on as it began",
    "picture",
    topic="change",
)


class Match(NamedTuple):
    """A picture's rows in the table, and why they cannot be used, if so."""

    rows: list[TableRow]
    problem: str | None = None


@dataclass(eq=False)
class _Key:
    """One key of the table, with its rows and the pictures that it fits."""

    name: Name
    rows: list[TableRow] = field(default_factory=list)
    claims: list[tuple[Fit, str]] = field(default_factory=list)
    """The two best fits, each with its picture's path."""

    def claim(self, fit: Fit, picture: str) -> None:
        if (fit, picture) not in self.claims:
            self.claims = sorted([*self.claims, (fit, picture)], key=lambda claim: claim[0], reverse=True)[:2]


def ambiguous_key(table: str, key: str | None, one: str, other: str) -> SpotfitError:
    return SpotfitError(
        f"{table}: {f'the key {key}' if key else 'one key'} could mean {one} or {other}.\n"
        "Write enough of each picture's path to tell them apart, with its folder, shard or extension, or rename one."
    )


class RowMatcher:
    """Matches the pictures of one shard to a table. A row goes to the picture that its key fits best."""

    def __init__(self, table: Metadata, shard: Shard, has_default_caption: bool, remarks: Remarks) -> None:
        """Pictures that have a default caption need no row, and so take none whose folder differs."""
        self.table = table
        self.as_first_read = shard.as_first_read
        self.takes_other_folders = not has_default_caption
        self.remarks = remarks
        self.is_folder = bool(shard.pictures)
        self.shard_parts = parse_name(_ARCHIVE_ENDING.sub("", printable(shard.name), count=1)).parts
        """A key may name a shard as if it were a folder."""

    def matches(self, records: Sequence[Record]) -> list[Match | None]:
        """Each record's rows, or None. They are all looked up in one query."""
        names = [self._names_of(record) if record.header or record.file_name else [] for record in records]
        tails = [[number for name in each for number in tail_numbers(name.parts)] for each in names]
        asked = [number for each in tails for number in each]
        if self.as_first_read:
            asked += [path_number(parse_name(key).parts) for record in records for key in _literal_keys(record)]
        rows = self.table.look_up(asked)
        keys_by_tail = self._keys_by_tail(rows)
        fits = [self._fits(*each, keys_by_tail) for each in zip(records, names, tails, strict=True)]
        if self.as_first_read:
            return self._as_first_matched(records, rows, fits)
        return list(map(self._best_match, records, fits))

    def _names_of(self, record: Record) -> list[PictureName]:
        """The picture's names: its key with its extension, and its key alone if that reads otherwise."""
        extension = posixpath.splitext(_ARCHIVE_ENDING.sub("", record.file_name, count=1))[1]
        names = [parse_name(record.key + printable(extension))]
        if "." in record.key or not names[0].extension:
            alone = parse_name(record.key)
            names += [alone] if alone.parts != names[0].parts else []
        path = parse_name(record.path).parts
        inner = next((name.parts for name in names if path[-len(name.parts) :] == name.parts), path)
        outer = path[: len(path) - len(inner)] or self.shard_parts
        return [PictureName(name, outer) for name in names]

    def _keys_by_tail(self, rows: list[TableRow]) -> dict[int, list[_Key]]:
        """The keys that each tail leads to: those that are that tail, and the keys of two paths that only end in it."""
        keys: dict[tuple[str, bool], _Key] = {}
        for row in rows:
            name = parse_name(path_in_source(row.folder, row.key))
            keys.setdefault((name.spelling, row.role is None), _Key(name)).rows.append(row)
        by_tail: dict[int, list[_Key]] = defaultdict(list)
        longer: dict[int, set[int]] = defaultdict(set)
        for key in keys.values():
            *ends, whole = tail_numbers(key.name.parts)
            by_tail[whole].append(key)
            for end in () if key.rows[0].role else ends:
                if whole in longer[end] or len(longer[end]) < 2:
                    longer[end].add(whole)
                    by_tail[end].append(key)
        return by_tail

    def _fits(
        self, record: Record, names: list[PictureName], tails: list[int], keys_by_tail: dict[int, list[_Key]]
    ) -> list[tuple[Fit, _Key]]:
        """The keys that fit the record, with the best first. Each is claimed for it, and for its namesake."""
        fits = []
        for key in dict.fromkeys(key for tail in tails for key in keys_by_tail.get(tail, ())):
            if not (fit := max(filter(None, (self._fit(key, name) for name in names)), default=None)):
                continue
            fits.append((fit, key))
            key.claim(fit, _path_of(record))
            if record.namesake and (rival := self._fit(key, _namesake_of(record, names[0]))):
                key.claim(rival, record.namesake)
        return sorted(fits, key=lambda each: (each[0], each[1].rows[0].role is None), reverse=True)

    def _fit(self, key: _Key, picture: PictureName) -> Fit | None:
        name, row = key.name, key.rows[0]
        if row.folder and name.parts != picture.name.parts:
            # A table in a subfolder speaks only of what lies in that, but its keys may start anywhere.
            folder = parse_name(f"{row.folder}/_").parts[:-1]
            if picture.name.parts[: len(folder)] != folder:
                return None
            name = parse_name(row.key)
        fit = fit_of(name, picture, self.table.folders)
        if fit and not (fit.is_whole and fit.has_same_format):
            is_weak = not fit.has_same_format or fit.shared <= len(picture.name.parts)
            if row.role or (is_weak and not self.takes_other_folders):
                return None
        return fit

    def _best_match(self, record: Record, fits: list[tuple[Fit, _Key]]) -> Match | None:
        won = [(fit, key) for fit, key in fits if fit == key.claims[0][0]]
        if not won:
            return None
        fit, key = won[0]
        first = key.rows[0]
        if first.role:
            return Match(key.rows)
        if len(key.claims) > 1 and key.claims[1][0] == fit:
            raise ambiguous_key(self.table.name, first.key, *sorted(picture for _, picture in key.claims))
        if rivals := [other.rows[0].key for each, other in won[1:] if each == fit and not other.rows[0].role]:
            problem = f"several keys of the table could mean it: {first_few([first.key, *rivals], 3)}"
            return Match([], problem) if fit.is_whole or not self.is_folder else None
        if not fit.has_same_format:
            self.remarks.add(_OTHER_FORMAT, f"{first.key} for {posixpath.basename(_path_of(record))}")
        elif not fit.is_whole and fit.shared == 1 and (self.is_folder or "/" in record.key):
            self.remarks.add(_OTHER_FOLDER, f"{first.key} for {record.key}")
        return Match(key.rows, next((row.problem for row in key.rows if row.problem), None))

    def _as_first_matched(
        self, records: Sequence[Record], rows: list[TableRow], fits: list[list[tuple[Fit, _Key]]]
    ) -> list[Match | None]:
        """The matches of a run that began when keys had to be literal, and a picture could have only one row."""
        by_key = defaultdict(list)
        for row in rows:
            if not row.role:
                by_key[row.key].append(row)
        matches = []
        for record, fitting in zip(records, fits, strict=True):
            own = next((by_key[key] for key in _literal_keys(record) if key in by_key), [])
            cells = [[row.cells.get(name) for name in self.table.request.wanted] for row in own]
            differ = any(each != cells[0] for each in cells)
            now = next((key for fit, key in fitting if fit == key.claims[0][0]), None)
            is_contested = now and len(now.claims) > 1 and now.claims[0][0] == now.claims[1][0]
            if differ or is_contested or own != (now.rows if now and not now.rows[0].role else []):
                self.remarks.add(_MATCHED_OTHERWISE, record.key)
            problem = "the table has several rows for it that differ" if differ else None
            matches.append(Match(own, problem or own[0].problem) if own else None)
        return matches


def _path_of(record: Record) -> str:
    """What a message calls the picture. A row of Parquet has only its key."""
    return record.path if posixpath.basename(record.key) in record.path else record.key


def _namesake_of(record: Record, picture: PictureName) -> PictureName:
    """The name of the record's namesake, which lies in the same source."""
    name = parse_name(record.namesake or "")
    depth = len(picture.outer) if name.parts[: len(picture.outer)] == picture.outer else 0
    inner = name._replace(spelling=name.spelling.split("/", depth)[-1], parts=name.parts[depth:])
    return PictureName(inner, picture.outer)


def _literal_keys(record: Record) -> list[str]:
    """A sample's key and its picture's file, with and without folders."""
    names = [record.key, record.key + printable(posixpath.splitext(record.file_name)[1])]
    return [*names, *(posixpath.basename(name) for name in names if "/" in name)]
