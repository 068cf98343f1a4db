"""What the first start fixes about the data, and the check that later starts find the same."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

import xxhash

from spotfit.console import counted, log
from spotfit.errors import SpotfitError, first_few
from spotfit.inputs.shards import Shard
from spotfit.recipe.schema import Recipe, Source, Train
from spotfit.runfolder.records import READING, Frozen, FrozenFile
from spotfit.specs.task_spec import spec_of
from spotfit.storage.files import local_file
from train.data.batch_loader import Pick
from train.data.data_kind import DataKind
from train.data.dataset import Dataset, Window
from train.data.skips import Tally

MOST_BYTES_HASHED = 4 * 10**9


def freeze(kind: DataKind, dataset: Dataset, window: Window, table: Shard | None) -> Frozen:
    """What the first start fixes about the data.

    It checks the first `window`, so that bad data is refused before a run folder exists.
    """
    recipe, windows = kind.recipe, dataset.windows(0)
    dataset.indexer.check_together((shard.rows, shard.notes) for shard in window.shards.values())
    tally = Tally()
    for shard in window.first_visits:
        list(tally.add_shard(shard))
    try:
        tally.check(recipe.data, dataset.indexer, is_complete=window.is_last)
    except SpotfitError as error:
        warnings = [warning for shard in window.first_visits for warning in shard.notes.warnings]
        raise SpotfitError("\n".join([*warnings[:3], str(error)])) from None

    sizes = [sum(dataset.shards[visit.shard].file.size for visit in visits) for visits in windows]
    epoch_bytes, window_bytes = sum(sizes), max(1, sizes[0])
    steps_per_epoch = max(1, round(len(window.batches) * epoch_bytes / window_bytes))
    usable = sum(len(shard.usable) for shard in window.shards.values())
    samples = counted(usable, "sample")
    if not window.is_last:
        samples = f"about {round(len(window.row_of) * epoch_bytes / window_bytes):,} samples"
    shards = counted(len({shard.name for shard in dataset.shards}), "shard")
    log.info("Data: %s in %s, %s an epoch.", samples, shards, counted(steps_per_epoch, "step"))
    hashes = sum(shard.file.size for shard in dataset.shards) <= MOST_BYTES_HASHED
    schedule_steps = recipe.train.steps or recipe.train.epochs * steps_per_epoch
    frozen = Frozen(
        window=dataset.window_size,
        steps_per_epoch=steps_per_epoch,
        schedule_steps=schedule_steps,
        warmup_steps=_share_of_warmup(recipe.train, schedule_steps),
        repeats=max(1.0, len(window.row_of) / max(1, usable)),
        reading=READING,
        tables=[_frozen_file(each, each.file.size <= MOST_BYTES_HASHED) for each in _found_tables(dataset.shards)],
        shards=[_frozen_file(shard, hashes) for shard in dataset.shards],
        metadata=_frozen_file(table, table.file.size <= MOST_BYTES_HASHED) if table else None,
    )
    first_batch = window.batches[0] if window.batches else ()
    first = [Pick(window.shards[window.shard_of[at]], window.row_of[at]) for at in first_batch]
    return kind.freeze(frozen, dataset, window, first)


def _share_of_warmup(train: Train, schedule_steps: int) -> int | None:
    """The steps of a warm-up that is given as a share. None for any other."""
    if not 0 < train.warmup_steps < 1:
        return None
    steps = train.warmup_in(schedule_steps)
    log.info("The rate warms up over %s of %s.", f"{steps:,}", counted(schedule_steps, "step"))
    return steps


def warn_if_short(recipe: Recipe, frozen: Frozen) -> None:
    if frozen.schedule_steps < spec_of(recipe).fewest_useful_steps:
        epochs = -(-500 // frozen.steps_per_epoch)
        log.warning(
            "This run has only %s, too few steps to learn much. "
            "Set train.steps to 500 or more (%s), or lower train.batch_size.",
            counted(frozen.schedule_steps, "step"),
            counted(epochs, "epoch"),
        )


def _found_tables(shards: Sequence[Shard]) -> list[Shard]:
    """The tables that lie among these shards' pictures."""
    tables_of_each_source = {shard.source: shard.tables for shard in shards}.values()
    return [Shard(table.file, 0) for tables in tables_of_each_source for table in tables]


def _frozen_file(shard: Shard, with_digest: bool) -> FrozenFile:
    file = shard.file
    return FrozenFile(
        name=file.name,
        part=shard.part,
        size=file.size,
        stamp=file.stamp,
        digest=_digest(shard) if with_digest else None,
    )


def _digest(shard: Shard) -> str | None:
    if not shard.file.is_local:
        return None
    digest = xxhash.xxh3_128(repr(shard.pictures).encode())
    for path in filter(Path.is_file, shard.local_paths()):
        try:
            with path.open("rb") as file:
                while chunk := file.read(8 << 20):
                    digest.update(chunk)
        except PermissionError:
            continue  # indexing has counted it as skipped
    return digest.hexdigest()


def with_frozen_splits(frozen: Frozen, shards: list[Shard], sources: Sequence[Source]) -> list[Shard]:
    """A stored run's shards. The first release took a folder such as `Cats [v2]` for a glob, and used every split."""
    listed, others = {shard.name for shard in shards}, []
    for number, source in enumerate(sources):
        if glob.has_magic(source.path) and os.path.isdir(source.path):
            inside = (file.name for file in frozen.shards if Path(file.name).is_relative_to(source.path))
            names = [name for name in inside if name not in listed and os.path.isfile(name)]
            others += [Shard(local_file(name), source=number, as_first_read=True) for name in names]
    if not others:
        return shards
    log.warning("This run began with %s in its data, and goes on with it.", first_few(each.name for each in others))
    order = {file.name: at for at, file in enumerate(frozen.shards)}
    return sorted([*shards, *others], key=lambda shard: order.get(shard.name, 0))


def check_unchanged(frozen: Frozen, shards: Sequence[Shard], table: Shard | None, run: str) -> None:
    """Refuses to resume on data that differs from what the first start froze."""
    before = {
        (file.name, file.part): file for file in [*frozen.shards, *frozen.tables, *filter(None, [frozen.metadata])]
    }
    now = {(shard.name, shard.part): shard for shard in [*shards, *_found_tables(shards), *filter(None, [table])]}

    def differs(old: FrozenFile, new: Shard) -> bool:
        return old.size != new.file.size or (
            old.stamp != new.file.stamp and (not old.digest or old.digest != _digest(new))
        )

    changes = {
        "changed": [key for key in before if key in now and differs(before[key], now[key])],
        "gone": [key for key in before if key not in now],
        "new": [key for key in now if key not in before],
    }
    if any(changes.values()):
        listed = "".join(
            f"\n  {what}: {first_few(dict.fromkeys(name for name, _ in keys))}"
            for what, keys in changes.items()
            if keys
        )
        raise SpotfitError(
            f"The data is not what {run} started on:{listed}\n"
            "Put it back to resume. To train on the new data, choose another `name`."
        )
