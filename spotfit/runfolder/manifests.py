"""The list of a committed folder's files, with their checksums."""

import json
from pathlib import Path, PurePosixPath
from typing import Any, Self

import xxhash
from pydantic import BaseModel, field_validator, model_validator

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

    def describes(self, path: Path) -> bool:
        """Whether the path holds exactly this file."""
        return path.is_file() and path.stat().st_size == self.size and self.of(path) == self


class Manifest(BaseModel):
    """The list of the files of a checkpoint, a snapshot or the model. It is written last, and commits them."""

    format: int = FORMAT
    step: int
    files: dict[str, Entry]
    details: dict[str, Any] = {}
    digest: str = ""

    @field_validator("files")
    @classmethod
    def _stay_inside(cls, files: dict[str, Entry]) -> dict[str, Entry]:
        if any(name.startswith("/") or ".." in PurePosixPath(name).parts for name in files):
            raise ValueError("a file lies outside its folder")
        return files

    @model_validator(mode="after")
    def _seal(self) -> Self:
        """Gives a new manifest its own checksum, and checks that of one that was read."""
        digest = xxhash.xxh3_128_hexdigest(json.dumps(self.model_dump(exclude={"digest"}), sort_keys=True).encode())
        if self.digest not in ("", digest):
            raise ValueError("it does not match its own checksum")
        self.digest = digest
        return self
