"""Pictures indexed as `inspect` and `train` index them, but not decoded."""

import json
from pathlib import Path
from typing import NamedTuple

from spotfit.inputs.shards import find_table, shards_in
from spotfit.specs.task_spec import spec_of
from tests.support import data, runs
from train.data.data_account import DataAccount
from train.data.data_kind import kind_of
from train.data.pictures.caption_marks import OR

PICTURE = data.picture(size=(8, 8), kind="PNG")


class Indexed(NamedTuple):
    captions: dict[str, str]
    """By key. Alternatives stand between bars, and the reason for a skip in angle brackets."""
    sources: list[str]
    warnings: list[str]
    changes: list[str]

    def said(self, words):
        return [warning for warning in self.warnings if words in warning]


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def write(pictures, others=(), root="photos"):
    """Writes a folder with these pictures and these other files."""
    data.files(root, dict.fromkeys(pictures, PICTURE) | dict(others))


def indexed(*overrides, as_first_read=False):
    recipe = runs.recipe("data.source=photos", *overrides)
    listings = spec_of(recipe).data.listings(recipe.data.source, {}, as_first_read=as_first_read, data=recipe.data)
    shards, table = shards_in(listings), find_table(recipe.data.metadata, {})
    kind = kind_of(recipe, Path("scratch").absolute(), table and table.file)
    kind.account = account = DataAccount(recipe, listings)
    dataset = kind.dataset(shards)
    staged = dataset.stage(range(len(shards))).values()
    dataset.indexer.check_together((shard.rows, shard.notes) for shard in staged)
    rows = [row for shard in staged for row in shard.rows.to_pylist()]
    captions = {row["key"]: f"<{row['reason']}>" if row["reason"] else row["caption"].replace(OR, "|") for row in rows}
    return Indexed(captions, *account.close(), account.changes())
