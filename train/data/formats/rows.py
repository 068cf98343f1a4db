"""The rows of a file of text, whatever its format. Each is named by its place, so that a bad one can be found."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, groupby, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from spotfit.errors import BadSample, SpotfitError
from spotfit.inputs.limits import MAX_TABLE_LINE_BYTES
from spotfit.inputs.members import parse_json
from spotfit.inputs.text_encodings import decode_text
from train.data.formats.archives import is_plain_tar, raw_mode
from train.data.formats.delimited import LINES_BEFORE_HEADER, Delimited, bounded_lines, opened

_FASTTEXT_LABEL = re.compile(r"(?:^|\s)__label__(\S+)")
_BETWEEN_VALUES = re.compile(r"[\s,\[\]\ufeff]*")
_DECODER = json.JSONDecoder(strict=False)
_CHUNK = 1 << 20


class Row(NamedTuple):
    key: str
    fields: Sequence[tuple[str, Any]] = ()
    """Pairs, since a table can have two columns of one name."""
    problem: str | None = None


class Rows:
    def __init__(
        self, path: Path, name: str, is_header: Callable[[Sequence[str]], bool], reads_prose: bool, plain_quotes: bool
    ) -> None:
        """With `reads_prose`, a `.txt` file is paragraphs and not a table."""
        self.path, self.name, self.is_header = path, name, is_header
        self.reads_prose, self.plain_quotes = reads_prose, plain_quotes
        self.kind = re.sub(r"\.(gz|bz2|xz|zstd?|lz4)$", "", name.lower()).rpartition(".")[2]
        self.warnings: list[str] = []

    def __iter__(self) -> Iterator[Row]:
        if is_plain_tar(self.path):
            yield from self._members()
            return
        with opened(self.path, self.name) as (sample, text):
            start = text.read(_CHUNK).lstrip("\ufeff \t\r\n")
        with opened(self.path, self.name) as (sample, text):
            if sample.startswith(b"PAR1"):
                yield from self._parquet()
            elif self._is_json_document(start):
                yield from self._json_values(text)
            else:
                yield from self._lines(bounded_lines(text, self.name), start)

    def _is_json_document(self, start: str) -> bool:
        """As against one object on each line, where a bad line costs only itself."""
        is_list = re.match(r"\[\s*[{\]]", start) and self.kind not in ("jsonl", "ndjson")
        is_spread = re.match(r"[{\[][ \t]*[\r\n]\s*[\"{]", start)
        is_one_value = self.kind == "json" and start[:1] in "{[" and not re.search(r"[\r\n]\{", start)
        return bool(is_list or is_spread or is_one_value)

    def _lines(self, lines: Iterator[str], start: str) -> Iterator[Row]:
        if "\0" in start or start.startswith(("version https://git-lfs", "<!DOCTYPE", "<html")):
            raise SpotfitError(f"{self.name} holds no text data.\nDownload the file itself, as by `git lfs pull`.")
        head = list(islice(lines, LINES_BEFORE_HEADER))
        numbered = ((f"line {number}", line.strip("\ufeff\r\n")) for number, line in enumerate(chain(head, lines), 1))
        if self.kind in ("jsonl", "ndjson", "json") or re.match(r'\{\s*"', start):
            return (_json_line(key, line) for key, line in numbered if line.strip())
        if self.kind not in ("csv", "tsv") and _FASTTEXT_LABEL.search("".join(head)):
            return (_fasttext_line(key, line) for key, line in numbered if line.strip())
        if self.reads_prose and self.kind not in ("csv", "tsv"):
            return _paragraphs(numbered, has_gaps=bool(re.search(r"\n[ \t\r]*\n\s*\S|\r\r\s*\S", start)))
        return self._table(head, lines)

    def _table(self, head: list[str], lines: Iterator[str]) -> Iterator[Row]:
        table = Delimited(self.name, head, lines, self.is_header, plain_quotes=self.plain_quotes, keeps_spaces=True)
        names = [name.strip() for name in table.header]
        if not table.has_header:
            yield Row(f"line {table.skip + 1}", [(name, "") for name in names])  # for a message that lists them
            return
        for line, cells in table:
            if table.has_extra(cells):
                yield Row(f"line {line}", problem="more cells than the header")
            elif "".join(cells).strip() and cells != table.header:
                values = chain((re.sub(r"\r\n?", "\n", cell) for cell in cells), [""] * len(names))
                yield Row(f"line {line}", list(zip(names, values, strict=False)))

    def _json_values(self, text: IO[str]) -> Iterator[Row]:
        """A list, read an item at a time, or objects that follow each other."""
        held, at, lines_before, number = "", 0, 0, 0
        while True:
            at = _BETWEEN_VALUES.match(held, at).end()  # type: ignore[union-attr]
            try:
                value, at = _DECODER.raw_decode(held, at)
            except (json.JSONDecodeError, RecursionError) as error:
                if len(held) - at < 16 * MAX_TABLE_LINE_BYTES and (more := text.read(max(_CHUNK, len(held) - at))):
                    held, at, lines_before = held[at:] + more, 0, lines_before + held.count("\n", 0, at)
                    continue
                if at == len(held):
                    return
                line = lines_before + held.count("\n", 0, getattr(error, "pos", at)) + 1
                raise SpotfitError(
                    f"{self.name}, line {line}: this is not JSON ({getattr(error, 'msg', 'nested too deep')}).\n"
                    "Correct it, or save the file as JSONL, where a bad line is skipped."
                ) from None
            for item in self._unwrapped(value):
                yield _json_row(f"row {(number := number + 1)}", item)

    def _unwrapped(self, value: Any) -> list[Any]:
        """The rows of `{"data": [...]}`."""
        if not isinstance(value, dict) or self.is_header(list(value)):
            return [value]
        lists = [each for each in value.values() if isinstance(each, list) and each and isinstance(each[0], dict)]
        return lists[0] if len(lists) == 1 else [value]

    def _parquet(self) -> Iterator[Row]:
        import pyarrow.parquet as pq

        table = pq.ParquetFile(self.path, buffer_size=1 << 20, pre_buffer=False)
        class_names = _class_names(table.schema_arrow.metadata or {})
        for number, row in enumerate((row for batch in table.iter_batches(1024) for row in batch.to_pylist()), 1):
            for column, names in class_names.items():
                value = row.get(column)
                row[column] = [names.get(each) for each in value] if isinstance(value, list) else names.get(value)
            yield Row(f"row {number}", list(row.items()))

    def _members(self) -> Iterator[Row]:
        shard = raw_mode()(str(self.path))
        with self.path.open("rb") as tar:
            for key, members in shard.samples:
                try:
                    yield Row(key, list(_member_fields(tar.fileno(), members).items()))
                except BadSample as reason:
                    yield Row(key, problem=str(reason))
        self.warnings += [f"{self.name} is {damage}. Its whole samples are used." for damage in shard.damage]


def _json_line(key: str, line: str) -> Row:
    try:
        return _json_row(key, _DECODER.decode(line.strip().removesuffix(",")))
    except (ValueError, RecursionError) as error:
        return Row(key, problem=f"not JSON: {getattr(error, 'msg', 'nested too deep')}")


def _json_row(key: str, value: Any) -> Row:
    if isinstance(value, str | list):
        value = {"text" if isinstance(value, str) else "messages": value}
    return Row(key, list(value.items())) if isinstance(value, dict) else Row(key, problem="not a JSON object")


def _fasttext_line(key: str, line: str) -> Row:
    labels = _FASTTEXT_LABEL.findall(line)
    return Row(key, [("text", _FASTTEXT_LABEL.sub("", line).strip()), ("label", labels or None)])


def _paragraphs(numbered: Iterator[tuple[str, str]], has_gaps: bool) -> Iterator[Row]:
    for is_text, run in groupby(numbered, lambda pair: bool(pair[1].strip())):
        for lines in ([list(run)] if has_gaps else ([pair] for pair in run)) if is_text else ():
            yield Row(lines[0][0], [("text", "\n".join(line.rstrip() for _, line in lines))])


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, dict[int, str]]:
    """`datasets` stores a class as its number, and the names in the file's metadata."""
    features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    inner = {column: each.get("feature", each) for column, each in features.items() if isinstance(each, dict)}
    return {
        column: dict(enumerate(each["names"]))
        for column, each in inner.items()
        if isinstance(each, dict) and each.get("_type") == "ClassLabel"
    }


def _member_fields(tar: int, members: dict[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, member in members.items():
        field, _, kind = name.lower().rpartition(".")
        if kind not in ("json", "txt", "text", "cls", "label"):
            continue
        if member.problem or member.size > MAX_TABLE_LINE_BYTES:
            raise BadSample(member.problem or f"over {MAX_TABLE_LINE_BYTES >> 20} MiB")
        content = os.pread(tar, member.size, member.offset)
        if kind == "json":
            fields |= {field: parse_json(content)} if field else _json_row("", parse_json(content)).fields
        else:
            fields[field or ("text" if kind in ("txt", "text") else "label")] = decode_text(content)
    return fields
