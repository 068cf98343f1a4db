"""The names that shards get in a parcel, so that the remote machine finds them all and reads them as this one does."""

import os
import re
from pathlib import Path

from spotfit.inputs.picture_sources import kind_of_shard
from spotfit.inputs.shards import Shard
from spotfit.inputs.splits import find_splits
from spotfit.storage.raw_names import require_utf8


def numbered(shards: list[Shard]) -> dict[str, Path]:
    """Each name starts with a number, because the shards' order is part of the run."""
    return {f"{at:06}-{_as_text(Path(shard.name).name)}": Path(shard.name) for at, shard in enumerate(shards)}


def picture_shards(shards: list[Shard], *, has_table: bool) -> tuple[dict[str, Path], str]:
    """Shards of pictures with the tables beside them, and what follows the parcel's folder in a source of them all.

    `has_table` says that the recipe names one.
    """
    tables = {Path(table.file.url): table.folder for shard in shards for table in shard.tables}
    paths = [Path(shard.name) for shard in shards]
    if has_table or tables or any(path.suffix.lower() == ".zip" for path in paths):
        # A table's keys may name an archive and its folder, and a zip may be called `10_name`.
        sources = (table.parents[len(Path(folder).parts)] for table, folder in tables.items())
        top = Path(os.path.commonpath([*sources, *(path.parent for path in paths)]))
        within = _as_text(top.name).lstrip(".") or "data"
        files = {f"{within}/{path.relative_to(top)}": path for path in (*paths, *tables)}
        require_utf8(list(files), "another machine")
        ending = f"/{within}"
    else:
        files, ending = numbered(shards), ""
    # A folder gives only one kind of shard, and knows it by its name. How each is read depends on its content.
    kinds = {kind_of_shard(shard.name) for shard in shards}
    if len(shards) > 1 and (len(kinds) > 1 or None in kinds):
        files = {name if path in tables else f"{name}.tar": path for name, path in files.items()}
    # The split has been chosen here. A folder would be searched for it again, and a pattern is not.
    names_there = [name.removeprefix(f"{ending[1:]}/") for name in files]
    return files, f"{ending}/**" if find_splits(names_there) else ending


def _as_text(name: str) -> str:
    """A file's name, with `_` for each byte that is not UTF-8."""
    return re.sub("[\udc80-\udcff]", "_", name)
