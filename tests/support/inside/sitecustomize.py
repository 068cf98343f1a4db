"""Runs in each process of a stand-in container. It hides the checkout, and the test's files that are not mounted."""

import errno
import json
import os
import sys

FENCED, MOUNTS = json.loads(os.environ["STAND_IN_FENCE"])
# The environment puts the checkout on the path. A real container has only the image's code.
sys.path[:] = [folder for folder in sys.path if not os.path.exists(os.path.join(folder, "tasks.py"))]


def check(event, arguments):
    if event not in ("open", "os.scandir", "os.listdir") or not isinstance(arguments[0], str | os.PathLike):
        return
    for path in {os.path.abspath(arguments[0]), os.path.realpath(arguments[0])}:
        if not path.startswith(FENCED + "/"):
            continue
        holders = [mount for mount in MOUNTS if f"{path}/".startswith(mount["Target"] + "/")]
        if not holders:
            raise FileNotFoundError(errno.ENOENT, "Not mounted", path)
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if is_write and max(holders, key=lambda mount: len(mount["Target"]))["ReadOnly"]:
            raise OSError(errno.EROFS, "Read-only file system", path)


sys.addaudithook(check)
