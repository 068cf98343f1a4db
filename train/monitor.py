"""The logs of a run. Only the first process keeps them."""

import json
import time
from collections.abc import Iterable
from typing import IO, Any

from spotfit.console import counted, log
from spotfit.runfolder.records import METRICS, SAMPLES_SEEN, SKIPPED
from train.data.dataset import Dataset, Window
from train.data.loader import Batch
from train.gpu.telemetry import Bottleneck, GpuSampler
from train.session import REPORT, Progress, Report, Session
from train.stepper import StepResult
from train.trackers import open_trackers

REPORT_EVERY_STEPS = 50
WARNINGS_IN_A_STEP = 3


class Monitor:
    def __init__(self, session: Session, dataset: Dataset, progress: Progress, gpu_uuid: str | None) -> None:
        self.session, self.dataset, self.progress = session, dataset, progress
        self.files: dict[str, IO[str]] = {}
        self.gpu = GpuSampler(gpu_uuid) if gpu_uuid else None
        self.bottleneck = Bottleneck(on_gpu=bool(gpu_uuid))
        self.trackers = open_trackers(session)
        self.first_step = progress.step + 1
        self.report()

    def _append(self, name: str, lines: Iterable[dict[str, Any]]) -> None:
        for line in lines:
            if name not in self.files:
                self.files[name] = (self.session.logs / name).open("a", encoding="utf-8")
            self.files[name].write(json.dumps(line, ensure_ascii=False) + "\n")
        if name in self.files:
            self.files[name].flush()

    def enter_window(self, window: Window) -> None:
        if window.epoch:
            return
        tally = self.progress.tally
        known = set(tally.by_reason)
        for shard in window.first_visits:
            for warning in shard.notes.warnings:
                log.warning("%s", warning)
            self._append(SKIPPED, tally.add_shard(shard))
        for line, reason in zip(tally.lines(), tally.by_reason, strict=True):
            if reason not in known:
                log.info("Skipping %s.", line)
        tally.check(self.dataset.data, self.dataset.stager.table, is_complete=window.is_last)
        if window.is_last and (table := self.dataset.stager.table) and table.rows > tally.matched_rows:
            unmatched = counted(table.rows - tally.matched_rows, "row")
            log.info("%s has %s that no sample matches. `spotfit inspect` lists them.", table.file.name, unmatched)
        self.report()

    def record(self, batch: Batch, result: StepResult, figures: dict[str, Any]) -> None:
        step, tally = self.progress.step, self.progress.tally
        outcomes = list(zip(batch.ids, result.faults, strict=True))
        if not batch.epoch and (failed := [(sample, fault) for sample, fault in outcomes if fault]):
            for sample, fault in failed[:WARNINGS_IN_A_STEP]:
                log.warning("Skipping %s in %s: %s.", sample.key, sample.shard, fault)
            self._append(SKIPPED, [tally.add(*sample, fault) for sample, fault in failed])
            tally.check(self.dataset.data, self.dataset.stager.table, is_complete=batch.after.epoch > 0)
        if not batch.epoch and (cut := int(result.signals["cut"])):
            if not tally.cut:
                log.warning("Some rows are longer than data.max_length or the model allows, and are cut.")
            tally.cut += cut
        if self.session.recipe.train.log_samples:
            seen = (sample for sample, fault in outcomes if not fault)
            self._append(SAMPLES_SEEN, ({"step": step, "epoch": batch.epoch, **sample._asdict()} for sample in seen))
        samples = result.faults.count(None)
        metrics = {
            "step": step,
            "epoch": batch.epoch,
            "loss": result.loss,
            "lr": result.lr,
            "grad_norm": result.grad_norm,
            "samples": samples,
            "time": round(time.time(), 3),
            "samples_per_second": round(samples / max(figures["step_seconds"], 1e-6), 3),
            **({"tokens": int(result.signals["tokens"])} if self.dataset.is_text else {}),
            **figures,
            **(self.gpu.since_last_step() if self.gpu else {}),
        }
        self._append(METRICS, [metrics])
        for tracker in self.trackers:
            tracker.log(step, metrics)
        if step > self.first_step:  # the first one waits for everything to start
            self.bottleneck.add(metrics)
        if step % REPORT_EVERY_STEPS == 0 or batch.after.epoch == 1 > batch.epoch:
            self.report()

    def show(self, previews: dict[str, bytes]) -> None:
        for tracker in self.trackers:
            tracker.show(self.progress.step, previews)

    def report(self) -> None:
        train = self.session.recipe.train
        per_epoch = self.progress.steps_per_epoch or self.session.frozen.steps_per_epoch
        Report(
            processes=self.session.processes,
            total_steps=train.steps or train.epochs * per_epoch,
            skipped=self.progress.tally.by_reason,
            cut=self.progress.tally.cut,
            verdict=self.bottleneck.verdict(),
        ).write(self.session.work / REPORT)

    def close(self) -> None:
        if self.gpu:
            self.gpu.stopped.set()
        for tracker in self.trackers:
            tracker.close()
        for file in self.files.values():
            file.close()
        self.report()
