"""Finds the LoRA that a path, an address or a Hub id means, and brings it to this machine. It needs no torch."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import xxhash

from spotfit.errors import SpotfitError, did_you_mean, first_few
from spotfit.inputs.lora_headers import is_adapter
from spotfit.inputs.pipeline_files import ADAPTER_FILE, INDEX
from spotfit.inputs.weight_files import safetensors_header
from spotfit.paths import scratch_folder
from spotfit.runfolder.commits import Commits
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.snapshot_choice import chosen_snapshot
from spotfit.storage.locations import login_advice, scheme_of
from spotfit.storage.locks import locked
from spotfit.storage.retry import http_status, with_retries

PEFT_FILE, PEFT_CONFIG = "adapter_model.safetensors", "adapter_config.json"
_ON_HUB = re.compile(r"(hf://)?(?P<repository>[^/@]+/[^/@]+)(@(?P<revision>[^/]+))?(/(?P<path>.*))?")
_IN_CHECKPOINT = re.compile(r"/checkpoints/[^/]+(/weights[^/]*\.safetensors)?$")
_ADVICE = "Name a LoRA's .safetensors file, its folder, a run, a snapshot or a Hub id."


@dataclass(frozen=True)
class LoraFiles:
    """A LoRA on this machine."""

    weights: Path
    config: Path | None = None
    """peft keeps the alpha in a file of its own."""

    @property
    def by_usual_name(self) -> dict[str, Path]:
        """The files, under names by which `fetch_lora` finds them again in a folder."""
        return {PEFT_FILE: self.weights, PEFT_CONFIG: self.config} if self.config else {ADAPTER_FILE: self.weights}


def is_lora_here(path: str) -> bool:
    """Whether a local file is an adapter, or a local folder holds one in place of a pipeline."""
    if os.path.isfile(path):
        return is_adapter(safetensors_header(Path(path)))
    return not Path(path, INDEX).exists() and any(Path(path, name).is_file() for name in (ADAPTER_FILE, PEFT_FILE))


def fetch_lora(location: str) -> LoraFiles:
    """The LoRA at this location. Of a run, it is that of the latest snapshot. Local files stay where they are."""
    location, scheme = location.rstrip("/"), scheme_of(location)
    if scheme in ("http", "https"):
        raise SpotfitError(f"{location} is a web address.\nDownload the file, or write hf://OWNER/NAME/FILE.")
    if scheme == "hf" or not (scheme or os.path.isabs(location)):
        return _from_hub(location)
    if not scheme and not os.path.exists(location):
        parent, name = os.path.split(location)
        hint = did_you_mean(name, os.listdir(parent) if os.path.isdir(parent) else ())
        raise SpotfitError(f"{location} does not exist.{hint}\n{_ADVICE}")
    parent, _, name = location.rpartition("/")
    if _IN_CHECKPOINT.search(location) and RunFolder(location.rpartition("/checkpoints/")[0]).exists():
        raise SpotfitError(f"{location} is a checkpoint, which only its own run can read.\nName that run.")
    if name.endswith(".safetensors") if scheme else os.path.isfile(location):
        return _from_store(Commits(parent or "/"), name)
    if (run := RunFolder(location)).store.read("recipe.yaml") is not None:
        return committed_lora(run, chosen_snapshot(run, "latest")[0])
    if (holder := Commits(parent or "/")).read_manifest(name):
        return committed_lora(holder, name)
    return _from_store(run, _only_lora(location, run.store.names()))


def committed_lora(holder: Commits, name: str) -> LoraFiles:
    """The LoRA in a committed folder, checked against its manifest."""
    if not (manifest := holder.read_manifest(name)):
        raise holder.without_manifest(name)
    if not (file := next((each for each in (ADAPTER_FILE, PEFT_FILE) if each in manifest.files), None)):
        raise _whole_model(f"{holder.location}/{name}")
    into = scratch_folder() / "loras" / manifest.digest
    with locked(into.with_suffix(".lock")):
        _, folder = holder.fetch(name, into, leave_out=manifest.files.keys() - {file, PEFT_CONFIG})
    return LoraFiles(folder / file, folder / PEFT_CONFIG if PEFT_CONFIG in manifest.files else None)


def _whole_model(location: str) -> SpotfitError:
    return SpotfitError(f"{location} holds a whole model, and no LoRA.\nName it in `model`.")


def _only_lora(location: str, names: Collection[str]) -> str:
    """Which of a folder's files is meant."""
    if usual := next((each for each in (ADAPTER_FILE, PEFT_FILE) if each in names), None):
        return usual
    if INDEX in names:
        raise _whole_model(location)
    files = [name for name in names if name.endswith(".safetensors") and not os.path.basename(name).startswith(".")]
    files = [name for name in files if "/" not in name] or files
    if not files:
        raise SpotfitError(f"{location} holds no .safetensors file.\n{_ADVICE}")
    if len(files) > 1:
        raise SpotfitError(f"{location} holds several files: {first_few(files)}.\nName one, as {location}/{files[0]}.")
    return files[0]


def _config_beside(name: str) -> str | None:
    return name.removesuffix(PEFT_FILE) + PEFT_CONFIG if os.path.basename(name) == PEFT_FILE else None


def _from_store(holder: Commits, name: str) -> LoraFiles:
    folder = holder.path or scratch_folder() / "loras" / xxhash.xxh3_64_hexdigest(os.fsencode(holder.location))
    config = _config_beside(name)
    if config and holder.store.read(config) is None:
        config = None
    for file in () if holder.path else filter(None, (name, config)):
        try:
            holder.store.download(file, folder / file)
        except FileNotFoundError:
            raise SpotfitError(f"{holder.location}/{file} does not exist.\n{_ADVICE}") from None
    return LoraFiles(folder / name, folder / config if config else None)


def _from_hub(location: str) -> LoraFiles:
    from huggingface_hub import HfApi, hf_hub_download

    if not (named := _ON_HUB.fullmatch(location)):
        raise SpotfitError(f"{location} names no model on the Hub.\nWrite OWNER/NAME, or hf://OWNER/NAME/FILE.")
    repository, path = named["repository"], named["path"] or ""

    def fetch() -> LoraFiles:
        try:
            info = HfApi().model_info(repository, revision=named["revision"])
            names = [file.rfilename for file in info.siblings or ()]
            folder = f"{path}/" if path else ""
            inside = [name.removeprefix(folder) for name in names if name.startswith(folder)]
            name = path if path in names else folder + _only_lora(f"hf://{location.removeprefix('hf://')}", inside)
            wanted = [each for each in (name, _config_beside(name)) if each in names]
            return LoraFiles(*(Path(hf_hub_download(repository, str(each), revision=info.sha)) for each in wanted))
        except Exception as error:
            if http_status(error) not in (401, 403, 404):
                raise
            raise SpotfitError(
                f"{location} is no folder here, and the Hub does not show it.\n"
                f"Check the name. If it is private or gated: {login_advice('hf://')}"
            ) from None

    return with_retries(f"hf://{repository}", fetch)
