"""The JSON of a shard's samples, which is decoded and parsed once however often it is asked for."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from spotfit.errors import BadSample
from spotfit.inputs.members import parse_json
from spotfit.inputs.remarks import Remarks
from spotfit.inputs.text_encodings import TextDecoder
from train.data.pictures.picture_records import Record


@dataclass
class _Reading:
    record: Record
    untold: Remarks
    """What was guessed in decoding it. That matters only if the sample comes to use it."""
    value: Any = None
    problem: str | None = None


class JsonReader:
    """Keeps the JSON of the samples that are surveyed, and of the latest, which each of its table rows may need."""

    def __init__(self, decoder: TextDecoder, surveyed: Iterable[Record]) -> None:
        self.decoder = decoder
        self._surveyed = {id(record): self._read(record) for record in surveyed if record.json is not None}
        self._latest: _Reading | None = None

    def peek(self, record: Record) -> Any:
        """The value in a surveyed sample's JSON. It is None if that is missing or damaged, and nothing is said."""
        reading = self._surveyed.get(id(record))
        return reading and reading.value

    def value(self, record: Record) -> Any:
        """The value in the sample's JSON. It raises `BadSample` if that is damaged."""
        if not self._latest or self._latest.record is not record:
            self._latest = self._surveyed.get(id(record)) or self._read(record)
            self.decoder.remarks.update(self._latest.untold)
        if self._latest.problem:
            raise BadSample(self._latest.problem)
        return self._latest.value

    def _read(self, record: Record) -> _Reading:
        reading = _Reading(record, Remarks())
        decoder = TextDecoder(self.decoder.encoding, reading.untold, self.decoder.as_first_read)
        try:
            reading.value = parse_json(record.json or b"", decoder, record.key)
        except BadSample as reason:
            reading.problem = str(reason)
        return reading
