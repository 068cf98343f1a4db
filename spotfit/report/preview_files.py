"""Reads a run's `samples/`: pictures, a language model's replies, or a classifier's scores."""

import io
import re
import time
from typing import NamedTuple

from PIL import Image
from pydantic import BaseModel, TypeAdapter

from spotfit.console import counted
from spotfit.report.picture_budget import Picture
from spotfit.runfolder.picture_labels import prompt_of
from spotfit.storage.store import Store

UNREADABLE, NOT_FETCHED = "cannot be read", "is not in this page yet"


class Reply(BaseModel):
    """A language model's answer to one prompt."""

    prompt: str
    reply: str
    stopped: bool


class _ClassScores(BaseModel):
    f1: float
    texts: int


class _Confusion(BaseModel):
    rows: list[list[int]] = []


class Evaluation(BaseModel):
    """A classifier's scores on the held-out texts."""

    classes: dict[str, _ClassScores]
    confusion: _Confusion


_TEXT_PREVIEW: TypeAdapter[Reply | Evaluation] = TypeAdapter(Reply | Evaluation)
Content = Picture | Reply | Evaluation | str
"""What a file holds, or words on why that is not known."""


class PreviewFile(NamedTuple):
    """One file of `samples/`. Its size tells when a resumed run has drawn it anew."""

    step: int
    number: int
    name: str
    size: int


class PreviewFiles:
    """A run's previews. Each is fetched once, however often they are read."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.contents: dict[PreviewFile, Content] = {}
        """By step, and then by the prompt's number."""
        self.steps: set[int] = set()

    def read(self, seconds: float, *, only_last: bool) -> list[str]:
        """Fetches what is new for as long as it may, the latest first. Returns a sentence on each thing it lacks."""
        files = self._listed()
        self.steps = {file.step for file in files}
        if only_last:
            files = [file for file in files if file.step == files[-1].step]
        self.contents = {file: self.contents.get(file, NOT_FETCHED) for file in files}
        deadline = time.monotonic() + seconds
        for file in reversed(files):
            if self.contents[file] == NOT_FETCHED and time.monotonic() < deadline:
                self.contents[file] = self._fetched(file.name)
        faults = [f"samples/{file.name} {UNREADABLE}." for file, each in self.contents.items() if each == UNREADABLE]
        if waiting := list(self.contents.values()).count(NOT_FETCHED):
            faults.append(f"This page still lacks {counted(waiting, 'preview')}. `spotfit report` writes one with all.")
        return faults

    def at_step(self, step: int) -> dict[PreviewFile, Content]:
        """Fetches one step's previews, and no others."""
        return {file: self._fetched(file.name) for file in self._listed() if file.step == step}

    def _listed(self) -> list[PreviewFile]:
        files = []
        for name, size in self.store.sizes("samples").items():
            if found := re.fullmatch(r"step-(\d+)-(\w+)\.(png|json)", name):
                files.append(PreviewFile(int(found[1]), int(found[2]) if found[2].isdecimal() else 0, name, size))
        return sorted(files)

    def _fetched(self, name: str) -> Content:
        try:
            content = self.store.read(f"samples/{name}") or b""
            if name.endswith(".json"):
                return _TEXT_PREVIEW.validate_json(content)
            image = Image.open(io.BytesIO(content), formats=["PNG"])
            return Picture(image, prompt_of(image))
        except (ValueError, OSError, SyntaxError, Image.DecompressionBombError):  # a broken PNG raises any of them
            return UNREADABLE

    def pictures(self) -> list[Picture]:
        return [each for each in self.contents.values() if isinstance(each, Picture)]

    def evaluations(self) -> list[tuple[int, Evaluation]]:
        return [(file.step, each) for file, each in self.contents.items() if isinstance(each, Evaluation)]
