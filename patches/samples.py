"""Decides which members of a tar make one sample. Spotfit's patch installs this beside the WebDataset loader."""

import io
import os
import posixpath
import re
import tarfile
import tempfile
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby
from typing import IO, Any, NamedTuple

IMAGES = frozenset(
    "jpg jpeg jpe jfif png apng webp gif bmp dib tif tiff avif heic heif hif jxl ppm pgm pnm jp2 tga".split()  # noqa: SIM905
)
CAPTIONS = frozenset(("txt", "text", "caption"))
COMPRESSIONS = frozenset(("gz", "bz2", "xz", "lz4", "zst"))
LITTER = frozenset(("thumbs.db", "desktop.ini", "ehthumbs.db", "__macosx", "@eadir", "paxheader", "paxheaders.0"))
SAMPLES_TO_TRUST = 6  # one more than the loader reads to infer its columns
MAX_LINK_HOPS = 8
MAX_HEADER_BYTES = 1 << 20


class Name(NamedTuple):
    """`dir/0001.seg.png.gz` has the base `dir/0001`, the infix `seg`, the suffix `png.gz` and the kind `png`."""

    base: str
    infix: str
    suffix: str
    kind: str

    @property
    def stock_field(self) -> str:
        return f"{self.infix}.{self.suffix}" if self.infix else self.suffix


def split_name(path: str) -> Name | None:
    folder, slash, file = path.rpartition("/")
    base, *parts = file.split(".")
    if not base or not parts:
        return None
    length = 2 if len(parts) > 1 and parts[-1].lower() in COMPRESSIONS else 1
    kind = parts[-length].lower()
    if len(parts) > length and parts[-length - 1].lower() in IMAGES and kind not in IMAGES:
        length += 1  # photo.jpg.txt
    return Name(folder + slash + base, ".".join(parts[:-length]), ".".join(parts[-length:]), kind)


def group_names(
    paths: Sequence[str], *, pictures_first: bool = False, known_infixes: Collection[str] = ()
) -> list[tuple[str, dict[str, int]]]:
    """Each sample's key and its fields, as positions in `paths`, in order of first appearance.

    Where a shard can be read both ways, this keeps stock's reading, unless `pictures_first` asks that every
    picture with a caption of its own be a sample.
    """
    names = [split_name(path) for path in paths]
    families: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for each in filter(None, names):
        families[each.base][each.infix].append(each.kind)
    spread = Counter(infix for family in families.values() for infix in family)
    regular = {infix for infix, count in spread.items() if count >= max(2, len(families) / 2)} | set(known_infixes)

    samples: list[tuple[str, dict[str, int]]] = []
    with_key: dict[str, list[dict[str, int]]] = defaultdict(list)
    times_seen: Counter[tuple[str, str]] = Counter()
    own_infixes: dict[str, set[str]] = {}
    for position, name in enumerate(names):
        if name is None:
            continue
        key, field_name = name.base, name.stock_field
        if name.infix:
            if name.base not in own_infixes:
                own_infixes[name.base] = _name_parts(families[name.base], regular, len(families), pictures_first)
            if owner := _owner(name.infix, own_infixes[name.base]):
                key, field_name = f"{name.base}.{owner}", name.stock_field[len(owner) + 1 :]
        # A name that comes again starts another sample, as when two shards were joined.
        turn = times_seen[key, field_name]
        times_seen[key, field_name] += 1
        if turn == len(with_key[key]):
            with_key[key].append({})
            samples.append((key, with_key[key][turn]))
        with_key[key][turn][field_name] = position
    return samples


def _name_parts(family: dict[str, list[str]], regular: set[str], families: int, pictures_first: bool) -> set[str]:
    """The infixes of one base that belong to a sample's name (`photo.v2`), not to a field (`0001.seg`)."""

    def is_captioned(infix: str) -> bool:
        kinds = set(family[infix])
        return bool(kinds & CAPTIONS and kinds - CAPTIONS - {"json"})

    def has_no_caption_to_share() -> bool:
        return not any(kind in CAPTIONS for kinds in family.values() for kind in kinds)

    parts = set()
    for infix, kinds in family.items():
        unusual = infix not in regular
        if not infix:
            continue
        if is_captioned(infix):
            is_name = unusual or pictures_first or infix.isdigit()
        elif "" in family:
            is_name = pictures_first and unusual and not infix.isalpha() and bool(IMAGES.intersection(kinds))
        elif pictures_first and (unusual or infix.isdigit()) and has_no_caption_to_share():
            is_name = not infix.isalpha() or len(family) == 1 or all(IMAGES.intersection(k) for k in family.values())
        else:
            is_name = unusual and (families > 2 or len(kinds) > 1 or not infix.isidentifier())
        if is_name:
            parts.add(infix)
    return parts


def _owner(infix: str, name_parts: set[str]) -> str:
    """`v2.seg` is the field `seg` of the sample `v2`."""
    parent, _, last = infix.rpartition(".")
    if parent in name_parts and last.isalpha() and last.lower() in ("seg", "mask", "depth", "alpha"):
        return parent
    while infix and infix not in name_parts:
        infix = infix.rpartition(".")[0]
    return infix


def in_sample_order(
    tar_path: str, members: Iterable[tuple[str, IO[bytes]]]
) -> Iterator[tuple[str, IO[bytes], str, str]]:
    """Yields (name, file, key, field) with each sample's members together.

    An orderly shard streams as in stock. From the first sign of disorder, the rest goes through a temporary file.
    """
    named = ((name, path, file.read()) for path, file in members if (name := split_name(path)))
    runs = (list(run) for _, run in groupby(named, key=lambda member: member[0].base))
    held: list[list[tuple[Name, str, bytes]]] = []
    trusted: set[tuple[str, str]] = set()
    if not _is_scattered(tar_path):
        for run in runs:
            held.append(run)
            shape = _shape(run)
            if shape != (trusted or _shape(held[0])) or (len(shape) == 1 and not os.path.isfile(tar_path)):
                break
            if trusted or len(held) == SAMPLES_TO_TRUST:
                if not trusted and not _reads_as_stock([path for run in held for _, path, _ in run]):
                    break
                trusted = shape
                for name, path, data in chain.from_iterable(held):
                    yield path, io.BytesIO(data), name.base, name.stock_field
                held.clear()

    with tempfile.TemporaryFile() as spool:
        paths, spans = [], []
        for _, path, data in chain.from_iterable(chain(held, runs)):
            paths.append(path)
            spans.append((spool.tell(), spool.write(data)))
        for key, fields in group_names(paths, known_infixes={infix for infix, _ in trusted}):
            for field_name, position in fields.items():
                spool.seek(spans[position][0])
                yield paths[position], io.BytesIO(spool.read(spans[position][1])), key, field_name


def _shape(run: list[tuple[Name, str, bytes]]) -> set[tuple[str, str]]:
    return {(name.infix, "image" if name.kind in IMAGES else name.kind) for name, _, _ in run}


def _reads_as_stock(paths: list[str]) -> bool:
    return all("." not in posixpath.basename(key) for key, _ in group_names(paths))


def _is_scattered(tar_path: str) -> bool:
    """A local shard's names can be read ahead, which finds the disorder that starts late."""
    if not os.path.isfile(tar_path):
        return False
    try:
        with tarfile.open(tar_path) as archive:
            bases = [name.base for member in archive if member.isreg() and (name := split_name(member.name))]
    except (tarfile.TarError, EOFError, OSError):
        return False  # the loader's own pass reports it
    runs = [base for base, _ in groupby(bases)]
    return len(runs) != len(set(runs))


def fit_to_columns(example: dict[str, Any], columns: Collection[str]) -> dict[str, Any]:
    """Renames a field that no column takes (`png`, `JPG`) to the empty column of the same kind (`jpg`)."""

    def meaning(field_name: str) -> tuple[str, str]:
        infix, _, kind = re.sub(r"\.(gz|bz2|xz|lz4|zst)$", "", field_name.lower()).rpartition(".")
        return infix, "image" if kind in IMAGES else kind

    empty = {meaning(column): column for column in reversed(list(columns)) if column not in example}
    return {name if name in columns else empty.pop(meaning(name), name): value for name, value in example.items()}


class RawMember(NamedTuple):
    name: str
    offset: int
    size: int
    problem: str | None = None
    extents: Sequence[tuple[int, int]] | None = None
    """For a sparse member, where each stored run of bytes belongs."""


@dataclass
class RawShard:
    samples: list[tuple[str, dict[str, RawMember]]] = field(default_factory=list)
    damage: list[str] = field(default_factory=list)


def is_litter(path: str) -> bool:
    """What operating systems and editors leave in folders."""
    return any(part.lower() in LITTER or re.match(r"\.[^.]", part) for part in path.split("/"))


class _BoundedHeaders(io.BufferedReader):
    """tarfile reads a long name or a pax header whole, at whatever size the header claims."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or not 0 <= size <= MAX_HEADER_BYTES:
            raise tarfile.ReadError("oversized header")
        return super().read(size)


def read_raw(tar_path: str) -> RawShard:
    """Each sample's members and where their bytes lie in an uncompressed tar. No member is read or decoded."""
    shard = RawShard()
    members: list[RawMember] = []
    links: dict[str, str] = {}
    with _BoundedHeaders(io.FileIO(tar_path)) as file:
        length = os.fstat(file.fileno()).st_size
        for info, end in _headers(file, length, shard.damage):
            name = posixpath.normpath(info.name.replace("\\", "/")).lstrip("/")
            if info.issym() or info.islnk():
                beside = posixpath.dirname(name) if info.issym() else ""
                links[name] = posixpath.normpath(posixpath.join(beside, info.linkname))
                members.append(RawMember(name, 0, 0, "link to a file that is not in the shard"))
            elif info.isreg():
                is_cut = (end if info.sparse else info.offset_data + info.size) > length
                extents: Any = info.sparse
                members.append(RawMember(name, info.offset_data, info.size, "cut short" if is_cut else None, extents))

    stored = {member.name: member for member in members if not member.problem or member.name not in links}
    members = [_followed(member, links, stored) for member in members if not is_litter(member.name)]
    for key, fields in group_names([member.name for member in members], pictures_first=True):
        shard.samples.append((key, {name: members[position] for name, position in fields.items()}))
    shard.samples += [(member.name, {"": member}) for member in members if split_name(member.name) is None]
    return shard


def _followed(member: RawMember, links: dict[str, str], stored: dict[str, RawMember]) -> RawMember:
    target = member.name
    for _ in range(MAX_LINK_HOPS if member.problem and target in links else 0):
        target = links.get(target, target)
        if target in stored:
            return stored[target]._replace(name=member.name)
    return member


def _headers(file: IO[bytes], length: int, damage: list[str]) -> Iterator[tuple[tarfile.TarInfo, int]]:
    """Each header and where its member ends. Goes on past the zeros between joined tars and past damage."""
    position, closed = 0, length == 0
    while position < length:
        file.seek(position)
        block = file.read(tarfile.BLOCKSIZE)
        if closed := not block.strip(b"\0"):
            position += tarfile.BLOCKSIZE
            continue
        start = file.seek(position)
        try:
            archive = tarfile.TarFile(fileobj=file, encoding="utf-8", errors="backslashreplace")
            while (info := archive.next()) and archive.offset > position and info.size >= 0:
                position = archive.offset
                yield info, position
                archive.members.clear()  # type: ignore[attr-defined]
        except (tarfile.TarError, ValueError, OverflowError, IndexError, RecursionError):
            pass  # handled below, on the next turn, as a block that is no header
        if position == start:
            if not damage and len(block) == tarfile.BLOCKSIZE:
                damage.append(f"damaged from byte {position:,}")
            position += tarfile.BLOCKSIZE
    if not closed:
        damage.append("cut short")
