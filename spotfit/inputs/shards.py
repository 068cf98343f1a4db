"""Shards, the units that data is fetched and shuffled in, and how a recipe's sources become a list of them."""

import glob
import math
import os
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path

import xxhash
from braceexpand import braceexpand

from spotfit.errors import SpotfitError, did_you_mean, first_few
from spotfit.inputs.folder_contents import FolderSample
from spotfit.inputs.limits import MAX_SHARDS
from spotfit.inputs.pack_folder import refuse_half_a_pack
from spotfit.inputs.remarks import Remarks
from spotfit.inputs.splits import Split, split_for
from spotfit.masking import without_secrets
from spotfit.storage.files import File, exists, list_files
from spotfit.storage.locations import scheme_of
from spotfit.storage.patterns import split_pattern

PICTURES_IN_A_PART = 1000
_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz|zstd?|lz4))?|tgz|tbz2?|txz|tzst)$", re.IGNORECASE)


@dataclass(frozen=True)
class FolderTable:
    """A table such as `metadata.jsonl` that lies among the pictures which it describes."""

    file: File
    folder: str = ""
    """Its folder within the source, such as `train`. The paths in it start from there."""


@dataclass(frozen=True)
class Shard:
    """One file of data, such as a tar, a Parquet file or a table of text; or one part of a folder of pictures."""

    file: File
    source: int
    """Its source's place in the recipe."""
    part: int = 0
    pictures: tuple[FolderSample, ...] = ()
    """The samples of a folder's part. It is empty for a file."""
    tables: tuple[FolderTable, ...] = ()
    """The tables that were found in its source. All shards of the source have the same."""
    split: Split = "train"
    """The split that is wanted, should the file hold several."""
    as_first_read: bool = False
    """Whether its run began with the first release. Such a run keeps its samples, and meets no new refusal."""
    skips_regularisation: bool = False
    """Whether its run began when a kohya project's `reg/` was left out."""

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def reading(self) -> tuple[object, ...]:
        """What decides its samples, beside its bytes and the recipe. It is the same on every machine."""
        tables = [(table.file.name, table.file.size) for table in self.tables]
        samples = ascii([(sample.identity, sample.mask) for sample in self.pictures])
        digest = xxhash.xxh3_64_hexdigest(samples.encode())
        return self.split, self.as_first_read, self.skips_regularisation, tables, digest

    def local_paths(self) -> list[Path]:
        """The files on this machine that hold the shard's samples."""
        if self.pictures:
            return [Path(self.file.url, name) for sample in self.pictures for name in sample.files]
        return [Path(self.file.url)] if self.file.is_local else []


@dataclass
class Listing:
    """What was found at a source."""

    shards: list[Shard]
    layout: str = ""
    """What it was recognised as, such as `a folder of pictures`."""
    remarks: Remarks = field(default_factory=Remarks)
    is_inferred: bool = False
    """Whether the layout is another tool's, which the files' names gave away. Users are warned of that guess."""
    other_tables: list[str] = field(default_factory=list)
    """The paths of files among pictures that look like tables. They are unused, unless one is `data.metadata`."""


ListLocation = Callable[[str, dict[str, str], str], Listing]


def number_sources(
    listings: list[Listing], key: str, *, as_first_read: bool = False, skips_regularisation: bool = False
) -> None:
    """Marks each shard with its source and how it is to be read. It refuses one that is listed twice."""
    seen = set()
    for number, listing in enumerate(listings):
        listing.shards = [
            replace(
                shard,
                source=number,
                split=split_for(key),
                as_first_read=as_first_read,
                skips_regularisation=skips_regularisation,
            )
            for shard in listing.shards
        ]
        for shard in listing.shards:
            identity = (shard.file.url, shard.part, shard.pictures[0].key if shard.pictures else "")
            if identity in seen:
                raise SpotfitError(f"{key} names {shard.name} twice.\nName it once, and give it `repeats`.")
            seen.add(identity)
    for folder in {os.path.dirname(shard.name) for shard in shards_in(listings) if shard.file.is_local}:
        refuse_half_a_pack(Path(folder), key)


def shards_in(listings: Iterable[Listing]) -> list[Shard]:
    return [shard for listing in listings for shard in listing.shards]


def expand_braces(location: str) -> list[str]:
    """The paths that a pattern such as `{000..099}.tar` stands for. A file or folder of that name is left alone."""
    if "{" not in location:
        return [location]
    folder, pattern = split_pattern(location, exists)
    try:
        too_long = any(abs(int(a) - int(b)) > MAX_SHARDS for a, b in re.findall(r"\{(\d+)\.\.(\d+)", pattern))
        paths = [] if too_long else list(islice(braceexpand(pattern, escape=False), MAX_SHARDS + 1))
    except ValueError:
        raise SpotfitError(f"{without_secrets(location)} has a lone brace.\nWrite it as {{000..099}}.tar.") from None
    if too_long or len(paths) > MAX_SHARDS:
        raise SpotfitError(f"{without_secrets(location)} names over {MAX_SHARDS:,} shards.\nPack larger ones.")
    return [folder + path for path in paths]


def list_source(pattern: str, revisions: dict[str, str], key: str, find: ListLocation) -> Listing:
    """The listing of one source. Every path that its braces name must exist."""

    def listing_at(path: str) -> Listing:
        return find(path, revisions, key)

    paths = expand_braces(pattern)
    if len(paths) > 1 and scheme_of(pattern) not in ("", "http", "https"):
        # One listing for all, not a request for each: the Hub counts them.
        folder = os.path.commonprefix(paths).rpartition("/")[0]  # noqa: RUF071 (commonpath would drop a slash of ://)
        listed = list_files(folder, revisions)
        by_name = {file.name.removeprefix("hf://datasets/").removeprefix("hf://"): file for file in listed}
        wanted = [re.sub(r"^hf://(?:datasets/)?([^/]+/[^/@]+)(@[^/]+)?", r"\1", path) for path in paths]
        if all(name in by_name for name in wanted):
            return Listing([Shard(by_name[name], 0) for name in wanted])
    found = [listing_at(paths[0])]  # alone, so that a wrong pattern fails after one request
    if not found[0].shards:
        raise _nothing_at(paths[:1], key)
    with ThreadPoolExecutor(16) as pool:
        found += pool.map(listing_at, paths[1:])
    if missing := [path for path, listing in zip(paths, found, strict=True) if not listing.shards]:
        raise _nothing_at(missing, key)
    whole = Listing(shards_in(found), " and ".join(dict.fromkeys(each.layout for each in found if each.layout)))
    for listing in found:
        whole.remarks.update(listing.remarks)
        whole.is_inferred |= listing.is_inferred
        whole.other_tables += listing.other_tables
    return whole


def _nothing_at(paths: list[str], key: str) -> SpotfitError:
    """The error for paths that hold no data."""
    names = first_few(map(without_secrets, paths), 3)
    if os.path.isdir(paths[0]):
        return SpotfitError(f"{key}: {names} is empty.\nName the folder that holds the data.")
    siblings = [] if scheme_of(paths[0]) else glob.glob(glob.escape(os.path.dirname(paths[0])) + "/*")
    hint = did_you_mean(os.path.basename(paths[0]), map(os.path.basename, siblings))
    return SpotfitError(f"{key}: {names} does not exist.{hint}\nCorrect the path. It is relative to the recipe.")


def is_tar_name(name: str) -> bool:
    return bool(_TAR.search(name))


def is_named_outright(location: str, files: list[File]) -> bool:
    """Whether the location that listed these files is the name of the only one, and not a folder or a pattern."""
    return len(files) == 1 and without_secrets(location).endswith(files[0].name.rpartition("/")[2])


def folder_parts(root: str, samples: list[FolderSample], tables: tuple[FolderTable, ...] = ()) -> list[Shard]:
    """A folder's samples as shards. They are dealt like cards, so that each part is a fair sample of all subjects."""
    parts = math.ceil(len(samples) / PICTURES_IN_A_PART)
    return [replace(folder_part(root, part, tuple(samples[part::parts])), tables=tables) for part in range(parts)]


def folder_part(root: str, part: int, pictures: tuple[FolderSample, ...]) -> Shard:
    """Some of a folder's pictures as a shard. Its stamp covers each file's name, size and time of change."""
    stamp = xxhash.xxh3_128()
    size = 0
    for name in chain.from_iterable(sample.files for sample in pictures):
        path = os.path.join(root, name)
        try:
            status = os.stat(path)
        except OSError:  # a broken link, which indexing counts as skipped
            status = os.lstat(path)
        stamp.update(os.fsencode(f"{name} {status.st_size} {status.st_mtime_ns}\n"))
        size += status.st_size
    return Shard(File(root, root, size, stamp.hexdigest()), 0, part, pictures)


def find_table(location: str | None, revisions: dict[str, str]) -> Shard | None:
    """The file of `data.metadata`, if the recipe has one."""
    if not location:
        return None
    files = list_files(location, revisions)
    if len(files) != 1:
        if not files and not os.path.isdir(location):
            raise _nothing_at([location], "data.metadata")
        raise SpotfitError(f"data.metadata: {without_secrets(location)} is not one file.\nName the table itself.")
    return Shard(files[0], 0)
