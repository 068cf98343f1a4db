"""A zip file, seen as the folder that unzipping it would give."""

import lzma
import struct
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO

from spotfit.errors import BadSample, SpotfitError
from spotfit.inputs.folder_contents import is_litter
from spotfit.inputs.members import Role, check_size
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.inputs.text_encodings import detect_encoding
from train.data.formats.compression import most_unpacked_bytes, unpacks_too_far

ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError, NotImplementedError)
"""What reading a damaged zip may raise."""
UNZIP = "Unzip it, and name the folder."
_MAGIC = (b"PK\x03\x04", b"PK\x05\x06", b"PK\x07\x08")
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_DEFLATE64 = 9
_IS_ENCRYPTED, _NAME_IS_UTF8 = 0x1, 0x800
_UNICODE_NAME_FIELD = 0x7075
_OWN_CODE_PAGE = "cp437"  # the format's, which Western Windows follows in its usual letters
_NAME_ENCODINGS = ("utf_8", "cp932", "gb18030", "cp949", "big5hkscs")
_SAME_NAME = Remark("A zip holds files of one name, of which the last is used", "file")


def is_zip(name: str, path: Path) -> bool:
    """Whether a file starts as a zip does. The last part of a split one only ends so."""
    with path.open("rb") as file:
        return file.read(4) in _MAGIC or (name.lower().endswith(".zip") and zipfile.is_zipfile(file))


class ZippedFolder:
    """The files of a zip, but for litter. If they all lie in one folder, their paths start within it."""

    def __init__(self, path: Path, name: str, encoding: str | None, remarks: Remarks) -> None:
        """`name` is for messages. `encoding` is that of the files' names, where the zip does not say."""
        self.name = name
        try:
            self.zip = zipfile.ZipFile(path)
        except ZIP_ERRORS as error:
            raise SpotfitError(
                f"{name} is a zip file that is cut short, damaged, or one part of several ({error}).\n"
                "Copy it again. If it is in parts, unzip them and name the folder."
            ) from None
        entries = self.zip.infolist()
        files: dict[tuple[str, ...], zipfile.ZipInfo] = {}
        for entry, text in zip(entries, _names_of(entries, encoding, remarks), strict=True):
            parts = tuple(part for part in text.replace("\\", "/").split("/") if part not in ("", ".", ".."))
            if parts and not text.endswith(("/", "\\")) and not any(map(is_litter, parts)):
                if parts in files:
                    remarks.add(_SAME_NAME, "/".join(parts))
                files[parts] = entry
        tops = {parts[0] if len(parts) > 1 else "" for parts in files}
        self.top_folder = tops.pop() if len(tops) == 1 else ""
        """The folder that holds all else, if there is one."""
        start = 1 if self.top_folder else 0
        in_order = sorted(files, key=lambda parts: (parts[:-1], parts[-1]))  # as a folder is walked
        self.files = {"/".join(parts[start:]): files[parts] for parts in in_order}
        self._refuse_unreadable(most_unpacked_bytes(path.stat().st_size))

    def _refuse_unreadable(self, most_bytes: int) -> None:
        entries = self.files.values()
        if any(entry.volume or entry.header_offset < 0 for entry in entries):
            raise SpotfitError(f"{self.name} is a zip file in several parts, or one that lacks its start.\n{UNZIP}")
        if any(entry.flag_bits & _IS_ENCRYPTED for entry in entries):
            raise SpotfitError(f"{self.name} is a zip file with a password.\n{UNZIP}")
        if method := next((entry.compress_type for entry in entries if entry.compress_type not in _METHODS), None):
            how = "Deflate64, as Windows does for large files" if method == _DEFLATE64 else f"method {method}"
            raise SpotfitError(f"{self.name} is zipped with {how}, which Spotfit cannot read.\n{UNZIP}")
        if sum(entry.file_size for entry in entries) > most_bytes:
            raise unpacks_too_far(self.name, most_bytes)

    def close(self) -> None:
        self.zip.close()

    def open(self, name: str) -> IO[bytes]:
        return self.zip.open(self.files[name])

    def first_bytes(self, name: str, count: int = 16) -> bytes:
        """The start of a file, or nothing if it is damaged."""
        with suppress(*ZIP_ERRORS), self.open(name) as file:
            return file.read(count)
        return b""

    def read(self, name: str, role: Role) -> bytes:
        """A sample's file. It raises `BadSample` if that is over its limit, or fails its checksum."""
        size = self.files[name].file_size
        check_size(size, role)
        try:
            with self.open(name) as file:
                return file.read(size + 1)  # with no size, all would be unpacked before the stated one is applied
        except ZIP_ERRORS:
            raise BadSample(f"{role} is damaged in the zip file") from None


def _names_of(entries: list[zipfile.ZipInfo], stated: str | None, remarks: Remarks) -> list[str]:
    """The entries' names. Where they are not marked as UTF-8, macOS still writes that, and Windows its code page."""
    names = list(map(_marked_name, entries))
    unmarked = {at: entries[at].orig_filename.encode(_OWN_CODE_PAGE) for at, name in enumerate(names) if name is None}
    encoding = detect_encoding(b"\n".join(unmarked.values()), stated) if unmarked else "utf_8"
    if encoding not in (stated, *_NAME_ENCODINGS) or not _all_fit(list(unmarked.values()), encoding):
        encoding = _OWN_CODE_PAGE
    if encoding not in (stated, "utf_8"):
        fact = f"Names in a zip file are read as {encoding}, which is a guess"
        guess = Remark(fact, "name", "If they look wrong, set data.encoding, such as gbk, cp932, cp850 or cp866.")
        for name in unmarked.values():
            remarks.add(guess, name.decode(encoding))
    return [unmarked[at].decode(encoding) if name is None else name for at, name in enumerate(names)]


def _all_fit(names: list[bytes], encoding: str) -> bool:
    try:
        for name in names:
            name.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True


def _marked_name(entry: zipfile.ZipInfo) -> str | None:
    """An entry's name, if the zip leaves no doubt of it. WinRAR and WinZip add it in UTF-8, as an extra field."""
    if entry.flag_bits & _NAME_IS_UTF8 or entry.orig_filename.isascii():
        return entry.filename
    position = 0
    while position + 4 <= len(entry.extra):
        kind, length = struct.unpack_from("<HH", entry.extra, position)
        if kind == _UNICODE_NAME_FIELD:  # after its header come a version and a checksum
            return entry.extra[position + 9 : position + 4 + length].decode(errors="backslashreplace")
        position += 4 + length
    return None
