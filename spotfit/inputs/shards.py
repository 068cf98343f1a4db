"""Shards, the units that data is fetched and shuffled in, and how a recipe's sources become a list of them."""

import glob
import math
import os
import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import xxhash
from braceexpand import braceexpand

from spotfit.console import counted, log
from spotfit.errors import SpotfitError, did_you_mean, first_few
from spotfit.inputs.demo import DEMO_SOURCE, demo_shards
from spotfit.inputs.folder_contents import FolderSample, find_samples, is_litter, walk
from spotfit.inputs.limits import MAX_SHARDS
from spotfit.inputs.pack_folder import refuse_half_a_pack
from spotfit.inputs.picture_files import EXTENSIONS
from spotfit.masking import without_secrets
from spotfit.storage.files import File, exists, list_files, local_file
from spotfit.storage.locations import scheme_of
from spotfit.storage.patterns import local_matches, split_pattern

PICTURES_IN_A_PART = 1000
_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz|zstd?|lz4))?|tgz|tbz2?|txz|tzst)$", re.IGNORECASE)


@dataclass(frozen=True)
class Shard:
    """One file of data, such as a tar, a Parquet file or a table of text; or one part of a folder of pictures."""

    file: File
    source: int
    """Its source's place in the recipe."""
    part: int = 0
    pictures: tuple[FolderSample, ...] = ()
    """The samples of a folder's part. It is empty for a file."""

    @property
    def name(self) -> str:
        return self.file.name

    def local_paths(self) -> list[Path]:
        """The files on this machine that the shard consists of."""
        if self.pictures:
            return [Path(self.file.url, name) for sample in self.pictures for name in sample.files]
        return [Path(self.file.url)] if self.file.is_local else []


FindShards = Callable[[str, dict[str, str], str], list[Shard]]


def list_shards(sources: Sequence[str], revisions: dict[str, str], key: str, find: FindShards) -> list[Shard]:
    """The shards of each source, in order. `find` gives those at one location, once its braces are expanded."""
    shards: dict[tuple[str, int, str], Shard] = {}
    for number, source in enumerate(sources):
        for shard in _shards_of(source, revisions, key, find):
            identity = (shard.file.url, shard.part, shard.pictures[0].key if shard.pictures else "")
            if identity in shards:
                raise SpotfitError(f"{key} names {shard.name} twice.\nName it once, and give it `repeats`.")
            shards[identity] = replace(shard, source=number)
    for folder in {os.path.dirname(shard.name) for shard in shards.values() if shard.file.is_local}:
        refuse_half_a_pack(Path(folder), key)
    return list(shards.values())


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


def _shards_of(pattern: str, revisions: dict[str, str], key: str, find: FindShards) -> list[Shard]:
    """The shards of one source. Every path that its braces name must exist."""

    def shards_at(path: str) -> list[Shard]:
        return find(path, revisions, key)

    paths = expand_braces(str(demo_shards()) if pattern == DEMO_SOURCE else pattern)
    if len(paths) > 1 and scheme_of(pattern) not in ("", "http", "https"):
        # One listing for all, not a request for each: the Hub counts them.
        folder = os.path.commonprefix(paths).rpartition("/")[0]  # noqa: RUF071 (commonpath would drop a slash of ://)
        listed = list_files(folder, revisions)
        by_name = {file.name.removeprefix("hf://datasets/").removeprefix("hf://"): file for file in listed}
        wanted = [re.sub(r"^hf://(?:datasets/)?([^/]+/[^/@]+)(@[^/]+)?", r"\1", path) for path in paths]
        if all(name in by_name for name in wanted):
            return [Shard(by_name[name], 0) for name in wanted]
    found = [shards_at(paths[0])]  # alone, so that a wrong pattern fails after one request
    if not found[0]:
        raise _nothing_at(paths[:1], key)
    with ThreadPoolExecutor(16) as pool:
        found += pool.map(shards_at, paths[1:])
    if missing := [path for path, shards in zip(paths, found, strict=True) if not shards]:
        raise _nothing_at(missing, key)
    return list(chain.from_iterable(found))


def _nothing_at(paths: list[str], key: str) -> SpotfitError:
    """The error for paths that hold no data."""
    names = first_few(map(without_secrets, paths), 3)
    if os.path.isdir(paths[0]):
        return SpotfitError(f"{key}: {names} holds no pictures, tar shards or Parquet files.\nName a folder that does.")
    siblings = [] if scheme_of(paths[0]) else glob.glob(glob.escape(os.path.dirname(paths[0])) + "/*")
    hint = did_you_mean(os.path.basename(paths[0]), map(os.path.basename, siblings))
    return SpotfitError(f"{key}: {names} does not exist.{hint}\nCorrect the path. It is relative to the recipe.")


def picture_shards(location: str, revisions: dict[str, str], key: str) -> list[Shard]:
    """The tars or Parquet files at a location, or the parts of a folder of pictures."""
    if os.path.isdir(location):
        return _shards_in_folder(location, list(walk(location)))
    if not scheme_of(location) and not os.path.exists(location):
        root = os.path.dirname(split_pattern(location)[0])
        inside = chain.from_iterable(_with_sidecars(root, path) for path in local_matches(location))
        names = list(dict.fromkeys(inside))
        if len(set(map(os.path.normpath, names))) < len(names):  # they stay, so that stored runs resume
            log.warning("%s: %s names each file twice, alone and with its folder. Name %s itself.", key, location, root)
        return _shards_in_folder(root, names)

    files = list_files(location, revisions)
    if len(files) == 1 and without_secrets(location).endswith(files[0].name.rpartition("/")[2]):
        return [Shard(files[0], 0)]  # named outright, so its content decides what it is
    shards = [file for file in files if _is_shard(file.name)]
    shards = [file for file in shards if _TAR.search(file.name)] or shards
    if files and not shards:
        raise SpotfitError(f"{key}: {location} holds no tar shards or Parquet files.\nUpload what `pack` writes.")
    if re.fullmatch(r"hf://(datasets/)?[^/]+/[^/]+/?", location):  # a whole dataset, with no path in it
        training = [file for file in shards if re.search(r"(^|[/_.-])train([/_.-]|ing)", file.name.split("/", 5)[5])]
        if 0 < len(training) < len(shards):
            log.info("%s: using its train split, %s.", location, counted(len(training), "file"))
            shards = training
    return [Shard(file, 0) for file in shards]


def is_tar_name(name: str) -> bool:
    return bool(_TAR.search(name))


def _is_shard(name: str) -> bool:
    base = name.rpartition("/")[2]
    return not is_litter(base) and bool(_TAR.search(base) or re.fullmatch(r"(?!metadata\.).*\.parquet", base.lower()))


def _with_sidecars(root: str, path: str) -> Iterable[str]:
    """What one match of a glob brings, relative to the root: a folder's files, or a picture with its own."""
    relative = os.path.relpath(path, root)
    if os.path.isdir(path):
        return (f"{relative}/{name}" for name in walk(path))
    stem, extension = os.path.splitext(path)
    if extension[1:].lower() not in EXTENSIONS:
        return [relative]
    sidecars = (f"{start}.{kind}" for start in (stem, path) for kind in ("txt", "TXT", "caption", "text", "json"))
    return [relative, *(os.path.relpath(name, root) for name in sidecars if os.path.exists(name))]


def _shards_in_folder(root: str, names: list[str]) -> list[Shard]:
    """A folder's tars if it has any, else its pictures in parts, else its Parquet files."""
    pictures = find_samples(root, names)
    packed = [name for name in names if _TAR.search(name)]
    if packed and pictures:
        log.warning(
            "%s holds tar shards, so its %s left out.",
            root,
            counted(len(pictures), "loose picture is", "loose pictures are"),
        )
    if packed or not pictures:
        packed = packed or [name for name in names if _is_shard(name)]
        return [Shard(local_file(os.path.join(root, name)), 0) for name in packed]

    # Dealt like cards, so that each part is a fair sample of a folder that is sorted by subject.
    parts = math.ceil(len(pictures) / PICTURES_IN_A_PART)
    return [folder_part(root, part, tuple(pictures[part::parts])) for part in range(parts)]


def folder_part(root: str, part: int, pictures: tuple[FolderSample, ...]) -> Shard:
    """Some of a folder's pictures as a shard. Its stamp covers each file's name, size and time of change."""
    stamp = xxhash.xxh3_128()
    size = 0
    for name in chain.from_iterable(sample.files for sample in pictures):
        path = Path(root, name)
        status = path.stat() if path.exists() else path.lstat()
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
