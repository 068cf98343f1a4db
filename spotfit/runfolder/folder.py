"""One run's folder, in a local folder or a bucket."""

import json
import uuid
from datetime import UTC, datetime

import yaml
from pydantic import ValidationError

from spotfit.errors import SpotfitError
from spotfit.recipe.changes import altering_changes, public_settings
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.commits import Commits
from spotfit.runfolder.moved_paths import followed_to
from spotfit.runfolder.records import FORMAT, Frozen, Status

LOCK = ".lock"
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_Dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


class Superseded(SpotfitError):
    """A later start has taken the run over."""


class RunFolder(Commits):
    """A run's recipe, status, checkpoints and results, at `OUTPUT/NAME`. docs/run-folder.md lists its files."""

    def read_recipe(self) -> tuple[Recipe, Frozen] | None:
        """The stored recipe, with what the first start fixed. None if there is no run here."""
        if (content := self.store.read("recipe.yaml")) is None:
            return None
        try:
            settings = yaml.load(content, _Loader)
            self._check_format(settings.pop("format"))
            frozen = Frozen.model_validate(settings.pop("frozen"))
            return Recipe.model_validate(settings), frozen
        except (yaml.YAMLError, ValidationError, KeyError, AttributeError, TypeError):
            raise SpotfitError(
                f"{self.location}/recipe.yaml is damaged, or no run wrote it.\nRestore it, or choose another `name`."
            ) from None

    def write_recipe(self, recipe: Recipe, frozen: Frozen) -> None:
        settings = {"format": FORMAT, **public_settings(recipe), "frozen": frozen.model_dump()}
        self.store.write("recipe.yaml", yaml.dump(settings, Dumper=_Dumper, sort_keys=False, encoding="utf-8"))

    def continued_by(self, recipe: Recipe) -> tuple[Recipe, Frozen] | None:
        """The stored run that this recipe continues, or None for a fresh start. Refuses to overwrite anything."""
        stored = self.read_recipe()
        if stored is None:
            if any(name not in (LOCK, ".DS_Store") for name in self.store.names()):
                raise SpotfitError(f"{self.location} holds files that are not a run's.\nChoose another `name`.")
            return None
        status = self.read_status()
        has_work = (status and status.step > 0) or self.committed("checkpoints") or self.read_manifest("model")
        if not has_work and (status is None or status.state != "running"):
            return None  # a start that never trained a step binds nothing
        stored = followed_to(recipe, *stored)
        if changes := altering_changes(stored[0], recipe):
            listed = "".join(f"\n  {change}" for change in changes)
            raise SpotfitError(
                f"{self.location} already holds a run with other settings:{listed}\n"
                "Put them back to resume it, or choose another `name` for a new run."
            )
        return stored

    def read_status(self) -> Status | None:
        """The run's last status, or None if that is missing or damaged."""
        try:
            return Status.model_validate_json(self.store.read("status.json") or b"")
        except ValidationError:
            return None

    def write_status(self, status: Status) -> None:
        """Stores the status, with the present time as its heartbeat."""
        status.heartbeat = datetime.now(UTC).isoformat(timespec="seconds")
        self.store.write("status.json", status.model_dump_json(indent=2).encode())

    def claim_attempt(self) -> int:
        """Takes the next attempt's number. Earlier attempts that still run will see it and stop."""
        attempt = max((int(name) for name in self.store.names("attempts") if name.isdigit()), default=0) + 1
        claim = json.dumps({"id": uuid.uuid4().hex, "started": datetime.now(UTC).isoformat()}).encode()
        while not self.store.create(f"attempts/{attempt:06}", claim):
            attempt += 1
        return attempt

    def check_latest(self, attempt: int) -> None:
        """Raises `Superseded` if a later attempt than this one has claimed the run."""
        if self.store.read(f"attempts/{attempt + 1:06}") is not None:
            raise Superseded(f"{self.location} has been taken over by a later start, so this one stops.")
