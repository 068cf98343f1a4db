"""`pack`: from a folder of pictures and captions to WebDataset shards."""

import io
import json
import math
import re
from collections import Counter
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from spotfit.console import counted, live_line, log, size_text
from spotfit.errors import BadSample, SpotfitError, first_few
from spotfit.inputs.folder_contents import FolderSample, first_bytes_in, walk
from spotfit.inputs.members import parse_json, read_limited
from spotfit.inputs.pack_folder import PackFolder, packing_into
from spotfit.inputs.picture_files import EXTENSIONS, decode_upright, read_header
from spotfit.inputs.picture_layouts import sort_out
from spotfit.inputs.text_encodings import decode_text, one_line
from spotfit.paths import usable_cores

ENCODINGS = {"jpg": "JPEG", "jpeg": "JPEG", "png": "PNG", "webp": "WEBP"}


@dataclass(frozen=True)
class Conversion:
    """How `pack` changes the samples. By default it copies the pictures' bytes as they are."""

    max_side: int | None = None
    """Shrinks pictures whose longer side has more pixels."""
    encoding: str | None = None
    """Re-encodes every picture, as one of `ENCODINGS`."""
    quality: int = 95
    first_line: bool = False
    """Keeps only the first line of each caption file."""


@dataclass
class Packed:
    """What `pack` wrote, and what it left out."""

    shards: list[str] = field(default_factory=list)
    samples: int = 0
    uncaptioned: int = 0
    skipped: list[dict[str, str]] = field(default_factory=list)


def pack(
    source: Path,
    out: Path,
    conversion: Conversion | None = None,
    *,
    shard_mb: float = 256,
    shard_samples: int = 10_000,
    workers: int | None = None,
    only: list[FolderSample] | None = None,
) -> Packed:
    """Packs the folder `source` into shards in `out`. `only` takes the place of looking for its samples."""
    conversion = conversion or Conversion()
    samples = only or _checked_samples(source, conversion)
    packed = Packed()
    records = _records(source, samples, conversion, workers or usable_cores(), packed)
    with packing_into(out) as folder, closing(records):
        _write_shards(records, folder, shard_mb * 1e6, shard_samples)
        packed.shards = [str(shard) for shard in folder.publish()]
    _report(packed, source, out)
    return packed


def _checked_samples(source: Path, conversion: Conversion) -> list[FolderSample]:
    """The folder's samples in the order to pack them, once the options have been checked."""
    if conversion.encoding and conversion.encoding not in ENCODINGS:
        raise SpotfitError(f"--format is {conversion.encoding}.\nUse jpg, png or webp.")
    if conversion.quality > 100:
        raise SpotfitError(f"--quality is {conversion.quality}.\nUse 1 to 100.")
    if not source.is_dir():
        raise SpotfitError(f"--source: {source} is not a folder.\nName the folder that holds the pictures.")
    if not (samples := sort_out(list(walk(str(source))), str(source), None, first_bytes_in(str(source))).samples):
        raise SpotfitError(f"--source: {source} holds no pictures.\nName the folder that does.")
    # Dealt like cards, so that each shard is a fair sample of a folder that is sorted by subject.
    hands = math.ceil(len(samples) / 1000)
    return [sample for hand in range(hands) for sample in samples[hand::hands]]


def _records(
    source: Path, samples: list[FolderSample], conversion: Conversion, workers: int, packed: Packed
) -> Generator[dict[str, Any], None, None]:
    """Each readable sample's members, converted in threads. They are counted in `packed` as they go."""

    def convert(sample: FolderSample) -> dict[str, Any] | BadSample:
        try:
            return _record(source, sample, conversion)
        except BadSample as reason:
            return reason

    keys = _member_keys(samples)
    with ThreadPoolExecutor(workers) as pool, live_line() as show:
        for start in range(0, len(samples), 8 * workers):
            group = samples[start : start + 8 * workers]
            for sample, record in zip(group, pool.map(convert, group), strict=True):
                if isinstance(record, BadSample):
                    packed.skipped.append({"key": sample.key, "reason": str(record)})
                    continue
                if keys[sample.key] != sample.key:
                    record["key"] = sample.key.encode()  # a table is joined on the name that the user knows
                packed.samples += 1
                if "txt" not in record:
                    packed.uncaptioned += 1
                yield {"__key__": keys[sample.key], **record}
            show(f"Packing: {start + len(group):,} of {len(samples):,}")


def _member_keys(samples: list[FolderSample]) -> dict[str, str]:
    """Each sample's key in the shard. It has no dots, since every WebDataset reader ends a key at the first."""
    keys = {}
    taken = {sample.key for sample in samples}
    for sample in samples:
        key = base = re.sub(r"[.\\]", "_", sample.key).lstrip("_") or "picture"
        copies = 1
        while key != sample.key and key in taken:
            copies += 1
            key = f"{base}-{copies}"
        taken.add(key)
        keys[sample.key] = key
    return keys


def _record(source: Path, sample: FolderSample, conversion: Conversion) -> dict[str, bytes]:
    """One sample's members, by extension."""
    content = read_limited(source / sample.picture, "picture")
    extension, content = _converted(content, Path(sample.picture).suffix[1:].lower(), conversion)
    record = {extension: content}
    caption = decode_text(read_limited(source / sample.caption, "caption")).strip() if sample.caption else ""
    if caption and conversion.first_line:
        caption = caption.splitlines()[0]
    if caption := one_line(caption):
        record["txt"] = caption.encode()
    elif sample.folder_caption:
        record["txt"] = sample.folder_caption.encode()
    if sample.json:
        try:
            record["json"] = json.dumps(parse_json(read_limited(source / sample.json, "JSON"))).encode()
        except BadSample as reason:
            log.warning("%s is left out: %s.", source / sample.json, reason)
    if sample.repeats > 1:
        record["repeats"] = str(sample.repeats).encode()
    return record


def _converted(content: bytes, extension: str, conversion: Conversion) -> tuple[str, bytes]:
    """The picture's extension and bytes, shrunk and re-encoded as the conversion asks."""
    header = read_header(io.BytesIO(content))
    longer_side = max(header.width, header.height)
    scale = min(1.0, (conversion.max_side or longer_side) / longer_side)
    if scale == 1 and not conversion.encoding:
        return (extension if extension in EXTENSIONS else "image"), content
    size = (max(1, round(header.width * scale)), max(1, round(header.height * scale)))
    picture = decode_upright(content, header, at_least=(2 * size[0], 2 * size[1]))
    extension = conversion.encoding or (extension if extension in ENCODINGS else "jpg")
    encoded = io.BytesIO()
    picture.info.clear()  # its profile and orientation have been applied
    try:
        picture.resize(size, Image.Resampling.LANCZOS).save(encoded, ENCODINGS[extension], quality=conversion.quality)
    except (OSError, ValueError):
        raise BadSample(f"too large for {extension}; lower --max-side") from None
    return extension, encoded.getvalue()


def _write_shards(records: Iterator[dict[str, Any]], folder: PackFolder, max_bytes: float, max_samples: int) -> None:
    from webdataset.writer import TarWriter

    # The inner loop draws on the same iterator, so each turn of the outer one starts a new shard.
    for number, first in enumerate(records):
        with folder.staged(number).open("wb") as file, TarWriter(file, encoder=False, mtime=0) as shard:
            size = shard.write(first)
            count = 1
            while size < max_bytes and count < max_samples and (record := next(records, None)):
                size += shard.write(record)
                count += 1


def _report(packed: Packed, source: Path, out: Path) -> None:
    """Tells the user what was packed and what was skipped. It raises an error if nothing could be packed."""
    for reason, count in Counter(skip["reason"] for skip in packed.skipped).most_common():
        keys = first_few(skip["key"] for skip in packed.skipped if skip["reason"] == reason)
        log.warning("%s skipped, %s: %s.", counted(count, "picture"), reason, keys)
    if not packed.samples:
        raise SpotfitError(f"--source: none of the pictures in {source} can be read.\nSee the reasons above.")
    if packed.uncaptioned:
        log.warning(
            "%s no caption file. Set data.trigger or data.metadata, or training will skip them.",
            counted(packed.uncaptioned, "picture has", "pictures have"),
        )
    size = size_text(sum(Path(shard).stat().st_size for shard in packed.shards))
    log.info(
        "Packed %s into %s in %s (%s).",
        counted(packed.samples, "sample"),
        counted(len(packed.shards), "shard"),
        out,
        size,
    )
