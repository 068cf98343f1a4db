"""The samples of a zip of pictures: the same that its folder would give."""

import posixpath
from contextlib import closing
from pathlib import Path

from spotfit.errors import BadSample, SpotfitError, first_few
from spotfit.inputs.dataset_folders import MOST_RECORD_BYTES, declared_files
from spotfit.inputs.folder_contents import FolderSample
from spotfit.inputs.leftovers import UNUSED_TABLE
from spotfit.inputs.mask_files import MASK_MEMBER
from spotfit.inputs.origins import ORIGIN_MEMBER, Origin
from spotfit.inputs.picture_layouts import FolderContents, Wanted, sort_out
from spotfit.inputs.picture_sources import has_photos, kind_of_shard
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.inputs.shards import Shard, is_tar_name
from spotfit.inputs.splits import Split
from train.data.formats.sample_tars import SampleTar
from train.data.formats.zipped_folder import UNZIP, ZIP_ERRORS, ZippedFolder

PACKED_TABLE = Remark(
    "Tables inside an archive are not used",
    "file",
    "If one holds the captions, unpack it and name it in data.metadata.",
)


def copy_zip(
    path: Path,
    out: SampleTar,
    shard: Shard,
    remarks: Remarks,
    *,
    encoding: str | None,
    own_name_counts: bool,
    takes_masks: bool,
) -> None:
    """Writes the zip's samples and tables to `out`. With `own_name_counts`, `10_name.zip` is repeated ten times."""
    with closing(ZippedFolder(path, shard.name, encoding, remarks)) as folder:
        stem = posixpath.splitext(posixpath.basename(shard.name))[0]
        own_path = f"{stem}/{folder.top_folder}" if folder.top_folder else stem
        wanted = Wanted(regularisation=not shard.skips_regularisation, mask_files=takes_masks)
        contents = _contents_of(folder, own_path if own_name_counts else "", shard.split, remarks, wanted)
        for table in contents.tables:
            _copy_table(folder, table, out)
        for sample in contents.samples:
            out.add_sample(_members(folder, sample, own_path))


def _contents_of(folder: ZippedFolder, own_path: str, split: Split, remarks: Remarks, wanted: Wanted) -> FolderContents:
    """Sorts out the zip's files. It refuses one whose data is in shards, or that holds none."""
    names = list(folder.files)
    shards = list(filter(kind_of_shard, names))
    if any(map(is_tar_name, shards)) or (shards and not has_photos(names)):
        raise SpotfitError(f"{folder.name} is a zip file of shards: {first_few(shards, 3)}.\n{UNZIP}")
    declared = declared_files(
        names, lambda name: folder.first_bytes(name, MOST_RECORD_BYTES), split, remarks, folder.name
    )
    if declared:
        names = [name for name in names if name not in declared.others]
    contents = sort_out(names, own_path, None if declared else split, folder.first_bytes, wanted)
    if not contents.samples:
        found = "".join(f"\n  {sentence}" for sentence in contents.remarks.sentences())
        raise SpotfitError(f"{folder.name} is a zip file with no pictures.{found}\nName one that holds them.")
    if contents.is_inferred:
        remarks.add(Remark(f"A zip file is read as {contents.layout}"))
    contents.remarks.discard(UNUSED_TABLE)
    remarks.update(contents.remarks)
    for table in contents.other_tables:
        remarks.add(PACKED_TABLE, table)
    return contents


def _copy_table(folder: ZippedFolder, name: str, out: SampleTar) -> None:
    try:
        with folder.open(name) as file:
            out.add_file(name, file, folder.files[name].file_size)
    except ZIP_ERRORS as error:
        if getattr(error, "errno", None):  # the disk's fault, and not the file's
            raise
        raise SpotfitError(f"{folder.name} has a damaged {name} ({error}).\nCopy or zip it again.") from None


def _members(folder: ZippedFolder, sample: FolderSample, own_path: str) -> dict[str, bytes | None]:
    origin = Origin.of(sample, own_path)
    origin.key, origin.repeats = sample.key, sample.repeats
    members: dict[str, bytes | None] = {}
    try:
        members["image"] = folder.read(sample.picture, "picture")
        members[f"{MASK_MEMBER}.png"] = folder.read(sample.mask, "mask") if sample.mask else None
        members["txt"] = folder.read(sample.caption, "caption") if sample.caption else None
        members["json"] = folder.read(sample.json, "JSON") if sample.json else None
    except BadSample as reason:
        origin.problem = str(reason)
    return members | {ORIGIN_MEMBER: origin.to_member()}
