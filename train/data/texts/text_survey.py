"""`inspect` for text: it tokenises rows as training will, and counts what it finds."""

import json
import math
from array import array
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from spotfit.console import live_line
from spotfit.errors import BadSample, SpotfitError
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.findings import Findings, Texts
from spotfit.runfolder.job import Inspection
from spotfit.specs.task_spec import spec_of
from train.data.dataset import Dataset
from train.data.skips import Tally
from train.data.staged_shard import StagedShard
from train.data.texts.chat_messages import NO_TARGET
from train.data.texts.label_counts import count_labels, label_warnings, labels_fault
from train.data.texts.pieces import piece_numbers
from train.data.texts.text_samples import Tokens, read_tokens
from train.libraries import forbid_hub_kernels

MOST_TOKENISED = {"glance": 2000, "usual": 200_000}
ROWS_SHOWN = 50
KEYS_LISTED = 20


class TextSurvey:
    """One inspection of text. It indexes the chosen shards at once, and `findings` tokenises their rows.

    The task's `tokenizer` makes the encoder, from the recipe, the scratch folder and the labels.
    """

    def __init__(self, recipe: Recipe, dataset: Dataset, scratch: Path, chosen: list[int], is_classifier: bool) -> None:
        forbid_hub_kernels()
        self.dataset = dataset
        self.chosen = chosen
        self.is_classifier = is_classifier
        self.tally = Tally()
        self.skipped: list[dict[str, str]] = []
        self.rows = 0
        self.split: Counter[str] = Counter()
        notes = []
        for shard in self._shards():
            notes.append(shard.notes)
            self.rows += len(shard.usable) + len(shard.held_out)
            self.skipped += self.tally.add_shard(shard)
            numbers = piece_numbers(shard)
            self.split.update(split=int(np.sum(numbers == 1)), pieces=int(np.count_nonzero(numbers)))
        self.labels, self.is_multi_label = count_labels(recipe.data, notes)
        self.warnings = [warning for each in notes for warning in each.warnings] + label_warnings(
            self.labels, recipe.data
        )
        self.encoder: Any = resolve_name(str(spec_of(recipe).tokenizer))(recipe, scratch, list(self.labels))
        self.remarks = Remarks()
        """What the chat template does to the tokenised rows."""
        self.shown: list[tuple[str, str, list[tuple[str, bool]]]] = []
        """The first rows for the contact sheet: each one's shard, key and pieces."""
        self.counts: Counter[str] = Counter()
        self.lengths = array("q")
        """The tokens of each tokenised row, before it is cut."""

    def _shards(self) -> Iterator[StagedShard]:
        return (self.dataset.stage([number])[number] for number in self.chosen)

    def _pieces(self, tokens: Tokens) -> list[tuple[str, bool]]:
        """The tokens as stretches of text, each with whether it is trained on."""
        decode = self.encoder.tokenizer.decode
        if self.is_classifier:
            return [
                (f"{decode(tokens.ids)} ", False),
                (", ".join(list(self.labels)[at] for at in tokens.targets), True),
            ]
        runs = groupby(zip(tokens.ids.tolist(), tokens.targets.tolist(), strict=True), lambda pair: pair[1])
        return [(decode([token for token, _ in run]), is_target) for is_target, run in runs]

    def findings(self, inspection: Inspection) -> Findings:
        """The report on all shards. Where only some shards or rows are read, its counts are scaled up."""
        most = self.rows if inspection.everything else MOST_TOKENISED["glance" if inspection.glance else "usual"]
        every = max(1, math.ceil(self.rows / max(1, most)))  # one row in so many is tokenised
        reasons_from_indexing = set(self.tally.by_reason)  # these were counted over every row
        text = Texts(max_length=self.encoder.max_length, labels=self.labels)
        self._measure(every, text, inspection.export)

        shards = self.dataset.shards
        scale = sum(each.file.size for each in shards) / max(1, sum(shards[at].file.size for at in self.chosen))
        found = Findings(shards=len(shards), shards_read=len(self.chosen), skipped=self.skipped, text=text)
        found.estimated = every > 1 or len(self.chosen) < len(shards)
        found.warnings = self.warnings + self.remarks.sentences()
        for reason, count in self.tally.by_reason.items():
            found.skipped_by_reason[reason] = round(count * scale * (1 if reason in reasons_from_indexing else every))
        found.samples = round(self.tally.samples * scale)
        found.usable = max(0, found.samples - sum(found.skipped_by_reason.values()))
        for name in ("tokens", "target_tokens", "cut", "tokens_lost", "held_out"):
            setattr(text, name, round(self.counts[name] * scale * every))
        text.split, text.pieces = (round(self.split[name] * scale) for name in ("split", "pieces"))
        text.no_target = sum(count for reason, count in found.skipped_by_reason.items() if reason.startswith(NO_TARGET))
        if self.shown:
            _, _, text.example = self.shown[0]
        if self.lengths:
            figures = np.percentile(self.lengths, [50, 95, 100]).round().astype(int).tolist()
            text.lengths = dict(zip(("median", "p95", "longest"), figures, strict=True))
        self._add_refusal(found)
        return found

    def _measure(self, every: int, text: Texts, export_folder: str | None) -> None:
        """Tokenises one row in `every`, counts their tokens, and exports them if a folder is given."""
        repeats = {shard.name: self.dataset.sources[shard.source].repeats for shard in self.dataset.shards}
        with ExitStack() as stack:
            show = stack.enter_context(live_line())
            export = None
            if export_folder:
                Path(export_folder).mkdir(parents=True, exist_ok=True)
                export = stack.enter_context(Path(export_folder, "samples.jsonl").open("w"))
            for shard, key, tokens in self._tokenised(every):
                show(f"Inspecting row {len(self.lengths) * every + 1:,}")
                self.lengths.append(tokens.uncut)
                self.counts["tokens"] += len(tokens.ids)
                if not self.is_classifier:
                    self.counts["target_tokens"] += int(tokens.targets.sum())
                if tokens.uncut > len(tokens.ids):
                    self.counts["cut"] += 1
                    self.counts["tokens_lost"] += tokens.uncut - len(tokens.ids)
                    if len(text.first_cut) < KEYS_LISTED:
                        text.first_cut.append(f"{Path(shard).name}, {key}")
                if len(self.shown) < ROWS_SHOWN:
                    self.shown.append((shard, key, self._pieces(tokens)))
                if export:
                    line = {"shard": shard, "key": key} | self._exported(tokens) | {"repeats": repeats[shard]}
                    print(json.dumps(line), file=export)

    def _tokenised(self, every: int) -> Iterator[tuple[str, str, Tokens]]:
        """The shard, key and tokens of one row in `every`. Those that the encoder refuses are counted as skipped."""
        said: list[Remark] = []
        self.encoder.on_remark = said.append
        for shard in self._shards():
            held_out = set(shard.held_out.tolist())
            for row in np.union1d(shard.usable, shard.held_out)[::every].tolist():
                key = shard.rows["key"][row].as_py()
                said.clear()
                try:
                    yield shard.shard.name, key, read_tokens(shard, row, self.encoder)
                except BadSample as reason:
                    cause = f": {reason.__cause__}" if reason.__cause__ else ""
                    self.skipped.append(self.tally.add(shard.shard.name, key, f"{reason}{cause}"))
                else:
                    for remark in dict.fromkeys(said):
                        self.remarks.add(remark, f"{key} in {Path(shard.shard.name).name}", every)
                    if row in held_out:
                        self.counts["held_out"] += 1

    def _exported(self, tokens: Tokens) -> dict[str, Any]:
        own = {"text": self.encoder.tokenizer.decode(tokens.ids), "input_ids": tokens.ids.tolist()}
        if tokens.types is not None:
            own["token_type_ids"] = tokens.types.tolist()
        if self.is_classifier:
            return own | {"labels": [list(self.labels)[at] for at in tokens.targets]}
        return own | {"mask": tokens.targets.astype(int).tolist()}

    def _add_refusal(self, found: Findings) -> None:
        """Says in the findings why training would stop on this data, if it would."""
        try:
            self.tally.check(self.dataset.data, self.dataset.indexer, is_complete=not found.estimated)
        except SpotfitError as error:
            found.refusal = str(error)
        if self.is_classifier and not found.refusal and found.shards_read == found.shards:
            found.refusal = labels_fault(self.labels, self.is_multi_label)
        if found.refusal:
            found.warnings.append(f"Training would stop. {found.refusal}")
