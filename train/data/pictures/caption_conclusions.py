"""What only the sum of the shards' remarks shows: unused columns, pictures with no caption, and idle settings."""

import json
from collections import defaultdict
from collections.abc import Iterator

from spotfit.console import counted
from spotfit.errors import first_few
from spotfit.inputs.leftovers import UNUSED_TABLE
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.inputs.text_encodings import STATED_ENCODING_USED
from spotfit.recipe.schema import Data, Tags
from train.data.formats.fields import folded
from train.data.formats.picture_columns import IMAGE_CHOSEN
from train.data.formats.picture_zips import PACKED_TABLE
from train.data.pictures import caption_remarks as said
from train.data.pictures.caption_remarks import tables_in, tallied, tally
from train.data.pictures.caption_text import TAG_LISTS, VARIED_TAGS
from train.data.pictures.metadata_loading import NO_KEY
from train.data.pictures.table_columns import DEFAULT_KEY

MOST_COLUMNS_NAMED = 40
_HOW_TO_USE = "To use one, name it in data.caption or data.filter."
_ONLY_TRIGGER = Remark(
    "Some pictures have no caption but the trigger", "picture", "Give them captions, unless that is meant."
)
_BOOKKEEPING = ("key", "__key__", "__url__", "id", "file_name", "width", "height")
_ROW_NUMBERS = ("", "unnamed:_0", "__index_level_0__")  # as pandas writes them
_OF_IMG2DATASET = ("url", "status", "error_message", "original_width", "original_height", "exif", "sha256", "md5")


def conclude(remarks: Remarks, data: Data) -> None:
    """Adds to the remarks on one source what only their sum shows."""
    for wrapped in tallied(remarks, "once"):
        remarks.discard(tally("once", wrapped))
        _replace(remarks, Remarks.from_json(json.loads(wrapped)))
    found = Remarks()
    for remark in (*_unused_columns(remarks, data), *_guessed_separators(remarks)):
        found.add(remark)
    has_other_captions = any(origin != said.ONLY_TRIGGER for origin in remarks.about("origin"))
    has_unused_table = any(map(remarks.count, (UNUSED_TABLE, PACKED_TABLE, NO_KEY))) or tables_in(remarks)
    if (count := remarks.count(said.ONLY_TRIGGER)) and (has_other_captions or has_unused_table):
        found.add(_ONLY_TRIGGER, count=count)
        for key in remarks.examples(said.ONLY_TRIGGER):
            found.add(_ONLY_TRIGGER, key, count=0)
    if count := remarks.count(said.ALTERNATIVES):
        found.add(Remark("among them those with alternatives", topic="origin"), count=count)
    _replace(remarks, found)


def _replace(remarks: Remarks, others: Remarks) -> None:
    """Adds the others, but not a second time."""
    for remark in (*others.about("warning"), *others.about("origin")):
        if remark != UNUSED_TABLE:  # the listing counts those too
            remarks.discard(remark)
    remarks.update(others)


def _unused_columns(remarks: Remarks, data: Data) -> Iterator[Remark]:
    used = {*tallied(remarks, "used"), *_ROW_NUMBERS}
    tables = tables_in(remarks)
    unused: dict[str, None] = {}
    for table in tables:
        of_pictures = {folded(name) for column in table.of_pictures for name in (column, column.partition(".")[0])}
        unused |= {column: None for column in table.columns if folded(column) not in used | of_pictures}
    if unused:
        where = first_few(dict.fromkeys(table.short_name for table in tables), 2)
        yield Remark(f"Columns of {where} are not used: {first_few(unused, MOST_COLUMNS_NAMED)}", advice=_HOW_TO_USE)
    used.update(_BOOKKEEPING, [folded(data.key)])
    if {"status", "error_message"}.issubset(tallied(remarks, "field")):
        used.update(_OF_IMG2DATASET)
    if fields := [field for field in tallied(remarks, "field") if folded(field) not in used]:
        kind = "Columns" if remarks.count(said.HAS_COLUMNS) else "Fields of the samples"
        yield Remark(f"{kind} are not used: {first_few(fields, MOST_COLUMNS_NAMED)}", advice=_HOW_TO_USE)


def _guessed_separators(remarks: Remarks) -> Iterator[Remark]:
    """A warning for each field whose cells, or whose shards, do not agree on a separator."""
    decisions = defaultdict(list)
    for field, name, is_guess in map(json.loads, tallied(remarks, "separator")):
        decisions[field].append((name if name not in ("none", "line") else "comma", is_guess))
    for field, made in decisions.items():
        names = sorted({name for name, _ in made})
        if len(names) > 1 or any(is_guess for _, is_guess in made):
            how = " in some shards, and at ".join(f"{name}s" for name in names)
            yield Remark(f"Tags in {field} are split at {how}, which is a guess", advice="Set data.tags.separator.")


def unmatched_rows(remarks: Remarks) -> list[str]:
    """A sentence for each table with rows that no picture matches, given the remarks on all shards."""
    left = ((table, table.rows - remarks.count(tally("matched", table.name))) for table in tables_in(remarks))
    return [
        unmatched_sentence(table.short_name, counted(rows, "row"))
        for table, rows in left
        if rows > 0 and table.is_shared
    ]


def unmatched_sentence(table: str, rows: str) -> str:
    return f"{table} has {rows} that no sample matches. `spotfit inspect` lists them."


def idle_settings(remarks: Remarks, data: Data) -> Iterator[str]:
    """A sentence for each setting that changes nothing, given the remarks on all shards."""
    if idle := [tag for tag in data.blocklist if not remarks.count(said.blocked(tag))]:
        yield (
            f"data.blocklist has {counted(len(idle), 'tag')} that no caption has: {first_few(idle, 12)}. "
            "If tags lie in a field that the caption leaves out, name it in data.tags.columns."
        )
    for source in data.source:
        if source.caption and not remarks.count(tally("source's caption", source.caption)):
            yield f"A source's caption, {source.caption}, has no effect, since each of its pictures has its own."
    if data.caption_lines == "alternatives" and not remarks.count(said.SEVERAL_LINES):
        yield "data.caption_lines has no effect, since no caption comes from a file of several lines."
    if data.key != DEFAULT_KEY and remarks.count(said.FOLDERS) and not remarks.count(said.KEY_USED):
        yield "data.key has no effect, since no table is read. Name one in data.metadata."
    if data.image and not remarks.count(IMAGE_CHOSEN):
        yield "data.image has no effect, since no source has columns or members to choose from."
    if data.encoding and not remarks.count(STATED_ENCODING_USED):
        yield "data.encoding has no effect, since all captions and tables are Unicode."
    yield from _idle_tag_settings(remarks, data.tags)


def _idle_tag_settings(remarks: Remarks, tags: Tags) -> Iterator[str]:
    default = Tags()
    there = {folded(name) for name in (*tallied(remarks, "field"), *tallied(remarks, "seen"))}
    there.update(folded(column) for table in tables_in(remarks) for column in table.columns)
    missing = [name for name in tags.columns if there.isdisjoint((folded(name), folded(name.partition(".")[0])))]
    if missing and tags.columns != default.columns:
        yield f"data.tags.columns names {first_few(missing)}, which no table or sample has."
    if not remarks.count(TAG_LISTS):
        names = ("separator", "underscores_as_spaces", *(() if missing else ("columns",)))
        for name in names:
            if getattr(tags, name) != getattr(default, name) and not (
                name == "columns" and tallied(remarks, "blocked")
            ):
                yield f"data.tags.{name} has no effect, since no caption has a field that data.tags.columns names."
    if tags.vary and not remarks.count(VARIED_TAGS):
        name = "shuffle" if tags.shuffle else "dropout"
        yield f"data.tags.{name} has no effect, since no caption has tags to vary. Check data.tags.separator."
