import errno
import json
import os
import shutil
import threading
from pathlib import Path

import pytest

from spotfit.errors import SpotfitError, TransientError
from spotfit.runfolder.export import export_snapshot
from spotfit.runfolder.folder import LOCK, RunFolder, Superseded
from spotfit.storage.locks import locked
from spotfit.storage.store import Folder
from tests.support import data, runs
from tests.support.damage import flip_a_bit
from tests.support.runs import assert_same_run, lines, train, weights
from train.engine.checkpoint_interval import checkpoint_interval
from train.engine.checkpoint_writer import CheckpointWriter
from train.engine.saver import Saver

BUSY = ("data.window=1", "data.caption_dropout=0.2", "train.schedule=cosine", "train.steps=9")


@pytest.fixture(autouse=True)
def shards():
    data.shards("shards", [7, 4, 2], ((32, 32), (32, 32), (64, 24)))


@pytest.fixture
def after_step(monkeypatch):
    """Maps a step to what happens once it is logged and its save is through."""
    events, real = {}, Saver.save_if_due

    def hooked(self, **arguments):
        real(self, **arguments)
        if not events.pop(("no wait", self.progress.step), None):
            self.writer.finish()
        events.pop(self.progress.step, lambda: None)()

    monkeypatch.setattr(Saver, "save_if_due", hooked)
    return events


def crash():
    raise TransientError("crashed")


def crashed(after_step, step, *settings):
    after_step[step] = crash
    with pytest.raises(TransientError, match="crashed"):
        train(*settings)


def saved_steps(run="runs/run"):
    return [int(name[17:25]) for name in RunFolder(str(run)).committed("checkpoints")]


@pytest.mark.parametrize(
    "settings",
    [
        (),
        ("train.method=lora", "train.lora.dropout=0.2"),
        ("train.optimizer=adamw8bit", "data.crop=random", "data.tags.shuffle=true"),
        ("train.optimizer=adafactor", "data.cache=disk"),
        ("train.precision=fp16", "train.method=lora"),
    ],
    ids=" ".join,
)
def test_resumes_in_any_epoch_give_the_unbroken_runs_weights_and_logs(settings, after_step):
    settings = (*BUSY, *settings, "checkpoint.every_steps=2")
    unbroken = train(*settings, "name=unbroken")
    for step in (3, 5, 7):
        crashed(after_step, step, *settings)
    assert_same_run(run := train(*settings), unbroken)
    assert runs.status(run)["resumed_from"] == 6
    assert saved_steps() == [8, 9]


def test_a_checkpoint_is_safetensors_and_json_with_a_version_and_checksums():
    (folder,) = train("train.steps=1").glob("checkpoints/*")
    manifest = json.loads((folder / "manifest.json").read_text())
    assert manifest["format"] == 1
    assert {*manifest["files"], "manifest.json"} == set(os.listdir(folder))
    assert {path.suffix for path in folder.iterdir()} == {".safetensors", ".json", ".jsonl"}


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("weights.safetensors", flip_a_bit),
        ("optimizer.safetensors", lambda path: os.truncate(path, 100)),
        ("state.json", Path.unlink),
        ("manifest.json", flip_a_bit),
    ],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(file, damage, after_step, caplog):
    settings = (*BUSY, "checkpoint.every_steps=2")
    crashed(after_step, 5, *settings)
    damage(max(Path("runs/run/checkpoints").iterdir()) / file)
    assert_same_run(run := train(*settings), train(*settings, "name=unbroken"))
    assert runs.status(run)["resumed_from"] == 2
    assert "step-00000004-attempt-0001 is damaged" in caplog.text


def test_with_no_whole_checkpoint_nothing_is_overwritten(after_step):
    crashed(after_step, 3, *BUSY, "checkpoint.every_steps=2")
    flip_a_bit(next(Path("runs/run/checkpoints").iterdir()) / "weights.safetensors")
    with pytest.raises(SpotfitError, match="no checkpoint that is whole"):
        train(*BUSY)
    assert len(lines("runs/run/metrics.jsonl")) == 3


def test_a_full_disk_loses_nothing_that_was_committed(after_step, monkeypatch):
    settings, upload = (*BUSY, "checkpoint.every_steps=1", "checkpoint.keep=1"), Folder.upload

    def no_room(self, file, name, **options):
        if name.endswith("weights.safetensors"):
            raise OSError(errno.ENOSPC, "No space left on device", name)
        upload(self, file, name, **options)

    with monkeypatch.context() as patch:
        after_step[2] = lambda: patch.setattr(Folder, "upload", no_room)
        with pytest.raises(TransientError, match=r"(?s)safe up to step 2.*No space left"):
            train(*settings)
    assert saved_steps() == [2]
    assert_same_run(train(*settings), train(*settings, "name=unbroken"))
    assert len(os.listdir("runs/run/checkpoints")) == 1  # the half-written ones have gone too


def test_training_goes_on_while_a_save_is_written_and_the_save_holds_its_own_step(after_step, monkeypatch):
    settings, write, gate = (*BUSY, "checkpoint.every_steps=2"), CheckpointWriter._write_checkpoint, threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr(CheckpointWriter, "_write_checkpoint", lambda *arguments: gate.wait(60) and write(*arguments))
        after_step.update({("no wait", step): True for step in range(2, 6)} | {5: gate.set})
        patch.setattr(CheckpointWriter, "is_due", lambda self, step: step == 2)
        crashed(after_step, 6, *settings)
    assert saved_steps() == [2]
    assert_same_run(train(*settings), train(*settings, "name=unbroken"))


def test_an_eviction_notice_saves_the_step_and_leaves_the_run_interrupted(after_step, monkeypatch):
    monkeypatch.setenv("SPOTFIT_STOP_FILE", os.path.abspath("notice"))

    def evict():
        Folder(".").write("notice", b"a spot eviction")  # whole or not at all, as the launcher is watching
        runs.wait_for(lambda: list(Path("scratch").glob("*/runs/*/stop")))

    after_step[3] = evict
    with pytest.raises(TransientError, match="Interrupted at step 4 by a spot eviction"):
        train(*BUSY)
    assert runs.status("runs/run").items() >= {"state": "interrupted", "step": 4, "reason": "a spot eviction"}.items()
    assert saved_steps()[-1] == 4
    Path("notice").unlink()
    assert_same_run(train(*BUSY), train(*BUSY, "name=unbroken"))


def test_a_finished_run_is_left_alone_or_trained_for_longer(caplog):
    run = train("train.epochs=1")
    before = {path: path.stat().st_mtime_ns for path in run.rglob("*")}
    train("train.epochs=1", "compute.max_hours=3")
    assert "already finished" in caplog.text
    assert before == {path: path.stat().st_mtime_ns for path in run.rglob("*")}
    assert_same_run(train("train.epochs=2", "data.workers=3"), train("train.epochs=2", "name=unbroken"))
    with pytest.raises(SpotfitError, match="already past that"):
        train("train.epochs=1")


def test_a_changed_recipe_is_refused_naming_each_change():
    train("train.steps=1")
    with pytest.raises(SpotfitError, match=r"(?s)data.trigger was None and is now x.*train.seed was 0 and is now 1"):
        train("train.steps=2", "train.seed=1", "data.trigger=x")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda: flip_a_bit(Path("shards/001.tar")), r"changed: \S+001.tar"),
        (lambda: os.remove("shards/002.tar"), r"gone: \S+002.tar"),
        (lambda: shutil.copy("shards/000.tar", "shards/new.tar"), r"new: \S+new.tar"),
    ],
)
def test_changed_data_is_refused_naming_the_shard(change, said):
    train("train.steps=1")
    change()
    with pytest.raises(SpotfitError, match=said):
        train("train.steps=2")


def test_data_that_was_only_copied_is_the_same_data():
    train("train.steps=1")
    os.utime("shards/000.tar", (0, 0))
    assert runs.status(train("train.steps=2"))["resumed_from"] == 1


def test_a_folder_that_is_no_run_is_never_written_to():
    data.files("runs/run", {"notes.txt": "mine"})
    with pytest.raises(SpotfitError, match="not a run's"):
        train()
    assert os.listdir("runs/run") == ["notes.txt"]


def test_a_second_writer_is_refused_while_the_first_lives(monkeypatch):
    monkeypatch.setattr("train.launch.run_state.LOCK_PATIENCE_SECONDS", 0)
    run = train("train.steps=1")
    with locked(run / LOCK), pytest.raises(SpotfitError, match="already running"):
        train("train.steps=2")
    assert runs.status(train("train.steps=2"))["step"] == 2


def test_the_default_interval_follows_the_cost_of_a_save():
    assert [round(checkpoint_interval(stall, 1)) for stall in (0.001, 1, 4, 500)] == [30, 120, 240, 900]
    assert checkpoint_interval(1, upload_seconds=400) == 800


def test_export_fetches_any_snapshot_of_an_unfinished_run(after_step):
    from diffusers import StableDiffusion3Pipeline

    settings = ("checkpoint.snapshot_every=2", "preview.steps=1", "data.validation=shards")
    crashed(after_step, 5, "train.steps=9", *settings)
    run = RunFolder(os.path.abspath("runs/run"))
    folder = export_snapshot(run, "2", None)
    assert (weights(folder) == weights(train("name=two", "train.steps=2") / "model")).all()
    assert StableDiffusion3Pipeline.from_pretrained(folder).text_encoder_3
    previews = [f"step-0000000{step}-{n}.png" for step in (0, 2, 4) for n in (0, 1)]
    assert sorted(os.listdir("runs/run/samples")) == previews
    assert export_snapshot(run, "latest", None).name == "run-step-4"
    with pytest.raises(SpotfitError, match="one of 2, 4"):
        export_snapshot(run, "3", None)
    with pytest.raises(SpotfitError, match="already holds other files"):
        export_snapshot(run, "4", str(folder))

    scored = [line for line in lines(train("train.steps=9", *settings) / "metrics.jsonl") if "eval_loss" in line]
    best = min(scored, key=lambda line: line["eval_loss"])["step"]
    assert runs.invoke("export", "--run", "run", "--step", "best").stdout.strip() == f"exports/run-step-{best}"
    assert export_snapshot(run, "2", None) == folder


@pytest.mark.servers
def test_a_run_in_an_object_store_resumes_on_an_empty_machine(bucket, after_step):
    settings = (*BUSY, "checkpoint.every_steps=2", f"output={bucket}/runs")
    crashed(after_step, 5, *settings)
    shutil.rmtree("scratch")
    run = RunFolder(train(*settings))
    assert (run.read_status().resumed_from, saved_steps(run.location)) == (4, [8, 9])
    export_snapshot(run, "latest", "fetched/model")
    for name in ("metrics.jsonl", "samples-seen.jsonl"):
        run.store.download(name, Path("fetched", name))
    assert_same_run(Path("fetched"), train(*BUSY))


@pytest.mark.servers
def test_a_start_that_was_taken_over_writes_nothing_more(s3_bucket, after_step):
    settings = (*BUSY, "checkpoint.every_steps=2", f"output={s3_bucket}")
    run = RunFolder(f"{s3_bucket}/run")
    after_step[3] = run.claim_attempt
    with pytest.raises(Superseded):
        train(*settings)
    assert saved_steps(run.location) == [2]
    train(*settings)
    assert (run.read_status().attempt, run.read_status().state) == (3, "finished")


@pytest.mark.servers
def test_a_store_outage_loses_nothing_that_was_committed(s3_bucket, minio, after_step, monkeypatch):
    settings = (*BUSY, "checkpoint.every_steps=1", f"output={s3_bucket}")
    monkeypatch.setenv("SPOTFIT_PATIENCE", "0")
    after_step[2] = minio.stop
    try:
        with pytest.raises(TransientError, match="safe up to step 2"):
            train(*settings)
    finally:
        minio.start()
    monkeypatch.setenv("SPOTFIT_PATIENCE", "30")
    folder = export_snapshot(RunFolder(train(*settings)), "latest", None)
    assert (weights(folder) == weights(train(*BUSY) / "model")).all()
