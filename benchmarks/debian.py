"""Real pictures and texts from Debian's packages, which `.ci/servers` fetches."""

import random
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
