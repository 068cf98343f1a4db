"""The fields of one sample, which templates and filters look up by name."""

from collections.abc import Callable
from typing import Any, Literal

from train.data.formats.fields import MISSING, find_field
from train.data.pictures.picture_records import Record

Place = Literal["file", "table", "json", "member", "own"]
"""Where a field was found: the caption file, the table's row, the JSON, another member, or the picture itself."""
MOST_NAMES = 200


class SampleFields:
    """A sample's fields: its table row's, then its JSON's, then its other members, its key and its size."""

    def __init__(
        self, record: Record, row: dict[str, Any] | None, seen: dict[str, bool], read_json: Callable[[Record], Any]
    ) -> None:
        """`seen` gathers the names of the fields that samples have, for a message about a misspelt one."""
        self.record = record
        self.has_row = row is not None
        self.row = row or {}
        self.seen = seen
        self.read_json = read_json
        self.json: Any = MISSING  # parsed when it is first needed
        self.places: dict[str, Place] = {}
        """Where each field that was asked for has been found."""

    def get(self, field: str) -> Any:
        """The field's value, or None if the sample lacks it. `txt` always means the caption file, if there is one."""
        place, value = self._find(field)
        if value is MISSING:
            return None
        self.seen[field] = True
        self.places[field] = place
        return value

    def _find(self, field: str) -> tuple[Place, Any]:
        record, name = self.record, field.lower()
        if name == "txt" and record.caption is not None:
            return "file", record.caption
        if field in self.row:
            return "table", self.row[field]
        if record.json is not None and (value := self._in_json(field)) is not MISSING:
            return "json", value
        if name == "key":
            return "own", record.key
        if name in ("width", "height") and record.header:
            return "own", str(getattr(record.header, name))
        if name == "caption" and record.caption is not None:
            return "file", record.caption
        return "member", find_field(record.fields, field) if record.fields else MISSING

    def _in_json(self, field: str) -> Any:
        if self.json is MISSING:
            self.json = self.read_json(self.record)
            if isinstance(self.json, dict) and len(self.seen) < MOST_NAMES:
                self.seen.update(dict.fromkeys(self.json, True))
        value = find_field(self.json, field)
        if value is MISSING and field.startswith("json."):
            return find_field(self.json, field.removeprefix("json."))
        return value
