"""The index of a shard of text. Its examples are written out in one form, so that each can be read by its offset."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path

import pyarrow as pa

from spotfit.errors import SpotfitError
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.inputs.shards import Shard, is_tar_name
from spotfit.inputs.text_encodings import TextDecoder
from spotfit.inputs.text_layouts import format_of, is_markdown
from spotfit.recipe.filters import parse_filter
from spotfit.recipe.schema import Data, Source
from spotfit.storage.files import File
from train.data.disk_room import CountedFile
from train.data.formats.archives import is_plain_tar
from train.data.formats.compression import most_unpacked_bytes, unpacks_too_far
from train.data.formats.fields import folded
from train.data.formats.table_file import TableFile
from train.data.formats.table_format import ReadOptions, Table
from train.data.formats.table_reader import read_table
from train.data.formats.zipped_folder import UNZIP, ZippedFolder, is_zip
from train.data.index import Indexer, Notes
from train.data.texts.file_index import SCHEMA, FileIndex, TooManyLabels
from train.data.texts.forms import Forms, LanguageForms
from train.data.texts.label_verdicts import find_flags, guess_about, judge_labels
from train.data.texts.labelled_forms import LabelledForms, in_one_form
from train.data.texts.pieces import Splitter, with_pieces
from train.data.texts.tar_rows import TarRows
from train.data.texts.text_remarks import conclude_texts, idle_text_settings
from train.data.texts.text_rows import Document, FastText, Prose, TextRow, table_rows
from train.data.texts.text_samples import ALIKE_TOKENS, CUT_OFF, NO_TOOL_CALLS, NOT_RENDERED
from train.data.texts.zipped_texts import ZippedTexts, is_document

# Part of an index's file name: raise it when the same file and settings would give another index.
TEXT_INDEX_VERSION = 6
_INDEXED_SETTINGS = {
    "encoding",
    "text",
    "text_pair",
    "prompt",
    "completion",
    "chosen",
    "rejected",
    "chat",
    "thinking",
    "label",
    "labels",
    "multi_label",
    "filter",
    "holdout",
}
MOST_NESTED_ZIPS = 2  # Kaggle's competitions zip each table, and then all of them
SLOWNESS_OF_SPLITTING = 32  # so a window holds 125 MB, which a few cores tokenise within a minute
_FIXES = {
    CUT_OFF: "Raise data.max_length.",
    ALIKE_TOKENS: "Raise data.max_length, if the replies differ only after it.",
    NOT_RENDERED: "`spotfit inspect` gives the template's reason. Correct the rows, or set data.chat_template.",
    NO_TOOL_CALLS: "Choose a model that calls tools, or give a template that has them in data.chat_template.",
}
_OWN_ROWS = (
    "To choose the rows yourself, save them as JSONL with a column `text`. With `data.long: split`, a file is one row."
)
_BY_PARAGRAPH = Remark("Plain text is split at its blank lines, into a row for each paragraph", "file", _OWN_ROWS)
_BY_LINE = Remark("Plain text that has no blank line is split into a row for each line", "file", _OWN_ROWS)
_FLAGS_MISREAD = Remark(
    "This run keeps the labels that it began with, where a new run reads a flag for each class", "file", topic="change"
)


class TextIndexer(Indexer):
    """Indexes files of text, for a language model or for a classifier."""

    def __init__(
        self,
        data: Data,
        is_classifier: bool,
        forms: type[LanguageForms] = LanguageForms,
        splitter: Splitter | None = None,
    ) -> None:
        """`forms` are those of a language model's rows. `splitter` is for `data.long: split`."""
        self.data = data
        self.is_classifier = is_classifier
        self.forms = forms
        self.settings = (TEXT_INDEX_VERSION, is_classifier, forms.__name__, data.model_dump(include=_INDEXED_SETTINGS))
        self.splitter = splitter
        if splitter:
            self.settings += (splitter.fingerprint,)
            self.slowness = SLOWNESS_OF_SPLITTING

    def must_unpack(self, file: File, fetched: Path) -> bool:
        return is_tar_name(file.name) and not is_plain_tar(fetched)

    def fix_for(self, reason: str) -> str | None:
        if reason == CUT_OFF and self.forms is LanguageForms:
            return "Raise data.max_length, or set `data.long: split`."
        return _FIXES.get(reason)

    def conclude(self, remarks: Remarks) -> None:
        conclude_texts(remarks, LabelledForms if self.is_classifier else self.forms)

    def idle_settings(self, remarks: Remarks) -> list[str]:
        return idle_text_settings(remarks, self.data, self.is_classifier)

    def index(self, shard: Shard, source: Source, content: Path, spill: CountedFile) -> tuple[pa.Table, Notes]:
        whole = _ShardIndex(shard, self, spill)
        if self.data.filter:
            parse_filter(self.data.filter).check_is_whole(shard.as_first_read, whole.notes.remarks)
        whole.add_file(content, shard.name)
        whole.notes.labels = dict(whole.labels)
        rows = pa.Table.from_batches(whole.batches, SCHEMA).combine_chunks()
        if self.splitter:
            rows = with_pieces(rows, self.splitter, spill, whole.notes.remarks, shard.name)
        return rows, whole.notes


class _ShardIndex:
    """One shard's index in the making: that of one file, or of all those in a zip."""

    def __init__(self, shard: Shard, indexer: TextIndexer, spill: CountedFile) -> None:
        self.shard = shard
        self.data = indexer.data
        self.is_classifier = indexer.is_classifier
        self.forms = indexer.forms
        self.takes_documents = bool(indexer.splitter)
        """Whether a file of plain text is one row."""
        self.spill = spill
        self.batches: list[pa.RecordBatch] = []
        self.labels: Counter[str] = Counter()
        self.notes = Notes()
        self.unzipped_bytes = 0

    def add_file(self, path: Path, name: str, within: tuple[str, ...] = ()) -> None:
        """`within` is the way to a file in a zip: the member's name, after that of any zip in between."""
        if format_of(name) != "xlsx" and is_zip(name, path):
            with closing(ZippedFolder(path, name, self.data.encoding, self.notes.remarks)) as folder:
                if not is_document(folder):
                    archive = ZippedTexts(folder, self.shard.split, self.notes.remarks, self.takes_documents)
                    self._add_zip(archive, name, within)
                    return
        read = partial(self._read, path, name, "".join(f"{member}, " for member in within))
        if self.is_classifier:
            self._add(*self._read_labelled(read))
        else:
            self._add(*read(lambda: self.forms(self.data, self.shard.as_first_read)))

    def _add_zip(self, archive: ZippedTexts, name: str, within: tuple[str, ...]) -> None:
        if len(within) >= MOST_NESTED_ZIPS:
            raise SpotfitError(f"{name} is a zip within two others.\n{UNZIP}")
        self.unzipped_bytes += archive.size
        if self.unzipped_bytes > (most := most_unpacked_bytes(self.shard.file.size)):
            raise unpacks_too_far(self.shard.name, most)
        is_trained_on = self.shard.split == "validation" and any(name == source.path for source in self.data.source)
        if is_trained_on and archive.chosen == archive.files_of("train", Remarks()):
            self.notes.warnings.append(f"{name} has no validation or test split, so trained rows are scored.")
        if self.is_classifier and (files := archive.files_in_classes()):
            index = FileIndex(name, LabelledForms(self.data, as_first_read=False), self.spill)
            index.read(archive.labelled_rows(files, TextDecoder(self.data.encoding, self.notes.remarks)))
            self._add(index, "text files, labelled by their folders")
            return
        copy = self.spill.room.folder / f".unzipped-{len(within)}.partial"
        with closing(archive.copies(copy, self.spill.room)) as members:
            for member in members:
                self.add_file(copy, f"{name}/{member}", (*within, member))

    def _add(self, index: FileIndex, origin: str) -> None:
        notes = index.finish(origin)
        self.batches += index.batches
        self.labels.update(notes.labels)
        self.notes.warnings += notes.warnings
        self.notes.remarks.update(notes.remarks)
        self.notes.is_multi_label |= notes.is_multi_label

    def _read_labelled(self, read: Callable[[Callable[[], Forms]], tuple[FileIndex, str]]) -> tuple[FileIndex, str]:
        """Reads a classifier's file, and then again if its labels turn out to be flags."""
        as_first_read = self.shard.as_first_read
        index, origin = read(lambda: LabelledForms(self.data, as_first_read))
        forms = index.forms
        assert isinstance(forms, LabelledForms)
        try:
            flags = find_flags(forms, index.name, index.columns, index.filtered_by)
            # The training data decides the classes, and a validation row with any other is skipped.
            if not flags and self.shard.split == "train":
                judge_labels(forms, index.name, index.labels)
        except SpotfitError as refusal:
            if not as_first_read:
                raise
            forms.remarks.add(Remark("A new run would be refused", advice=str(refusal), topic="change"))
            return index, origin
        if flags and as_first_read:
            forms.remarks.add(_FLAGS_MISREAD, index.name.rpartition("/")[2])
        elif flags:
            index.batches.clear()
            index, origin = read(lambda: LabelledForms(self.data, as_first_read, flags))
            index.labels.update(dict.fromkeys(map(in_one_form, flags.classes), 0))  # a class may have no row here
            if not self.data.labels:
                index.notes.remarks.add(guess_about(flags))
        return index, origin

    def _read(self, path: Path, name: str, key_prefix: str, new_forms: Callable[[], Forms]) -> tuple[FileIndex, str]:
        """One reading of a file, with what its rows are if their columns do not say."""

        def index_rows(rows: Iterable[TextRow]) -> FileIndex:
            if not self.batches:  # what an abandoned reading wrote is otherwise left in place, and never read
                self.spill.start_again()
            index = FileIndex(name, new_forms(), self.spill, key_prefix)
            try:
                index.read(rows)
            except TooManyLabels:
                assert isinstance(index.forms, LabelledForms)
                judge_labels(index.forms, name, index.labels)  # it may know the cause
                raise
            return index

        def index_table(table: Table) -> tuple[FileIndex, str]:
            index = index_rows(table_rows(table))
            index.notes.remarks.update(table.file.remarks)
            if isinstance(table, Document):
                return index, "whole files of plain text"
            if not isinstance(table, Prose):
                return index, "fastText lines" if isinstance(table, FastText) else ""
            if index.rows_of_form.total() > 1:
                index.notes.remarks.add(_BY_PARAGRAPH if table.has_paragraphs else _BY_LINE, name.rpartition("/")[2])
            return index, "paragraphs of plain text" if table.has_paragraphs else "lines of plain text"

        forms = new_forms()
        if is_plain_tar(path):
            samples = TarRows(path, self.shard, self.data.encoding, set(map(folded, forms.named)))
            index = index_rows(samples)
            index.notes.remarks.update(samples.remarks)
            index.notes.warnings = [f"{name} is {damage}. Its whole samples are used." for damage in samples.damage]
            return index, ""
        options = ReadOptions(forms.is_header, keeps_spaces=True)
        # Prose has no labels, so for a classifier a `.txt` file is a table.
        own_formats: list[type[Table]] = [FastText] if self.is_classifier else [FastText, Prose]
        file = TableFile(path, name, self.data.encoding, self.shard.as_first_read)
        if self.takes_documents:
            if is_markdown(name):  # whatever it starts with, such as a brace or a tag
                return index_table(Document(file, options))
            own_formats = [Document]
        return read_table(file, options, index_table, own_formats)
