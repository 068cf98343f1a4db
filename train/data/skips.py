"""The tally of samples that are not trained on, by reason. It stops a run that loses too many."""

from collections.abc import Iterator

import pyarrow.compute as pc
from pydantic import BaseModel

from spotfit.console import counted
from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Data
from train.data.index import Indexer
from train.data.staged_shard import StagedShard

# In a handful of samples, one or two bad ones are a large share but no sign of a wrong recipe.
FEW = 10


class Tally(BaseModel):
    """A run's counts. Each sample is counted once, however many epochs meet it."""

    samples: int = 0
    matched_rows: int = 0
    """Rows of data.metadata that a sample has used."""
    cut: int = 0
    """Texts that were longer than data.max_length."""
    tokens: int = 0
    """Those of all texts, before they were cut."""
    tokens_lost: int = 0
    bad: dict[str, int] = {}
    """Samples that cannot be used, by reason."""
    filtered: dict[str, int] = {}
    """Samples that the recipe leaves out on purpose, by reason."""
    examples: dict[str, str] = {}
    """The first sample of each reason."""
    failed: dict[str, int] = {}
    """The places of the samples that have failed to load, each with the epoch in which it first did."""

    def add_shard(self, shard: StagedShard) -> Iterator[dict[str, str]]:
        """Counts a shard's samples, and yields those that are skipped."""
        self.samples += shard.rows.num_rows
        self.matched_rows += pc.count_distinct(shard.rows["table_row"]).as_py()
        skipped = shard.rows.select(["key", "reason", "filtered"]).filter(shard.rows["reason"].is_valid())
        for batch in skipped.to_batches(10_000):
            for row in batch.to_pylist():
                yield self.add(shard.shard.name, row["key"], row["reason"], row["filtered"])

    def add(self, shard: str, key: str, reason: str, filtered: bool = False) -> dict[str, str]:
        """Counts one skipped sample, and returns its line for `skipped.jsonl`. A reason's detail follows a colon."""
        kind, _, detail = reason.partition(": ")
        counts = self.filtered if filtered else self.bad
        counts[kind] = counts.get(kind, 0) + 1
        self.examples.setdefault(kind, f"{key} in {shard}" + (f" ({detail})" if detail else ""))
        return {"shard": shard, "key": key, "reason": reason}

    @property
    def by_reason(self) -> dict[str, int]:
        """Every skip's count, with faults before what is left out on purpose, and the commonest of each first."""
        return dict(sorted((self.bad | self.filtered).items(), key=lambda item: (item[0] not in self.bad, -item[1])))

    @property
    def cut_share(self) -> float:
        return self.tokens_lost / max(1, self.tokens)

    def lines(self) -> list[str]:
        return [f"{count:,} × {reason}, such as {self.examples[reason]}" for reason, count in self.by_reason.items()]

    def check(self, data: Data, indexer: Indexer, is_complete: bool = False) -> None:
        """Stops the run if too many are skipped. `is_complete` says that all of the data has been counted."""
        bad = sum(self.bad.values())
        wanted = self.samples - sum(self.filtered.values())
        is_default = data.max_skipped == Data.model_fields["max_skipped"].default
        most_are_bad = is_complete and 2 * bad > wanted
        excused = is_default and bad < FEW and not most_are_bad
        if bad > data.max_skipped * wanted and not excused:
            limit = f"data.max_skipped ({data.max_skipped:g})"
            problem = f"{bad:,} of {counted(wanted, 'sample')} cannot be used, more than {limit}"
        elif is_complete and bad >= wanted:
            problem = f"none of the {counted(self.samples, 'sample')} in data.source can be used"
        else:
            return
        commonest = next(iter(self.by_reason), "")
        fix = indexer.fix_for(commonest) or "Correct the data or the recipe; `spotfit inspect` lists every skip."
        if bad < wanted:
            fix += " To train on the rest, raise data.max_skipped."
        raise SpotfitError("\n  ".join([f"{problem[0].upper()}{problem[1:]}:", *self.lines()]) + f"\n{fix}")
