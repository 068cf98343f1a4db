"""A zip of tables or text files, such as Kaggle gives. It is read as the folder that it unpacks to would be."""

import posixpath
import re
from collections import Counter
from collections.abc import Generator, Iterator
from pathlib import Path

from spotfit.errors import BadSample, SpotfitError, first_few
from spotfit.inputs.dataset_folders import MOST_RECORD_BYTES
from spotfit.inputs.limits import MAX_TABLE_LINE_BYTES
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.inputs.splits import Split
from spotfit.inputs.text_encodings import TextDecoder
from spotfit.inputs.text_layouts import choose_texts, format_of
from train.data.disk_room import CountedFile, Room
from train.data.formats.zipped_folder import ZIP_ERRORS, ZippedFolder
from train.data.texts.labelled_forms import LABELS
from train.data.texts.text_rows import TextRow

_CHUNK_BYTES = 1 << 20
_MEMBERS_OF_DOCUMENTS = ("[Content_Types].xml", "mimetype")
# The start of a text file that brings its own labels: fastText's, or a table's header.
_HAS_LABELS = re.compile(rf"__label__|\A(\w+[\t,;|])*({'|'.join(LABELS)})([\t,;|]\w+)*\r?\n".encode(), re.IGNORECASE)
_UNLABELLED_FOLDERS = ("unsup", "unlabeled", "unlabelled")
_BY_FOLDER = Remark("Each text file is a row, and its folder's name is its label")
_IN_NO_CLASS = Remark("Files that lie in no class's folder are left out", "file")


def is_document(folder: ZippedFolder) -> bool:
    """Whether the zip is an office program's file, such as a workbook."""
    return any(name in folder.files for name in _MEMBERS_OF_DOCUMENTS)


class ZippedTexts:
    """The files of one split in a zip."""

    def __init__(self, folder: ZippedFolder, split: Split, remarks: Remarks, with_markdown: bool = False) -> None:
        self.with_markdown = with_markdown
        self.folder = folder
        self.remarks = remarks
        self.chosen = self.files_of(split, remarks)
        if not self.chosen:
            only = f", only {first_few(folder.files, 3)}" if folder.files else ""
            raise SpotfitError(f"{folder.name} holds no tables or text files{only}.\nName a file that does.")
        self.size = sum(folder.files[name].file_size for name in self.chosen)
        """The bytes that the chosen files unpack to."""

    def files_of(self, split: Split, remarks: Remarks) -> list[str]:
        def read(name: str) -> bytes:
            return self.folder.first_bytes(name, MOST_RECORD_BYTES)

        return choose_texts(list(self.folder.files), read, split, remarks, self.folder.name, self.with_markdown).names

    def copies(self, copy: Path, room: Room) -> Generator[str, None, None]:
        """Unpacks each chosen file to `copy` in turn, and yields its name."""
        for name in self.chosen:
            out = CountedFile(copy, room)
            try:
                with out:
                    for chunk in self._chunks(name):
                        out.write(chunk)
                yield name
            finally:
                room.take(-out.written)
                copy.unlink(missing_ok=True)

    def _chunks(self, name: str) -> Iterator[bytes]:
        try:
            with self.folder.open(name) as file:
                while chunk := file.read(_CHUNK_BYTES):
                    yield chunk
        except ZIP_ERRORS as error:
            raise SpotfitError(f"{self.folder.name} is damaged at {name} ({error}).\nCopy it again.") from None

    def files_in_classes(self) -> list[str]:
        """The texts that lie in a folder for each class, as `pos/1.txt` does. It is empty for any other layout."""
        if any(format_of(name) != "txt" for name in self.chosen):
            return []
        [(depth, _)] = Counter(name.count("/") for name in self.chosen).most_common(1)
        names = [name for name in self.chosen if name.count("/") == depth and _class_of(name)]
        if len(set(map(_class_of, names))) < 2 or _HAS_LABELS.search(self.folder.first_bytes(names[0], 300)):
            return []
        self.remarks.add(_BY_FOLDER)
        for name in sorted(set(self.chosen) - set(names)):
            self.remarks.add(_IN_NO_CLASS, name)
        return names

    def labelled_rows(self, names: list[str], decoder: TextDecoder) -> Iterator[TextRow]:
        """A row for each of these files, with its folder's name as its label."""
        for name in names:
            try:
                if self.folder.files[name].file_size > MAX_TABLE_LINE_BYTES:
                    raise BadSample(f"over {MAX_TABLE_LINE_BYTES >> 20} MiB")
                text = decoder.text(b"".join(self._chunks(name)), name)
            except BadSample as reason:
                yield TextRow(name, problem=str(reason))
            else:
                yield TextRow(name, [("text", text.replace("\r\n", "\n")), ("label", _class_of(name))])


def _class_of(name: str) -> str:
    folder = posixpath.basename(posixpath.dirname(name))
    return "" if folder.lower() in _UNLABELLED_FOLDERS else folder
