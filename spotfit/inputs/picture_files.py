"""Pictures, known by their content: what the header says, and the upright sRGB pixels."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import IO, NamedTuple

import numpy as np
from PIL import Image, ImageCms

from spotfit.errors import BadSample
from spotfit.inputs.cut_pictures import made_whole, may_be_cut
from spotfit.inputs.jpeg_xl import is_jpeg_xl, jpeg_xl_size
from spotfit.inputs.limits import MAX_PIXELS

EXTENSIONS = frozenset(
    "jpg jpeg jpe jfif png apng webp gif bmp dib tif tiff avif heic heif hif jxl".split()  # noqa: SIM905
)
# Pillow knows many more, among them EPS, which it hands to an outside program.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "JXL")
HEAD_BYTES = 16 << 10
NOT_A_PICTURE = "not a picture in a known format"
ORIENTATION_TAG = 0x0112
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_MAGIC = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class Header(NamedTuple):
    """What a picture's file says before its pixels. The size is the upright one."""

    width: int
    height: int
    orientation: int = 1
    """EXIF's number for how it is turned. Above 4, it is stored sideways."""
    is_plain_jpeg: bool = False
    """Whether it is a JPEG whose decoded values need no colour conversion."""


def looks_like_picture(head: bytes) -> bool:
    """Whether a file's first 16 bytes are those of a picture in one of `FORMATS`."""
    brands = (b"avif", b"avis", b"heic", b"heix", b"hevc", b"mif1", b"msf1")
    is_bmp = head[:2] == b"BM" and head[6:10] == bytes(4)
    return head.startswith(_MAGIC) or is_bmp or is_jpeg_xl(head) or head[8:12] in (b"WEBP", *brands)


@cache
def _register_formats() -> None:
    import pillow_heif
    import pillow_jxl.JpegXLImagePlugin

    pillow_heif.register_heif_opener(decode_threads=1)
    pillow_jxl.JpegXLImagePlugin.DECODE_THREADS = 1
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    warnings.filterwarnings("ignore", module=r"PIL\.")


@contextmanager
def opened(file: IO[bytes]) -> Iterator[Image.Image]:
    """The file as Pillow opens it. Any fault in decoding it within the block becomes a `BadSample`."""
    _register_formats()
    try:
        yield Image.open(file, formats=FORMATS)
    except Image.DecompressionBombError:
        raise _too_large() from None
    except Image.UnidentifiedImageError:
        raise BadSample(NOT_A_PICTURE) from None
    except (BadSample, MemoryError):
        raise
    except Exception:  # a dozen decoders, each with errors of its own
        raise BadSample("picture is damaged") from None


def _too_large() -> BadSample:
    return BadSample(f"picture is too large: over {MAX_PIXELS // 10**6} megapixels")


def _checked(width: int, height: int, orientation: int = 1, is_plain_jpeg: bool = False) -> Header:
    """The header of a picture that is stored at this size, unless it is empty or too large."""
    if width * height > MAX_PIXELS:
        raise _too_large()
    if not width or not height:
        raise BadSample("picture is damaged")
    if orientation > 4:
        width, height = height, width
    return Header(width, height, orientation, is_plain_jpeg)


def read_header(file: IO[bytes]) -> Header:
    """A picture's header. No pixels are decoded."""
    head = file.read(HEAD_BYTES)
    if is_jpeg_xl(head):  # its plug-in decodes the whole picture on opening
        return _checked(*jpeg_xl_size(file))
    file.seek(0)
    with opened(file) as image:
        profile = image.info.get("icc_profile")
        is_plain = image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L") and not _to_srgb(profile, image.mode)
        # Pillow turns a TIFF itself, and reports its upright size.
        return _checked(*image.size, 1 if image.format == "TIFF" else _orientation(image, file), is_plain)


def _orientation(image: Image.Image, file: IO[bytes]) -> int:
    """The picture's EXIF orientation, or 1 if it has none that can be read."""
    block = image.info.get("exif") or (_late_png_exif(file) if image.format == "PNG" else None)
    if not block or image.format == "JXL":
        return 1
    exif = Image.Exif()
    try:
        exif.load(block)
        value = exif.get(ORIENTATION_TAG)
    except Exception:  # broken EXIF is common, and no reason to lose the picture
        return 1
    return value if isinstance(value, int) and value in _TURNS else 1


def _late_png_exif(file: IO[bytes]) -> bytes | None:
    """A PNG's EXIF chunk. Pillow reaches one that follows the pixels only by decoding them."""
    file.seek(8)
    while len(head := file.read(8)) == 8:
        length, kind = struct.unpack(">I4s", head)
        if kind == b"eXIf":
            return file.read(min(length, 1 << 20))
        if kind == b"IEND" or not kind.isalpha():
            break
        file.seek(length + 4, io.SEEK_CUR)
    return None


def decode_upright(
    content: bytes, header: Header, at_least: tuple[int, int] | None = None, *, on_white: bool = True
) -> Image.Image:
    """The picture, upright, as 8-bit sRGB. Unless it is `on_white`, transparent pixels keep their own colours.

    A JPEG may come smaller than it is stored, down to the size `at_least`, which is much faster. A file that
    lacks only its last bytes is decoded too.
    """
    try:
        return _decoded(content, header, at_least, on_white)
    except BadSample:
        if whole := made_whole(content):
            return _decoded(whole, header, at_least, on_white)
        raise


def needs_an_end(file: IO[bytes], header: Header) -> bool:
    """Whether the picture can be decoded only because `decode_upright` makes up for its last bytes."""
    if not may_be_cut(file):
        return False
    file.seek(0)
    if not made_whole(content := file.read()):
        return False
    try:
        _decoded(content, header, None)
    except BadSample:
        return True
    return False


def _decoded(content: bytes, header: Header, at_least: tuple[int, int] | None, on_white: bool = True) -> Image.Image:
    with opened(io.BytesIO(content)) as image:
        if at_least:
            image.draft(None, (at_least[1], at_least[0]) if header.orientation > 4 else at_least)
        image.load()
        return turned(_flattened(image, on_white), header)


def turned(image: Image.Image, header: Header) -> Image.Image:
    """The image as it is stored, turned upright."""
    return image.transpose(_TURNS[header.orientation]) if header.orientation in _TURNS else image


def _flattened(image: Image.Image, on_white: bool) -> Image.Image:
    """The picture as 8-bit sRGB, with any transparency blended on white or else dropped."""
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = eight_bit_grey(image)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("L", "LA", "La") else "RGBA")
        alpha = image.getchannel("A")
    if image.mode in ("1", "LA"):
        image = image.convert("L")
    elif image.mode not in ("L", "RGB", "CMYK"):
        image = image.convert("RGB")
    if transform := _to_srgb(profile, image.mode):
        image = transform.apply(image)
    if image.mode != "RGB":
        image = image.convert("RGB")
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha) if alpha and on_white else image


def eight_bit_grey(image: Image.Image) -> Image.Image:
    """A deep grey picture in 8 bits. Pillow's own conversion clips at 255, which turns a 16-bit one white."""
    values = np.asarray(image)
    top = float(values.max())
    # The file does not say which value is white, so it is taken to be the usual one that covers the brightest pixel.
    if image.mode != "F":
        white = 65535 if top <= 65535 else 2**31 - 1
    elif top <= 2:
        white = 1
    else:
        white = 255 if top <= 255 else 65535
    grey = Image.fromarray(np.clip(np.nan_to_num(values * np.float32(255 / white)) + 0.5, 0, 255).astype(np.uint8))
    if isinstance(clear := image.info.get("transparency"), int):
        grey.putalpha(Image.fromarray(values != clear).convert("L"))
    return grey


@lru_cache(maxsize=32)
def _to_srgb(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """The transform from an ICC profile to sRGB. None if the profile is sRGB in effect, or cannot be used."""
    if not profile:
        return None
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        srgb = ImageCms.createProfile("sRGB")
        # Without its one-pixel cache a transform may be shared by threads.
        transform = ImageCms.buildTransform(source, srgb, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except (ImageCms.PyCMSError, OSError):
        return None
    if mode == "CMYK":
        return transform
    probe = Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)).convert(mode)
    change = np.asarray(transform.apply(probe), np.int16) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).mean() > 1 else None
