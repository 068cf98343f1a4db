"""What a cut copy, a full disk or a bad sector does to files."""

import os
import shutil
from pathlib import Path


def remove(path, random=None):
    shutil.rmtree(path) if Path(path).is_dir() else Path(path).unlink()


def truncate(path, random=None):
    size = Path(path).stat().st_size
    os.truncate(path, random.choice([0, random.randrange(size or 1)]) if random else size // 2)


def flip_a_bit(path, random=None):
    """In place, so that a hard link to the file shares the damage."""
    if content := bytearray(Path(path).read_bytes()):
        content[random.randrange(len(content)) if random else len(content) // 2] ^= 1 << (
            random.randrange(8) if random else 0
        )
        Path(path).write_bytes(content)


def overwrite(path, random):
    """With noise, or with JSON that is not what the file held."""
    noise = random.randbytes(Path(path).stat().st_size)
    Path(path).write_bytes(random.choice([noise, bytes(len(noise)), b"[]\n", b"{}\n", b"null\n", b'{"step": "x"}\n']))


KINDS = (remove, truncate, flip_a_bit, overwrite)


def files_in(folder):
    """Each file's content, by its relative name."""
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}
