"""A model's files on this machine, from the Hub or from an earlier run. It needs no torch."""

import json
from collections.abc import Callable
from pathlib import Path

import xxhash

from spotfit.runfolder.folder import RunFolder
from spotfit.specs.model_sources import ModelSource
from spotfit.storage.locks import locked
from spotfit.storage.raw_names import under_utf8_name
from spotfit.storage.retry import with_retries
from spotfit.storage.seals import is_sealed, seal
from spotfit.storage.store import replacing


def run_output(source: ModelSource, scratch: Path) -> Path:
    """An earlier run's `model` folder, on this machine."""
    with locked(scratch / "models" / f"{source.revision}.lock"):
        _, folder = RunFolder(source.location).fetch("model", scratch / "models" / str(source.revision))
    return under_utf8_name(folder, scratch)


def hub_files(
    source: ModelSource, index: str, choose: Callable[[list[str]], list[str]], choice: object
) -> dict[str, Path]:
    """The files of a Hub model that `choose` picks, downloaded, by name.

    `choice` tells this `choose` from others, so that a whole copy needs no network.
    """
    from huggingface_hub import HfApi, constants, snapshot_download, try_to_load_from_cache

    cached = try_to_load_from_cache(source.location, index, revision=source.revision)
    key = xxhash.xxh3_64_hexdigest(repr(choice).encode())
    listing = Path(constants.HF_HUB_CACHE).parent / "spotfit" / f"{source.revision}-{key}.json"
    if isinstance(cached, str) and is_sealed(listing):
        files = {name: Path(cached).parent / name for name in json.loads(listing.read_text())}
        if all(path.exists() for path in files.values()):
            return files

    def fetch() -> dict[str, Path]:
        names = choose(HfApi().list_repo_files(source.location, revision=source.revision))
        root = snapshot_download(source.location, revision=source.revision, allow_patterns=names)
        return {name: Path(root, name) for name in names}

    files = with_retries(f"hf://{source.location}", fetch)
    with replacing(listing) as partial:
        partial.write_text(json.dumps(list(files)))
    seal(listing)
    return files
