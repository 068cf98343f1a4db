"""Sends a recipe's local files to the remote machine's store. They are named by content, so each goes once."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import xxhash

from spotfit.console import counted, live_line, log, size_text
from spotfit.errors import SpotfitError
from spotfit.inputs.folder_contents import FolderSample, walk
from spotfit.inputs.packer import pack
from spotfit.inputs.pipeline_files import CONFIG
from spotfit.inputs.shards import find_table
from spotfit.paths import cache_folder
from spotfit.recipe.schema import BASE_MODEL_KEY, Flavour, Recipe, Source
from spotfit.remote.protocol import Download, ImageBuild, SupervisorJob
from spotfit.runfolder.job import Job
from spotfit.runfolder.records import Quote
from spotfit.specs.model_lookup import find_model, find_named
from spotfit.specs.model_sources import ModelSource
from spotfit.specs.task_spec import spec_of
from spotfit.storage.locations import azure_account, scheme_of
from spotfit.storage.retry import with_retries
from spotfit.storage.store import Store

COMPLETE = ".complete"


@cache
def _sha256(path: Path, size: int, changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sha256_of(path: Path) -> str:
    return _sha256(path, (status := path.stat()).st_size, status.st_mtime_ns)


@dataclass
class Parcel:
    files: dict[str, Path]
    pictures: tuple[Path, list[FolderSample]] | None = None
    """A plain folder, which is packed into shards on its way."""

    @property
    def key(self) -> str:
        listed = [(name, sha256_of(path)) for name, path in self.files.items() if path.is_file()]
        return f"uploads/{xxhash.xxh3_128_hexdigest(ascii((listed, bool(self.pictures))).encode())}"


class Shipment:
    """`recipe` is the user's, with every path as the remote machine sees it. `root` is its name for the store."""

    def __init__(
        self, recipe: Recipe, root: str, scratch: str, root_from_here: str | None = None, theirs: tuple[str, ...] = ()
    ) -> None:
        """Paths in the folders `theirs` are the remote machine's own."""
        self.theirs, self.has_paths_of_its_own = tuple(f"{folder}/" for folder in theirs), False
        self.root, self.scratch, self.local, self.root_from_here = root, scratch, recipe, root_from_here or root
        self.spec = spec_of(recipe)
        self.parcels: list[Parcel] = []
        self.fetched: list[Download] = []
        settings, serving = recipe.model_dump(), recipe.compute.serving
        for key in ("source", "validation"):
            for source in settings["data"][key]:
                source["path"] = self._source(source["path"], f"data.{key}")
        if program := self.spec.program_files(recipe):
            folder, name = self._fetch(program), Path(recipe.script.file).name
            settings["script"] |= {"file": f"{folder}/{name}", "requirements": self.spec.requirements(recipe)}
        if table := recipe.data.metadata:
            found = find_table(table, {}) if not (scheme_of(table) or self._is_theirs(table)) else None
            settings["data"]["metadata"] = (
                f"{self._add({'table': Path(found.name)})}/table" if found else _spelt_out(table)
            )
        settings["model"] = self._model(recipe.model)
        if recipe.base_model:
            section, base_key = BASE_MODEL_KEY
            settings[section][base_key] = self._model(recipe.base_model)
        settings["output"] = _spelt_out(recipe.output) if scheme_of(recipe.output) else f"{root}/runs"
        settings["compute"] |= {
            "scratch": None,
            "webhook": None,
            "serving": _spelt_out(serving) if serving and scheme_of(serving) else None,
            "gpu": "none" if recipe.compute.wants_cpu else "any",
        }
        self.recipe = Recipe.model_validate(settings)

    def _add(self, files: dict[str, Path], pictures: tuple[Path, list[FolderSample]] | None = None) -> str:
        self.parcels.append(parcel := Parcel(files, pictures))
        return f"{self.root}/{parcel.key}"

    def _is_theirs(self, path: str) -> bool:
        self.has_paths_of_its_own |= (is_theirs := path.startswith(self.theirs))
        return is_theirs

    def _source(self, path: str, key: str) -> str:
        if scheme_of(path) or self._is_theirs(path):
            return _spelt_out(path)
        shards = self.spec.data.shards([Source(path=path)], key=key)
        if self.spec.data.keeps_file_names:
            top = os.path.commonpath([path if os.path.isdir(path) else os.path.dirname(each.name) for each in shards])
            named = {os.path.relpath(shard.name, top): Path(shard.name) for shard in shards}
            return self._fetch(named) + f"/{next(iter(named))}" * os.path.isfile(path)
        if pictures := [(shard.file.url, sample) for shard in shards for sample in shard.pictures]:
            root = Path(os.path.commonpath([folder for folder, _ in pictures]))
            samples = [sample.under(os.path.relpath(folder, root)) for folder, sample in pictures]
            return self._add({name: root / name for sample in samples for name in sample.files}, (root, samples))
        # Numbered, because the shards' order is part of the run.
        files = {f"{at:06}-{Path(shard.name).name}": Path(shard.name) for at, shard in enumerate(shards)}
        # A folder of text would be searched for its split again.
        return self._add(files) + (f"/{next(iter(files))}" if len(files) == 1 else "/*" * self.local.reads_text)

    def _model(self, model: str) -> str:
        path, models = Path(model), self.spec.models
        index = models.index if models else CONFIG
        if not path.is_absolute() or self._is_theirs(model):
            return _spelt_out(model)
        if not path.exists():  # an earlier run, whose folder is over there
            return f"{self.root}/runs/{path.name}" if str(path.parent) == self.local.output else model
        if path.name == "model" and (path.parent / "recipe.yaml").exists() and not (path / index).exists():
            return self._model(str(path.parent))
        if path.is_file():
            files = {path.name: path}
        elif (path / "recipe.yaml").exists():
            files = {name: path / name for name in walk(model) if name == "recipe.yaml" or name.startswith("model/")}
        else:
            names = list(walk(model))
            if models:
                names = models.files_used(self.local, find_named(model, models), names)
            files = {name: path / name for name in names}
        return self._fetch(files) + f"/{path.name}" * path.is_file()

    def _fetch(self, files: dict[str, Path]) -> str:
        """The folder on the machine's scratch disk that these will be in, before the container starts."""
        key = self._add(files).removeprefix(f"{self.root}/")
        self.fetched += [Download(f"{key}/{name}", sha256_of(files[name]), key=f"{key}/{name}") for name in files]
        return f"{self.scratch}/{key}"

    def stores(self) -> list[str]:
        """The object-store addresses that the run reads, outside the store that it is shipped to."""
        data = self.recipe.data
        sources = (source.path for source in (*data.source, *data.validation))
        named = (*sources, data.metadata or "", self.recipe.model, self.recipe.base_model or "")
        return [
            each for each in named if scheme_of(each) in ("s3", "gs", "az") and not each.startswith(f"{self.root}/")
        ]

    def send(self, store: Store) -> None:
        for parcel in self.parcels:
            there = set(store.names(key := parcel.key))
            if COMPLETE in there:
                continue
            cache_folder().mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cache_folder()) as packed, live_line() as show:
                files = parcel.files
                if parcel.pictures:
                    shards = pack(parcel.pictures[0], Path(packed), only=parcel.pictures[1]).shards
                    files = {Path(shard).name: Path(shard) for shard in shards}
                size = size_text(sum(path.stat().st_size for path in files.values()))
                log.info("Uploading %s (%s) to %s/%s.", counted(len(files), "file"), size, self.root, key)
                for number, (name, path) in enumerate(files.items(), 1):
                    show(f"Uploading: {number:,} of {len(files):,}")
                    if name not in there:
                        store.upload(path, f"{key}/{name}")
            store.write(f"{key}/{COMPLETE}", b"complete")

    def job(
        self,
        model: ModelSource,
        image: str,
        flavour: Flavour,
        env: dict[str, str],
        *,
        quote: Quote | None = None,
        build: ImageBuild | None = None,
        token: str = "",
    ) -> SupervisorJob:
        """What the supervisor is to prepare and run. `token` is that by which several nodes know each other."""
        job = Job(recipe=self.recipe, image=image, flavour=flavour, quote=quote, token=token)
        if "HF_ENDPOINT" in os.environ:
            env = env | {"HF_ENDPOINT": os.environ["HF_ENDPOINT"]}
        downloads = [*self.fetched, *_hub_weights(model, self.recipe)]
        return SupervisorJob(job.model_dump(mode="json"), env, downloads, build)

    def find_model(self, revision: str | None) -> ModelSource:
        model = self.local.model
        if model.startswith(self.theirs):
            return ModelSource("folder", model)
        if os.path.isabs(model) and not os.path.exists(model):
            model = self.recipe.model.replace(self.root, self.root_from_here, 1)
        found = find_model(self.local.model_copy(update={"model": model}), revision)
        if found.base and found.base.kind in ("folder", "file") and found.kind == "adapter":
            raise SpotfitError(
                f"model: {model} is a LoRA over {found.base.location}, which the remote machine lacks.\n"
                "Continue it on this machine, or start it from a model on the Hub."
            )
        return found


def _spelt_out(location: str) -> str:
    """The remote machine has no setting that names the user's Azure account."""
    if scheme_of(location) != "az" or "@" in location.split("/")[2] or not (account := azure_account(location)):
        return location
    container, slash, rest = location.removeprefix("az://").partition("/")
    return f"az://{container}@{account}{slash}{rest}"


def _hub_weights(model: ModelSource, recipe: Recipe) -> Iterator[Download]:
    """The supervisor puts these into the Hub cache while the image is pulled."""
    from huggingface_hub import HfApi, RepoFile, hf_hub_url

    models = spec_of(recipe).models
    if not models or model.kind != "hub":
        return
    listing = with_retries(
        f"hf://{model.location}",
        lambda: list(HfApi().list_repo_tree(model.location, recursive=True, revision=model.revision)),
    )
    files = {entry.path: entry for entry in listing if isinstance(entry, RepoFile)}
    for name in models.files_used(recipe, model, list(files)):
        if lfs := files[name].lfs:
            path = f"huggingface/hub/models--{model.location.replace('/', '--')}/blobs/{lfs.sha256}"
            yield Download(path, lfs.sha256, url=hf_hub_url(model.location, name, revision=model.revision))
