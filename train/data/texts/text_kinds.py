"""Rows of text as kinds of data: for a language model, and with labels for a classifier."""

from datetime import date
from functools import cached_property
from itertools import islice
from pkgutil import resolve_name

import numpy as np

from spotfit.console import counted, log
from spotfit.errors import SpotfitError, first_few
from spotfit.inputs.shards import Shard
from spotfit.runfolder.job import Inspection
from spotfit.runfolder.records import Frozen
from spotfit.specs.model_lookup import find_model
from spotfit.specs.task_spec import spec_of
from train.data.batch_loader import Loader, Pick
from train.data.data_kind import DataKind, Inspected, samples_per_second
from train.data.dataset import Dataset, Window
from train.data.staged_shard import StagedShard
from train.data.texts.chat_messages import is_trained
from train.data.texts.forms import Example
from train.data.texts.label_counts import count_labels, label_warnings, labels_fault
from train.data.texts.pair_forms import PairForms
from train.data.texts.pieces import PIECE, Splitter, piece_numbers, sample_bytes
from train.data.texts.text_index import TextIndexer
from train.data.texts.text_samples import TextReader, read_example
from train.data.texts.text_survey import TextSurvey
from train.libraries import forbid_hub_kernels

OPENING_CHARACTERS = 200
PREVIEW_ROWS = 2
GLANCED_FILES, SMALL_FILE_BYTES = 32, 1 << 20
LONGEST_QUESTION = 100_000  # characters; it is stored in recipe.yaml, which every command reads
_NONE_HELD_OUT = "data.holdout leaves no row to score.\nRaise it, or set it to 0."
_ALL_HELD_OUT = (
    "data.holdout takes every row, since copies of a row, and pairs with one prompt, stay together.\n"
    "Set it to 0, or name other rows in data.validation."
)


class Texts(DataKind):
    """What all kinds of text share."""

    validation_batch = 512
    has_labels = False

    def indexer(self) -> TextIndexer:
        return TextIndexer(self.recipe.data, self.has_labels, splitter=self._splitter)

    @cached_property
    def _splitter(self) -> Splitter | None:
        spec = spec_of(self.recipe)
        if not spec.splits_rows(self.recipe):
            return None
        forbid_hub_kernels()
        return resolve_name(str(spec.splitter))(self.recipe, self.scratch, self.model or find_model(self.recipe))

    def buckets(self, shard: StagedShard, rows: np.ndarray) -> np.ndarray:
        return np.zeros(len(rows), int)  # any texts can share a batch

    def costs(self, shard: StagedShard, rows: np.ndarray) -> np.ndarray:
        return sample_bytes(shard)[rows]

    def inspect(self, shards: list[Shard], chosen: list[int], inspection: Inspection) -> Inspected:
        if inspection.glance and self._splitter:
            chosen = _with_small_files(shards, chosen)
        survey = TextSurvey(self.recipe, self.dataset(shards), self.scratch, chosen, self.has_labels)
        findings = survey.findings(inspection)
        if (text := findings.text) and text.cut:
            about = "About " if findings.estimated else ""
            fact = f"{about}{counted(text.cut, 'row is', 'rows are')} cut at {text.max_length:,} tokens"
            share = text.tokens_lost / (text.tokens + text.tokens_lost)
            findings.warnings.append(spec_of(self.recipe).told_of_cuts(fact, share))
        is_counted = not (findings.estimated or findings.refusal)
        if is_counted and self.recipe.data.holdout and text and text.held_out in (0, findings.usable):
            findings.refusal = _ALL_HELD_OUT if text.held_out else _NONE_HELD_OUT
            findings.warnings.append(f"Training would stop. {findings.refusal}")
        if inspection.speed:
            findings.samples_per_second = samples_per_second(Loader(self.dataset(shards), TextReader(survey.encoder)))
        return Inspected(findings, {"texts": survey.shown})

    def check_validation(self, shards: list[Shard]) -> None:
        data = self.recipe.data  # indexing refuses a file that lacks the columns
        self.dataset(shards, data.as_scored(), sources=data.validation, account=None).stage([0])

    def held_out_rows(self, window: Window) -> list[Pick]:
        """The window's rows of `data.holdout`. It tells the user what the run will be scored on."""
        data = self.recipe.data
        held_out = [
            Pick(shard, int(row))
            for shard in window.shards.values()
            for row in shard.held_out[piece_numbers(shard)[shard.held_out] <= 1]  # a split row comes once
        ]
        if data.holdout:
            if not held_out:
                raise SpotfitError(_NONE_HELD_OUT)
            if window.is_last and not window.number and not window.batches:
                raise SpotfitError(_ALL_HELD_OUT)
            so_far = "" if window.is_last else " so far"
            log.info("Holding out %s for validation%s.", counted(len(held_out), "row"), so_far)
        elif not data.validation:
            log.info("There is no data.validation or data.holdout, so only the training loss is reported.")
        return held_out


class LanguageTexts(Texts):
    """Chats, prompts with completions, and plain text."""

    def freeze(self, frozen: Frozen, dataset: Dataset, window: Window, first: list[Pick]) -> Frozen:
        """Fixes the questions of the previews, from held-out rows if there are any."""
        picks = self.held_out_rows(window) or _one_for_each_row(first)
        asked = (_question(read_example(pick.shard, pick.row)) for pick in picks)
        questions = list(islice((each for each in asked if len(str(each)) <= LONGEST_QUESTION), PREVIEW_ROWS))
        return frozen.model_copy(update={"preview_rows": questions, "template_date": date.today()})


class PreferenceTexts(LanguageTexts):
    """Prompts with a better and a worse reply."""

    def indexer(self) -> TextIndexer:
        return TextIndexer(self.recipe.data, self.has_labels, PairForms)


class LabelledTexts(Texts):
    """Texts with one label or several."""

    has_labels = True

    def freeze(self, frozen: Frozen, dataset: Dataset, window: Window, first: list[Pick]) -> Frozen:
        """Fixes the labels and their order, which the model's head is built for."""
        self.held_out_rows(window)
        # Unless the recipe lists the labels, every shard must be read for them.
        numbers = window.shards if self.recipe.data.labels else range(len(dataset.shards))
        counts, is_multi_label = count_labels(self.recipe.data, (dataset.stage([at])[at].notes for at in numbers))
        if fault := labels_fault(counts, is_multi_label):
            raise SpotfitError(fault)
        for warning in label_warnings(counts, self.recipe.data):
            log.warning("%s", warning)
        several = ", several to a text" if is_multi_label else ""
        log.info("%s%s: %s.", counted(len(counts), "label"), several, first_few(counts, 12))
        return frozen.model_copy(update={"labels": list(counts), "is_multi_label": is_multi_label})


def _with_small_files(shards: list[Shard], chosen: list[int]) -> list[int]:
    """More shards for a glance, spread over all of them. Where each is one document, one says little of the rest."""
    spread = range(0, len(shards), -(-len(shards) // GLANCED_FILES))
    return sorted({*chosen, *(number for number in spread if shards[number].file.size <= SMALL_FILE_BYTES)})


def _one_for_each_row(picks: list[Pick]) -> list[Pick]:
    """The picks, in which the pieces of one row count as one."""
    by_row = {}
    for pick in picks:
        number = pick.shard.row(pick.row).get(PIECE) or 1
        by_row[pick.shard, pick.row - number] = pick
    return list(by_row.values())


def _question(example: Example) -> Example:
    """The part of an example that a preview gives the model to answer."""
    example = example.get("chosen", example)
    if "messages" in example:
        messages = example["messages"]
        first = example.get("first", 0)
        reply = next(at for at, message in enumerate(messages) if at >= first and is_trained(message))
        return {"messages": messages[:reply], "tools": example.get("tools")} if reply else {"prompt": ""}
    if "prompt" in example:
        return {"prompt": example["prompt"]}
    text = example["text"]
    opening = text[: min(OPENING_CHARACTERS, len(text) // 2)]
    return {"prompt": opening.rsplit(" ", 1)[0]}  # without a word that is cut in two
