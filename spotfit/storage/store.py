"""A folder or a bucket prefix, through the few operations that are safe on both. None relies on rename."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

from spotfit.errors import SpotfitError
from spotfit.storage.locations import object_store, scheme_of
from spotfit.storage.mounts import bucket_behind
from spotfit.storage.retry import with_retries
from spotfit.storage.ssh import SCHEMES, BoxFolder


class NoBucket(SpotfitError):
    pass


class Store(Protocol):
    location: str

    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, content: bytes) -> None:
        """Readers see the old content or the new, never a part."""

    def create(self, name: str, content: bytes) -> bool:
        """Writes only if the name is free, and says whether it was."""

    def upload(self, file: Path, name: str, *, may_link: bool = False) -> None:
        """The file must not change meanwhile. With `may_link`, a folder shares it by a hard link if it can."""

    def download(self, name: str, file: Path) -> None: ...

    def names(self, prefix: str = "") -> list[str]:
        """Every file under the prefix, relative to it."""

    def remove(self, name: str) -> None:
        """Removes a file, or everything under a prefix."""


def open_store(location: str) -> Store:
    if scheme_of(location) in SCHEMES:
        return BoxFolder(location)
    if scheme_of(location):
        return Bucket(location)
    return MountedBucket(address, Path(location)) if (address := bucket_behind(location)) else Folder(location)


@contextlib.contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yields a path to write, which then takes the place of `path` in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        if durable:
            _sync(partial)
        partial.replace(path)
        if durable:
            _sync(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Folder:
    def __init__(self, location: str) -> None:
        self.location = location
        self.root = Path(location)

    def read(self, name: str) -> bytes | None:
        try:
            return (self.root / name).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, name: str, content: bytes) -> None:
        with replacing(self.root / name, durable=True) as partial:
            partial.write_bytes(content)

    def create(self, name: str, content: bytes) -> bool:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            with (self.root / name).open("xb") as file:
                file.write(content)
        except FileExistsError:
            return False
        return True

    def upload(self, file: Path, name: str, *, may_link: bool = False) -> None:
        with replacing(self.root / name, durable=True) as partial:
            if may_link:
                with contextlib.suppress(OSError):  # another disk, or one without links
                    os.link(file, partial)
                    return
            shutil.copyfile(file, partial)

    def download(self, name: str, file: Path) -> None:
        with replacing(file) as partial:
            shutil.copyfile(self.root / name, partial)

    def names(self, prefix: str = "") -> list[str]:
        top = self.root / prefix
        files = (Path(folder, name) for folder, _, names in os.walk(top) for name in names)
        return sorted(file.relative_to(top).as_posix() for file in files if file.suffix != ".partial")

    def remove(self, name: str) -> None:
        if (path := self.root / name).is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


class Bucket:
    def __init__(self, location: str) -> None:
        self.location = location
        self.files, self.root = object_store(location)

    def _call(self, name: str, action: Callable[[str], Any]) -> Any:
        return with_retries(self.location, lambda: action(f"{self.root}/{name}".rstrip("/")))

    def _put(self, name: str, action: Callable[[str], Any]) -> None:
        try:
            self._call(name, action)
        except FileNotFoundError as error:
            if error.filename and not scheme_of(str(error.filename)):
                raise
            raise NoBucket(f"{self.location}: there is no such bucket.\nCreate it, or correct `output`.") from None

    def read(self, name: str) -> bytes | None:
        try:
            return self._call(name, self.files.cat_file)
        except FileNotFoundError:
            return None

    def write(self, name: str, content: bytes) -> None:
        self._put(name, lambda path: self.files.pipe_file(path, content))

    def create(self, name: str, content: bytes) -> bool:
        try:
            self._put(name, lambda path: self.files.pipe_file(path, content, mode="create"))
        except FileExistsError:
            return self.read(name) == content  # our own write, whose reply was lost
        return True

    def upload(self, file: Path, name: str, *, may_link: bool = False) -> None:
        self._put(name, lambda path: self.files.put_file(str(file.resolve()), path))

    def download(self, name: str, file: Path) -> None:
        with replacing(file) as partial:
            self._call(name, lambda path: self.files.get_file(path, str(partial)))

    def names(self, prefix: str = "") -> list[str]:
        top = f"{self.root}/{prefix}".rstrip("/") + "/"
        try:
            found = self._call(prefix, self.files.find)
        except FileNotFoundError:
            return []
        return sorted(path.removeprefix(top) for path in found if path.startswith(top) and not path.endswith("/"))

    def remove(self, name: str) -> None:
        for each in [f"{name}/{inner}".lstrip("/") for inner in self.names(name)] or [name]:
            with contextlib.suppress(FileNotFoundError):
                self._call(each, self.files.rm_file)


class MountedBucket(Bucket):
    """A mount may show a changed file stale for ever, and has no atomic create.

    So only checkpoints, whose names are never used twice, take its fast path. All else goes through the store's API.
    """

    def __init__(self, address: str, mount: Path) -> None:
        super().__init__(address)
        self.mount = mount

    def upload(self, file: Path, name: str, *, may_link: bool = False) -> None:
        with contextlib.suppress(OSError):
            if name.startswith("checkpoints/"):
                (self.mount / name).parent.mkdir(parents=True, exist_ok=True)
                _sync(Path(shutil.copyfile(file, self.mount / name)))
                if self._call(name, self.files.size) == file.stat().st_size:
                    return
        super().upload(file, name)

    def download(self, name: str, file: Path) -> None:
        with contextlib.suppress(OSError):
            # A second try follows a failed checksum, which the mount's cache would only repeat.
            if name.startswith("checkpoints/") and not file.exists():
                return Folder(str(self.mount)).download(name, file)
        return super().download(name, file)
