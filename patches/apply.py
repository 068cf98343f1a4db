"""Applies Spotfit's patch to the `datasets` of the interpreter that runs this file. With --check, changes nothing.

It needs only the standard library, because the slim image has no `patch` program.
"""

import hashlib
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

VERSION = "5.2.0"
STOCK_SHA256 = "a6716ce3d186dbcb9bae0b46b5428ca9a27b66a978952b15f09c83987db53a8a"
HERE = Path(__file__).resolve().parent
LOADER = "datasets/packaged_modules/webdataset/webdataset.py"
PROOF = "from datasets.packaged_modules.webdataset.webdataset import WebDataset; WebDataset.read_raw"


def patched(stock: str, diff: str) -> str:
    """Applies a unified diff that has no context lines. The checksum has already pinned the text."""
    lines = stock.splitlines(keepends=True)
    for hunk in reversed(re.findall(r"^@@ -(\d+)(?:,(\d+))? .*\n((?:[-+].*\n)*)", diff, re.MULTILINE)):
        removed = int(hunk[1] or 1)
        start = int(hunk[0]) - bool(removed)
        lines[start : start + removed] = [line[1:] for line in hunk[2].splitlines(keepends=True) if line[0] == "+"]
    return "".join(lines)


def wanted_files() -> dict[Path, bytes]:
    fix = f"Run: {sys.executable} -m pip install --force-reinstall --no-deps datasets=={VERSION}"
    try:
        installed = metadata.distribution("datasets")
    except metadata.PackageNotFoundError:
        sys.exit(f"datasets is not installed, so there is nothing to patch.\n{fix}")
    if installed.version != VERSION:
        sys.exit(f"The patch is for datasets {VERSION}, but {installed.version} is installed.\n{fix}")

    loader = Path(str(installed.locate_file(LOADER)))
    original = loader.with_suffix(".py.orig")
    candidates = (path.read_bytes() for path in (loader, original) if path.exists())
    stock = next((text for text in candidates if hashlib.sha256(text).hexdigest() == STOCK_SHA256), None)
    if stock is None:
        sys.exit(f"{loader} is not the file that datasets {VERSION} ships: something else has changed it.\n{fix}")
    return {
        original: stock,
        loader.with_name("samples.py"): (HERE / "samples.py").read_bytes(),
        loader: patched(stock.decode(), (HERE / "webdataset.patch").read_text()).encode(),
    }


def main() -> None:
    stale = {path: text for path, text in wanted_files().items() if not path.exists() or path.read_bytes() != text}
    if stale and "--check" in sys.argv:
        sys.exit(f"datasets lacks Spotfit's patch, or has an older one.\nRun: {sys.executable} {HERE / 'apply.py'}")
    for path, text in stale.items():
        # A new file, not an edit: installers hard-link packages from a cache that other environments share.
        fresh = path.with_suffix(".new")
        fresh.write_bytes(text)
        fresh.replace(path)
    if stale and subprocess.run([sys.executable, "-c", PROOF], check=False).returncode:
        sys.exit("The patched loader does not import. Remove the environment and install it again.")
    print(f"datasets {VERSION} {'is now' if stale else 'was already'} patched.", file=sys.stderr)


if __name__ == "__main__":
    main()
