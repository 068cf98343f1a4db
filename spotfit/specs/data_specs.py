"""Kinds of data as the user's side knows them: which files a source means, and what their first bytes show."""

import io
import os
import tarfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.inputs.demo import DEMO_SOURCE, demo_shards
from spotfit.inputs.first_reading import first_listing, first_pictures, first_texts
from spotfit.inputs.picture_files import EXTENSIONS, looks_like_picture
from spotfit.inputs.picture_layouts import Wanted
from spotfit.inputs.picture_sources import list_pictures
from spotfit.inputs.shards import Listing, ListLocation, Shard, list_source, number_sources, shards_in
from spotfit.inputs.text_files import list_any_files, list_texts
from spotfit.recipe.schema import Data, Source
from spotfit.storage.transfers import read_head

CHECKED_BYTES = 32 << 20
MEASURED_BYTES = 8 << 20
BYTES_A_TOKEN = 4  # assumed of text that has not been tokenized
# For files whose first bytes cannot tell.
USUAL_PICTURE_BYTES, USUAL_ROW_BYTES = 200e3, 1000
# Parquet, Arrow in its two forms, zip, zstd and lz4.
_OPAQUE_STARTS = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18")


class SampleSize(NamedTuple):
    """An estimate of one sample in a file."""

    stored_bytes: float
    expansion: float = 1
    """The size of its content, over the size that it is stored at."""


@dataclass(frozen=True)
class DataSpec(ABC):
    """What a task's `data.source` may name."""

    kind: str | None = None
    """The trainer's `DataKind` for these files, as `module:class`."""
    is_tokenised: ClassVar[bool] = False
    """Whether a sample's cost follows from its number of tokens."""
    keeps_file_names: ClassVar[bool] = False
    """Whether a remote machine must get the files as they are, under their own names."""

    @abstractmethod
    def listing_at(self, location: str, revisions: dict[str, str], key: str) -> Listing:
        """What lies at one path, glob or address. `key` is the recipe's key, which decides the split."""

    def lister(self, source: Source, as_first_read: bool, wanted: Wanted) -> ListLocation:
        """The function that lists this source's locations."""
        return self.listing_at

    def listings(
        self,
        sources: Sequence[Source],
        revisions: dict[str, str] | None = None,
        key: str = "data.source",
        *,
        as_first_read: bool = False,
        skips_regularisation: bool = False,
        data: Data | None = None,
    ) -> list[Listing]:
        """What lies at each source. `revisions` pins the Hub's datasets, and receives those that it lacks.

        `as_first_read` is for a run that began with the first release, and keeps the files that it began with.
        `skips_regularisation` does so for one that began without kohya's `reg/`. With `data`, its masks are listed too.
        """
        revisions = {} if revisions is None else revisions
        listings = []
        for source in sources:
            wanted = Wanted(
                regularisation=not skips_regularisation,
                mask_files=bool(data and data.takes_mask_files),
                mask_folder=data.mask_folder if data and source.trigger else None,
                markdown=bool(data and data.long == "split"),
            )
            path = str(demo_shards()) if source.path == DEMO_SOURCE else source.path
            listings.append(list_source(path, revisions, key, self.lister(source, as_first_read, wanted)))
        number_sources(listings, key, as_first_read=as_first_read, skips_regularisation=skips_regularisation)
        _refuse_shared_masks(shards_in(listings))
        return listings

    def shards(
        self,
        sources: Sequence[Source],
        revisions: dict[str, str] | None = None,
        key: str = "data.source",
        **reading: Any,
    ) -> list[Shard]:
        """Every shard of the sources. `reading` is as for `listings`."""
        return shards_in(self.listings(sources, revisions, key, **reading))

    def check_roughly(self, shards: Sequence[Shard]) -> None:
        """Refuses files that are plainly of another kind. It serves where the trainer is not installed."""
        return

    def sample_size(self, shard: Shard) -> SampleSize:
        return SampleSize(USUAL_ROW_BYTES)


class PictureFiles(DataSpec):
    """Tar shards, Parquet files and folders of captioned pictures."""

    def listing_at(self, location: str, revisions: dict[str, str], key: str) -> Listing:
        return list_pictures(location, revisions, key)

    def lister(self, source: Source, as_first_read: bool, wanted: Wanted) -> ListLocation:
        if wanted.mask_folder and not os.path.isdir(wanted.mask_folder):
            raise SpotfitError(
                f"data.masks: {wanted.mask_folder} is not a folder.\nName one, or use true, alpha or files."
            )
        now = partial(list_pictures, own_name_counts=source.takes_folder_name, wanted=wanted)
        return partial(first_listing, first_pictures, now) if as_first_read else now

    def check_roughly(self, shards: Sequence[Shard]) -> None:
        first_of_each_source = {shard.source: shard for shard in reversed(shards)}
        for shard in first_of_each_source.values():
            if not shard.pictures and not _may_hold_pictures(read_head(shard.file, CHECKED_BYTES)):
                raise SpotfitError(f"data.source: {shard.name} is no tar shard of pictures.\nSee `spotfit inspect`.")
        log.info("The data holds pictures. `spotfit inspect` would check its captions too.")

    def sample_size(self, shard: Shard) -> SampleSize:
        head = read_head(shard.file, MEASURED_BYTES)
        if not _is_tar(head):
            return SampleSize(USUAL_PICTURE_BYTES)
        return _sample_in_tar(head, lambda name: name.rpartition(".")[2].lower() in EXTENSIONS)


class TextFiles(DataSpec):
    """Rows of text, in tables, JSON, plain text or tars."""

    is_tokenised = True

    def listing_at(self, location: str, revisions: dict[str, str], key: str) -> Listing:
        return list_texts(location, revisions, key)

    def lister(self, source: Source, as_first_read: bool, wanted: Wanted) -> ListLocation:
        now = partial(list_texts, with_markdown=wanted.markdown)
        return partial(first_listing, first_texts, now) if as_first_read else now

    def check_roughly(self, shards: Sequence[Shard]) -> None:
        log.info("The data is there. `spotfit inspect` would check its rows too.")

    def sample_size(self, shard: Shard) -> SampleSize:
        head = read_head(shard.file, MEASURED_BYTES)
        if _is_tar(head):
            return _sample_in_tar(head, lambda name: True)
        is_utf_16 = head.startswith((b"\xff\xfe", b"\xfe\xff"))
        if b"\0" in head[:1000] and not is_utf_16:  # compressed, or Parquet
            return SampleSize(USUAL_ROW_BYTES / 3, expansion=3)
        if head.lstrip().startswith(b"["):  # one JSON list, whose lines are not its rows
            return SampleSize(USUAL_ROW_BYTES)
        rows = sum(1 for line in head.splitlines() if line.strip())
        return SampleSize(max(1, len(head)) / max(1, rows))


class AnyFiles(DataSpec):
    """Files that Spotfit hands over unread."""

    keeps_file_names = True

    def listing_at(self, location: str, revisions: dict[str, str], key: str) -> Listing:
        return list_any_files(location, revisions, key)


def _refuse_shared_masks(shards: Sequence[Shard]) -> None:
    """Refuses a file of the folder `data.masks` that pictures of two sources would take."""
    sources: dict[str, int] = {}
    for shard in shards:
        for mask in (sample.mask for sample in shard.pictures if sample.mask and os.path.isabs(sample.mask)):
            if sources.setdefault(mask, shard.source) != shard.source:
                raise SpotfitError(
                    f"data.masks: {mask} fits a picture in each of two sources.\n"
                    "Put each source's masks in a subfolder that is named like the source."
                )


def _is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def _may_hold_pictures(head: bytes) -> bool:
    if head.startswith(_OPAQUE_STARTS):  # only the trainer's libraries can look inside
        return True
    try:
        with tarfile.open(fileobj=io.BytesIO(head), mode="r|*") as archive:
            files = (archive.extractfile(member) for member in archive if member.isreg())
            return any(file and looks_like_picture(file.read(16)) for file in files)
    except tarfile.TarError:
        return len(head) == CHECKED_BYTES and _is_tar(head)  # its pictures may come after all its captions


def _sample_in_tar(head: bytes, is_sample: Callable[[str], bool]) -> SampleSize:
    keys, end = set(), 0
    with suppress(tarfile.TarError), tarfile.open(fileobj=io.BytesIO(head), mode="r|") as archive:
        for member in archive:
            end = member.offset_data + member.size
            if is_sample(member.name):
                keys.add(member.name.rpartition(".")[0])
    covered = end if len(head) == MEASURED_BYTES else len(head)
    return SampleSize(covered / len(keys) if keys else USUAL_PICTURE_BYTES, expansion=0.5)  # tar pads small members
