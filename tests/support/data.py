"""Pictures and shards, made on the spot."""

import io
import tarfile
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

QUARTERS = [(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0)]


def quartered(width=64, height=64):
    """Red, green, blue and yellow, in reading order."""
    return Image.fromarray(np.array(QUARTERS, np.uint8).reshape(2, 2, 3)).resize((width, height), Image.NEAREST)


def quarters_of(pixels):
    pixels = np.asarray(pixels, float)
    height, width = pixels.shape[:2]
    return np.array([pixels[height * y // 4, width * x // 4] for y in (1, 3) for x in (1, 3)])


def encoded(image, kind="JPEG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def picture(seed=0, size=(32, 32), kind="JPEG"):
    blocks = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    return encoded(Image.fromarray(blocks).resize(size), kind)


def tar(path, members, mode="w", **options):
    """`members` maps names to text, bytes or a ready TarInfo; a list of pairs may repeat a name."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, **options) as archive:
        for name, content in members.items() if isinstance(members, dict) else members:
            if isinstance(content, tarfile.TarInfo):
                content.name = name
                archive.addfile(content)
                continue
            content = content.encode() if isinstance(content, str) else content
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return Path(path)


def zipped(path, members, method=zipfile.ZIP_DEFLATED):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return Path(path)


def pairs(keys, sizes=((32, 32),), seed=0):
    members = {}
    for number, key in enumerate(keys):
        members |= {f"{key}.jpg": picture(seed + number, sizes[number % len(sizes)]), f"{key}.txt": f"picture {key}"}
    return members


def shards(folder, counts, sizes=((32, 32),)):
    """Returns each sample's (shard, key)."""
    ids = []
    for number, count in enumerate(counts):
        keys = [f"{number}-{at}" for at in range(count)]
        path = tar(Path(folder, f"{number:03}.tar").absolute(), pairs(keys, sizes, seed=1000 * number))
        ids += [(str(path), key) for key in keys]
    return ids


def files(folder, contents):
    for name, content in contents.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(folder)
