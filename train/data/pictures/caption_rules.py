"""The recipe's settings on captions, parsed once for all shards."""

from spotfit.recipe.filters import parse_filter
from spotfit.recipe.schema import Data
from spotfit.recipe.templates import parse_template
from train.data.formats.fields import CAPTION_FIELDS, folded
from train.data.pictures.blocklist import Blocklist
from train.data.pictures.metadata_rows import TableRequest


class CaptionRules:
    """The template, the filter and the blocklist, and the fields that they read."""

    def __init__(self, data: Data) -> None:
        self.data = data
        self.template = parse_template(data.caption) if data.caption else None
        self.filter = parse_filter(data.filter) if data.filter else None
        self.blocklist = Blocklist(data.blocklist)
        self.tag_fields = set(map(folded, data.tags.columns))
        self.filter_fields = list(dict.fromkeys(self.filter.fields if self.filter else ()))
        self.template_fields = [piece.text for piece in self.template or () if piece.is_field]
        self.required_fields = list(dict.fromkeys(self.template_fields + self.filter_fields))
        """The fields that the recipe names, which some sample or the table must have."""
        optional: list[str] = []
        if not self.template:
            optional += CAPTION_FIELDS
        if self.blocklist:
            optional += data.tags.columns
        self.fields = list(dict.fromkeys(self.required_fields + optional))
        """Every field that the recipe has looked up."""
        # With no list in the template, shuffling can only mean the caption's own commas, as in kohya's scripts.
        self.whole_is_tags = data.tags.vary and self.tag_fields.isdisjoint(map(folded, self.template_fields))

    @property
    def table_request(self) -> TableRequest:
        return TableRequest(self.data.key, self.fields, self.filter_fields, not self.template, self.data.encoding)
