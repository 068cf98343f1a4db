"""Folders that are really buckets, mounted by gcsfuse."""

import contextlib
import os
from pathlib import Path


def bucket_behind(path: str, mounts: str | None = None) -> str | None:
    """The `gs://` address of a path in a mounted bucket, or else None.

    `mounts` is the text of /proc/mounts, by default this machine's.
    """
    if mounts is None:
        path = os.path.realpath(path)
        mounts = ""
        with contextlib.suppress(OSError):
            mounts = Path(os.environ.get("SPOTFIT_MOUNTS", "/proc/mounts")).read_text(errors="replace")
    rows = (line.split() for line in mounts.splitlines())
    above = [row for row in rows if len(row) > 2 and Path(path).is_relative_to(row[1])]
    if not above:
        return None
    bucket, folder, kind, *_ = max(above, key=lambda row: len(row[1]))  # the innermost mount
    if kind != "fuse.gcsfuse" or bucket == "gcsfuse":  # that name stands for all of a project's buckets
        return None
    return f"gs://{bucket}/{Path(path).relative_to(folder).as_posix()}".removesuffix("/.")
