"""Named values in a table's row or a sample's JSON, found whatever their case."""

import json
from collections.abc import Mapping
from typing import Any

MISSING: Any = object()
CAPTION_FIELDS = ("caption", "text", "prompt", "txt")


def folded(name: str) -> str:
    return "_".join(name.casefold().split())


def find_field(record: Any, name: str) -> Any:
    """`a.b` reaches into a nested object."""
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
    if value is None or value is MISSING:
        return None
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return ", ".join(
            filter(None, (json.dumps(item) if isinstance(item, list) else as_text(item) for item in value))
        )
    if isinstance(value, bool | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)
