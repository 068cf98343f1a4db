"""What a folder holds beside its files' content. No bucket can store it, so it travels in the manifest."""

import contextlib
import errno
import os
import shlex
import stat
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

from pydantic import BaseModel

from spotfit.console import log
from spotfit.storage.ssh import SshHost

_UNSUPPORTED = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)  # from disks such as exFAT and Google Drive


class Layout(BaseModel):
    """The folders, symbolic links, executable files and times of change in a folder that a script wrote."""

    folders: list[str] = []
    links: dict[str, str] = {}
    executables: list[str] = []
    times: dict[str, int] = {}
    """In nanoseconds. Many scripts resume from whichever of their files is the newest."""

    def under(self, folder: str) -> "Layout":
        """The same layout, seen from the folder's parent."""
        return Layout(
            folders=[folder, *(f"{folder}/{name}" for name in self.folders)],
            links={f"{folder}/{name}": target for name, target in self.links.items()},
            executables=[f"{folder}/{name}" for name in self.executables],
            times={f"{folder}/{name}": time for name, time in self.times.items()},
        )

    def apply(self, root: Path) -> None:
        """Gives this layout to a folder that already holds the files. It never writes through a link."""
        root.mkdir(parents=True, exist_ok=True)
        for name in self.folders:
            unlinked(root, name).mkdir(parents=True, exist_ok=True)
        for name in self.executables:
            with _where_supported():
                mode = (path := unlinked(root, name)).stat().st_mode
                path.chmod(mode | (mode & 0o444) >> 2)  # whoever may read it
        for name, target in self.links.items():
            with _where_supported():
                unlinked(root, name).symlink_to(target)
        for name, time in self.times.items():
            with _where_supported():
                os.utime(root / name, ns=(time, time), follow_symlinks=False)

    def apply_over_ssh(self, host: SshHost, name: str) -> None:
        """Makes the folders, links and executables in a folder of the host that holds only the files."""
        root = f"{host.path}/{name}"
        commands = [["mkdir", "-p", "--", root], ["cd", root]]
        commands += [["mkdir", "-p", "--", folder] for folder in self.folders]
        commands += [["chmod", "+x", f"./{file}"] for file in self.executables]
        commands += [["ln", "-sfn", "--", target, link] for link, target in self.links.items()]
        host.run("sh -e", stdin=os.fsencode("\n".join(map(shlex.join, commands))))


@contextlib.contextmanager
def _where_supported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        _warn_of_plain_disk()


@cache
def _warn_of_plain_disk() -> None:
    log.warning("This disk cannot hold links, modes or times. The manifest keeps them, for an `export` to another.")


def unlinked(root: Path, name: str) -> Path:
    """The path of a name in the root, after removing any link at it or on the way to it, which could lead outside."""
    path = root
    for part in PurePosixPath(name).parts:
        if (path := path / part).is_symlink():
            path.unlink()
    return path


def contents(root: Path) -> dict[str, os.stat_result]:
    """Everything under the root, with each folder before what it holds. Links are not followed."""
    found, unread = {}, [""]
    while unread:
        prefix = unread.pop()
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):  # a script may be removing things
            for name in sorted(os.listdir(root / prefix)):
                with contextlib.suppress(FileNotFoundError):
                    found[prefix + name] = status = os.lstat(f"{root}/{prefix}{name}")
                    if stat.S_ISDIR(status.st_mode):
                        unread.append(f"{prefix}{name}/")
    return found


def layout_of(root: Path, found: dict[str, os.stat_result]) -> Layout:
    """The layout of a folder with these `contents`."""
    layout = Layout()
    for name, status in found.items():
        if stat.S_ISLNK(status.st_mode):
            layout.links[name] = _portable_target(root, name)
        elif stat.S_ISDIR(status.st_mode):
            layout.folders.append(name)
        elif not stat.S_ISREG(status.st_mode):
            continue
        elif status.st_mode & stat.S_IXUSR:
            layout.executables.append(name)
        layout.times[name] = status.st_mtime_ns
    return layout


def _portable_target(root: Path, link: str) -> str:
    """A link's target. One that depends on the root's own path is made relative, since the root will move."""
    target, start = os.readlink(root / link), os.path.dirname(link)
    if leaves(link, target):
        for top in (os.path.abspath(root), os.path.realpath(root)):
            if (path := Path(os.path.normpath(Path(top, start, target)))).is_relative_to(top):
                return os.path.relpath(path, Path(top, start))
    return target


def leaves(link: str, target: str) -> bool:
    """Whether a link's target lies outside the folder in which the link has that name."""
    return os.path.normpath(os.path.join(os.path.dirname(link), target)).split("/")[0] in ("", "..")
