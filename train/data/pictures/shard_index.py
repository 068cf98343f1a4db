"""The rows of one shard's index: each record joined to its table, with its caption or the reason why it is skipped."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Any

import pyarrow as pa

from spotfit.errors import BadSample
from spotfit.inputs.mask_pixels import MOST_STRETCH, stretch
from spotfit.inputs.picture_files import Header
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.inputs.text_encodings import TextDecoder
from train.data.disk_room import CountedFile
from train.data.index import COLUMNS, RECORDS_AT_ONCE, FilteredOut
from train.data.lots import LOT
from train.data.pictures.caption_remarks import WITHOUT_ROW, ShardAccount, TableSummary, once, tally
from train.data.pictures.captions import Captioner
from train.data.pictures.field_survey import FieldSurvey
from train.data.pictures.metadata import Metadata
from train.data.pictures.picture_records import Record
from train.data.pictures.row_matching import Match, RowMatcher
from train.data.pictures.sample_masks import MASK_COLUMNS, NO_MASK, STRETCHED

NO_ROW = "no row in the metadata table"
_SCHEMA = pa.schema(
    {
        **COLUMNS,
        "caption": pa.large_string(),
        "width": pa.int32(),
        "height": pa.int32(),
        "orientation": pa.int8(),
        "is_plain_jpeg": pa.bool_(),
        "is_regularisation": pa.bool_(),
        LOT: pa.int64(),
        **MASK_COLUMNS,
    }
)
_UNMATCHED_INSIDE = Remark("Rows of a table in an archive match no picture", "row")


class ShardIndex:
    """Builds one shard's index. What it has to say goes into the account."""

    def __init__(self, account: ShardAccount, decoder: TextDecoder, spill: CountedFile) -> None:
        self.account = account
        self.table = account.table
        self.remarks = account.remarks
        self.decoder = decoder
        self.spill = spill
        self.times_named: Counter[str] = Counter()
        self.matched: dict[int, int] = {}
        """For the first row of each key that has been matched, the number of rows with that key."""
        # A source's own caption can stand in for a missing row, unless a filter needs the row's cells.
        is_named = self.table is not None and not self.table.is_found
        self.needs_row = is_named and (not account.source.caption or account.rules.filter is not None)

    def build(self, records: Iterable[Record], has_own_table: bool = False) -> pa.Table:
        """A row for each record. `has_own_table` says that the table lies inside this shard."""
        account, table = self.account, self.table
        remaining = iter(records)
        group = list(islice(remaining, RECORDS_AT_ONCE))
        survey = FieldSurvey(account.rules, table.about if table else None, group, self.decoder)
        captioner = Captioner(survey, account)
        matcher = table and RowMatcher(table, account.shard, bool(account.source.caption), self.remarks)
        batches = []
        while group:
            matches = matcher.matches(group) if matcher else [None] * len(group)
            rows = [self._row(record, match, captioner) for record, match in zip(group, matches, strict=True)]
            batches.append(pa.RecordBatch.from_pylist(rows, _SCHEMA))
            self.spill.count_index(batches[-1].nbytes)
            group = list(islice(remaining, RECORDS_AT_ONCE))
        account.close(survey)
        if table:
            self._account_for(table, has_own_table)
        return pa.Table.from_batches(batches, _SCHEMA).combine_chunks()

    def _row(self, record: Record, match: Match | None, captioner: Captioner) -> dict[str, Any]:
        self.times_named[record.key] += 1
        times = self.times_named[record.key]
        key = record.key if times == 1 else f"{record.key}#{times}"
        row: dict[str, Any] = {"key": key, "repeats": record.repeats, "table_row": None, "filtered": False}
        row |= (record.header or Header(0, 0))._asdict()
        if match and match.rows and not match.rows[0].role:
            row["table_row"] = match.rows[0].number
            self.matched[match.rows[0].number] = len(match.rows)
        if record.fields:
            caption = (record.caption or "").strip()  # it may be a field too, as `0001.prompt.txt` is
            self.account.members |= {name: None for name, text in record.fields.items() if text != caption}
        try:
            self._check_usable(record, match)
            row["caption"] = captioner.caption(record, [each.cells for each in match.rows] if match else ())
        except BadSample as reason:
            return row | {"reason": str(reason), "filtered": isinstance(reason, FilteredOut)}
        row["is_regularisation"] = self.account.is_regularisation(record)
        row[LOT] = None if row["is_regularisation"] else record.lot
        if self.account.rules.data.masks:
            row |= self._mask_cells(record)
        return row | {"container": record.container, "offset": record.offset, "size": record.size}

    def _mask_cells(self, record: Record) -> dict[str, Any]:
        if file := record.mask_file:
            if record.header and stretch(file.header, record.header) > MOST_STRETCH:
                self.remarks.add(STRETCHED, record.key)
            return {
                "mask": "file",
                "mask_container": file.container,
                "mask_offset": file.offset,
                "mask_size": file.size,
            }
        if record.alpha_is_mask:
            return {"mask": "alpha"}
        self.remarks.add(NO_MASK, record.key)
        return {}

    def _check_usable(self, record: Record, match: Match | None) -> None:
        if match and match.rows and (column := match.rows[0].role):
            self.remarks.add(Remark(f"Pictures that the column {column} names are not photos", "picture"), record.key)
            raise FilteredOut(f"not a photo: the table names it in {column}")
        if problem := record.problem or (match and match.problem):
            raise BadSample(problem)
        if self.needs_row and not match:
            raise BadSample(NO_ROW)
        if self.table and self.table.is_found and self.table.about.rows and not match:
            fact = f"Some pictures have no row in {self.table.short_name}"
            self.remarks.add(Remark(fact, "picture", "They keep their own caption, or get the trigger."), record.key)
            self.remarks.add(WITHOUT_ROW)

    def _account_for(self, table: Metadata, is_own: bool) -> None:
        about, name = table.about, table.name
        summary = TableSummary(
            name, table.short_name, about.rows, about.columns, about.found, about.of_pictures, is_shared=not is_own
        )
        self.remarks.add(summary.remark)
        self.remarks.add(tally("matched", name), count=sum(self.matched.values()))
        if not is_own:
            self.remarks.add(once(Remarks.from_json(about.remarks)))
            if not self.account.shard.as_first_read:
                self.remarks.add(tally("place", self.account.shard.name))
            return
        self.remarks.update(Remarks.from_json(about.remarks))
        count, keys = table.unmatched(pa.array(self.matched, pa.int64()), limit=5)
        for at, key in enumerate(keys):
            self.remarks.add(_UNMATCHED_INSIDE, f"{key} in {table.short_name}", count=0 if at else count)
