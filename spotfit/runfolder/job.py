"""What the user's side asks of the program in the container."""

import json
import os
from pathlib import Path
from typing import Literal, Self

import xxhash
from pydantic import BaseModel

from spotfit.recipe.schema import Recipe
from spotfit.runfolder.records import Quote


class Inspection(BaseModel):
    """The options of one `inspect`."""

    result: str
    """The file that receives the report, as JSON."""
    sheet: str
    """The file that receives the contact sheet, as HTML."""
    export: str | None = None
    """A folder for the samples as the model gets them."""
    speed: bool = False
    """Also times one epoch of the loader."""
    everything: bool = False
    """Reads all of the data, where it would otherwise take a sample."""
    glance: bool = False
    """Reads one shard of each source, and decodes only a few pictures of it."""
    as_first_read: bool = False
    """Reads the data as a run does that began with the first release."""
    skips_regularisation: bool = False
    """Reads it as a run does that began without a kohya project's `reg/`."""


class Job(BaseModel):
    """The file that `python -m train.launch JOB` is given: a recipe, and what is known of where it runs."""

    recipe: Recipe
    inspection: Inspection | None = None
    """Asks for `inspect` in place of training."""
    image: str | None = None
    flavour: Literal["cuda", "cu126", "cpu"] | None = None
    quote: Quote | None = None
    token: str = ""
    """By which the nodes of one job know each other."""
    umask: int | None = None
    """The user's, for a container, which would not inherit it."""

    def to_json(self) -> str:
        return json.dumps(self.model_dump(mode="json"))  # pydantic's own JSON refuses names that are not UTF-8

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.model_validate(json.loads(path.read_bytes()))

    def write(self, path: Path) -> None:
        """Saves the job so that only its owner may read it, since a source may be a signed address."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w", encoding="utf-8") as file:
            file.write(self.to_json())


def run_id(recipe: Recipe) -> str:
    """A name for this run's container and scratch folder, the same at every start."""
    readable = recipe.name.encode("ascii", "ignore").decode().replace("=", "-").replace("+", "-")[:40]
    return f"{readable}-{xxhash.xxh3_64_hexdigest(os.fsencode(recipe.run_location))[:10]}"
