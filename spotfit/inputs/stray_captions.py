"""Caption files that are not named quite after their pictures, such as `a.txt.txt` or `captions/a.txt` for `a.png`."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from spotfit.inputs.folder_contents import FolderSample, folded_name, printable
from spotfit.inputs.remarks import Remark, Remarks

_GUESSED = Remark(
    "Caption files are matched to pictures by a part of their name",
    "file",
    "To settle it, put each beside its picture, as a.txt for a.png.",
)
# Windows hides extensions, so people type a second one.
_BESIDE = re.compile(r"(.+?)(\.txt\.txt|[-_.](caption|prompt|tags)\.txt|\.(tags|prompt|cap))")
# Not `labels`, which holds a detector's boxes.
_IN_OWN_FOLDER = re.compile(r"(.*/)?(?:captions?|prompts?|tags|texts?|txts?)/(.+)\.(?:txt|caption)")


def with_stray_captions(samples: list[FolderSample], files: Sequence[str], remarks: Remarks) -> list[FolderSample]:
    """The samples, of which those with no caption get the unused file that can only be theirs."""
    lacking = [sample for sample in samples if not sample.caption]
    if not lacking:
        return samples
    used = {name for sample in samples for name in sample.files}
    strays: dict[str, str] = {}
    for name in (name for name in files if name not in used):
        if beside := _BESIDE.fullmatch(folded_name(name)):
            strays.setdefault(beside[1], name)
        elif apart := _IN_OWN_FOLDER.fullmatch(folded_name(name)):
            strays.setdefault(f"{apart[1] or ''}*/{apart[2]}", name)
    if not strays:
        return samples
    found = {sample.picture: next(filter(None, map(strays.get, _places(sample.picture))), None) for sample in lacking}
    claims = Counter(found.values())
    captioned = []
    for sample in samples:
        if (caption := found.get(sample.picture)) and claims[caption] == 1:
            remarks.add(_GUESSED, printable(caption))
            sample = replace(sample, caption=caption)
        captioned.append(sample)
    return captioned


def _places(picture: str) -> list[str]:
    """The picture's path without its extension, and the same with `*` for each place of a folder of captions."""
    *folders, name = folded_name(posixpath.splitext(picture)[0]).split("/")
    instead = ("/".join([*folders[:at], "*", *folders[at + 1 :], name]) for at in range(len(folders)))
    return ["/".join([*folders, name]), "/".join([*folders, "*", name]), *instead]
