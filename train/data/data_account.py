"""The account of a recipe's data, which grows with each shard that is indexed."""

from collections.abc import Sequence

import numpy as np

from spotfit.inputs.remarks import Remarks
from spotfit.inputs.shards import Listing
from spotfit.recipe.schema import Recipe
from spotfit.specs.source_accounts import Told, accounts_of, told_of
from spotfit.specs.task_spec import spec_of
from train.data.index import Indexer
from train.data.staged_shard import StagedShard


class DataAccount:
    """Adds up the remarks on each source. A `Dataset` that is given one adds every shard that it stages."""

    def __init__(self, recipe: Recipe, listings: Sequence[Listing]) -> None:
        self.recipe = recipe
        self.sources = accounts_of(recipe, recipe.data.source, listings)
        self.indexer: Indexer | None = None
        self._counted: set[int] = set()

    def add(self, number: int, shard: StagedShard, indexer: Indexer) -> None:
        """Counts the run's shard of this number, once however often it is staged."""
        self.indexer = indexer
        if number in self._counted:
            return
        self._counted.add(number)
        source = self.sources[shard.shard.source]
        source.shards_read += 1
        source.remarks.update(shard.notes.remarks)
        repeats, counts = np.unique(shard.rows["repeats"].to_numpy()[shard.usable], return_counts=True)
        source.repeats.update(dict(zip(repeats.tolist(), counts.tolist(), strict=True)))

    def close(self) -> Told:
        """Draws the conclusions, once all that will be read has been added."""
        everything = Remarks()
        for source in self.sources:
            if self.indexer:
                self.indexer.conclude(source.remarks)
            everything.update(source.remarks)
        told = told_of(self.sources)
        told.warnings.extend(spec_of(self.recipe).idle_settings(self.recipe))
        # A setting may have its effect in a shard that has not been read.
        if self.indexer and all(source.is_whole for source in self.sources):
            told.warnings.extend(self.indexer.idle_settings(everything))
        return told

    def changes(self) -> list[str]:
        return [change for source in self.sources for change in source.changes()]

    def facts(self) -> list[str]:
        """What has been remarked on, so that a later window does not say it again."""
        return list({each.fact for source in self.sources for each in source.remarks})
