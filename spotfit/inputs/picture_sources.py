"""The shards of pictures that one path or address stands for."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain

from spotfit.errors import SpotfitError
from spotfit.inputs.dataset_folders import CARD, MOST_RECORD_BYTES, declared_files, is_dataset_record
from spotfit.inputs.folder_contents import first_bytes_in, has_picture_name, is_litter, walk
from spotfit.inputs.leftovers import UNUSED_TABLE, name_leftovers
from spotfit.inputs.mask_files import outside_of, with_masks_beside, with_masks_of_folder
from spotfit.inputs.picture_layouts import USUALLY_WANTED, Wanted, is_metadata, sort_out
from spotfit.inputs.remarks import Remarks
from spotfit.inputs.shards import FolderTable, Listing, Shard, folder_parts, is_named_outright, is_tar_name
from spotfit.inputs.splits import Split, find_splits, names_if_split, split_for
from spotfit.masking import without_secrets
from spotfit.storage.files import File, list_files, local_file, own_names
from spotfit.storage.locations import scheme_of
from spotfit.storage.patterns import local_matches, split_pattern
from spotfit.storage.transfers import read_head

WHOLE_HUB_DATASET = re.compile(r"hf://(datasets/)?[^/]+/[^/]+/?")
TARS = "tar shards"
_OTHER_SHARDS = {".parquet": "Parquet files", ".arrow": "Arrow files", ".zip": "zip archives"}
_USUAL_FILES = (".jpg", ".png", ".webp", ".txt")  # quick to rule out, among a million
MOST_ILLUSTRATIONS = 50
_AS_ON_THE_HUB = re.compile(r"^data/|\d{4}[^/]*\.(parquet|arrow)$")
_ILLUSTRATION = re.compile(r"((assets?|figures?|figs?|docs?|media|static|examples?|samples?|previews?)/.*|[^/]*)", re.I)


@dataclass(frozen=True)
class _Tree:
    """The files under a source, local or remote, by their paths within it."""

    root: str
    names: list[str]
    file: Callable[[str], File]
    split: Split | None
    """None if a pattern chose the files, which are then all wanted."""

    def read(self, name: str) -> bytes:
        return read_head(self.file(name), MOST_RECORD_BYTES)

    @property
    def card(self) -> bytes:
        return self.read(CARD) if CARD in self.names else b""


def list_pictures(
    location: str, revisions: dict[str, str], key: str, *, own_name_counts: bool = True, wanted: Wanted = USUALLY_WANTED
) -> Listing:
    """The shards at a location: archives, Parquet or Arrow files, or the parts of a folder of pictures.

    With `own_name_counts`, a folder that is itself called `10_name` has its pictures repeated.
    """
    if os.path.isdir(location):
        tree = _local_tree(location, list(walk(location)), split_for(key))
    elif not scheme_of(location) and not os.path.exists(location):
        tree = _matches_of(location)
    elif not (files := list_files(location, revisions)):
        return Listing([])
    elif is_named_outright(location, files):  # so its content decides what it is
        return Listing([Shard(files[0], 0)], kind_of_shard(files[0].name) or "one shard")
    else:
        tree = _remote_tree(location, files, split_for(key))
    listing = _listing_of(tree, tree.root if own_name_counts else "", wanted)
    if not listing.shards and tree.names:
        raise _nothing_to_train_on(listing, without_secrets(location), key)
    return listing


def _local_tree(root: str, names: list[str], split: Split | None) -> _Tree:
    return _Tree(root, names, lambda name: local_file(os.path.join(root, name)), split)


def _matches_of(pattern: str) -> _Tree:
    root = os.path.dirname(split_pattern(pattern)[0])
    inside = chain.from_iterable(files_of_match(root, path) for path in local_matches(pattern))
    names = list(dict.fromkeys(map(os.path.normpath, inside)))
    # The pattern is for the pictures, which keep the table that lies beside them.
    folders = {"", *(os.path.dirname(name) for name in names)} if any(map(has_picture_name, names)) else set()
    beside = (
        os.path.join(folder, name) for folder in sorted(folders) for name in os.listdir(os.path.join(root, folder))
    )
    return _local_tree(root, list(dict.fromkeys([*names, *filter(is_metadata, beside)])), None)


def files_of_match(root: str, path: str) -> Iterable[str]:
    """What one match of a glob brings, relative to the root: a folder's files, or a picture with its own."""
    relative = os.path.relpath(path, root)
    if os.path.isdir(path):
        return (f"{relative}/{name}" for name in walk(path))
    if not has_picture_name(path):
        return [relative]
    starts = (os.path.splitext(path)[0], path)
    sidecars = (f"{start}.{kind}" for start in starts for kind in ("txt", "TXT", "caption", "text", "json"))
    return [relative, *(os.path.relpath(name, root) for name in sidecars if os.path.exists(name))]


def _remote_tree(location: str, files: list[File], split: Split) -> _Tree:
    folder = re.sub(r"^hf://(?:datasets/)?([^/]+/[^/@]+)(@[^/]+)?", r"hf://datasets/\1", without_secrets(location))
    folder = folder.rstrip("/") + "/"
    is_folder = all(file.name.startswith(folder) for file in files)
    names = [file.name.removeprefix(folder) for file in files] if is_folder else own_names(files)
    by_name = {name: file for name, file in zip(names, files, strict=True) if not any(map(is_litter, name.split("/")))}
    return _Tree(without_secrets(location), list(by_name), by_name.__getitem__, split if is_folder else None)


def _listing_of(tree: _Tree, own_folder: str, wanted: Wanted) -> Listing:
    """What a dataset declares, if it does. Then its shards, unless its loose pictures are what is meant."""
    remarks, names, split = Remarks(), tree.names, tree.split
    declared = declared_files(names, tree.read, split, remarks, tree.root) if split else None
    if declared:
        names, split = [name for name in names if name not in declared.others], None
    kind, packed = _packed(declared.chosen if declared else names)
    if packed and (kind == TARS or declared or scheme_of(tree.root) or not has_photos(names, tree.card)):
        is_dataset = CARD in names or bool(WHOLE_HUB_DATASET.fullmatch(tree.root))
        chosen = names_if_split(packed, split, remarks, is_dataset=is_dataset) if split else packed
        listing = _shards_listing(tree, kind, chosen, set(names).difference(packed))
    elif scheme_of(tree.root):
        listing = Listing([])
    else:
        listing = _folder_listing(tree, names, own_folder, split, wanted)
    if declared:
        listing.layout, listing.is_inferred = declared.layout, True
    remarks.update(listing.remarks)
    remarks.discard(UNUSED_TABLE)  # one of them may be `data.metadata`
    listing.remarks = remarks
    return listing


def kind_of_shard(name: str) -> str | None:
    """The kind of shard that a file's name shows, if any."""
    if is_tar_name(name):
        return TARS
    if is_metadata(name) or is_dataset_record(name):
        return None
    return _OTHER_SHARDS.get(posixpath.splitext(name)[1].lower())


def _shards_among(names: list[str]) -> list[str]:
    return [name for name in names if not name.endswith(_USUAL_FILES) and kind_of_shard(name)]


def _packed(names: list[str]) -> tuple[str, list[str]]:
    """The shards among the files. Of several kinds, which are usually the same data, only the first counts."""
    shards = _shards_among(names)
    for kind in (TARS, *_OTHER_SHARDS.values()):
        if packed := [name for name in shards if kind_of_shard(name) == kind]:
            return kind, packed
    return "", []


def has_photos(names: list[str], card: bytes = b"") -> bool:
    """Whether there are loose pictures, other than the few that illustrate a dataset's `card`."""
    pictures = list(filter(has_picture_name, names))
    shards = _shards_among(names)
    is_dataset = bool(shards) and (CARD in names or any("-of-" in name for name in shards))
    if not pictures or not is_dataset or len(pictures) > MOST_ILLUSTRATIONS:
        return bool(pictures)
    # Photos may have a README too, and a backup or a table beside them.
    is_shown = len(pictures) == 1 or any(os.fsencode(picture) in card for picture in pictures)
    is_laid_out = is_shown or len(find_splits(shards)) > 1 or any(map(_AS_ON_THE_HUB.search, shards))
    stems = {posixpath.splitext(name)[0] for name in names if name.lower().endswith((".txt", ".caption"))}
    return not is_laid_out or any(
        not _ILLUSTRATION.fullmatch(picture) or posixpath.splitext(picture)[0] in stems for picture in pictures
    )


def _shards_listing(tree: _Tree, kind: str, chosen: list[str], others: set[str]) -> Listing:
    """Shards, with the image folder's tables that `pack` or a dataset keeps beside archives."""
    is_archive = kind in (TARS, _OTHER_SHARDS[".zip"])
    tables = sorted(filter(is_metadata, others)) if is_archive else []
    # img2dataset writes each tar's JSON once more, as Parquet.
    twins = {re.sub(r"\.tar$", ".parquet", name) for name in chosen}
    listing = Listing([], kind)
    listing.other_tables = _paths(tree, name_leftovers(sorted(others.difference(tables, twins)), listing.remarks))
    found = _folder_tables(tree, tables)
    listing.shards = [Shard(tree.file(name), 0, tables=found) for name in chosen]
    return listing


def _folder_listing(tree: _Tree, names: list[str], own_folder: str, split: Split | None, wanted: Wanted) -> Listing:
    names = outside_of(wanted.mask_folder, tree.root, names)
    contents = sort_out(names, own_folder, split, first_bytes_in(tree.root), wanted)
    if wanted.mask_files and not tree.split:
        contents.samples = with_masks_beside(contents.samples, tree.root)
    if wanted.mask_folder:
        contents.samples = with_masks_of_folder(contents.samples, tree.root, wanted.mask_folder, contents.remarks)
    shards = folder_parts(tree.root, contents.samples, _folder_tables(tree, contents.tables))
    if not contents.tables and not any(sample.caption for sample in contents.samples):
        # The source may be an image folder's `images/`, whose table lies one folder up.
        above = (os.path.join(os.path.dirname(tree.root), name) for name in ("metadata.csv", "metadata.jsonl"))
        contents.other_tables += filter(os.path.isfile, above)
    return Listing(shards, contents.layout, contents.remarks, contents.is_inferred, _paths(tree, contents.other_tables))


def _folder_tables(tree: _Tree, names: list[str]) -> tuple[FolderTable, ...]:
    return tuple(FolderTable(tree.file(name), posixpath.dirname(name)) for name in names)


def _paths(tree: _Tree, names: list[str]) -> list[str]:
    return [tree.file(name).name if scheme_of(tree.root) else os.path.join(tree.root, name) for name in names]


def _nothing_to_train_on(listing: Listing, location: str, key: str) -> SpotfitError:
    if scheme_of(location):
        return SpotfitError(
            f"{key}: {location} holds no tar shards, zip archives, Parquet or Arrow files.\n"
            "Loose pictures are read only from a folder. Download them, or upload what `pack` writes."
        )
    found = "".join(f"\n  {sentence}" for sentence in listing.remarks.sentences())
    fix = "Name a folder that does." + (" A table goes in data.metadata." if listing.other_tables else "")
    return SpotfitError(f"{key}: {location} holds no pictures, tar shards or Parquet files.{found}\n{fix}")
