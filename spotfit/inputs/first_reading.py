"""Sources as the first release listed them.

A run's position, its length and the checksums of its data all follow from its list of shards. So a run that began with
that release keeps this list, and is told how a new run's would differ. Nothing here may change what it lists.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from spotfit.errors import SpotfitError, TransientError
from spotfit.inputs.folder_contents import first_bytes_in, is_litter, is_picture, printable, walk, with_sidecars
from spotfit.inputs.picture_sources import WHOLE_HUB_DATASET, files_of_match
from spotfit.inputs.remarks import Remark
from spotfit.inputs.shards import Listing, ListLocation, Shard, folder_parts, is_named_outright, is_tar_name
from spotfit.storage.files import File, list_files, local_file, own_names
from spotfit.storage.locations import scheme_of
from spotfit.storage.patterns import local_matches, split_pattern

_KOHYA_FOLDER = re.compile(r"([1-9]\d{0,2})_(\D[^/]*)/")
_TEXT = re.compile(r"\.(jsonl?|ndjson|csv|tsv|txt|parquet|tar|tgz|train|valid|test)(\.(gz|bz2|xz|zstd?|lz4))?$", re.I)
_NOT_TEXT = re.compile(r"(readme|licen[cs]e|dataset_(infos?|dict)|state|requirements)\.", re.I)
_SPLITS = {"train": "train|training", "validation": "validation|valid|val|dev|eval", "test": "test|testing"}

_DROPPED = Remark("This run goes on with files that a new run leaves out", "file", topic="change")
_ADDED = Remark("This run goes on without files that a new run uses", "file", topic="change")
_TABLES = Remark("This run goes on with its captions, where a new run takes them from a table", topic="change")
_REPEATS = Remark(
    "This run keeps the repeats and folder captions that it began with, and a new run has others",
    "picture",
    "",
    "change",
)


def first_listing(
    first: ListLocation, now: ListLocation, location: str, revisions: dict[str, str], key: str
) -> Listing:
    """A location as `first` lists it, with remarks on what `now` would list instead."""
    listing = first(location, revisions, key)
    if listing.shards:
        try:
            _remark_on_changes(listing, now(location, revisions, key))
        except TransientError:
            raise
        except SpotfitError as error:
            listing.remarks.add(Remark("A new run would be refused", advice=str(error), topic="change"))
    return listing


def first_pictures(location: str, revisions: dict[str, str], key: str) -> Listing:
    if os.path.isdir(location):
        return Listing(_in_folder(location, list(walk(location))))
    if not scheme_of(location) and not os.path.exists(location):
        root = os.path.dirname(split_pattern(location)[0])
        inside = chain.from_iterable(files_of_match(root, path) for path in local_matches(location))
        return Listing(_in_folder(root, list(dict.fromkeys(inside))))
    files = list_files(location, revisions)
    if not is_named_outright(location, files):
        files = [file for file in files if _is_shard(file.name)]
        files = [file for file in files if is_tar_name(file.name)] or files
        if WHOLE_HUB_DATASET.fullmatch(location):
            is_train = re.compile(r"(^|[/_.-])train([/_.-]|ing)").search
            files = [file for file in files if is_train(file.name.split("/", 5)[5])] or files
    return Listing([Shard(file, 0) for file in files])


def _is_shard(name: str) -> bool:
    base = name.rpartition("/")[2]
    return not is_litter(base) and bool(is_tar_name(base) or re.fullmatch(r"(?!metadata\.).*\.parquet", base.lower()))


def _in_folder(root: str, names: list[str]) -> list[Shard]:
    """A folder's tars if it has any, else all its pictures, else its Parquet files."""
    packed, first_bytes = list(filter(is_tar_name, names)), first_bytes_in(root)
    pictures = [] if packed else [name for name in names if is_picture(name, first_bytes)]
    if not pictures:
        return [Shard(local_file(os.path.join(root, name)), 0) for name in packed or filter(_is_shard, names)]
    samples = with_sidecars(pictures, names)
    for at, sample in enumerate(samples):
        if kohya := _KOHYA_FOLDER.match(sample.picture):
            samples[at] = replace(sample, repeats=int(kohya[1]), folder_caption=printable(kohya[2]))
    return folder_parts(root, samples)


def first_texts(location: str, revisions: dict[str, str], key: str) -> Listing:
    if os.path.isdir(location):
        files = [local_file(path) for name in walk(location) if os.path.isfile(path := os.path.join(location, name))]
    elif is_named_outright(location, files := list_files(location, revisions)):
        return Listing([Shard(files[0], 0)])
    bases = {file: file.name.rpartition("/")[2] for file in files}
    files = [
        file for file, base in bases.items() if _TEXT.search(base) and not (is_litter(base) or _NOT_TEXT.match(base))
    ]
    wild = re.search(r"[*?\[].*", location.rstrip("/"), re.DOTALL)
    if files and not (wild and wild[0] not in files[0].name):
        files = _split_of(files, key) or files
    return Listing([Shard(file, 0) for file in files])


def _split_of(files: list[File], key: str) -> list[File]:
    names = dict(zip(files, own_names(files), strict=True))
    splits = {
        split: [file for file in files if re.search(rf"(^|[/_.-])({words})([/_.\d-]|$)", names[file], re.I)]
        for split, words in _SPLITS.items()
    }
    return (splits["validation"] or splits["test"]) if key == "data.validation" else splits["train"]


def _remark_on_changes(first: Listing, now: Listing) -> None:
    """Adds to the first release's listing of a source how today's differs from it."""
    old, new = dict(_entries(first)), dict(_entries(now))
    for name, reading in old.items():
        if name not in new:
            first.remarks.add(_DROPPED, _short(name))
        elif reading != new[name]:
            first.remarks.add(_REPEATS, _short(name))
    for name in new:
        if name not in old:
            first.remarks.add(_ADDED, _short(name))
    for table in now.shards[0].tables if now.shards else ():
        first.remarks.add(_TABLES, _short(table.file.name))


def _entries(listing: Listing) -> Iterator[tuple[str, object]]:
    """Each file that is trained on, with what its folder's name has given it."""
    for shard in listing.shards:
        if not shard.pictures:
            yield shard.name, None
        for sample in shard.pictures:
            yield f"{shard.name}/{sample.picture}", (sample.repeats, sample.folder_caption)
            if sample.caption:
                yield f"{shard.name}/{sample.caption}", None


def _short(path: str) -> str:
    return printable("/".join(path.split("/")[-2:]))
