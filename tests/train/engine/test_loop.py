import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch

from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Train
from tests.support import data, runs
from tests.support.runs import history, lines, train, weights
from tests.support.texts import CLASSIFIER, LANGUAGE, chats, jsonl, labelled
from train.diffusion import picture_previews
from train.diffusion.diffusion_task import DiffusionTask
from train.engine.loop import Trainer
from train.engine.optimizers import learning_rate

SIZES = ((32, 32), (32, 32), (64, 24))


@pytest.fixture(autouse=True)
def ids():
    return data.shards("shards", [7, 0, 4], SIZES)


def column(run, name):
    return [line[name] for line in lines(run / "metrics.jsonl")]


def test_an_epoch_trains_each_sample_once_and_a_short_run_is_warned_about(ids, caplog):
    run = train("train.epochs=2", "data.window=1")
    seen = lines(run / "samples-seen.jsonl")
    for epoch in (0, 1):
        assert sorted((line["shard"], line["key"]) for line in seen if line["epoch"] == epoch) == sorted(ids)
    assert column(run, "step") == [1, 2, 3, 4, 5, 6]
    assert runs.status(run).items() >= {"state": "finished", "step": 6, "processes": 1, "resumed_from": None}.items()
    assert "too few steps" in caplog.text


@pytest.mark.parametrize(
    ("settings", "rows"),
    [(("preview.steps=1",), list), (LANGUAGE, chats), (CLASSIFIER, labelled)],
    ids=["pictures", "language", "classifier"],
)
def test_training_takes_nothing_from_the_environment_that_its_transfers_read(settings, rows, monkeypatch):
    removed, run_loop = [], Trainer.train

    def watched(trainer):
        with monkeypatch.context() as patch:
            patch.setattr(os, "unsetenv", removed.append)
            return run_loop(trainer)

    monkeypatch.setattr(Trainer, "train", watched)
    jsonl(rows())
    assert column(train(*settings, "train.steps=2", "train.precision=bf16"), "step") == [1, 2]
    assert removed == []


@pytest.mark.parametrize(
    "setting", ["train.micro_batch=1", "train.micro_batch=3", "train.activation_checkpointing=true"]
)
def test_how_a_batch_is_split_changes_only_rounding(setting):
    whole, split = train(), train("name=split", setting)
    for name in ("loss", "grad_norm"):
        assert column(split, name) == pytest.approx(column(whole, name), rel=1e-4)


@pytest.mark.parametrize("optimizer", ["adamw", "adamw8bit", "adafactor"])
@pytest.mark.parametrize("method", ["full", "lora"])
def test_each_optimizer_lowers_the_validation_loss(optimizer, method):
    settings = ("train.steps=8", "checkpoint.snapshot_every=1", "data.validation=shards")
    scores = column(train(f"train.optimizer={optimizer}", f"train.method={method}", *settings), "eval_loss")
    assert scores[-1] < scores[0]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_stays_close_to_fp32(precision):
    full, mixed = train(), train("name=mixed", f"train.precision={precision}")
    assert column(mixed, "loss") != column(full, "loss")
    for name in ("loss", "grad_norm"):
        assert column(mixed, name) == pytest.approx(column(full, name), rel=0.03)


def test_gradients_are_clipped_before_the_step(monkeypatch):
    norms, step = [], torch.optim.AdamW.step

    def recording(self):
        norms.append(torch.cat([each.grad.ravel() for each in self.param_groups[0]["params"]]).norm().item())
        return step(self)

    from train.diffusion.families.sd3.tiny_sd3 import tiny_model

    tiny_model()
    monkeypatch.setattr(torch.optim.AdamW, "step", recording)
    assert min(column(train("train.max_grad_norm=0.01"), "grad_norm")) > 0.01
    assert norms == pytest.approx([0.01] * 3, rel=1e-3)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [("constant", [1, 1, 1, 1]), ("linear", [1, 0.75, 0.5, 0.25]), ("cosine", [1, 0.8536, 0.5, 0.1464])],
)
def test_the_rate_depends_on_the_step_alone(schedule, rates):
    settings = Train(lr=1, warmup_steps=2, schedule=schedule)
    assert [learning_rate(settings, step, 6) for step in range(1, 7)] == pytest.approx([0.5, 1, *rates], abs=1e-4)


def test_a_picture_that_fails_to_decode_leaves_an_empty_slot_and_is_counted():
    broken = data.picture(size=(300, 300), kind="PNG")[:2000]
    data.tar("shards/bad.tar", {"half.png": broken, "half.txt": "x", "mute.jpg": data.picture()})
    run = train("train.epochs=2")
    assert sum(column(run, "samples")) == len(lines(run / "samples-seen.jsonl")) == 22
    assert sorted(line["key"] for line in lines(run / "skipped.jsonl")) == ["half", "mute"]
    assert runs.status(run)["skipped"] == {"no caption": 1, "picture is damaged": 1}


def test_too_many_skips_stop_the_run_before_it_exists():
    data.tar("shards/bad.tar", {f"{key}.jpg": data.picture() for key in range(12)})
    with pytest.raises(SpotfitError, match=r"(?s)12 of 23 samples.*no caption.*data\.trigger"):
        train()
    assert not Path("runs").exists()
    assert runs.status(train("data.max_skipped=0.6"))["step"] == 3


def with_loss(monkeypatch, change):
    """`change` gets the task, the micro-batch and its loss."""
    loss = DiffusionTask.loss
    monkeypatch.setattr(DiffusionTask, "loss", lambda self, group, *rest: change(self, group, loss(self, group, *rest)))


def test_a_loss_that_is_not_finite_is_never_saved_and_a_run_of_them_stops(monkeypatch):
    with_loss(monkeypatch, lambda _, group, loss: loss * (np.nan if len(lines("runs/run/metrics.jsonl")) >= 2 else 1))
    with pytest.raises(SpotfitError, match="not been finite for 5 steps, up to step 7"):
        train("train.steps=20", "checkpoint.every_steps=1")
    assert runs.status("runs/run")["state"] == "failed"
    assert all(int(path.name[5:13]) <= 2 for path in Path("runs/run/checkpoints").iterdir())


def test_an_fp16_overflow_repeats_the_batch_at_a_lower_scale(monkeypatch):
    with_loss(monkeypatch, lambda _, group, loss: loss * 1e4)
    run = train("train.precision=fp16", "train.steps=2")
    assert None not in column(run, "loss")
    state = json.loads(max(run.glob("checkpoints/*/state.json")).read_text())
    assert state["stepper"]["scaler"]["scale"] < 65536


def out_of_memory_unless(monkeypatch, fits):
    def failing(task, group, loss):
        def check(_):
            if not fits(task, group):
                raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

        if loss.requires_grad:
            loss.register_hook(check)  # in the backward pass, after earlier micro-batches have left gradients
        return loss

    with_loss(monkeypatch, failing)


def test_out_of_memory_halves_the_micro_batch_and_loses_nothing(monkeypatch):
    wanted = train("name=wanted", "train.micro_batch=2")
    out_of_memory_unless(monkeypatch, lambda task, group: len(group) <= 2)
    run = train()
    assert column(run, "micro_batch")[-1] == 2
    runs.assert_same_run(run, wanted)


def test_then_it_turns_on_activation_checkpointing(monkeypatch, caplog):
    wanted = train("name=wanted")
    out_of_memory_unless(monkeypatch, lambda task, group: task.model.is_gradient_checkpointing)
    assert history(train())[1] == history(wanted)[1]
    tried = [message.split("Trying ")[1].split(";")[0] for message in caplog.messages if "Trying" in message]
    assert tried == ["micro-batch 2", "micro-batch 1", "micro-batch 1, activation checkpointing in 12% of the blocks"]


def test_if_nothing_fits_it_says_what_would(monkeypatch):
    out_of_memory_unless(monkeypatch, lambda task, group: False)
    with pytest.raises(SpotfitError, match=r"(?s)Out of memory even with micro-batch 1.*adamw8bit.*method: lora"):
        train()


def test_a_resume_keeps_the_micro_batch_that_was_found(monkeypatch):
    with monkeypatch.context() as patch:
        out_of_memory_unless(patch, lambda task, group: len(group) == 1)
        unbroken = train("name=unbroken", "train.steps=6")
        train("train.steps=3")
    assert weights(train("train.steps=6") / "model").tobytes() == weights(unbroken / "model").tobytes()


def test_a_preview_that_cannot_fit_is_found_at_the_first_step(monkeypatch):
    def no_room(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(picture_previews, "_denoised", no_room)
    with pytest.raises(SpotfitError, match=r"preview\.steps to 0"):
        train("train.steps=1000", "preview.steps=2")
    assert runs.status("runs/run")["step"] == 1


def test_cudnn_finding_no_engine_halves_the_micro_batch_and_its_words_are_kept(monkeypatch, caplog):
    def failing(task, group, loss):
        if len(group) > 2:
            raise RuntimeError("GET was unable to find an engine to execute this computation")
        return loss

    with_loss(monkeypatch, failing)
    assert column(train("train.steps=1"), "micro_batch") == [2]
    assert "unable to find an engine" in caplog.text


def test_a_lost_gpu_leaves_the_run_to_be_resumed(monkeypatch):
    def lost(*_):
        raise RuntimeError("CUDA error: unspecified launch failure")

    with_loss(monkeypatch, lost)
    with pytest.raises(SpotfitError, match="resume") as error:
        train()
    assert (error.value.exit_status, runs.status("runs/run")["state"]) == (75, "interrupted")


def test_tensorboard_and_wandb_get_the_losses(monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(Path("wandb-home").absolute()))
    run = train("log.tensorboard=true", "log.wandb=project", "preview.steps=1")
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("loss")] == pytest.approx(column(run, "loss"))
    assert events.Tags()["images"] == ["preview/0", "preview/1"]
    (logged,) = run.glob("wandb/offline-run-*/*.wandb")
    assert repr(column(run, "loss")[-1]).encode() in logged.read_bytes()
