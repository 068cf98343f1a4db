"""The account of each source that users get before they pay: what it was taken for, and all that is left out."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from spotfit.console import counted, log
from spotfit.errors import SpotfitError, first_few
from spotfit.inputs.folder_contents import FolderSample, printable
from spotfit.inputs.kohya_folders import is_named_for_regularisation
from spotfit.inputs.leftovers import UNUSED_TABLE
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.inputs.shards import Listing, Shard
from spotfit.masking import without_secrets
from spotfit.recipe.schema import Data, Recipe, Source

_GETS_THE_TRIGGER = Remark(
    "It is named like regularisation pictures, but they get the trigger", "", "If they are, give it `trigger: false`."
)


class Told(NamedTuple):
    """What there is to say of a recipe's data, or of its model."""

    sources: list[str]
    """A line for each source: its layout, where its captions or texts come from, and its repeats."""
    warnings: list[str]
    """All that was guessed, ignored or left out. A source's line is among them if its layout is a guess."""

    def show(self, *, with_sources: bool = True) -> None:
        for line in self.sources if with_sources else ():
            if line not in self.warnings:
                log.info("%s", line)
        for warning in self.warnings:
            log.warning("%s", warning)


class SourceAccount:
    """What is known of one source: at first from its files' names, and then from each shard that is read."""

    def __init__(self, recipe: Recipe, source: Source, listing: Listing) -> None:
        self.source = source
        self.listing = listing
        self.name = _short(source.path)
        self.origin_word = "Rows" if recipe.reads_text else "Captions"
        self.remarks = Remarks()
        self.remarks.update(listing.remarks)
        metadata = without_secrets(recipe.data.metadata or "")
        for table in listing.other_tables:
            if table != metadata:
                self.remarks.add(UNUSED_TABLE, printable(table.removeprefix(f"{source.path}/")))
        if recipe.data.trigger and source.trigger and is_named_for_regularisation(source.path):
            self.remarks.add(_GETS_THE_TRIGGER)
        self.shards_read = 0
        self.repeats: Counter[int] = Counter()
        """The usable samples of those shards, by how often their own folder repeats them."""

    @property
    def is_whole(self) -> bool:
        return self.shards_read == len(self.listing.shards)

    def summary(self) -> str:
        """As in `photos: a folder of pictures. Captions: caption files (40). No repeats.`"""
        shards = self.listing.shards
        layout = self.listing.layout or counted(len({shard.name for shard in shards}), "file")
        sentences = [f"{self.name}: {layout}"]
        if origins := sorted(self.remarks.about("origin"), key=self.remarks.count, reverse=True):
            listed = first_few(f"{origin.fact} ({self.remarks.count(origin):,})" for origin in origins)
            sentences.append(f"{self.origin_word}: {listed}")
        sentences.append(self._repeats_sentence())
        if not self.source.trigger:
            sentences.append("They are regularisation pictures, without the trigger")
        if self.shards_read and not self.is_whole:
            sentences.append(f"What is counted within shards comes from {self.shards_read:,} of its {len(shards):,}")
        return ". ".join(sentences) + "."

    def _repeats_sentence(self) -> str:
        own = self.repeats or Counter(sample.repeats for shard in self.listing.shards for sample in shard.pictures)
        times = {repeats * self.source.repeats: count for repeats, count in sorted(own.items())}
        if len(times) > 1:
            return "Repeats: " + first_few(f"{each} ({counted(count, 'sample')})" for each, count in times.items())
        repeats = next(iter(times), self.source.repeats)
        return "No repeats" if repeats == 1 else f"Each sample has {repeats} repeats"

    def warnings(self) -> list[str]:
        found = [f"{self.name}: {sentence}" for sentence in self.remarks.sentences()]
        return [self.summary(), *found] if self.listing.is_inferred else found

    def changes(self) -> list[str]:
        """For a run that began with the first release, what is read differently since."""
        return [f"{self.name}: {sentence}" for sentence in self.remarks.sentences("change")]


def accounts_of(recipe: Recipe, sources: Sequence[Source], listings: Sequence[Listing]) -> list[SourceAccount]:
    return [SourceAccount(recipe, source, listing) for source, listing in zip(sources, listings, strict=True)]


def told_of(accounts: Sequence[SourceAccount]) -> Told:
    return Told([each.summary() for each in accounts], [warning for each in accounts for warning in each.warnings()])


def told_of_validation(recipe: Recipe, listings: Sequence[Listing], training: Sequence[Listing]) -> list[str]:
    """The warnings on `data.validation`, as far as its files' names show."""
    accounts = accounts_of(recipe, recipe.data.validation, listings)
    warnings = [f"data.validation, {warning}" for warning in told_of(accounts).warnings]
    scored = _files_of(listings)
    if shared := sorted(scored.intersection(_files_of(training)) if scored else ()):
        warnings.append(
            f"data.validation shares {counted(len(shared), 'file')} with data.source, and so scores trained ones: "
            f"{first_few(map(_short, shared), 3)}."
        )
    return warnings


def check_by_names(data: Data, shards: Sequence[Shard]) -> None:
    """Refuses the settings that the files' names show to be of no use. It needs no trainer."""
    check_may_have_masks(data, shards)
    _check_may_hold_out(data, shards)


def check_may_have_masks(data: Data, shards: Sequence[Shard]) -> None:
    """Refuses `data.masks` if the files' names show that no picture has one."""

    def may_have_one(sample: FolderSample) -> bool:
        return bool(sample.mask) or (data.takes_alpha and not sample.picture.lower().endswith((".jpg", ".jpeg")))

    if data.masks and shards and all(shard.pictures and not any(map(may_have_one, shard.pictures)) for shard in shards):
        raise no_mask_error(data)


def _check_may_hold_out(data: Data, shards: Sequence[Shard]) -> None:
    """Refuses `data.holdout` if the files' names show that there is no picture to spare."""
    of_subject = [shard for shard in shards if data.source[shard.source].trigger]
    if data.holdout and all(shard.pictures for shard in of_subject) and any(shard.pictures for shard in shards):
        pictures = sum(not sample.is_regularisation for shard in of_subject for sample in shard.pictures)
        check_some_are_held_out(data, max(0, pictures - 1))


def check_some_are_held_out(data: Data, held_out: int) -> None:
    if data.holdout and not held_out:
        raise SpotfitError(
            "data.holdout leaves no picture to score. It never takes the last one, or one for regularisation.\n"
            "Add pictures, raise it, or set it to 0."
        )


def no_mask_error(data: Data) -> SpotfitError:
    if data.mask_folder:
        fix = "Name each mask like its picture. A folder of masks serves only loose pictures, not archives."
    else:
        files = ["put a mask such as a-masklabel.png or masks/a.png with each picture"] if data.takes_mask_files else []
        alpha = ["save the pictures with an alpha channel"] if data.takes_alpha else []
        fix = f"Set it to false, or {', or '.join([*files, *alpha])}."
    setting = "true" if data.masks is True else data.masks
    return SpotfitError(f"data.masks is {setting}, but no picture has a mask.\n{fix}")


def _files_of(listings: Sequence[Listing]) -> set[str]:
    """The shards and loose pictures. An archive may hold two splits, and so is not counted."""
    files: set[str] = set()
    for shard in (shard for listing in listings for shard in listing.shards):
        if shard.pictures:
            files.update(os.path.join(shard.name, sample.picture) for sample in shard.pictures)
            files.update(os.path.join(shard.name, sample.mask) for sample in shard.pictures if sample.mask)
        elif not shard.name.lower().endswith(".zip"):
            files.add(shard.name)
    return files


def _short(location: str) -> str:
    """The location without its secrets, and from the current folder if it lies within that."""
    return printable(without_secrets(location).removeprefix(f"{os.getcwd()}/"))
