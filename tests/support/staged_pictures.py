"""What a recipe's pictures come to, read from their indexes. Nothing is decoded."""

from pathlib import Path
from typing import NamedTuple

from spotfit.inputs.remarks import Remarks
from spotfit.inputs.shards import find_table
from spotfit.specs.task_spec import spec_of
from tests.support import runs


class Staged(NamedTuple):
    samples: dict
    """By key, the caption, repeats and bytes of each usable sample, in their order."""
    skipped: dict
    remarks: Remarks

    @property
    def captions(self):
        return {key: caption for key, (caption, _, _) in self.samples.items()}

    @property
    def pictures(self):
        return {key: picture for key, (_, _, picture) in self.samples.items()}

    def said(self, topic="warning"):
        return "\n".join(self.remarks.sentences(topic))


def staged(*settings, recipe=None, as_first_read=False):
    from train.data.data_kind import kind_of

    recipe = recipe or runs.recipe(*settings)
    shards = spec_of(recipe).data.shards(recipe.data.source, as_first_read=as_first_read, data=recipe.data)
    table = find_table(recipe.data.metadata, {})
    stager = kind_of(recipe, Path("scratch").absolute(), table and table.file).dataset(shards).stager
    found = Staged({}, {}, Remarks())
    for shard in map(stager.stage, shards):
        found.remarks.update(shard.notes.remarks)
        for row in shard.rows.to_pylist():
            if row["reason"]:
                found.skipped[row["key"]] = row["reason"]
            else:
                found.samples[row["key"]] = (row["caption"], row["repeats"], shard.read(row))
    return found
