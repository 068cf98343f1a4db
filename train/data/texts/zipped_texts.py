"""A zip of tables or text files, such as Kaggle gives. It is read as the folder that it unpacks to would be."""

import errno
import posixpath
import re
import shutil
import zipfile
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from spotfit.errors import BadSample, SpotfitError, first_few
from spotfit.inputs.dataset_folders import MOST_RECORD_BYTES
from spotfit.inputs.limits import MAX_TABLE_LINE_BYTES
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.inputs.splits import Split
from spotfit.inputs.text_encodings import TextDecoder
from spotfit.inputs.text_layouts import choose_texts, format_of, without_shared_folders
from train.data.disk_room import CountedFile, Room
from train.data.formats.compression import STREAM_ERRORS, most_unpacked_bytes, unpacks_too_far
from train.data.texts.labelled_forms import LABELS
from train.data.texts.text_rows import TextRow

_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_OFFICE_MEMBERS = ("[Content_Types].xml", "mimetype")
# The start of a text file that brings its own labels: fastText's, or a table's header.
_HAS_LABELS = re.compile(rf"__label__|\A(\w+[\t,;|])*({'|'.join(LABELS)})([\t,;|]\w+)*\r?\n", re.IGNORECASE)
_UNLABELLED_FOLDERS = ("unsup", "unlabeled", "unlabelled")
_BY_FOLDER = Remark("Each text file is a row, and its folder's name is its label")
_IN_NO_CLASS = Remark("Files that lie in no class's folder are left out", "file")


def is_zip_of_files(path: Path) -> bool:
    """Whether the file is a zip, and not a workbook, which is one inside."""
    with path.open("rb") as file:
        if not file.read(4).startswith(_ZIP_MAGIC):
            return False
    try:
        with zipfile.ZipFile(path) as archive:
            return set(archive.namelist()).isdisjoint(_OFFICE_MEMBERS)
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return True  # reading it names the damage


class ZippedTexts:
    """The files of one split in a zip. Close it after use."""

    def __init__(self, path: Path, name: str, split: Split, room: Room, remarks: Remarks) -> None:
        self.name = name
        self.split = split
        self.room = room
        self.remarks = remarks
        with self._naming_damage():
            self.zip = zipfile.ZipFile(path)
        by_path = {member.filename.replace("\\", "/").removeprefix("./"): member for member in self.zip.infolist()}
        paths = sorted(path for path in by_path if not path.endswith("/") and "__MACOSX/" not in path)
        self.members = {own: by_path[path] for own, path in zip(without_shared_folders(paths), paths, strict=True)}

    def close(self) -> None:
        self.zip.close()

    @cached_property
    def chosen(self) -> list[str]:
        """The names of the files to read."""
        everything = list(self.members)
        names = choose_texts(everything, self._record, self.split, self.remarks, self.name).names
        if not names:
            only = f", only {first_few(everything, 3)}" if everything else ""
            raise SpotfitError(f"{self.name} holds no tables or text files{only}.\nName a file that does.")
        return names

    def _record(self, name: str) -> bytes:
        return self._start_of(name, MOST_RECORD_BYTES)

    def _start_of(self, name: str, most: int) -> bytes:
        with self._naming_damage(), self.zip.open(self.members[name]) as member:
            return member.read(most)

    def count_size(self, before: int) -> int:
        """Adds what the chosen files unpack to, to that of the shard's other zips. Too much is refused."""
        total = before + sum(self.members[name].file_size for name in self.chosen)
        if total > (most := most_unpacked_bytes(self.room.file.size)):
            raise unpacks_too_far(self.room.file.name, most)
        return total

    def copies(self, copy: Path) -> Generator[str, None, None]:
        """Unpacks each chosen file to `copy` in turn, and yields its name."""
        for name in self.chosen:
            out = CountedFile(copy, self.room)
            try:
                with out, self._naming_damage(), self.zip.open(self.members[name]) as member:
                    shutil.copyfileobj(member, out)
                yield name
            finally:
                self.room.take(-out.written)
                copy.unlink(missing_ok=True)

    def files_in_classes(self) -> list[str]:
        """The texts that lie in a folder for each class, as `pos/1.txt` does. It is empty for any other layout."""
        if any(format_of(name) != "txt" for name in self.chosen):
            return []
        [(depth, _)] = Counter(name.count("/") for name in self.chosen).most_common(1)
        names = [name for name in self.chosen if name.count("/") == depth and _class_of(name)]
        if len(set(map(_class_of, names))) < 2 or _HAS_LABELS.search(self._start_of(names[0], 300).decode("latin-1")):
            return []
        self.remarks.add(_BY_FOLDER)
        for name in sorted(set(self.chosen) - set(names)):
            self.remarks.add(_IN_NO_CLASS, name)
        return names

    def labelled_rows(self, names: list[str], decoder: TextDecoder) -> Iterator[TextRow]:
        for name in names:
            try:
                if self.members[name].file_size > MAX_TABLE_LINE_BYTES:
                    raise BadSample(f"over {MAX_TABLE_LINE_BYTES >> 20} MiB")
                text = decoder.text(self._start_of(name, MAX_TABLE_LINE_BYTES), name)
            except BadSample as reason:
                yield TextRow(name, problem=str(reason))
            else:
                yield TextRow(name, [("text", text.replace("\r\n", "\n")), ("label", _class_of(name))])

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, zipfile.BadZipFile, ValueError, *STREAM_ERRORS) as error:
            if getattr(error, "errno", None) not in (None, errno.EINVAL):  # the disk's fault, and not the file's
                raise
            cause = "it has a password" if "encrypted" in str(error) else error
            raise SpotfitError(
                f"{self.name} cannot be read ({cause}).\nDownload it again, or unzip it and name the folder."
            ) from None


def _class_of(name: str) -> str:
    folder = posixpath.basename(posixpath.dirname(name))
    return "" if folder.lower() in _UNLABELLED_FOLDERS else folder
