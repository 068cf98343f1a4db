"""The index of a shard of pictures: where each picture lies, its size, and its caption."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa

from spotfit.console import counted
from spotfit.errors import SpotfitError, did_you_mean, first_few
from spotfit.inputs.leftovers import UNUSED_TABLE
from spotfit.inputs.remarks import Remarks
from spotfit.inputs.shards import FolderTable, Shard
from spotfit.inputs.text_encodings import TextDecoder
from spotfit.recipe.schema import Data, Source
from spotfit.storage.files import File
from train.data.disk_room import CountedFile
from train.data.formats.archives import Fault, is_plain_tar
from train.data.index import Indexer, Notes
from train.data.pictures import caption_conclusions
from train.data.pictures.caption_remarks import ShardAccount, once, tables_in
from train.data.pictures.caption_rules import CaptionRules
from train.data.pictures.captions import NO_CLASS_CAPTION
from train.data.pictures.metadata import short_name
from train.data.pictures.picture_records import Extras, Record, folder_records
from train.data.pictures.picture_shards import unpack_pictures
from train.data.pictures.resolutions import Resolutions
from train.data.pictures.shard_index import NO_ROW, ShardIndex
from train.data.pictures.shard_tables import ShardTables, check_rows_are_not_shared
from train.data.pictures.tar_records import TarRecords

# Part of an index's file name: raise it when the same shard and settings would give another index.
INDEX_VERSION = 5
_INDEXED_SETTINGS = {
    "key",
    "image",
    "encoding",
    "caption_lines",
    "caption",
    "trigger",
    "tags",
    "filter",
    "blocklist",
    "min_size",
}


class PictureIndexer(Indexer):
    """Indexes tars and folders of pictures, and joins them to `data.metadata` or to the tables among them."""

    def __init__(self, data: Data, table_file: File | None, scratch: Path) -> None:
        self.data = data
        self.rules = CaptionRules(data)
        self.tables = ShardTables(table_file, self.rules.table_request, scratch)
        table = table_file and (table_file.name, table_file.size, table_file.stamp)
        self.extras = Extras(data.takes_mask_files, data.takes_alpha, lot=bool(data.holdout))
        sizes = (data.resolutions, data.buckets) if data.smaller_resolutions else None  # which pictures are too small
        self.settings = (INDEX_VERSION, data.model_dump(include=_INDEXED_SETTINGS), self.extras, sizes, table)

    @property
    def portable_settings(self) -> object:
        return self.settings[:-1] if self.tables.named else self.settings  # a table's stamp is its time of change

    def must_unpack(self, file: File, fetched: Path) -> bool:
        return not is_plain_tar(fetched)

    def unpack(self, shard: Shard, source: Source, fetched: Path, tar: CountedFile, remarks: Remarks) -> Fault | None:
        return unpack_pictures(shard, source, self.data, fetched, tar, remarks)

    def index(self, shard: Shard, source: Source, content: Path, spill: CountedFile) -> tuple[pa.Table, Notes]:
        notes = Notes()
        decoder = TextDecoder(self.data.encoding, notes.remarks, shard.as_first_read)
        if self.rules.filter:
            self.rules.filter.check_is_whole(shard.as_first_read, notes.remarks)

        def rows_of(records: Iterable[Record], tables_inside: Sequence[FolderTable] = ()) -> pa.Table:
            table = self.tables.of(shard, tables_inside)
            self._name_unused_tables(shard, tables_inside, notes.remarks)
            account = ShardAccount(self.rules, shard, source, table, notes.remarks)
            has_own_table = bool(tables_inside) and not self.tables.named
            rows = ShardIndex(account, decoder, spill).build(records, has_own_table)
            notes.fields = [name.encode(errors="replace").decode() for name in (*account.seen, *account.members)]
            if self.data.smaller_resolutions and shard.split == "train":
                Resolutions(self.data).remark_on_small(rows, notes.remarks)
            return rows

        if shard.pictures:
            return rows_of(folder_records(content, shard.pictures, decoder, self.extras)), notes
        with content.open("rb") as tar, self.tables.temporary_folder() as folder:
            records = TarRecords(tar, content, spill, shard, self.data.image, decoder, self.extras)
            rows = rows_of(records, () if shard.as_first_read else records.tables(Path(folder)))
        notes.warnings = [
            f"{shard.name} is {damage}. Its whole samples are used; copy it again for the rest."
            for damage in records.damage
        ]
        return rows, notes

    def _name_unused_tables(self, shard: Shard, inside: Sequence[FolderTable], remarks: Remarks) -> None:
        for table in self.tables.unused(shard, inside):
            unused = Remarks()
            unused.add(UNUSED_TABLE, short_name(table))
            remarks.add(once(unused))

    def check_together(self, indexes: Iterable[tuple[pa.Table, Notes]]) -> None:
        """Refuses a key that pictures of two shards match, and a field that neither a table nor a sample has."""
        indexes = list(indexes)
        check_rows_are_not_shared(indexes)
        tables = [table for _, notes in indexes for table in tables_in(notes.remarks)]
        in_samples = {name for rows, notes in indexes if has_pictures(rows) for name in notes.fields}
        known = sorted(in_samples.union(*(table.columns for table in tables)))
        there = in_samples.union(*(table.found for table in tables))
        for field in self.rules.required_fields:
            if field not in there:
                key = "filter" if field in self.rules.filter_fields else "caption"
                where = tables[0].name if tables else "the samples' JSON"
                listed = f"It has {first_few(known, 12)}." if known else "There is none; a table goes in data.metadata."
                raise SpotfitError(
                    f"data.{key} names {field}, which is not in {where}.{did_you_mean(field, known)}\n{listed}"
                )

    def conclude(self, remarks: Remarks) -> None:
        caption_conclusions.conclude(remarks, self.data)

    def idle_settings(self, remarks: Remarks) -> list[str]:
        return [*caption_conclusions.unmatched_rows(remarks), *caption_conclusions.idle_settings(remarks, self.data)]

    def fix_for(self, reason: str) -> str | None:
        if reason == "no caption":
            return "Add caption files, or set data.caption, data.metadata or data.trigger."
        if reason == NO_CLASS_CAPTION:
            return "Add caption files, or give their source a `caption`, such as `a photo of a dog`."
        if reason == NO_ROW and (table := self.tables.of_recipe()):
            likelier = f", which may be {table.about.likelier_key}" if table.about.likelier_key else ""
            return (
                f"Check data.key{likelier}. Keys are compared as text, so 7 is not 0007. "
                f"The table's keys start {first_few(table.about.first_keys)}."
            )
        return None

    def unused_rows_note(self, matched_rows: int) -> str | None:
        table = self.tables.of_recipe()
        if not table or table.about.keys <= matched_rows:
            return None
        noun = "row" if table.about.keys == table.about.rows else "key"
        return caption_conclusions.unmatched_sentence(table.name, counted(table.about.keys - matched_rows, noun))


def has_pictures(rows: pa.Table) -> bool:
    """Whether any picture of an index could be read."""
    return bool(rows["width"].to_numpy().any())
