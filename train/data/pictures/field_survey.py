"""What a shard's first samples show of its fields: where the captions are, and what separates each field's tags."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from spotfit.inputs.text_encodings import TextDecoder
from train.data.pictures.caption_rules import CaptionRules
from train.data.pictures.json_reader import JsonReader
from train.data.pictures.metadata_loading import About
from train.data.pictures.picture_records import Record
from train.data.pictures.sample_fields import Place, SampleFields
from train.data.pictures.table_columns import caption_candidates, samples_of
from train.data.pictures.tag_lists import CELLS_JUDGED, Separator, SeparatorVotes

JSON_FILES_JUDGED = 100


class FieldSurvey:
    """Decides once for a shard what its caption files and JSON leave open. A table has decided for itself."""

    def __init__(
        self, rules: CaptionRules, table: About | None, first_records: Sequence[Record], decoder: TextDecoder
    ) -> None:
        self.rules = rules
        self.table = table
        self.records = first_records[:CELLS_JUDGED]
        self.json = JsonReader(decoder, self.records[:JSON_FILES_JUDGED])
        self.separators: dict[tuple[Place, str], Separator] = {}
        """Those that have been asked for, by place and field."""

    @cached_property
    def parsed_json(self) -> list[tuple[Record, dict[str, Any]]]:
        """The first samples that have a JSON object, each with it."""
        contents = ((record, self.json.peek(record)) for record in self.records[:JSON_FILES_JUDGED])
        return [(record, content) for record, content in contents if isinstance(content, dict)]

    @cached_property
    def json_candidates(self) -> list[str]:
        """The fields of the JSON that may hold the captions, if none has a usual name."""
        samples = samples_of(content for record, content in self.parsed_json if record.caption is None)
        return caption_candidates(samples, [self.rules.data.key, *self.rules.filter_fields])

    def separator(self, place: Place, field: str) -> Separator:
        if (place, field) not in self.separators:
            self.separators[place, field] = self._decided(place, field)
        return self.separators[place, field]

    def _decided(self, place: Place, field: str) -> Separator:
        if place == "table" and self.table:
            return Separator(*self.table.separators.get(field, ()))
        votes = SeparatorVotes()
        for record in self.records if place == "file" else self.records[:JSON_FILES_JUDGED]:
            votes.add(record.caption if place == "file" else SampleFields(record, None, {}, self.json.peek).get(field))
        return votes.decide(may_be_prose=place == "file")
