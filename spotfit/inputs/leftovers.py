"""The files of a source of pictures that are not used. Each is known litter, or is named with what it seems to be."""

import posixpath
import re
from collections.abc import Iterable

from spotfit.inputs.dataset_folders import is_dataset_record
from spotfit.inputs.folder_contents import CAPTION_KINDS, RAW_EXTENSIONS, printable
from spotfit.inputs.picture_files import EXTENSIONS
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.inputs.shards import is_tar_name

_EXPORT = "To train on them, export them as JPEG or PNG."
UNUSED_TABLE = Remark("Tables are not used", "file", "If one holds the captions, name it in data.metadata.")
RAW_FILES = Remark("RAW files are left out", "file", _EXPORT)
OTHER_FORMATS = Remark("Pictures and films in formats that are not read are left out", "file", _EXPORT)
LONE_CAPTIONS = Remark(
    "Caption files that serve no picture are left out",
    "file",
    "A picture takes one, of its own name and in its folder.",
)
ARCHIVES = Remark("Archives and shards are left out", "file", "To train on one, name it as a source.")
LOOSE_PICTURES = Remark("The shards are used, so loose pictures are left out", "picture")
OTHER_FILES = Remark("Other files are not used", "file")

# Papers, logs, editors' side files, and the caches of other trainers and of tools that write shards.
_LITTER = re.compile(
    r"(^|/)((readme|licen[cs]e|citation)(\.[^/]*)?|spotfit\.ya?ml|events\.out\.tfevents[^/]*|\d+_stats\.json"
    r"|(sizes|_info)\.json)$"
    r"|(^|/)(_latent_cache|_t_e_cache|__pycache__)/"
    r"|\.(npz|log|xmp|aae|thm|pp3|dop|idx|lnk|url|identifier)$",
    re.IGNORECASE,
)
_TABLE = re.compile(
    r"\.(csv|tsv|jsonl|ndjson|xlsx?|ods|parquet)(\.\w{2,4})?$"
    r"|(^|[/_.-])(captions?|meta|metadata|labels?|prompts?|annotations?|train|data|dataset)([_.-][^/]*)?\.(json|txt)$",
    re.IGNORECASE,
)
_OTHER_FORMATS = frozenset(
    "psd psb xcf kra clip sai ai eps svg pdf exr hdr tga dds ico jp2 ppm pgm pcx mp4 mov mkv webm avi m4v".split()  # noqa: SIM905
)


def name_leftovers(names: Iterable[str], remarks: Remarks) -> list[str]:
    """Remarks on each of these unused files that is not litter, and returns those that look like tables."""
    tables = []
    names = list(names)
    # Beside its statistics, img2dataset writes each shard's JSON once more, as Parquet.
    copies = {name.replace("_stats.json", ".parquet") for name in names if name.endswith("_stats.json")}
    for name in names:
        if name in copies or _LITTER.search(name) or is_dataset_record(name):
            continue
        remark = _remark_on(name)
        remarks.add(remark, printable(name))
        if remark == UNUSED_TABLE:
            tables.append(name)
    return tables


def _remark_on(name: str) -> Remark:
    extension = posixpath.splitext(name)[1][1:].lower()
    if _TABLE.search(name):
        return UNUSED_TABLE
    if extension in CAPTION_KINDS:
        return LONE_CAPTIONS
    if extension in EXTENSIONS:
        return LOOSE_PICTURES
    if extension in RAW_EXTENSIONS:
        return RAW_FILES
    if extension in _OTHER_FORMATS:
        return OTHER_FORMATS
    return ARCHIVES if extension in ("zip", "7z", "rar", "arrow") or is_tar_name(name) else OTHER_FILES
