"""What a sample would lose on its way into a tar. It goes along as one more member, `KEY.spotfit`."""

from pydantic import BaseModel, Field, ValidationError

from spotfit.errors import BadSample
from spotfit.inputs.folder_contents import FolderSample, printable

MOST_REPEATS = 1000
ORIGIN_MEMBER = "spotfit"
DAMAGED_JSON_MEMBER = "damaged"
"""Holds a sample's JSON file that cannot be parsed. Under its own extension it would stop other tools."""


class Origin(BaseModel):
    """Where a sample came from: a folder, a zip, or a row of Parquet or Arrow."""

    key: str | None = None
    repeats: int | None = Field(default=None, ge=1, le=MOST_REPEATS)
    """`pack` gives these two as members of their own."""
    picture: str | None = None
    """The picture's path within its source."""
    source: str = ""
    """The path of that source, as far as a table's keys may need it."""
    namesake: str | None = None
    """As `FolderSample.namesake`."""
    folder_caption: str | None = None
    is_regularisation: bool = False
    has_own_caption: bool = True
    """Without one, a `txt` member is only a copy of `folder_caption`, for other tools."""
    class_names: dict[str, str] = {}
    """For each field of its JSON that holds the number of a class, that class's name."""
    problem: str | None = None
    """Why it cannot be used."""

    @classmethod
    def of(cls, sample: FolderSample, source: str) -> "Origin":
        return cls(
            picture=printable(sample.picture),
            source=printable(source),
            namesake=sample.namesake and printable(sample.namesake),
            folder_caption=sample.folder_caption,
            is_regularisation=sample.is_regularisation,
        )

    @classmethod
    def from_member(cls, content: bytes) -> "Origin":
        try:
            return cls.model_validate_json(content)
        except ValidationError:
            raise BadSample(f"its .{ORIGIN_MEMBER} member is damaged") from None

    def to_member(self) -> bytes:
        return self.model_dump_json(exclude_defaults=True).encode()
