"""Row filters: comparisons joined by and, or and not. The grammar has no calls, so it cannot run code."""

import operator
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any

from spotfit.errors import SpotfitError
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.masking import masked

Lookup = Callable[[str], Any]  # gives a row's value for a field's name
# None is SQL's "unknown": a row with no score passes neither `score > 1` nor `not score > 1`.
Test = Callable[[Lookup], bool | None]

MAX_FILTER_LENGTH = 65_536
MAX_NESTING = 50
_TOKEN = re.compile(
    r"""\s*(?:(?P<number>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?(?!\w))
    |(?P<text>'(?:[^']|'')*'|"[^"]*")|(?P<column>`[^`]+`)|(?P<word>\w[\w.]*)|(?P<sign>[<>=!]=|<>|[<>=(),\[\]]))""",
    re.VERBOSE,
)
_COMPARISONS = {
    **dict.fromkeys(("=", "=="), operator.eq),
    **dict.fromkeys(("!=", "<>"), operator.ne),
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_TRUTH = {**dict.fromkeys(("true", "t", "yes", "1"), True), **dict.fromkeys(("false", "f", "no", "0"), False)}
_NO_NUMBER = frozenset(("", "null", "none", "na", "n/a", "nan", "-"))
_GROUPED_BY_COMMAS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_GROUPED_BY_POINTS = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+")


class NotComparable(ValueError):
    """A value is not of the kind that the filter compares it with."""


@dataclass(frozen=True)
class Filter:
    """A parsed `data.filter`, with the names of the fields that it reads."""

    fields: tuple[str, ...]
    _test: Test
    ignored: str = ""
    """What follows a bare word `end`. The first release let that pass, so a stored recipe may hold it."""

    def check_is_whole(self, as_first_read: bool, remarks: Remarks) -> None:
        """Refuses a filter of which a part would be ignored, unless the run began with it."""
        if not self.ignored:
            return
        if not as_first_read:
            raise SpotfitError(
                f"data.filter has the word end before {self.ignored}.\nJoin its conditions with `and` or `or`."
            )
        fact = "This run goes on ignoring what follows the word end in data.filter, which a new run refuses"
        remarks.add(Remark(fact, topic="change"))

    def keeps(self, lookup: Lookup) -> bool:
        return self._test(lookup) is True


def parse_filter(text: str) -> Filter:
    """The filter that the text states. Its `ValueError` is worded to follow the key's name."""
    if len(text) > MAX_FILTER_LENGTH:
        raise ValueError(f"is longer than {MAX_FILTER_LENGTH:,} characters. Filter on a column instead")
    parser = _Parser(text)
    test = parser.either(0)
    ignored = parser.expect_end()
    return Filter(tuple(parser.fields), test, ignored)


def as_number(value: Any) -> Decimal | None:
    """A cell's number, or None if it is empty. It reads 12.5, 12,5, 1,234.5 and 1.234,5.

    A cell may bring its table's `decimal_mark`, which settles what 1,234 means.
    """
    text = re.sub(r"[\s']", "", unicodedata.normalize("NFKC", str(value)))
    if value is None or text.lower() in _NO_NUMBER:
        return None
    mark = getattr(value, "decimal_mark", None)
    if mark != "," and _GROUPED_BY_COMMAS.fullmatch(text):
        if mark is None and text.count(",") == 1 and "." not in text:
            raise NotComparable(f"{text} may mean {text.replace(',', '')} or {text.replace(',', '.')}")
        text = text.replace(",", "")
    elif "," in text or (mark == "," and _GROUPED_BY_POINTS.fullmatch(text)):
        text = text.replace(".", "").replace(",", ".")
    try:
        number = Decimal(text)
    except InvalidOperation:
        raise NotComparable(f"{str(value)[:40]!r} is not a number") from None
    return None if number.is_nan() else number


def _compare(field: str, value: Any, comparison: Callable[[Any, Any], Any], wanted: Any) -> bool | None:
    """Compares a row's value, read as the kind that `wanted` is. None if the value is missing."""
    try:
        if isinstance(wanted, Decimal):
            value = as_number(int(value) if isinstance(value, bool) else value)
        elif isinstance(wanted, bool):
            value = _TRUTH.get(str(value).strip().lower())
        elif value is not None:
            value = str(value).strip()
    except NotComparable as error:
        raise NotComparable(f"{field}: {error}") from None
    return None if value is None else bool(comparison(value, wanted))


def _joined(tests: list[Test], decides: bool) -> Test:
    """The tests joined by `or`, where one True `decides`, or by `and`, where one False does."""

    def test(row: Lookup) -> bool | None:
        unknown = False
        for part in tests:
            result = part(row)
            if result is decides:
                return decides
            if result is None:
                unknown = True
        return None if unknown else not decides

    return test


def _negated(test: Test) -> Test:
    def opposite(row: Lookup) -> bool | None:
        result = test(row)
        return None if result is None else not result

    return opposite


def _comparing(field: str, comparison: Callable[[Any, Any], Any], wanted: Any) -> Test:
    return lambda row: _compare(field, row(field), comparison, wanted)


class _Parser:
    """A recursive-descent parser. `either` reads `or`, `both` reads `and`, and `single` reads what they join."""

    def __init__(self, text: str) -> None:
        self.fields: list[str] = []
        self.tokens: list[tuple[str, str]] = []
        """Each token's kind and text. The next one is the last."""
        text = text.rstrip()
        position = 0
        while position < len(text):
            match = _TOKEN.match(text, position)
            if not match or not match.lastgroup:
                rest = masked(text)[position:][:20].strip()
                raise ValueError(f"cannot be read from {rest!r}. Write it like score >= 10")
            self.tokens.append((match.lastgroup, match[match.lastgroup]))
            position = match.end()
        self.tokens = [("end", "the end"), *reversed(self.tokens)]

    def take(self, *words: str) -> str | None:
        """Consumes and returns the next token, if it is one of these words or signs."""
        kind, text = self.tokens[-1]
        if kind not in ("word", "sign") or text.lower() not in words:
            return None
        self.tokens.pop()
        return text.lower()

    def expect(self, *words: str) -> None:
        if not self.take(*words):
            raise self.unexpected(words[0])

    def expect_end(self) -> str:
        """Checks that the text ends here, or says `end`. It returns what follows that word."""
        kind, _ = self.tokens[-1]
        if kind != "end" and not self.take("end"):
            raise self.unexpected("and, or, or the end")
        return masked(" ".join(text for _, text in reversed(self.tokens[1:])))[:60]

    def unexpected(self, wanted: str) -> ValueError:
        return ValueError(f"has {self.tokens[-1][1]} where it needs {wanted}. Write it like score >= 10 and tag = 'a'")

    def either(self, depth: int) -> Test:
        tests = [self.both(depth)]
        while self.take("or"):
            tests.append(self.both(depth))
        return _joined(tests, decides=True)

    def both(self, depth: int) -> Test:
        tests = [self.single(depth)]
        while self.take("and"):
            tests.append(self.single(depth))
        return _joined(tests, decides=False)

    def single(self, depth: int) -> Test:
        """Reads one condition, a negation, or a whole filter in parentheses."""
        if depth > MAX_NESTING:
            raise ValueError(f"is nested more than {MAX_NESTING} deep. Simplify it")
        if self.take("not"):
            return _negated(self.single(depth + 1))
        if self.take("("):
            test = self.either(depth + 1)
            self.expect(")")
            return test
        kind, text = self.tokens[-1]
        if kind not in ("word", "column") and not text.startswith('"'):
            raise self.unexpected("a column's name")
        self.tokens.pop()
        field = text if kind == "word" else text[1:-1]
        self.fields.append(field)
        return self.condition(field)

    def condition(self, field: str) -> Test:
        """Reads what follows a field's name. A name that stands alone must be true."""
        if sign := self.take(*_COMPARISONS):
            return _comparing(field, _COMPARISONS[sign], self.value())
        if self.take("is"):
            wants_value = bool(self.take("not"))
            self.expect("null")
            return lambda row: (row(field) not in (None, "")) is wants_value
        negate = self.take("not")
        if self.take("in"):
            self.expect("(", "[")
            tests = [_comparing(field, operator.eq, self.value())]
            while self.take(","):
                tests.append(_comparing(field, operator.eq, self.value()))
            self.expect(")", "]")
            test = _joined(tests, decides=True)
        elif self.take("contains"):
            test = _comparing(field, lambda text, part: part in text.casefold(), str(self.value()).casefold())
        elif negate:
            raise self.unexpected("in or contains")
        else:
            test = _comparing(field, operator.eq, True)
        return _negated(test) if negate else test

    def value(self) -> Decimal | str | bool:
        if truth := self.take("true", "false"):
            return truth == "true"
        kind, text = self.tokens[-1]
        if kind not in ("number", "text"):
            raise self.unexpected("a number or quoted text")
        self.tokens.pop()
        if kind == "number":
            return Decimal(text)
        return text[1:-1].replace("''", "'") if text[0] == "'" else text[1:-1]
