"""The logs of a run. Only the first process keeps them."""

import json
import time
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import IO, Any

from accelerate import Accelerator

from spotfit.console import counted, log
from spotfit.masking import masked
from spotfit.runfolder.records import METRICS, SAMPLES_SEEN, SKIPPED
from spotfit.specs.task_spec import spec_of
from train.data.batch_loader import Batch, SampleId
from train.data.dataset import Dataset, Window
from train.engine.stepper import StepResult
from train.engine.trackers import log_previews
from train.gpu.telemetry import Bottleneck, GpuSampler
from train.session import REPORT, Progress, Report, Session

REPORT_EVERY_STEPS = 50
WARNINGS_IN_A_STEP = 3


class Monitor:
    """Writes the metrics, the samples seen and skipped, and the report that the launcher makes the status from."""

    def __init__(
        self, session: Session, accelerator: Accelerator, dataset: Dataset, progress: Progress, gpu_uuid: str | None
    ) -> None:
        self.session, self.accelerator, self.dataset, self.progress = session, accelerator, dataset, progress
        self.files: dict[str, IO[str]] = {}
        self.told = set(session.told)
        self.gpu = GpuSampler(gpu_uuid) if gpu_uuid else None
        self.bottleneck = Bottleneck(on_gpu=bool(gpu_uuid), spec=spec_of(session.recipe))
        accelerator.init_trackers(session.recipe.name)
        self.first_step = progress.step + 1
        self.report()

    def _append(self, name: str, lines: Iterable[dict[str, Any]]) -> None:
        for line in lines:
            if name not in self.files:
                self.files[name] = (self.session.logs / name).open("a", encoding="utf-8", errors="backslashreplace")
            self.files[name].write(json.dumps(line, ensure_ascii=False) + "\n")
        if name in self.files:
            self.files[name].flush()

    def _list_skips(self, skips: Iterable[dict[str, str]]) -> None:
        masked_once = lru_cache(masked)  # a filter may skip millions for one reason
        self._append(SKIPPED, (skip | {"reason": masked_once(skip["reason"])} for skip in skips))

    def enter_window(self, window: Window) -> None:
        self._tell_new_remarks(window)
        if window.epoch:
            return
        tally = self.progress.tally
        known = set(tally.by_reason)
        for shard in window.first_visits:
            for warning in shard.notes.warnings:
                log.warning("%s", warning)
            self._list_skips(tally.add_shard(shard))
        for line, reason in zip(tally.lines(), tally.by_reason, strict=True):
            if reason not in known:
                log.info("Skipping %s.", line)
        tally.check(self.dataset.data, self.dataset.indexer, is_complete=window.is_last)
        if window.is_last and (note := self.dataset.indexer.unused_rows_note(tally.matched_rows)):
            log.info("%s", note)
        self.report()

    def _tell_new_remarks(self, window: Window) -> None:
        """Warns of what this window is the first to show. A run of the first release is also told of changes."""
        for shard in window.first_visits:
            is_told = {"warning": window.epoch == 0, "change": shard.shard.as_first_read}
            remarks = shard.notes.remarks
            for remark in remarks:
                if is_told.get(remark.topic) and remark.fact not in self.told:
                    self.told.add(remark.fact)
                    log.warning("%s: %s", shard.shard.name, remarks.sentence(remark))

    def _count_faults(self, batch: Batch, faults: dict[int, str]) -> None:
        """Counts the samples that have failed to load for the first time, in whichever epoch."""
        tally = self.progress.tally
        failed = []
        for slot, fault in sorted(faults.items()):
            if (place := batch.place_of(slot)) not in tally.failed:
                tally.failed[place] = batch.epoch
                if batch.ids[slot] not in self._listed_before:
                    failed.append((batch.ids[slot], fault))
        if not failed:
            return
        for sample, fault in failed[:WARNINGS_IN_A_STEP]:
            log.warning("Skipping %s in %s: %s.", sample.key, sample.shard, fault)
        if unnamed := len(failed[WARNINGS_IN_A_STEP:]):
            log.warning("Skipping %s in this step. %s lists them.", counted(unnamed, "more sample"), SKIPPED)
        self._list_skips(tally.add(sample.shard, sample.key, fault) for sample, fault in failed)
        self.report()
        tally.check(self.dataset.data, self.dataset.indexer, is_complete=batch.after.epoch > 0)

    @cached_property
    def _listed_before(self) -> set[SampleId]:
        """The bad samples in `skipped.jsonl`. An earlier release's tally has counted them without their places."""
        path, bad = self.session.logs / SKIPPED, self.progress.tally.bad
        if not path.exists():
            return set()
        with path.open(encoding="utf-8") as lines:
            skips = map(json.loads, lines)
            return {SampleId(skip["shard"], skip["key"]) for skip in skips if skip["reason"].partition(": ")[0] in bad}

    def _count_cuts(self, result: StepResult) -> None:
        tally, cut, lost = self.progress.tally, int(result.signals.cut), int(result.signals.tokens_lost)
        tally.tokens += int(result.metrics.get("tokens", 0)) + lost
        tally.tokens_lost += lost
        if cut and not tally.cut:
            fact = f"Up to step {self.progress.step}, {counted(cut, 'row is', 'rows are')} cut"
            fact += " to data.max_length or the model's limit"
            log.warning("%s", spec_of(self.session.recipe).told_of_cuts(fact, tally.cut_share))
        tally.cut += cut

    def record(self, batch: Batch, result: StepResult, figures: dict[str, Any]) -> None:
        """Logs the step that has just been taken. `figures` are its timings and scores."""
        step = self.progress.step
        self._count_faults(batch, result.faults)
        if batch.epoch == 0:
            self._count_cuts(result)
        if self.session.recipe.train.log_samples:
            seen = (batch.ids[slot] for slot in range(len(batch.ids)) if slot not in result.faults)
            self._append(SAMPLES_SEEN, ({"step": step, "epoch": batch.epoch, **sample._asdict()} for sample in seen))
        samples = len(batch.ids) - len(result.faults)
        metrics = {
            "step": step,
            "epoch": batch.epoch,
            "loss": result.loss,
            "lr": result.lr,
            "grad_norm": result.grad_norm,
            "samples": samples,
            "time": round(time.time(), 3),
            "samples_per_second": round(samples / max(figures["step_seconds"], 1e-6), 3),
            **{name: int(value) if value.is_integer() else value for name, value in result.metrics.items()},
            **figures,
            **(self.gpu.since_last_step() if self.gpu else {}),
        }
        self._append(METRICS, [metrics])
        self.accelerator.log({name: each for name, each in metrics.items() if isinstance(each, int | float)}, step)
        if step > self.first_step:  # the first one waits for everything to start
            self.bottleneck.add(metrics)
        ends_first_epoch = batch.epoch == 0 and batch.after.epoch == 1
        if step % REPORT_EVERY_STEPS == 0 or ends_first_epoch:
            self.report()

    def show(self, previews: dict[str, bytes]) -> None:
        log_previews(self.accelerator, previews, self.progress.step)

    def report(self) -> None:
        train = self.session.recipe.train
        per_epoch = self.progress.steps_per_epoch or self.session.frozen.steps_per_epoch
        Report(
            processes=self.session.processes,
            total_steps=train.steps or train.epochs * per_epoch,
            skipped=self.progress.tally.by_reason,
            cut=self.progress.tally.cut,
            cut_share=self.progress.tally.cut_share,
            verdict=self.bottleneck.verdict(),
        ).write(self.session.work / REPORT)

    def close(self) -> None:
        if self.gpu:
            self.gpu.stopped.set()
        for tracker in self.accelerator.trackers:  # `end_training` would also wait for processes that may be gone
            tracker.finish()
        for file in self.files.values():
            file.close()
        self.report()
