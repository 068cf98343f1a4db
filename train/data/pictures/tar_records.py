"""The records of a plain tar. Each of its members is used, is known litter, or is named in a remark."""

import codecs
import io
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import xxhash

from spotfit.errors import BadSample, SpotfitError, did_you_mean, first_few
from spotfit.inputs.folder_contents import CAPTION_KINDS, find_namesakes
from spotfit.inputs.kohya_folders import numbered_folder
from spotfit.inputs.leftovers import UNUSED_TABLE, name_leftovers
from spotfit.inputs.mask_files import ALPHA_MEMBER, UNUSED_MASKS, pair_masks
from spotfit.inputs.mask_pixels import mask_header
from spotfit.inputs.members import Role, check_size
from spotfit.inputs.origins import DAMAGED_JSON_MEMBER, MOST_REPEATS, ORIGIN_MEMBER, Origin
from spotfit.inputs.picture_layouts import is_metadata, is_raw, not_photos, tables_over
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.inputs.shards import FolderTable, Shard
from spotfit.inputs.text_encodings import TextDecoder
from spotfit.storage.files import File
from train.data.formats.archives import raw_mode
from train.data.formats.picture_columns import IMAGE_CHOSEN
from train.data.formats.picture_zips import PACKED_TABLE
from train.data.formats.tar_members import is_compressed, open_member, read_member, unpacked_name
from train.data.index import SPILL
from train.data.pictures.picture_records import Extras, MaskFile, Record, read_picture
from train.data.pictures.tar_samples import TarSample, picture_name

_OWN_MEMBERS = ("key", "repeats", ORIGIN_MEMBER, DAMAGED_JSON_MEMBER)  # those that Spotfit writes
_NO_ORIGIN = Origin()
_OTHER_PICTURES = Remark(
    "A sample has one picture, and its others are left out",
    "picture",
    "data.image chooses by name, as `target` does 0001.target.png.",
)
_NOT_REPEATED = Remark(
    "In a tar, a folder such as `10_name` gives neither repeats nor a caption",
    "picture",
    "For those, name the folder itself or a zip of it, or use `spotfit pack`.",
)
_TABLE_NOT_READ = Remark(
    "This run goes on with its captions, where a new run takes them from a table in the tar", topic="change"
)
_NO_PHOTOS = Remark(
    "This run goes on with masks, previews, RAW files or other splits, which a new run leaves out",
    "picture",
    topic="change",
)


class TarRecords:
    """A tar's records. Sparse or compressed pictures cannot be read in place, and are written out to `spill`."""

    def __init__(
        self,
        tar: IO[bytes],
        path: Path,
        spill: IO[bytes],
        shard: Shard,
        image: str | None,
        decoder: TextDecoder,
        extras: Extras,
    ) -> None:
        """`image` is the recipe's `data.image`. The remarks go into the decoder's."""
        self.tar, self.spill, self.shard, self.decoder = tar, spill, shard, decoder
        self.remarks = decoder.remarks
        self.image, self.extras = image, extras
        self.masks: dict[str, Any] = {}
        """The masks that are not members of their samples, such as `masks/a.png`, by their pictures' names."""
        self.unused: list[str] = []
        raw = raw_mode()(str(path))
        self.damage: list[str] = raw.damage
        self.samples = [TarSample(key, members, tar, takes_raw=shard.as_first_read) for key, members in raw.samples]
        members = [member for sample in self.samples for member in sample.stored.values()]
        self.table_members = {member.name: member for member in members if is_metadata(member.name)}
        if image:
            self._choose_pictures(image)
        elif extras.mask_files:
            for sample in self.samples:
                sample.pass_over_masks()
        self.namesakes: dict[str, str] = {}
        if not any(sample.is_sorted_out for sample in self.samples):
            self._sort_out([member.name for member in members])

    def _choose_pictures(self, image: str) -> None:
        if chosen := sum(sample.choose_picture(image) for sample in self.samples):
            self.remarks.add(IMAGE_CHOSEN, count=chosen)
        elif not any(sample.picture for sample in self.samples):
            names = sorted({picture_name(field) for sample in self.samples for field in sample.pictures})
            if names:
                raise SpotfitError(
                    f"data.image is {image}, but no sample of {self.shard.name} has that picture."
                    f"{did_you_mean(image, names)}\nThey have {first_few(names, 12)}."
                )

    def _sort_out(self, names: list[str]) -> None:
        """Leaves out the samples that a folder would: masks, previews and other splits, with their tables."""
        pictures = {sample.members[field].name for sample in self.samples for field in sample.pictures}
        chosen = [sample.picture.name for sample in self.samples if sample.picture]
        # Only what shows a layout: the other members are remarked on with their samples.
        signs = [name for name in names if name not in pictures and not is_raw(name)]
        is_stored_run = self.shard.as_first_read
        left_out = not_photos(
            [*map(unpacked_name, (*chosen, *signs))],
            self.shard.split,
            Remarks() if is_stored_run else self.remarks,
            takes_masks=self.extras.mask_files,
        )
        kept = []
        for sample in self.samples:
            if not sample.picture or unpacked_name(sample.picture.name) not in left_out:
                kept.append(sample)
            elif is_stored_run:
                self.remarks.add(_NO_PHOTOS, sample.picture.name)
                kept.append(sample)
        by_name = {unpacked_name(sample.picture.name): sample.picture for sample in self.samples if sample.picture}
        self.samples = kept
        photos = [unpacked_name(sample.picture.name) for sample in kept if sample.picture]
        self.namesakes = find_namesakes(photos)
        if self.extras.mask_files:
            paired = pair_masks(photos, (name for name in by_name if name in left_out))
            self.masks = {photo: by_name[mask] for photo, mask in paired.items()}
        self.table_members = {name: self.table_members[name] for name in tables_over(list(self.table_members), photos)}
        if is_stored_run:
            for table in self.table_members:
                self.remarks.add(_TABLE_NOT_READ, table)

    def tables(self, folder: Path) -> list[FolderTable]:
        """The image folder's tables in the tar, such as `metadata.jsonl`. They are written into `folder`."""
        tables = []
        for number, (name, member) in enumerate(self.table_members.items()):
            if member.problem:
                raise SpotfitError(f"{self.shard.name}: {name} cannot be read ({member.problem}).\nCopy the tar again.")
            copy, stamp = folder / f"{number}-{posixpath.basename(name)}", xxhash.xxh3_128()
            with open_member(self.tar, member) as stored, copy.open("wb") as file:
                while chunk := stored.read(1 << 20):
                    stamp.update(chunk)
                    file.write(chunk)
            found = File(f"{self.shard.name}/{name}", str(copy), member.size, stamp.hexdigest())
            tables.append(FolderTable(found, posixpath.dirname(name)))
        return tables

    def __iter__(self) -> Iterator[Record]:
        for sample in self.samples:
            if not (sample.pictures or sample.is_sorted_out or self.shard.as_first_read) and sample.is_paperwork:
                self._name_unused(sample, used=[])
                continue
            record = Record(sample.key)
            try:
                self._fill(record, sample)
            except BadSample as reason:
                record.problem = str(reason)
            if record.problem != "no picture" or sample.is_meant_as_one:
                yield record
        for table in name_leftovers(self.unused, self.remarks):
            self.remarks.add(PACKED_TABLE, table)
        self.remarks.discard(UNUSED_TABLE)

    def _fill(self, record: Record, sample: TarSample) -> None:
        """Fills in the record from the sample's members, and remarks on those that are of no use."""
        if problem := next((member.problem for member in sample.members.values() if member.problem), None):
            raise BadSample(problem)
        origin = self._fill_names(record, sample)
        caption = sample.first(CAPTION_KINDS)
        details = sample.first(["json"]) or sample.members.get(DAMAGED_JSON_MEMBER)
        used = [sample.picture, caption, details]
        if not sample.picture:
            self._name_unused(sample, used)
            raise BadSample("no picture")
        record.container, record.offset, record.size, file = self._locate(sample.picture, "picture")
        header = read_picture(record, file, self.decoder, self.extras)
        if mask := self._mask_of(sample, unpacked_name(sample.picture.name)):
            container, offset, size, file = self._locate(mask, "mask")
            record.mask_file = MaskFile(container, offset, size, mask_header(file, header))
            used.append(mask)
        if caption and origin.has_own_caption:
            content = read_member(self.tar, caption, "caption")
            record.caption = self.decoder.text(content, record.key if origin.picture else caption.name)
        if details:
            record.json = read_member(self.tar, details, "JSON")
        for name, member in sample.possible_texts():
            decoded = record.caption if member is caption else None
            if name not in _OWN_MEMBERS and (text := self._text_of(member, decoded)) is not None:
                record.fields[name] = text
                used.append(member)
        self._name_unused(sample, used)

    def _fill_names(self, record: Record, sample: TarSample) -> Origin:
        """Gives the record its key and path, and all that its folder gave it before it was packed."""
        members = sample.members
        if sample.picture:
            record.file_name = record.path = unpacked_name(sample.picture.name)
            record.namesake = self.namesakes.get(record.path)
        if "key" in members:
            key = self.decoder.text(read_member(self.tar, members["key"], "caption"), members["key"].name)
            record.key = key.strip() or record.key
        if "repeats" in members:
            if (repeats := read_member(self.tar, members["repeats"], "caption").strip()).isdigit():
                record.repeats = min(max(int(repeats[:9]), 1), MOST_REPEATS)
        elif "/" in record.path and not sample.is_sorted_out:
            folder = numbered_folder(record.path, "")
            if folder and folder.repeats > 1 and not folder.is_cameras:
                self.remarks.add(_NOT_REPEATED, folder.name)
        if not sample.is_sorted_out:
            return _NO_ORIGIN
        origin = Origin.from_member(read_member(self.tar, members[ORIGIN_MEMBER], "JSON"))
        record.key, record.repeats = origin.key or record.key, origin.repeats or record.repeats
        record.default_caption, record.class_names = origin.folder_caption, origin.class_names
        record.is_regularisation = origin.is_regularisation
        if origin.picture:
            record.file_name, record.path = origin.picture, posixpath.join(origin.source, origin.picture)
            record.namesake = origin.namesake and posixpath.join(origin.source, origin.namesake)
        if origin.problem:
            raise BadSample(origin.problem)
        return origin

    def _mask_of(self, sample: TarSample, picture: str) -> Any:
        """The member that holds its mask, if one is wanted. `pack` keeps a converted picture's alpha in one."""
        if not (self.extras.mask_files or self.extras.alpha):
            return None
        members = sample.masks()
        alpha = members.pop(ALPHA_MEMBER, None)
        file = next(iter(members.values()), None) or self.masks.get(picture)
        if file and self.extras.mask_files:
            return file
        return alpha if self.extras.alpha else None

    def _locate(self, member: Any, role: Role) -> tuple[str | None, int, int, IO[bytes]]:
        """The container, offset and size at which a picture or a mask can be read, and its content."""
        if member.problem:
            raise BadSample(f"{role} cannot be read: {member.problem}")
        check_size(member.size, role)
        if member.extents is None and not is_compressed(member.name):
            return None, member.offset, member.size, open_member(self.tar, member)
        content = read_member(self.tar, member, role)
        return SPILL, self.spill.tell(), self.spill.write(content), io.BytesIO(content)

    def _text_of(self, member: Any, decoded: str | None) -> str | None:
        """A member's text, if it is text and no longer than a caption. A stored run has no use for any."""
        if self.shard.as_first_read:
            return None
        try:
            content = read_member(self.tar, member, "caption")
            is_binary = b"\0" in content and not content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            return None if is_binary else (decoded or self.decoder.text(content, member.name)).strip()
        except BadSample:
            return None

    def _name_unused(self, sample: TarSample, used: list[Any]) -> None:
        for field, member in sample.stored.items():
            if member in used or field in _OWN_MEMBERS or is_metadata(member.name):
                continue
            if not self.extras.mask_files and member in sample.masks().values():
                self.remarks.add(UNUSED_MASKS, member.name)
            elif field.lower() not in sample.pictures:
                self.unused.append(member.name)
            elif not self.image:
                self.remarks.add(_OTHER_PICTURES, member.name)
