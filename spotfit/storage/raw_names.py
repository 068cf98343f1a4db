"""Names that are not UTF-8, as old disks and archives have them. Files work under them; some other things do not."""

import contextlib
import os
from pathlib import Path

import xxhash

from spotfit.errors import SpotfitError
from spotfit.paths import is_utf8


def under_utf8_name(path: Path, scratch: Path) -> Path:
    """The path, or if that is not UTF-8 a link to it in the scratch folder, for a library that would refuse it."""
    if is_utf8(path):
        return path
    link = scratch / "links" / xxhash.xxh3_64_hexdigest(os.fsencode(path))
    link.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        link.symlink_to(path)
    return link


def require_utf8(paths: object, who: str, fix: str = "Rename it.") -> None:
    """Refuses a path that `who` cannot take, alone or within settings, and names the folder or file at fault."""
    if isinstance(paths, dict | list):
        for each in paths.values() if isinstance(paths, dict) else paths:
            require_utf8(each, who, fix)
        return
    parts = str(paths).split("/")
    for count, part in enumerate(parts, 1):
        if not is_utf8(part):
            shown = os.fsencode("/".join(parts[:count])).decode(errors="backslashreplace")
            raise SpotfitError(f"{shown} has a name that is not UTF-8, which {who} cannot take.\n{fix}")
