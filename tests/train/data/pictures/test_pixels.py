import io
import struct
import zlib

import numpy as np
import pillow_heif
import pillow_jxl  # noqa: F401
import pytest
from PIL import Image, ImageCms, ImageFilter, ImageOps

from spotfit.errors import BadSample
from spotfit.inputs.picture_files import read_header
from tests.support.data import QUARTERS, encoded, quartered, quarters_of
from train.data.pictures.pixels import decode_to_size

pillow_heif.register_heif_opener()
UNDO = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}  # the Image.Transpose that each orientation undoes


def seen(content, size=(32, 32)):
    return decode_to_size(content, read_header(io.BytesIO(content)), size)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "JXL"])
def test_every_format_decodes(kind):
    content = encoded(quartered(96, 64), kind)
    assert read_header(io.BytesIO(content))[:2] == (96, 64)
    assert np.allclose(quarters_of(seen(content, (48, 32))), QUARTERS, atol=12)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_every_orientation_comes_upright(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encoded(quartered(96, 64).transpose(UNDO[orientation]), kind, exif=exif.tobytes())
    assert read_header(io.BytesIO(content))[:2] == (96, 64)
    assert np.allclose(quarters_of(seen(content, (48, 32))), QUARTERS, atol=12)


@pytest.mark.parametrize(
    ("image", "kind", "options", "value"),
    [
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "PNG", {}, 255),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 128)), "WEBP", {"lossless": True}, 127),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 128)), "TIFF", {}, 127),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "JXL", {}, 255),
        (Image.new("LA", (8, 8), (0, 64)), "PNG", {}, 191),
        (Image.new("P", (8, 8), 0), "GIF", {"transparency": 0}, 255),
        (Image.new("P", (8, 8), 0), "PNG", {"transparency": b"\x80"}, 127),
        (Image.new("RGB", (8, 8), (1, 2, 3)), "PNG", {"transparency": (1, 2, 3)}, 255),
        (Image.new("I;16", (8, 8), 32768), "PNG", {}, 128),
        (Image.new("I;16", (8, 8), 32768), "TIFF", {}, 128),
        (Image.new("F", (8, 8), 0.5), "TIFF", {}, 128),
        (Image.new("1", (8, 8), 1), "PNG", {}, 255),
        (Image.new("L", (8, 8), 90), "JPEG", {}, 90),
    ],
)
def test_alpha_goes_on_white_and_depth_is_scaled(image, kind, options, value):
    pixels = seen(encoded(image, kind, **options))
    assert (pixels.shape, pixels.dtype) == ((32, 32, 3), np.uint8)
    assert np.abs(pixels.astype(int) - value).max() <= 1


@pytest.mark.parametrize("kind", ["JPEG", "TIFF"])
def test_cmyk_keeps_its_colours(kind):
    assert np.allclose(quarters_of(seen(encoded(quartered().convert("CMYK"), kind))), QUARTERS, atol=8)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_a_colour_profile_is_applied(kind):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_is_blue = srgb.replace(b"rXYZ", b"tXYZ").replace(b"bXYZ", b"rXYZ").replace(b"tXYZ", b"bXYZ")
    content = encoded(quartered(), kind, icc_profile=red_is_blue)
    assert np.allclose(quarters_of(seen(content)), np.array(QUARTERS)[:, ::-1], atol=12)


def test_a_broken_profile_or_exif_loses_no_picture():
    content = encoded(quartered(), icc_profile=b"not a profile", exif=b"Exif\0\0junk")
    assert np.allclose(quarters_of(seen(content)), QUARTERS, atol=8)


def png_of_size(width, height):
    content = bytearray(encoded(quartered(), "PNG"))
    content[16:24] = struct.pack(">II", width, height)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return bytes(content)


def test_the_pixel_limit_is_judged_from_the_header():
    assert read_header(io.BytesIO(png_of_size(16320, 12240)))[:2] == (16320, 12240)  # a 200-megapixel phone photo
    for side in (17_000, 30_000):
        with pytest.raises(BadSample, match="too large"):
            read_header(io.BytesIO(png_of_size(side, side)))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "JXL"])
def test_a_picture_that_is_cut_short_is_a_bad_sample(kind):
    content = encoded(Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)), kind)
    with pytest.raises(BadSample):
        seen(content[: len(content) // 2])


@pytest.mark.parametrize(
    ("kind", "options"),
    [("JPEG", {}), ("JPEG", {"progressive": True}), ("JPEG", {"restart_marker_blocks": 1}), ("PNG", {})],
)
def test_a_picture_may_lack_its_last_bytes_but_no_more(kind, options):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8))
    content = encoded(noise.resize((128, 128)), kind, **options)
    whole = seen(content, (128, 128))
    for lacking in (1, 2, 3, 40):
        assert np.array_equal(seen(content[:-lacking], (128, 128))[:110], whole[:110])
    ends_of_parts = [at for at in range(len(content) * 3 // 4) if content[at : at + 2] in (b"\xff\xda", b"\xff\xd3")]
    for length in (len(content) * 3 // 4, *ends_of_parts):
        with pytest.raises(BadSample):
            seen(content[:length])


def test_a_long_strip_is_cropped_at_its_centre():
    strip = Image.new("RGB", (20_000, 2), "red")
    strip.paste("blue", (9_000, 0, 11_000, 2))
    assert (seen(encoded(strip, "PNG"), (1024, 256)) == (0, 0, 255)).all()


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("size", [(300, 200), (551, 367), (1003, 701), (1751, 1103)])
def test_the_fast_path_stays_close_to_lanczos(kind, size):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (100, 150, 3), np.uint8))
    content = encoded(
        noise.resize(size, Image.BICUBIC).filter(ImageFilter.GaussianBlur(size[0] / 200)), kind, quality=92
    )
    wanted = np.asarray(ImageOps.fit(Image.open(io.BytesIO(content)), (384, 256), Image.LANCZOS), float)
    assert 10 * np.log10(255**2 / np.mean((seen(content, (384, 256)) - wanted) ** 2)) >= 38
