"""What each member of a tar's sample is for: its picture, its caption, its JSON, or a field of text."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import IO, Any

from spotfit.inputs.folder_contents import CAPTION_KINDS, RAW_EXTENSIONS
from spotfit.inputs.leftovers import OTHER_FILES, name_leftovers
from spotfit.inputs.mask_files import BLANK_MASK, is_mask_member
from spotfit.inputs.origins import ORIGIN_MEMBER
from spotfit.inputs.picture_files import EXTENSIONS, looks_like_picture
from spotfit.inputs.remarks import Remarks
from train.data.formats.tar_members import open_member, unpacked_name

_WRITTEN_KINDS = (*CAPTION_KINDS, "json")


class TarSample:
    """The members that share a key. Each goes by its field, which is what follows the key: `jpg`, `seg.png`."""

    __slots__ = ("key", "members", "picture", "pictures", "stored")

    def __init__(self, key: str, stored: dict[str, Any], tar: IO[bytes], *, takes_raw: bool) -> None:
        """With `takes_raw`, a camera's RAW file may pass for the TIFF that it starts as."""
        self.key = key
        self.stored = stored = {field: each for field, each in stored.items() if not _is_blank_mask(field, each, tar)}
        members = {field.lower(): member for field, member in stored.items()}
        self.members = {field: members[field] for field in sorted(members, key=_precedence)}
        self.pictures = [field for field in self.members if _kind(field) in EXTENSIONS or field == "image"]
        """The fields that are named like pictures, or failing that, those whose first bytes are a picture's."""
        if not self.pictures:
            never = _WRITTEN_KINDS if takes_raw else (*_WRITTEN_KINDS, *RAW_EXTENSIONS)
            unknown = (field for field in self.members if _kind(field) not in never)
            self.pictures = [each for each in unknown if looks_like_picture(open_member(tar, members[each]).read(16))]
        self.picture = members[self.pictures[0]] if self.pictures else None
        """The member to train on."""

    @property
    def is_sorted_out(self) -> bool:
        """Whether Spotfit made it, from a source that it had already looked through."""
        return ORIGIN_MEMBER in self.members

    @property
    def is_meant_as_one(self) -> bool:
        """Whether it has a picture, or a caption or JSON that lacks one."""
        return bool(self.pictures) or any(_kind(field) in _WRITTEN_KINDS for field in self.members)

    @property
    def is_paperwork(self) -> bool:
        """Whether it has only what lies beside the samples of a dataset, such as `README.txt` or `captions.json`."""
        tables = name_leftovers((member.name for member in self.stored.values()), remarks := Remarks())
        return sum(map(remarks.count, remarks)) == len(tables)

    def choose_picture(self, wanted: str) -> bool:
        """Takes the picture `KEY.wanted.png` or `KEY.wanted`, and says if there is one. A plain `KEY.jpg` may stay."""
        for field in self.pictures:
            if wanted.lower() in (field, unpacked_name(field), picture_name(field)):
                self.picture = self.members[field]
                return True
        if len(self.pictures) != 1 or "." in unpacked_name(self.pictures[0]):
            self.picture = None
        return False

    def masks(self) -> dict[str, Any]:
        """The members such as `KEY.mask.png` or `KEY.mask`, by that name."""
        named = {
            picture_name(field): self.members[field]
            for field in self.members
            if field in self.pictures or "." not in field
        }
        return {name: member for name, member in named.items() if is_mask_member(name) and member is not self.picture}

    def pass_over_masks(self) -> None:
        """Takes a picture that is not named like a mask, if there is one."""
        if photos := [field for field in self.pictures if not is_mask_member(picture_name(field))]:
            self.picture = self.members[photos[0]]

    def first(self, kinds: Sequence[str]) -> Any:
        """The first member of the first of these kinds that it has, or None."""
        return next((member for kind in kinds for field, member in self.members.items() if _kind(field) == kind), None)

    def possible_texts(self) -> Iterator[tuple[str, Any]]:
        """The members that may be fields of text, with their names: `cls`, or `prompt` for `prompt.txt.gz`."""
        for field, member in self.members.items():
            if field not in self.pictures and (name := _text_name(field)):
                yield name, member


def picture_name(field: str) -> str:
    """What `data.image` calls a picture: `target` for `target.png`, and `png` for `png`."""
    return unpacked_name(field).rpartition(".")[0] or unpacked_name(field)


def _is_blank_mask(field: str, member: Any, tar: IO[bytes]) -> bool:
    if member.size != len(BLANK_MASK) or not is_mask_member(picture_name(field)):
        return False
    return open_member(tar, member).read() == BLANK_MASK


def _precedence(field: str) -> tuple[int, bool]:
    """`0001.jpg` comes before `0001.seg.png`."""
    return field.count("."), not field.startswith(("image", "img", "rgb"))


@lru_cache(maxsize=1024)
def _kind(field: str) -> str:
    """A member's extension without its compression's: `txt` for `caption.txt.gz`."""
    return unpacked_name(field).rpartition(".")[2]


@lru_cache(maxsize=1024)
def _text_name(field: str) -> str | None:
    """The name by which a template means this member, unless it is of a kind that has another use, or none."""
    name = unpacked_name(field)
    if _kind(field) in CAPTION_KINDS:
        return name.rpartition(".")[0] or None
    name_leftovers([f"0.{name}"], remarks := Remarks())
    return name if remarks.count(OTHER_FILES) and _kind(field) != "json" else None
