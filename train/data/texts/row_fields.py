"""One row's fields, and which of them its example has used."""

import ast
import contextlib
import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from spotfit.errors import BadSample, SpotfitError
from train.data.formats.fields import folded

NO_FIELDS = "none of the expected fields"
EMPTY: tuple[Any, ...] = (None, "", [], {})

_folded = lru_cache(maxsize=1024)(folded)  # every row asks for the same few names


class Fields:
    """A row's fields, whatever their case."""

    def __init__(self, file: str, pairs: Sequence[tuple[str, Any]]) -> None:
        self.file = file
        self.by_name: dict[str, list[tuple[str, Any]]] = {}
        for name, value in pairs:
            self.by_name.setdefault(_folded(name), []).append((name, value))
        self.used: list[str] = []
        """The fields that went into the example, as the row spells them."""

    def __contains__(self, name: str) -> bool:
        return _folded(name) in self.by_name

    def get(self, name: str) -> Any:
        """The field's value, or None. Two of that name are an error."""
        found = self._find(name, prefers_exact=False)
        return found[1] if found else None

    def take(self, name: str, prefers_exact: bool = False) -> Any:
        """As `get`, and the field counts as used. `prefers_exact` lets the case decide between two of that name."""
        if not (found := self._find(name, prefers_exact)):
            return None
        self.used.append(found[0])
        return found[1]

    def _find(self, name: str, prefers_exact: bool) -> tuple[str, Any] | None:
        found = self.by_name.get(_folded(name))
        if not found:
            return None
        if len(found) > 1 and prefers_exact:
            found = [pair for pair in found if pair[0] == name] or found
        if len(found) > 1:
            names = " and ".join(name for name, _ in found)
            raise SpotfitError(f"{self.file} has the columns {names}, which is ambiguous.\nRename all but one.")
        return found[0]

    def has(self, name: str) -> bool:
        """Whether the field is there and not empty."""
        return self.get(name) not in (None, "", [])

    def among(self, names: Sequence[str]) -> list[str]:
        """Those of these folded names that the row has."""
        return [name for name in names if name in self.by_name]

    def one_of(self, key: str, named: str | None, usual: Sequence[str]) -> Any:
        """Takes the value for the recipe's `data.<key>`.

        Its column is the one `named` there, else the one called `key`, else the only one with a `usual` name.
        """
        if named and named in self:
            return self.take(named, prefers_exact=True)
        names = [] if named else self.among(usual)
        if not names:
            raise BadSample(NO_FIELDS)
        if len(names) > 1 and names[0] != key:
            raise SpotfitError(
                f"{self.file}: the {key} could be in {' or '.join(names)}, which is ambiguous.\nSet data.{key} to one."
            )
        return self.take(names[0])


def parsed(value: Any) -> Any:
    """The list that a cell holds as text, in JSON or as pandas writes it. Any other value is returned as it is."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                return parse(value.strip())
    return value
