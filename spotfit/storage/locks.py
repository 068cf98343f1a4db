"""File locks. The kernel drops them with their process, so a dead holder blocks nothing."""

import errno
import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


def take_lock(path: Path, *, shared: bool = False, wait: bool = True) -> IO[bytes] | None:
    """The open file that holds the lock, or None if it is taken and `wait` is false. Closing it lets go."""
    path.parent.mkdir(parents=True, exist_ok=True)
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    if not wait:
        mode |= fcntl.LOCK_NB
    file = path.open("ab")
    try:
        fcntl.flock(file, mode)
    except BlockingIOError:
        file.close()
        return None
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        # Some network disks have no locks. A run there is still guarded by its attempt's number.
    return file


def is_abandoned(path: Path) -> bool:
    """Whether the lock's file is there and nobody holds it. On a disk without locks that is never known."""
    try:
        with path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Waits for the exclusive lock at this path, and holds it for the block."""
    file = take_lock(path)
    try:
        yield
    finally:
        if file:
            file.close()
