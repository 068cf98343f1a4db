"""What `inspect` finds. With --json, this is its output."""

from pydantic import BaseModel


class TableMatch(BaseModel):
    """How well the rows of `data.metadata` and the samples match each other."""

    rows: int
    samples_without_row: int
    rows_without_sample: int | None = None
    """None if only a part of the data was read."""
    first_rows_without_sample: list[str] = []


class Cut(BaseModel):
    """Captions that one text encoder reads only the start of."""

    tokens: int
    """How many the encoder reads."""
    captions: int = 0
    first_keys: list[str] = []


class Texts(BaseModel):
    """What `inspect` finds only in text."""

    max_length: int
    tokens: int = 0
    """The tokens of all rows, after cutting."""
    target_tokens: int = 0
    """Those of them that the loss covers."""
    lengths: dict[str, int] = {}
    """The `median`, `p95` and `longest` row, in tokens before cutting."""
    cut: int = 0
    first_cut: list[str] = []
    tokens_lost: int = 0
    """From the ends of the rows that are cut."""
    split: int = 0
    """The rows that `data.long: split` makes into pieces. All other figures count each piece as a row."""
    pieces: int = 0
    no_target: int = 0
    held_out: int = 0
    labels: dict[str, int] = {}
    example: list[tuple[str, bool]] = []
    """The first row as the model gets it, in pieces, each with whether it is trained on."""


class Findings(BaseModel):
    """The whole report of one inspection. The fields on buckets, crops and captions are for pictures only."""

    samples: int = 0
    usable: int = 0
    skipped: list[dict[str, str]] = []
    """`shard`, `key` and `reason` of each."""
    skipped_by_reason: dict[str, int] = {}
    """Faults come first, and then what the recipe leaves out on purpose."""
    buckets: dict[str, int] = {}
    """Usable samples by `WIDTHxHEIGHT`, from tall to wide. A picture counts once at each of its resolutions."""
    crop_loss: float = 0.0
    """The mean share of a picture that its bucket crops away."""
    worst_crop_loss: float = 0.0
    scaled_up: int = 0
    held_out: int = 0
    """The usable pictures that `data.holdout` keeps for validation."""
    regularisation: int = 0
    masked: int = 0
    captions_cut: dict[str, Cut] | None = None
    """None if the tokenizers were out of reach."""
    table: TableMatch | None = None
    text: Texts | None = None
    shards: int = 0
    shards_read: int = 0
    estimated: bool = False
    """The counts are scaled up from the shards that were read. `skipped` lists only theirs."""
    samples_per_second: float | None = None
    sources: list[str] = []
    """A line on each source: its layout, where its captions or texts come from, and its repeats."""
    warnings: list[str] = []
    """All that was guessed, ignored or left out."""
    refusal: str | None = None
    """Why training would stop on this data."""
    sheet: str = ""
    """The path of the contact sheet."""

    def skipped_for(self, reason: str) -> list[dict[str, str]]:
        """The skipped samples that one of `skipped_by_reason` counts. A sample's own reason may add a detail."""
        return [skip for skip in self.skipped if skip["reason"].partition(": ")[0] == reason]
