"""Folders that are really buckets, mounted by gcsfuse."""

import contextlib
import os
from pathlib import Path


def bucket_behind(path: str, mounts: str | None = None) -> str | None:
    """The path's `gs://` address. `mounts` is the text of /proc/mounts, by default this machine's."""
    if mounts is None:
        mounts, path = "", os.path.realpath(path)
        with contextlib.suppress(OSError):
            mounts = Path(os.environ.get("SPOTFIT_MOUNTS", "/proc/mounts")).read_text(errors="replace")
    rows = (row for line in mounts.splitlines() if len(row := line.split()) > 2 and Path(path).is_relative_to(row[1]))
    bucket, folder, kind, *_ = max(rows, key=lambda row: len(row[1]), default=["", "", ""])
    if kind != "fuse.gcsfuse" or bucket == "gcsfuse":  # that name stands for all of a project's buckets
        return None
    return f"gs://{bucket}/{Path(path).relative_to(folder).as_posix()}".removesuffix("/.")
