"""The rows of a tar shard of text, in WebDataset's layout."""

import io
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from spotfit.errors import BadSample
from spotfit.inputs.limits import MAX_TABLE_LINE_BYTES
from spotfit.inputs.members import parse_json
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.inputs.shards import Shard
from spotfit.inputs.text_encodings import TextDecoder
from train.data.formats.archives import raw_mode
from train.data.formats.compression import COMPRESSED, STREAM_ERRORS, decompressed, most_unpacked_bytes, unpacks_too_far
from train.data.texts.text_rows import TextRow, row_of_value

_FIELD_OF_KIND = {"txt": "text", "text": "text", "cls": "label", "label": "label"}
_TOO_LARGE = f"over {MAX_TABLE_LINE_BYTES >> 20} MiB"
_COMPRESSED_LEFT_OUT = Remark(
    "This run goes on without compressed members, which a new run reads", "member", topic="change"
)


class TarRows(Iterable[TextRow]):
    """The samples of a plain tar, each made of its `.json`, `.txt` and `.cls` members, which may be compressed."""

    def __init__(self, path: Path, shard: Shard, encoding: str | None, named: Collection[str]) -> None:
        """`named` are the folded columns that the recipe names. There, `cls` stands for the member `KEY.cls`."""
        self.path = path
        self.shard = shard
        self.named = named
        self.tar = raw_mode()(str(path))
        self.remarks = Remarks()
        self.decoder = TextDecoder(encoding, self.remarks, shard.as_first_read)
        self.most_unpacked = most_unpacked_bytes(shard.file.size)
        self.unpacked = 0

    @property
    def damage(self) -> list[str]:
        """What is wrong with the tar itself."""
        return self.tar.damage

    def __iter__(self) -> Iterator[TextRow]:
        with self.path.open("rb") as tar:
            for key, members in self.tar.samples:
                try:
                    yield self._row(tar.fileno(), key, members)
                except BadSample as reason:
                    yield TextRow(key, problem=str(reason))

    def _row(self, tar: int, key: str, members: dict[str, Any]) -> TextRow:
        """`KEY.prompt.txt` is the field `prompt`, `KEY.txt` the text, and `KEY.json` holds several."""
        fields: dict[str, Any] = {}
        unread = []
        for name, member in members.items():
            plain_name = COMPRESSED.sub("", name.lower())
            is_compressed = plain_name != name.lower()
            field, _, kind = plain_name.rpartition(".")
            if kind != "json" and kind not in _FIELD_OF_KIND:
                unread.append(f".{name}" if name else member.name)
                continue
            if is_compressed and self.shard.as_first_read:
                self.remarks.add(_COMPRESSED_LEFT_OUT, member.name)
                continue
            if member.problem or member.size > MAX_TABLE_LINE_BYTES:
                raise BadSample(member.problem or _TOO_LARGE)
            content = os.pread(tar, member.size, member.offset)
            found = self._fields_in(self._unpacked(content) if is_compressed else content, member.name, field, kind)
            unread += [f"one of two `{each}`" for each in found if fields.get(each, found[each]) != found[each]]
            fields.update(found)
        return TextRow(key, list(fields.items()), unread=unread)

    def _fields_in(self, content: bytes, member: str, field: str, kind: str) -> dict[str, Any]:
        if kind == "json":
            value = parse_json(content, self.decoder, member)
            return {field: value} if field else dict(row_of_value(member, value).fields)
        usual_name = kind if kind in self.named and not self.shard.as_first_read else _FIELD_OF_KIND[kind]
        return {field or usual_name: self.decoder.text(content, member)}

    def _unpacked(self, content: bytes) -> bytes:
        try:
            content = decompressed(io.BytesIO(content)).read(MAX_TABLE_LINE_BYTES + 1)
        except STREAM_ERRORS as error:
            raise BadSample(f"a compressed member is damaged: {error}") from None
        self.unpacked += len(content)
        if self.unpacked > self.most_unpacked:
            raise unpacks_too_far(self.shard.name, self.most_unpacked)
        if len(content) > MAX_TABLE_LINE_BYTES:
            raise BadSample(_TOO_LARGE)
        return content
