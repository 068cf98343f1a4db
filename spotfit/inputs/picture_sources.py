"""The shards of pictures that one path or address stands for."""

import math
import os
import re
from collections.abc import Iterable
from itertools import chain

from spotfit.console import counted, log
from spotfit.errors import SpotfitError
from spotfit.inputs.folder_contents import find_samples, first_bytes_in, is_litter, walk
from spotfit.inputs.picture_files import EXTENSIONS
from spotfit.inputs.shards import Listing, Shard, folder_part, is_tar_name
from spotfit.masking import without_secrets
from spotfit.storage.files import list_files, local_file
from spotfit.storage.locations import scheme_of
from spotfit.storage.patterns import local_matches, split_pattern

PICTURES_IN_A_PART = 1000


def list_pictures(location: str, revisions: dict[str, str], key: str) -> Listing:
    return Listing(_picture_shards(location, revisions, key))


def _picture_shards(location: str, revisions: dict[str, str], key: str) -> list[Shard]:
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
    shards = [file for file in shards if is_tar_name(file.name)] or shards
    if files and not shards:
        raise SpotfitError(f"{key}: {location} holds no tar shards or Parquet files.\nUpload what `pack` writes.")
    if re.fullmatch(r"hf://(datasets/)?[^/]+/[^/]+/?", location):  # a whole dataset, with no path in it
        training = [file for file in shards if re.search(r"(^|[/_.-])train([/_.-]|ing)", file.name.split("/", 5)[5])]
        if 0 < len(training) < len(shards):
            log.info("%s: using its train split, %s.", location, counted(len(training), "file"))
            shards = training
    return [Shard(file, 0) for file in shards]


def _is_shard(name: str) -> bool:
    base = name.rpartition("/")[2]
    return not is_litter(base) and bool(is_tar_name(base) or re.fullmatch(r"(?!metadata\.).*\.parquet", base.lower()))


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
    pictures = find_samples(names, first_bytes_in(root))
    packed = [name for name in names if is_tar_name(name)]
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
