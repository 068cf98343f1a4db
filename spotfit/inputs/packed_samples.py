"""One sample of a folder as the members of a WebDataset shard."""

import io
import json
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from spotfit.errors import BadSample
from spotfit.inputs.folder_contents import FolderSample, printable
from spotfit.inputs.mask_files import ALPHA_MEMBER, BLANK_MASK, MASK_MEMBER
from spotfit.inputs.mask_pixels import decode_alpha, decode_mask, has_alpha
from spotfit.inputs.members import checked_size, parse_json, read_limited
from spotfit.inputs.origins import DAMAGED_JSON_MEMBER, ORIGIN_MEMBER, Origin
from spotfit.inputs.picture_files import EXTENSIONS, decode_upright, read_header
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.inputs.text_encodings import TextDecoder, one_line

ENCODINGS = {"jpg": "JPEG", "jpeg": "JPEG", "png": "PNG", "webp": "WEBP"}
_BAD_JSON = Remark("JSON files cannot be read, so their fields are missing", "file")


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


@dataclass(frozen=True)
class CommonMembers:
    """What gives all samples the same members. Stock `datasets` refuses a shard whose first samples differ."""

    masks: tuple[str, ...] = ()
    """The masks that every sample gets, blank if it has no such mask."""
    has_repeats: bool = False
    picture: str | None = None
    """The one extension of the subject's pictures. Regularisation pictures take it, as readers go by the content."""


@dataclass(frozen=True)
class SamplePacker:
    """Reads and converts the samples of one folder."""

    root: Path
    conversion: Conversion
    text_encoding: str | None = None
    """That of the caption and JSON files which are not Unicode."""
    source_path: str | None = None
    """The folder's path in each sample's `Origin`. With None, the samples get none."""
    as_first_read: bool = False
    """Writes what the first release wrote, for a run that began with it."""
    common: CommonMembers = CommonMembers()

    def members(self, sample: FolderSample, remarks: Remarks) -> dict[str, bytes]:
        """The sample's members, by extension. It raises `BadSample` if the sample cannot be read."""
        decoder = TextDecoder(self.text_encoding, remarks, self.as_first_read)
        original = read_limited(self.root / sample.picture, "picture")
        extension, content = _converted(original, _extension_of(sample), self.conversion)
        if sample.is_regularisation and self.common.picture:
            extension = self.common.picture
        members = {extension: content, **self._mask_member(sample, original, content)}
        for name in self.common.masks:
            members.setdefault(f"{name}.png", BLANK_MASK)
        caption = self._caption(sample.caption, decoder) if sample.caption else ""
        if text := caption or sample.folder_caption:
            members["txt"] = text.encode()
        if sample.json:
            members |= self._json_member(sample.json, decoder)
        if sample.repeats > 1 or self.common.has_repeats:
            members["repeats"] = str(sample.repeats).encode()
        if self.source_path is not None:
            origin = Origin.of(sample, self.source_path)
            origin.has_own_caption = bool(caption)
            members[ORIGIN_MEMBER] = origin.to_member()
        return members

    def _mask_member(self, sample: FolderSample, original: bytes, packed: bytes) -> dict[str, bytes]:
        """The sample's mask file. Converting a picture loses its turn and alpha, which the mask makes up for."""
        mask = read_limited(self.root / sample.mask, "mask") if sample.mask else None
        if packed is original:  # one name for masks of every format, so that the samples are alike
            return {} if mask is None else {f"{MASK_MEMBER}.png": mask}
        header = read_header(io.BytesIO(original))
        if mask is not None:
            name, values = MASK_MEMBER, decode_mask(mask, header)
        elif has_alpha(io.BytesIO(original)):
            name, values = ALPHA_MEMBER, decode_alpha(original, header)
            if values.getextrema()[0] == 255:
                return {}
        else:
            return {}
        size = read_header(io.BytesIO(packed))[:2]
        values.info.clear()
        values.resize(size, Image.Resampling.BOX).save(encoded := io.BytesIO(), "PNG")
        return {f"{name}.png": encoded.getvalue()}

    def _caption(self, name: str, decoder: TextDecoder) -> str:
        """The caption file's text. Its lines stay apart, since the recipe decides what they mean."""
        text = decoder.text(read_limited(self.root / name, "caption"), printable(name)).strip()
        if self.conversion.first_line:
            lines = text.splitlines()[:1]
        else:
            lines = [text] if self.as_first_read else text.splitlines()
        return "\n".join(filter(None, (one_line(line, decoder.remarks, printable(name)) for line in lines)))

    def _json_member(self, name: str, decoder: TextDecoder) -> dict[str, bytes]:
        try:
            content = read_limited(self.root / name, "JSON")
            return {"json": json.dumps(parse_json(content, decoder, printable(name))).encode()}
        except BadSample:
            decoder.remarks.add(_BAD_JSON, printable(name))
        # As in the folder, it spoils the sample if it cannot be read at all, or if the recipe needs its fields.
        return {} if self.as_first_read else {DAMAGED_JSON_MEMBER: read_limited(self.root / name, "JSON")}


def common_members(root: Path, samples: list[FolderSample], conversion: Conversion) -> CommonMembers:
    extensions = {_extension_of(sample) for sample in samples if not sample.is_regularisation}
    kept = ENCODINGS if conversion.max_side else EXTENSIONS  # a picture that is shrunk may get another
    has_one = len(extensions) == 1 and extensions.issubset(kept) and not conversion.encoding
    return CommonMembers(
        masks=_mask_members(root, samples, conversion),
        has_repeats=any(sample.repeats > 1 for sample in samples),
        picture=extensions.pop() if has_one else None,
    )


def _extension_of(sample: FolderSample) -> str:
    return Path(sample.picture).suffix[1:].lower()


def _mask_members(root: Path, samples: list[FolderSample], conversion: Conversion) -> tuple[str, ...]:
    """The members that `SamplePacker` may write for the masks of these samples."""

    def may_lose_alpha(sample: FolderSample) -> bool:
        try:
            checked_size(root / sample.picture, "picture")
            with (root / sample.picture).open("rb") as file:
                return has_alpha(file)
        except BadSample:  # packing counts it as skipped
            return False

    members = [MASK_MEMBER] if any(sample.mask for sample in samples) else []
    if (conversion.max_side or conversion.encoding) and any(map(may_lose_alpha, samples)):
        members.append(ALPHA_MEMBER)
    return tuple(members)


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
