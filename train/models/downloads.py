"""A model's files on this machine, from the Hub or from an earlier run. It needs no torch."""

import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xxhash

from spotfit.console import live_line, size_text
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
        with _bars_as_live_line(source.location) as bars:
            root = snapshot_download(source.location, revision=source.revision, allow_patterns=names, tqdm_class=bars)
        return {name: Path(root, name) for name in names}

    files = with_retries(f"hf://{source.location}", fetch)
    with replacing(listing) as partial:
        partial.write_text(json.dumps(list(files)))
    seal(listing)
    return files


@contextmanager
def _bars_as_live_line(model: str) -> Iterator[type]:
    """A class for the Hub's progress bars. Its own stack three lines, which any message would be written over."""
    from huggingface_hub.utils import tqdm

    byte_counters: list[tqdm] = []  # of what is received, and then of what is written

    class Bar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"file": io.StringIO(), "disable": False})
            if options.get("unit") == "B":
                byte_counters.append(self)

        def display(self, *_: Any, **__: Any) -> None:
            if arrived := max((each.n for each in byte_counters), default=0):
                total = max(arrived, byte_counters[-1].total or 0)
                show(f"Downloading {model}: {size_text(arrived)} of {size_text(total)}")

    with live_line() as show:
        yield Bar
