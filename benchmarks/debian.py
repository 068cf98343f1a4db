"""Real pictures and texts from Debian's packages, which `.ci/servers` fetches."""

import random
import shutil
from collections.abc import Sequence
from pathlib import Path

SHARE = Path(__file__).resolve().parents[1] / ".cache/servers/debian/usr/share"
FORTUNES, STAMPS, PHOTOS = SHARE / "games/fortunes", SHARE / "tuxpaint/stamps", SHARE / "backgrounds"
TOPICS = ("linux", "food", "law", "startrek")


def fortunes(folder: Path = FORTUNES, topics: Sequence[str] = TOPICS) -> list[tuple[str, str]]:
    """Each distinct text with its topic, in a fixed shuffled order."""
    found = {
        text.strip(): topic
        for topic in topics
        for text in (folder / topic).read_text("utf-8", "replace").split("\n%\n")
        if text.strip(" %\n")
    }
    random.Random(0).shuffle(pairs := list(found.items()))
    return pairs


def write_stamps(stamps: Path, folder: Path, count: int) -> None:
    """Each with the first line of its own caption, in a fixed shuffled order."""
    captions = {path: path.with_suffix(".txt") for path in sorted(stamps.rglob("*.png"))}
    pairs = [(path, text.read_text().partition("\n")[0].strip()) for path, text in captions.items() if text.exists()]
    random.Random(0).shuffle(pairs := [pair for pair in pairs if pair[1]])
    folder.mkdir()
    for number, (path, caption) in enumerate(pairs[:count]):
        shutil.copy(path, folder / f"{number:04}.png")
        (folder / f"{number:04}.txt").write_text(caption)
