"""The list of a committed folder's files, with their checksums."""

import json
from pathlib import Path, PurePosixPath
from typing import Any, Self

import xxhash
from pydantic import BaseModel, model_validator

from spotfit.runfolder.layouts import Layout
from spotfit.runfolder.records import FORMAT

MANIFEST = "manifest.json"


class Entry(BaseModel):
    """One file in a manifest: its size and its XXH3-128 checksum."""

    size: int
    xxh3: str

    @classmethod
    def of(cls, path: Path) -> Self:
        digest = xxhash.xxh3_128()
        with path.open("rb") as file:
            while chunk := file.read(8 << 20):
                digest.update(chunk)
        return cls(size=path.stat().st_size, xxh3=digest.hexdigest())

    @classmethod
    def of_content(cls, content: bytes) -> Self:
        return cls(size=len(content), xxh3=xxhash.xxh3_128_hexdigest(content))

    def describes(self, path: Path) -> bool:
        """Whether the path holds exactly this file."""
        return path.is_file() and path.stat().st_size == self.size and self.of(path) == self


class Manifest(BaseModel):
    """The list of the files of a checkpoint, a snapshot or the model. It is written last, and commits them."""

    format: int = FORMAT
    step: int
    files: dict[str, Entry]
    details: dict[str, Any] = {}
    layout: Layout | None = None
    """Only a script's folder has one."""
    digest: str = ""

    @property
    def names(self) -> set[str]:
        """Every file, link and folder."""
        layout = self.layout or Layout()
        named = {*self.files, *layout.links, *layout.folders}
        return named | _folders_of(named)

    def encoded(self) -> bytes:
        # Not pydantic's JSON, which refuses a file name that is not UTF-8.
        return json.dumps(self._settings() | {"digest": self.digest}, indent=1).encode()

    def _settings(self) -> dict[str, Any]:
        """What the digest covers. An absent layout is left out, as it is in the manifests of earlier releases."""
        return self.model_dump(exclude={"digest"} if self.layout else {"digest", "layout"})

    @model_validator(mode="after")
    def _stay_inside(self) -> Self:
        layout = self.layout or Layout()
        named = {*self.files, *layout.links, *layout.folders}
        if not (named.issuperset(layout.times) and self.files.keys() >= set(layout.executables)):
            raise ValueError("its layout names a file that it does not list")
        if any(part in ("", ".", "..") for name in named for part in name.split("/")):
            raise ValueError("a file lies outside its folder")
        if not _folders_of(named).isdisjoint(layout.links):
            raise ValueError("a file lies behind a link")
        return self

    @model_validator(mode="after")
    def _seal(self) -> Self:
        """Gives a new manifest its own checksum, and checks that of one that was read."""
        digest = xxhash.xxh3_128_hexdigest(json.dumps(self._settings(), sort_keys=True).encode())
        if self.digest not in ("", digest):
            raise ValueError("it does not match its own checksum")
        self.digest = digest
        return self


def _folders_of(names: set[str]) -> set[str]:
    return {str(folder) for name in names for folder in PurePosixPath(name).parents[:-1]}
