"""A run's checkpoints by name, and the record of the last one that was saved."""

import re
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from spotfit.runfolder.manifests import MANIFEST
from spotfit.storage.store import Store

LAST_SAVE = "last-save.json"


class Checkpoint(NamedTuple):
    """A checkpoint's identity. The attempt sorts first, so that a start that was taken over is never the newest."""

    attempt: int
    step: int

    @property
    def name(self) -> str:
        return f"checkpoints/step-{self.step:08}-attempt-{self.attempt:04}"


def list_checkpoints(store: Store) -> dict[Checkpoint, bool]:
    """The run's checkpoints, newest first, each with whether it was committed."""
    found: dict[Checkpoint, bool] = {}
    for name in store.names("checkpoints"):
        if match := re.match(r"step-(\d+)-attempt-(\d+)/(.*)", name):
            checkpoint = Checkpoint(int(match[2]), int(match[1]))
            found[checkpoint] = found.get(checkpoint, False) or match[3] == MANIFEST
    return dict(sorted(found.items(), reverse=True))


class LastSave(BaseModel):
    """`last-save.json`. It tells a run that was evicted before its first checkpoint from one that has lost them."""

    checkpoint: Checkpoint | None
    """None until the first is committed."""


def read_last_save(store: Store) -> LastSave | None:
    """None if the record is missing or damaged. The first release kept none."""
    try:
        return LastSave.model_validate_json(store.read(LAST_SAVE) or b"")
    except ValidationError:
        return None


def write_last_save(store: Store, checkpoint: Checkpoint | None) -> None:
    store.write(LAST_SAVE, LastSave(checkpoint=checkpoint).model_dump_json().encode())
