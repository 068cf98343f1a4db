"""Named values in a table's row or a sample's JSON, found whatever their case."""

import json
from collections.abc import Mapping
from typing import Any

MISSING: Any = object()
"""Stands for a field that a record lacks, as against one that is null."""
CAPTION_FIELDS = ("caption", "text", "prompt", "txt")


def folded(name: str) -> str:
    """A name in the form that names are compared in: `File Size` is `file_size`."""
    return "_".join(name.casefold().split())


def find_field(record: Any, name: str) -> Any:
    """A record's field, or `MISSING`. The exact name wins over another case, and `a.b` reaches into an object."""
    if not isinstance(record, Mapping):
        return MISSING
    if name in record:
        return record[name]
    wanted = folded(name)
    for key, value in record.items():
        if folded(key) == wanted:
            return value
    outer, dot, inner = name.partition(".")
    return find_field(find_field(record, outer), inner) if dot else MISSING


def as_text(value: Any) -> str | None:
    """A value as a caption or a label would hold it. A list's items are joined by commas."""
    if value is None or value is MISSING:
        return None
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        texts = (json.dumps(item) if isinstance(item, list) else as_text(item) for item in value)
        return ", ".join(text for text in texts if text)
    if isinstance(value, bool | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)
