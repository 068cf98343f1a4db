"""Counts the samples that are not trained on, by reason, and stops a run that loses too many."""

from collections.abc import Iterator

import pyarrow.compute as pc
from pydantic import BaseModel

from spotfit.console import counted
from spotfit.errors import SpotfitError, first_few
from spotfit.recipe.schema import Data
from train.data.index import NO_ROW
from train.data.metadata import Metadata
from train.data.staging import StagedShard

UNDECODABLE = "picture is damaged"
CUT_OFF = "no target within data.max_length"
NOT_RENDERED = "the chat template refuses it"
UNKNOWN_LABEL = "a label that the training data lacks"
LOAD_FAULTS = (UNDECODABLE, CUT_OFF, NOT_RENDERED, UNKNOWN_LABEL)
"""Those that only loading a sample shows. Processes tell each other of them by number."""
# In a handful of samples, one or two bad ones are a large share but no sign of a wrong recipe.
FEW = 10
_FIXES = {
    CUT_OFF: "Raise data.max_length.",
    NOT_RENDERED: "`spotfit inspect` gives the template's reason. Correct the rows, or set data.chat_template.",
    "no caption": "Add caption files, or set data.caption, data.metadata or data.trigger.",
    NO_ROW: "Check data.key. Keys are compared as text, so 7 is not 0007.",
}


class Tally(BaseModel):
    """Of the first epoch, which meets every sample once."""

    samples: int = 0
    matched_rows: int = 0
    cut: int = 0
    """Texts that were longer than data.max_length."""
    bad: dict[str, int] = {}
    filtered: dict[str, int] = {}
    examples: dict[str, str] = {}

    def add_shard(self, shard: StagedShard) -> Iterator[dict[str, str]]:
        """Yields its skipped samples."""
        self.samples += shard.rows.num_rows
        self.matched_rows += pc.count_distinct(shard.rows["table_row"]).as_py()
        skipped = shard.rows.select(["key", "reason", "filtered"]).filter(shard.rows["reason"].is_valid())
        for batch in skipped.to_batches(10_000):
            for row in batch.to_pylist():
                yield self.add(shard.shard.name, row["key"], row["reason"], row["filtered"])

    def add(self, shard: str, key: str, reason: str, filtered: bool = False) -> dict[str, str]:
        kind, _, detail = reason.partition(": ")
        counts = self.filtered if filtered else self.bad
        counts[kind] = counts.get(kind, 0) + 1
        self.examples.setdefault(kind, f"{key} in {shard}" + (f" ({detail})" if detail else ""))
        return {"shard": shard, "key": key, "reason": reason}

    @property
    def by_reason(self) -> dict[str, int]:
        return dict(sorted((self.bad | self.filtered).items(), key=lambda item: -item[1]))

    def lines(self) -> list[str]:
        return [f"{count:,} × {reason}, such as {self.examples[reason]}" for reason, count in self.by_reason.items()]

    def check(self, data: Data, table: Metadata | None, is_complete: bool = False) -> None:
        bad, wanted = sum(self.bad.values()), self.samples - sum(self.filtered.values())
        is_default = data.max_skipped == Data.model_fields["max_skipped"].default
        excused = is_default and bad < FEW and not (is_complete and 2 * bad > wanted)
        if bad > data.max_skipped * wanted and not excused:
            limit = f"data.max_skipped ({data.max_skipped:g})"
            problem = f"{bad:,} of {counted(wanted, 'sample')} cannot be used, more than {limit}"
        elif is_complete and bad >= wanted:
            problem = f"none of the {counted(self.samples, 'sample')} in data.source can be used"
        else:
            return
        commonest = next(iter(self.by_reason), "")
        fix = _FIXES.get(commonest, "Correct the data or the recipe; `spotfit inspect` lists every skip.")
        if commonest == NO_ROW and table:
            fix += f" The table's keys start {first_few(table.first_keys)}."
        if bad < wanted:
            fix += " To train on the rest, raise data.max_skipped."
        raise SpotfitError("\n  ".join([f"{problem[0].upper()}{problem[1:]}:", *self.lines()]) + f"\n{fix}")
