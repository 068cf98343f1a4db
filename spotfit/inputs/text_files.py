"""The files of text that a source names. Of a folder that holds several splits, it takes the one that is meant."""

import os
import re

from spotfit.console import log
from spotfit.errors import SpotfitError, first_few
from spotfit.inputs.folder_contents import is_litter, walk
from spotfit.inputs.shards import Listing, Shard
from spotfit.masking import without_secrets
from spotfit.storage.files import File, list_files, local_file, own_names

_DATA = re.compile(r"\.(jsonl?|ndjson|csv|tsv|txt|parquet|tar|tgz|train|valid|test)(\.(gz|bz2|xz|zstd?|lz4))?$", re.I)
_NOT_DATA = re.compile(r"(readme|licen[cs]e|dataset_(infos?|dict)|state|requirements)\.", re.I)
_SPLITS = {"train": "train|training", "validation": "validation|valid|val|dev|eval", "test": "test|testing"}


def list_texts(location: str, revisions: dict[str, str], key: str) -> Listing:
    return Listing([Shard(file, 0) for file in find_text_files(location, revisions, key)])


def find_text_files(location: str, revisions: dict[str, str], key: str, *, takes_all: bool = False) -> list[File]:
    """The files of text at a location. `key` is the recipe's key that names it, which decides the split.

    `takes_all` is for a script, which decides for itself what it reads.
    """
    if os.path.isdir(location):
        files = [local_file(path) for name in walk(location) if os.path.isfile(path := os.path.join(location, name))]
    else:
        files = list_files(location, revisions)
        if not files or (len(files) == 1 and without_secrets(location).endswith(_base(files[0]))):
            return files  # named outright, so its content decides what it is
    files = [file for file in files if not is_litter(_base(file))]
    if not takes_all:
        files = [file for file in files if _DATA.search(file.name) and not _NOT_DATA.match(_base(file))]
    if not files:
        raise SpotfitError(
            f"{key}: {without_secrets(location)} holds no JSONL, JSON, CSV, Parquet, text or tar files.\n"
            "Name a folder that does, or the file itself."
        )
    wild = re.search(r"[*?\[].*", location.rstrip("/"), re.DOTALL)
    is_glob = wild and wild[0] not in files[0].name  # and not the name of a folder, such as `Cats [v2]`
    return files if takes_all or is_glob else _split_of(files, location, key)


def _base(file: File) -> str:
    return file.name.rpartition("/")[2]


def _split_of(files: list[File], location: str, key: str) -> list[File]:
    """The files of the split that the key means, by their names. If none is named so, it is all of them."""
    names = dict(zip(files, own_names(files), strict=True))
    splits = {
        split: [file for file in files if re.search(rf"(^|[/_.-])({words})([/_.\d-]|$)", names[file], re.I)]
        for split, words in _SPLITS.items()
    }
    wanted = (splits["validation"] or splits["test"]) if key == "data.validation" else splits["train"]
    if not wanted or wanted == files:
        return files
    left_out = first_few(sorted(names[file] for file in set(files) - set(wanted)), 3)
    log.info("%s: of %s, using %s and not %s.", key, location, first_few(map(_base, wanted), 3), left_out)
    return wanted
