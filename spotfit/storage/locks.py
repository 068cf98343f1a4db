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
    file = path.open("ab")
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        file.close()
        return None
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        # Some network disks have no locks. A run there is still guarded by its attempt's number.
    return file


@contextmanager
def locked(path: Path) -> Iterator[None]:
    file = take_lock(path)
    try:
        yield
    finally:
        if file:
            file.close()
