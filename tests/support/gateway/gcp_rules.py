"""What all of Google's APIs have in common: their errors, and their strictness about rights, fields and parameters."""

import json
import re
from typing import NamedTuple


class Refusal(Exception):
    """An error reply, in Google's form."""

    def __init__(self, status, message, reason="invalid"):
        super().__init__(message)
        self.reply = status, {"error": {"code": status, "message": message, "errors": [{"reason": reason}]}}


def not_found(name):
    return Refusal(404, f"The resource '{name}' was not found", "notFound")


class Route(NamedTuple):
    """One method of an API. `answer` gets the request and the pattern's groups, and returns the reply's body."""

    pattern: str
    rights: str
    answer: object
    params: str = ""
    fields: str = ""

    def check(self, request, holds):
        for right in self.rights.split():
            if not holds(right):
                raise Refusal(403, f"Required '{right}' permission for '{request.line.split()[1]}'", "forbidden")
        if unknown := set(request.query) - {*self.params.split(), "$alt", "alt"}:
            raise Refusal(400, f"Unknown parameters: {sorted(unknown)}")
        if self.fields != "*" and (unknown := set(json.loads(request.body or "{}")) - set(self.fields.split())):
            raise Refusal(400, f"Invalid JSON payload received. Unknown names: {sorted(unknown)}")


def filtered(items, condition):
    """Compute Engine's two kinds of filter, with one comparison: `=` for a value, and `eq` for a whole pattern."""
    if not (parts := re.fullmatch(r'([\w.-]+) (=|eq) "([^"]*)"', condition)):
        raise Refusal(400, f"Invalid list filter expression '{condition}'.")
    field, _, label = parts[1].partition(".")
    pattern = parts[3] if parts[2] == "eq" else re.escape(parts[3])
    values = ((item, item.get(field, {}).get(label, "") if label else item[field]) for item in items)
    return [item for item, value in values if re.fullmatch(pattern, value)]


def page_of(items, request, size=2):
    """The page's items, and what leads to the next. Small pages show a client that reads only the first."""
    start = int(request.query.get("pageToken", 0))
    return items[start : start + size], {"nextPageToken": str(start + size)} if start + size < len(items) else {}
