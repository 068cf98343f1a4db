"""A run that has lost some of its files is never started over, and a damaged model is never called finished."""

import json
import os
import shutil
from pathlib import Path

import pytest

from spotfit.commands.found_run import FoundRun
from spotfit.errors import SpotfitError
from spotfit.inputs.shards import Listing, Shard
from spotfit.runfolder.export import export_snapshot
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.records import FIRST_READING
from spotfit.storage.files import local_file
from spotfit.storage.store import Folder
from spotfit.targets.rental_checks import has_finished
from tests.support import damage, runs, texts
from tests.support.damage import files_in

RUN = Path("runs/run")
SETTINGS = (*texts.LANGUAGE, "preview.steps=0", "checkpoint.every_steps=2", "checkpoint.snapshot_every=2")
WEIGHTS = "model.safetensors"


@pytest.fixture(autouse=True)
def rows():
    texts.jsonl(texts.chats())


def train(steps, *settings):
    return runs.train(*SETTINGS, f"train.steps={steps}", *settings)


def evicted(step, *settings):
    """Trains towards step 9, and stops at the given step."""
    runs.train_until_evicted(step, *SETTINGS, "train.steps=9", *settings)


def found(location=RUN):
    return FoundRun("run", location if isinstance(location, str) else os.path.abspath(location))


def remove(*patterns):
    for pattern in patterns:
        for path in list(RUN.glob(pattern)):
            damage.remove(path)


def is_finished_for_renting(location, steps, *settings):
    recipe = runs.recipe(*SETTINGS, f"train.steps={steps}", *settings)
    folder = found(location).folder()
    return has_finished(folder, folder.continued_by(recipe)[0], recipe)


def test_a_run_with_any_sign_of_progress_is_never_started_over():
    evicted(5)
    shutil.copytree(RUN, "whole")
    records = ("status.json", "last-save.json")
    for lost, said in [
        (["checkpoints/*/manifest.json"], "step-00000004-attempt-0001 is damaged: its manifest.json"),
        (["checkpoints"], "step-00000004-attempt-0001 is missing"),
        (["checkpoints/*/manifest.json", *records], "manifest.json is missing from checkpoints/step-00000004"),
        (["checkpoints", *records], "see snapshots/"),
        (["checkpoints", "snapshots", *records], "see metrics.jsonl"),
        (["checkpoints", "snapshots", "*.jsonl", "last-save.json"], r"see status.json \(step 5\)"),
        (["recipe.yaml"], "recipe.yaml is missing"),
    ]:
        shutil.copytree("whole", RUN, dirs_exist_ok=True)
        remove(*lost)
        before = files_in(RUN)
        with pytest.raises(SpotfitError, match=said):
            train(9)
        with pytest.raises(SpotfitError, match=said):
            is_finished_for_renting(RUN, 9)
        with pytest.raises(SpotfitError, match=r"other settings|recipe.yaml is missing"):
            train(9, "train.seed=1")
        assert files_in(RUN) == before
    shutil.copytree("whole", RUN, dirs_exist_ok=True)
    assert runs.status(train(9))["resumed_from"] == 4


def test_a_finished_run_without_checkpoints_keeps_its_model(caplog):
    train(3)
    remove("checkpoints")
    before = files_in(RUN)
    train(3)
    assert "already finished" in caplog.text
    with pytest.raises(SpotfitError, match=r"(?s)no checkpoint that is whole.*model/.*another `name`"):
        train(5)
    assert files_in(RUN) == before


def test_an_eviction_during_the_first_save_still_resumes_by_itself(monkeypatch, caplog):
    write = Folder.write

    def cut_off(self, name, content):
        if name.startswith("checkpoints/"):
            raise OSError("cut off")
        write(self, name, content)

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "write", cut_off)
        evicted(3)
    assert list(RUN.glob("checkpoints/*/weights.safetensors")) and list(RUN.glob("snapshots/*/manifest.json"))
    assert not is_finished_for_renting(RUN, 9)
    runs.assert_same_run(train(9), train(9, "name=unbroken"))
    assert "stopped at step 3, before its first checkpoint" in caplog.text


def test_a_checkpoint_that_was_passed_over_stays_until_the_run_has_caught_up(caplog):
    evicted(7, "checkpoint.keep=3")
    remove("checkpoints/step-00000004*/manifest.json", "checkpoints/step-00000006*/manifest.json")
    evicted(5, "checkpoint.keep=3")
    assert "step-00000006-attempt-0001 is damaged" in caplog.text
    assert list(RUN.glob("checkpoints/step-00000006-attempt-0001/weights.safetensors"))
    assert not list(train(9).glob("checkpoints/*-attempt-0001"))


def test_attempts_are_numbered_above_the_stored_checkpoints():
    evicted(3)
    evicted(5)
    remove("attempts", "status.json")
    evicted(7)
    assert os.listdir(RUN / "attempts") == ["000003"]
    assert runs.status(train(9))["resumed_from"] == 6


@pytest.mark.parametrize("harm", [damage.truncate, damage.flip_a_bit, damage.remove], ids=lambda each: each.__name__)
def test_a_damaged_model_is_not_finished_and_is_rebuilt(harm, caplog):
    whole = files_in(train(4) / "model")
    harm(RUN / "model" / WEIGHTS)
    status = found().status()
    assert (status["state"], status["step"]) == ("interrupted", 4) and WEIGHTS in status["reason"]
    assert not is_finished_for_renting(RUN, 4)
    with pytest.raises(SpotfitError, match=rf"(?s){WEIGHTS}.*Run `train` again"):
        found().pull("pulled", everything=False)
    with pytest.raises(SpotfitError, match=f"model: .*{WEIGHTS}"):
        train(1, "name=next", f"model={RUN}")
    assert (export_snapshot(found().folder(), "latest", None) / WEIGHTS).read_bytes() == whole[WEIGHTS]
    train(4)
    assert "already finished" not in caplog.text
    assert files_in(RUN / "model") == whole == files_in(found().pull("pulled", everything=False) / "model")
    assert is_finished_for_renting(RUN, 4)


def test_a_last_snapshot_that_shares_the_models_bytes_is_rebuilt_with_it():
    """The first release stored the two as hard links."""
    whole, snapshot = files_in(train(4) / "model"), RUN / "snapshots/step-00000004" / WEIGHTS
    snapshot.unlink()
    os.link(RUN / "model" / WEIGHTS, snapshot)
    damage.flip_a_bit(snapshot)
    train(4)
    assert snapshot.read_bytes() == (RUN / "model" / WEIGHTS).read_bytes() == whole[WEIGHTS]
    assert not snapshot.samefile(RUN / "model" / WEIGHTS)


@pytest.mark.servers
def test_a_damaged_model_in_a_bucket_is_rebuilt(bucket):
    settings = f"output={bucket}/runs"
    location = train(2, settings)
    store, name = RunFolder(location).store, f"model/{WEIGHTS}"
    whole = store.read(name)
    store.write(name, whole[:-1])
    assert found(location).status()["state"] == "interrupted"
    train(2, settings)
    assert store.read(name) == whole

    store.write(name, whole[:-1] + bytes([whole[-1] ^ 1]))  # only a download shows this
    with pytest.raises(SpotfitError, match="Run `train` again"):
        found(location).pull("pulled", everything=False)
    assert not is_finished_for_renting(location, 2, settings)
    train(2, settings)
    assert is_finished_for_renting(location, 2, settings)
    assert (found(location).pull("pulled", everything=False) / name).read_bytes() == whole


def test_a_half_written_status_is_worked_out_from_the_other_files():
    evicted(5)
    damage.truncate(RUN / "status.json")
    assert found().status().items() >= {"state": "interrupted", "step": 5}.items()
    logs = (train(9) / "metrics.jsonl").read_bytes()
    damage.truncate(RUN / "status.json")
    damage.truncate(RUN / "metrics.jsonl")
    assert found().status().items() >= {"state": "finished", "step": 9}.items()
    assert is_finished_for_renting(RUN, 9)
    assert runs.status(train(9)).items() >= {"state": "finished", "step": 9}.items()
    assert (RUN / "metrics.jsonl").read_bytes() == logs


def test_a_changed_window_in_the_stored_recipe_is_damage():
    evicted(3)
    (RUN / "recipe.yaml").write_text((RUN / "recipe.yaml").read_text().replace("window: 64", "window: 65"))
    with pytest.raises(SpotfitError, match=r"recipe\.yaml is damaged"):
        train(9)
    assert export_snapshot(found().folder(), "latest", None).name == "run-step-2"


def test_a_damaged_memory_plan_is_found_again(caplog):
    from spotfit.specs.fit_policy import Fit, MemoryPlan
    from train.gpu.preflight import find_hardware
    from train.launch.refits import Refits

    evicted(3)
    recipe = runs.recipe(*SETTINGS)
    refits = Refits(found().folder(), recipe, find_hardware(recipe, None, None))
    refits.add(1, plan := MemoryPlan(Fit(2, 0.5), "none"))
    refits.add(2, MemoryPlan(Fit(1, 1.0), "none"))
    damage.truncate(next(RUN.glob("refits/*/000002.json")))
    assert refits.latest() == (plan, 1)
    assert "000002.json is damaged" in caplog.text


ODD_LINES = [
    b"[1, 2]",
    b"null",
    b'"text"',
    b"\xff\x00",
    b"{}",
    b'{"step": "x"}',
    b'{"step": 2, "loss": "high", "time": "noon", "step_seconds": [], "data_wait": 1}',
    b'{"step": 2, "loss": 1e308, "eval_loss": 5e-324, "accuracy": NaN, "samples_per_second": 1' + b"0" * 400 + b"}",
    b"[" * 100_000,
]


@pytest.mark.slow
def test_odd_lines_in_the_metrics_stop_no_command():
    with (train(12) / "metrics.jsonl").open("ab") as log:
        log.write(b"\n".join(ODD_LINES) + b"\n")
    (RUN / "quote.json").write_text(json.dumps([]))
    done = runs.invoke("status", "logs", "report", "plan", sets=SETTINGS)
    assert "finished on this machine, at step 12" in done.stdout
    assert "7 lines of metrics.jsonl cannot be read" in done.stderr and "quote.json cannot be read" in done.stderr
    assert "7 lines of metrics.jsonl cannot be read" in (RUN / "report.html").read_text()


def test_an_export_never_passes_over_a_damaged_snapshot_in_silence():
    evicted(5)
    damage.truncate(RUN / "snapshots/step-00000004/manifest.json")
    for step in ("latest", "best", "4"):
        with pytest.raises(SpotfitError, match=r"(?s)step-00000004 is damaged.*--step.* 2"):
            export_snapshot(found().folder(), step, None)
    assert export_snapshot(found().folder(), "2", None).name == "run-step-2"


def test_a_pull_never_replaces_a_whole_file_with_a_damaged_one():
    train(4)
    whole = files_in(found().pull("pulled", everything=True))
    for name in (f"model/{WEIGHTS}", "status.json", "recipe.yaml", "metrics.jsonl", "attempts/000001"):
        damage.truncate(RUN / name)
    remove("snapshots/step-00000002/manifest.json", "checkpoints/step-00000002*/state.json")
    with pytest.raises(SpotfitError, match="another run"):  # with no claim, nothing shows it to be the same
        found().pull("pulled", everything=True)
    (RUN / "attempts/000001").write_bytes(whole["attempts/000001"])
    with pytest.raises(SpotfitError, match="step-00000002 is damaged"):
        found().pull("pulled", everything=True)
    assert files_in("pulled") == whole


def test_a_pull_keeps_the_earlier_model_if_the_later_is_damaged():
    earlier = files_in(found(train(2)).pull("pulled", everything=False) / "model")
    later = files_in(train(4) / "model")
    damage.flip_a_bit(RUN / "model" / WEIGHTS)
    with pytest.raises(SpotfitError, match=WEIGHTS):
        found().pull("pulled", everything=False)
    assert files_in("pulled/model") == earlier
    assert files_in(found(train(4)).pull("pulled", everything=False) / "model") == later


def test_a_pull_brings_all_that_is_whole_before_it_fails():
    train(4)
    damage.flip_a_bit(next(RUN.glob("checkpoints/step-00000002*/weights.safetensors")))
    with pytest.raises(SpotfitError, match="step-00000002-attempt-0001 is damaged"):
        found().pull("pulled", everything=True)
    assert files_in("pulled/model") == files_in(RUN / "model")
    assert not list(Path("pulled").glob("checkpoints/step-00000002*/weights.safetensors"))


def test_a_pull_never_takes_back_a_copy_that_has_trained_on():
    found(train(2)).pull("here/run", everything=True)
    ahead = files_in(train(4, "output=here"))
    with pytest.raises(SpotfitError, match="has been started since"):
        found().pull("here/run", everything=True)
    assert files_in("here/run") == ahead


def test_a_run_that_began_with_every_split_of_an_oddly_named_folder_resumes_with_them(monkeypatch):
    os.mkdir("Cats [v2]")
    texts.jsonl(texts.chats(9), "Cats [v2]/train.jsonl")
    texts.jsonl(texts.chats(5), "Cats [v2]/test.jsonl")
    source = "data.source='Cats [v2]'"
    with monkeypatch.context() as first_release:
        every_split = Listing(
            [Shard(local_file(str(path.absolute())), 0) for path in sorted(Path("Cats [v2]").iterdir())]
        )
        first_release.setattr("spotfit.specs.data_specs.list_texts", lambda *_, **__: every_split)
        first_release.setattr("train.launch.frozen_data.READING", FIRST_READING)
        evicted(3, source)
        unbroken = train(9, source, "name=unbroken")
    runs.assert_same_run(train(9, source), unbroken)
