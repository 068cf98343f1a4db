"""A folder with all that a script might write, and a way to compare two folders."""

import os
from pathlib import Path

NAMES = [
    "manifest.json",
    "step-100/manifest.json",
    "step-100/weights.bin",
    ".hidden/.state",
    "__MACOSX/Thumbs.db",
    "upload.partial",
    ".state.00000100.partial",
    "a [1] {b,c} *%41 'é' $x",
    "-what?versionId=1#2",
    "line\nbreak\\ ./dot.",
    "long" * 63,
    os.fsdecode(b"caf\xe9"),
]
LINKS = {"latest": "step-100", "best.bin": "latest/weights.bin", "gone": "nowhere", "loop": "loop", "step-100/up": ".."}


def write_odd_tree(root):
    for name in NAMES:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text('{"format": 9, "name": %a}' % name)  # noqa: UP031
    for name, target in LINKS.items():
        (root / name).symlink_to(target)
    (root / "empty/inner").mkdir(parents=True)
    (root / "nothing").touch()
    (root / "run.sh").write_text("true")
    (root / "run.sh").chmod(0o755)


def described(root):
    """Each link's target, each folder's time, and each file's content, time and whether it can be run."""
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in (*folders, *files)):
            name = str(path.relative_to(root))
            if path.is_symlink():
                found[name] = os.readlink(path)
            elif path.is_dir():
                found[name] = path.stat().st_mtime_ns
            else:
                found[name] = (path.read_bytes(), path.stat().st_mtime_ns, os.access(path, os.X_OK))
    return found
