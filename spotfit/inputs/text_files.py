"""The files of text that a source names. Of a folder that holds several splits, it takes the one that is meant."""

import os
import re

from spotfit.console import counted
from spotfit.errors import SpotfitError, first_few
from spotfit.inputs.dataset_folders import MOST_RECORD_BYTES
from spotfit.inputs.folder_contents import is_litter, printable, walk
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.inputs.shards import Listing, Shard, is_named_outright
from spotfit.inputs.splits import split_for
from spotfit.inputs.text_layouts import choose_matches, choose_texts, format_of, is_markdown
from spotfit.masking import without_secrets
from spotfit.storage.files import File, list_files, local_file, own_names
from spotfit.storage.transfers import read_head

_NOT_FILES = Remark("Links that lead nowhere, and other things that are not files, are left out", "name")


def list_texts(location: str, revisions: dict[str, str], key: str, with_markdown: bool = False) -> Listing:
    """What lies at a location. `key` is the recipe's key that names it, which decides the split."""
    remarks = Remarks()
    files = _files_at(location, revisions, remarks)
    if not os.path.isdir(location):
        if not files:
            return Listing([])
        # A file that was chosen already is read as whatever its content shows it to be.
        if is_named_outright(location, files) or _are_shipped(location, files):
            return Listing([Shard(file, 0) for file in files], _described(files))
    by_name = dict(zip(own_names(files), files, strict=True))

    def read(name: str) -> bytes:
        return read_head(by_name[name], MOST_RECORD_BYTES) if by_name[name].size else b""

    if files and _is_pattern(location, files):
        chosen = choose_matches(list(by_name), remarks, with_markdown)
    else:
        chosen = choose_texts(list(by_name), read, split_for(key), remarks, without_secrets(location), with_markdown)
    if not chosen.names:
        raise _no_text_at(location, key, list(by_name))
    used = [by_name[name] for name in chosen.names]
    layout = chosen.declared_layout or _described(used)
    return Listing([Shard(file, 0) for file in used], layout, remarks, is_inferred=bool(chosen.declared_layout))


def list_any_files(location: str, revisions: dict[str, str], key: str) -> Listing:
    """Every file at a location, for a script, which decides for itself what it reads."""
    files = _files_at(location, revisions, Remarks())
    if os.path.isdir(location) or (files and not is_named_outright(location, files)):
        files = [file for file in files if not is_litter(file.name.rpartition("/")[2])]
        if not files:
            raise _no_text_at(location, key, [])
    return Listing([Shard(file, 0) for file in files])


def _files_at(location: str, revisions: dict[str, str], remarks: Remarks) -> list[File]:
    if not os.path.isdir(location):
        return list_files(location, revisions)
    files = []
    for name in walk(location):
        if os.path.isfile(path := os.path.join(location, name)):
            files.append(local_file(path))
        else:
            remarks.add(_NOT_FILES, printable(name))
    return files


def _is_pattern(location: str, files: list[File]) -> bool:
    """Whether the location is a glob, and not the name of a folder such as `Cats [v2]`."""
    wild = re.search(r"[*?\[].*", location.rstrip("/"), re.DOTALL)
    return bool(wild and wild[0] not in files[0].name)


def _are_shipped(location: str, files: list[File]) -> bool:
    """Whether these are the files that the user's machine chose, numbered and sent here."""
    numbered = (name.startswith(f"{at:06}-") for at, name in enumerate(own_names(files)))
    return location.endswith("/*") and all(numbered)


def _described(files: list[File]) -> str:
    """As in `3 .jsonl files`."""
    formats = {format_of(file.name) for file in files}
    is_uniform = len(formats) == 1 and all(formats)
    return counted(len(files), f".{formats.pop()} file" if is_uniform else "file")


def _no_text_at(location: str, key: str, names: list[str]) -> SpotfitError:
    only = f", only {first_few(map(printable, names), 3)}" if names else ""
    markdown = " For a language model, `data.long: split` reads Markdown too." if any(map(is_markdown, names)) else ""
    return SpotfitError(
        f"{key}: {without_secrets(location)} holds no JSONL, JSON, CSV, Parquet, text or tar files{only}.\n"
        f"Name a folder that does, or the file itself.{markdown}"
    )
