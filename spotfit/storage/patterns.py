"""Where a location's pattern starts. What exists under its very name, such as `Cats [v2]`, is never a pattern."""

import glob
import os
import re
from collections.abc import Callable


def split_pattern(location: str, exists: Callable[[str], bool] = os.path.lexists) -> tuple[str, str]:
    """The folders before the first wildcard or brace, with their last slash, and the rest. Without one: all, and ""."""
    for name in re.finditer(r"[^/]+", location):
        if re.search(r"[*?\[{]", name[0]) and not exists(location[: name.end()]):
            return location[: name.start()], location[name.start() :]
    return location, ""


def local_matches(location: str) -> list[str]:
    """The paths on this machine that a path or a glob names, in order."""
    folder, pattern = split_pattern(location)
    if not pattern:
        return [location] if os.path.exists(location) else []
    return sorted(glob.glob(glob.escape(folder) + pattern, recursive=True))
