"""One run's folder, in a local folder or a bucket."""

import json
import re
import uuid
from datetime import UTC, datetime

import yaml

from spotfit.errors import SpotfitError
from spotfit.recipe.changes import altering_changes, public_settings
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.commits import Commits, Damaged
from spotfit.runfolder.metrics_log import read_metrics
from spotfit.runfolder.moved_paths import followed_to
from spotfit.runfolder.records import FORMAT, METRICS, Claim, Frozen, Status
from spotfit.runfolder.saves import LAST_SAVE, list_checkpoints, read_last_save
from spotfit.runfolder.stored_previews import SAMPLES, has_trained_previews

LOCK = ".lock"
_WITHOUT_RECIPE = "Restore it, or choose another `name`. `export` and `pull` work without it."
# libyaml is six times faster on a long list of shards, but refuses the escape for a name that is not UTF-8.
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_Dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_RAW_BYTE = re.compile(rb"\\udc", re.IGNORECASE)


class Superseded(SpotfitError):
    """A later start has taken the run over."""


class RunFolder(Commits):
    """A run's recipe, status, checkpoints and results, at `OUTPUT/NAME`. docs/run-folder.md lists its files."""

    def read_recipe(self) -> tuple[Recipe, Frozen] | None:
        """The stored recipe, with what the first start fixed. None if there is no run here."""
        if (content := self.store.read("recipe.yaml")) is None:
            return None
        try:
            settings = yaml.load(content, yaml.SafeLoader if _RAW_BYTE.search(content) else _Loader)
            self._check_format("recipe.yaml", settings.pop("format"))
            checksum = settings["frozen"].get("checksum")
            frozen = Frozen.model_validate(settings.pop("frozen"))
            if checksum in (None, frozen.checksum()):
                return Recipe.model_validate(settings), frozen
        except (yaml.YAMLError, ValueError, KeyError, AttributeError, TypeError):
            pass
        raise Damaged(f"{self.location}/recipe.yaml is damaged, or no run wrote it.\n{_WITHOUT_RECIPE}")

    def write_recipe(self, recipe: Recipe, frozen: Frozen) -> None:
        sealed = {"checksum": frozen.checksum(), **frozen.model_dump()}
        settings = {"format": FORMAT, **public_settings(recipe), "frozen": sealed}
        dumper = yaml.SafeDumper if _RAW_BYTE.search(json.dumps(settings).encode()) else _Dumper
        self.store.write("recipe.yaml", yaml.dump(settings, Dumper=dumper, sort_keys=False, encoding="utf-8"))

    def exists(self) -> bool:
        """Whether there is a run here, or what is left of one."""
        if self.store.read("recipe.yaml") is not None or self.read_status() or self.read_manifest("model"):
            return True
        return bool(self._claims() or list_checkpoints(self.store) or self.committed("snapshots"))

    def frozen_parts(self) -> str:
        """The folder that completes a snapshot: `base` until the run has finished, and `model` afterwards."""
        return "model" if self.read_manifest("model") else "base"

    def lost_recipe(self) -> Damaged:
        """The error for a run that exists without its recipe."""
        return Damaged(f"{self.location} holds a run whose recipe.yaml is missing.\n{_WITHOUT_RECIPE}")

    def signs_of_progress(self) -> list[str]:
        """The files and folders which show that a step has been trained, whole or not."""
        status, last_save = self.read_status(), read_last_save(self.store)
        signs = [f"{folder}/" for folder in ("checkpoints", "snapshots", "model") if self._has_files(folder)]
        if has_trained_previews(self.store):
            signs.append(f"{SAMPLES}/")
        if status and status.step > 0:
            signs.append(f"status.json (step {status.step:,})")
        if last_save and last_save.checkpoint:
            signs.append(LAST_SAVE)
        if not signs and any(line["step"] for line in read_metrics(self.store.read(METRICS) or b"").steps):
            signs.append(METRICS)  # last, as it may be large
        return signs

    def _has_files(self, folder: str) -> bool:
        return bool(self.store.names(folder))

    def continued_by(self, recipe: Recipe) -> tuple[Recipe, Frozen] | None:
        """The stored run that this recipe continues, or None for a fresh start. Refuses to overwrite anything."""
        stored = self.read_recipe()
        if stored is None:
            if self.exists():
                raise self.lost_recipe()
            if any(name not in (LOCK, ".DS_Store") for name in self.store.names()):
                raise SpotfitError(f"{self.location} holds files that are not a run's.\nChoose another `name`.")
            return None
        if not self._has_begun():
            return None
        stored = followed_to(recipe, *stored)
        if changes := altering_changes(stored[0], recipe, stored[1].free_keys):
            listed = "".join(f"\n  {change}" for change in changes)
            raise SpotfitError(
                f"{self.location} already holds a run with other settings:{listed}\n"
                "Put them back to resume it, or choose another `name` for a new run."
            )
        return stored

    def is_as_first_read(self) -> bool:
        """Whether a run here began with the first release's reading of its data, which it then keeps."""
        stored = self.read_recipe()
        return bool(stored and stored[1].as_first_read and self._has_begun())

    def skips_regularisation(self) -> bool:
        """Whether a run here began without a kohya project's `reg/`, and so goes on without it."""
        stored = self.read_recipe()
        return bool(stored and stored[1].skips_regularisation and self._has_begun())

    def begun_recipe(self) -> Recipe | None:
        """The recipe of a run that has begun here."""
        stored = self.read_recipe()
        return stored[0] if stored and self._has_begun() else None

    def _has_begun(self) -> bool:
        """Whether the stored recipe binds later starts. That of a start which never trained a step does not."""
        status = self.read_status()
        return bool(self.signs_of_progress()) or (status is not None and status.state == "running")

    def read_status(self) -> Status | None:
        """The run's last status, or None if that is missing or damaged."""
        try:
            status = Status.model_validate(json.loads(self.store.read("status.json") or b""))
        except ValueError:
            return None
        return status if "step" in status.model_fields_set else None

    def write_status(self, status: Status) -> None:
        """Stores the status, with the present time as its heartbeat."""
        status.heartbeat = datetime.now(UTC).isoformat(timespec="seconds")
        self.store.write("status.json", json.dumps(status.model_dump(), indent=2).encode())

    def claim_attempt(self) -> int:
        """Takes the next attempt's number. Earlier attempts that still run will see it and stop."""
        # The claims may have been lost, and checkpoints under a lower number would count as the older ones.
        status, used = self.read_status(), [checkpoint.attempt for checkpoint in list_checkpoints(self.store)]
        attempt = max([*self._claims(), *used, status.attempt if status else 0]) + 1
        claim = Claim(id=uuid.uuid4().hex, started=datetime.now(UTC).isoformat(), found=status)
        while not self.store.create(f"attempts/{attempt:06}", json.dumps(claim.model_dump()).encode()):
            attempt += 1
        return attempt

    def _claims(self) -> list[int]:
        return [int(name) for name in self.store.names("attempts") if re.fullmatch("[0-9]{6}", name)]

    def check_latest(self, attempt: int) -> None:
        """Raises `Superseded` if a later attempt than this one has claimed the run."""
        if self.store.read(f"attempts/{attempt + 1:06}") is not None:
            raise Superseded(f"{self.location} has been taken over by a later start, so this one stops.")
