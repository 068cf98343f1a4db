import json
import os
import runpy
import shutil
import signal
import sys
import threading
from pathlib import Path

import pytest
import torch
import transformers

from spotfit import callback
from spotfit.callback import resumable
from spotfit.commands.init import write_recipe
from spotfit.errors import TransientError
from spotfit.recipe import load_recipe
from spotfit.runfolder.job import Job
from tests.support import data, runs
from tests.support.scripts import run_script, without_accelerate
from tests.support.texts import jsonl, small_model
from train.launch.run import launch

# 10 rows make 3 steps an epoch, of which the last is short.
ROWS = [{"input_ids": [n + 2, 3, 2 * n + 2, 5], "labels": [n + 2, 3, 2 * n + 2, 5]} for n in range(10)]
USUAL = {"max_steps": 8, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "learning_rate": 0.01}
EACH_EPOCH = {"eval_strategy": "epoch", "save_strategy": "epoch", "load_best_model_at_end": True}
# The loss falls, so after the first evaluation there is no new best.
ONLY_THE_BEST = EACH_EPOCH | {"save_strategy": "best", "metric_for_best_model": "loss", "greater_is_better": True}


class Killed(BaseException):
    pass


def ask_to_stop():
    assert callable(signal.getsignal(signal.SIGTERM))
    signal.raise_signal(signal.SIGTERM)


def kill():
    raise Killed


class During(transformers.TrainerCallback):
    """Does something in the middle of a step."""

    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_begin(self, args, state, control, **_):
        if state.global_step + 1 == self.step:
            self.action()


def new_trainer(*callbacks, **settings):
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=32, n_embd=8, n_layer=1, n_head=1, n_positions=4)  # it has dropout
    arguments = transformers.TrainingArguments(**USUAL | settings, use_cpu=True, disable_tqdm=True)
    model = transformers.GPT2LMHeadModel(config)
    return transformers.Trainer(model, arguments, train_dataset=ROWS, eval_dataset=ROWS[:2], callbacks=list(callbacks))


def plain_weights(*callbacks, **settings):
    """What the trainer gives with no callback and no break."""
    (trainer := new_trainer(*callbacks, output_dir="plain", **settings)).train()
    trainer.save_model()
    return runs.weights("plain").tobytes()


def checkpoints(folder):
    return sorted(int(path.name.partition("-")[2]) for path in folder.glob("checkpoint-*"))


@pytest.fixture
def new_start(monkeypatch):
    """Begins a start of a run, as the launcher does. The output moves, as it does to another machine."""
    outputs = []

    def begin():
        output = Path(f"output-{len(outputs)}").absolute()
        outputs[-1].rename(output) if outputs else output.mkdir()
        outputs.append(output)
        for name, path in {"OUTPUT": output, "METRICS": "metrics.jsonl", "STOP_FILE": "stop"}.items():
            monkeypatch.setenv(f"SPOTFIT_{name}", os.path.abspath(path))
        monkeypatch.setattr(callback.SpotfitCallback, "trainings", {})
        return output

    return begin


@pytest.mark.parametrize("settings", [{}, {"save_strategy": "no", "save_only_model": True}, EACH_EPOCH, ONLY_THE_BEST])
def test_a_trainer_that_is_stopped_at_any_step_ends_with_the_weights_of_a_plain_one(settings, new_start):
    for step in (1, 3, 5, 8):  # within an epoch, at its end, and at the end of training
        output = new_start()
        with pytest.raises(SystemExit, match="75"):
            resumable(new_trainer(During(step, ask_to_stop), **settings)).train()
        assert checkpoints(output)[-1] == step
        assert not list(output.glob("*.safetensors"))
    output = new_start()
    assert resumable(new_trainer(**settings)).train().global_step == 8
    assert runs.weights(output).tobytes() == plain_weights(**settings)
    assert list(dict.fromkeys(line["step"] for line in runs.lines("metrics.jsonl"))) == list(range(1, 9))
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_early_stopping_keeps_its_patience_its_verdict_and_its_best_model(new_start):
    settings = EACH_EPOCH | {"max_steps": 30, "metric_for_best_model": "loss", "greater_is_better": True}
    new_start()
    with pytest.raises(SystemExit):
        resumable(new_trainer(transformers.EarlyStoppingCallback(2), During(7, Path("stop").touch), **settings)).train()
    Path("stop").unlink()
    wanted = plain_weights(transformers.EarlyStoppingCallback(2), **settings)
    for _ in range(2):  # the second follows an eviction in what the script does after training
        output = new_start()
        assert resumable(new_trainer(transformers.EarlyStoppingCallback(2), **settings)).train().global_step == 9
        assert runs.weights(output).tobytes() == wanted
        assert checkpoints(output) == [3, 9]


@pytest.mark.parametrize("missing", ["trainer_state.json", "rng_state.pth"])
def test_after_a_kill_it_resumes_from_a_timed_save_and_not_from_half_of_one(missing, new_start, monkeypatch, capsys):
    monkeypatch.setattr(callback, "TRAINING_PER_SAVE", 0)
    output = new_start()
    with pytest.raises(Killed):
        resumable(new_trainer(During(5, kill)), save_seconds=0).train(resume_from_checkpoint=True)
    assert checkpoints(output) == [4]
    half = shutil.copytree(output / "checkpoint-4", output / "checkpoint-5")
    for name in (missing, callback.MARK):
        (half / name).unlink()
    output = new_start()
    resumable(new_trainer(During(4, kill))).train(resume_from_checkpoint=True)
    assert "checkpoint-5 is not whole" in capsys.readouterr().err
    assert runs.weights(output).tobytes() == plain_weights()
    assert checkpoints(output) == [8]


def test_timed_saves_do_not_displace_the_checkpoints_that_the_script_keeps(new_start, monkeypatch):
    monkeypatch.setattr(callback, "TRAINING_PER_SAVE", 0)
    own = new_start() / "mine"
    resumable(new_trainer(output_dir=str(own), save_steps=2, save_total_limit=3), save_seconds=0).train()
    assert checkpoints(own) == [4, 6, 8]


def test_it_takes_over_the_checkpoints_of_a_script_that_had_no_callback(new_start):
    with pytest.raises(Killed):
        new_trainer(During(5, kill), output_dir=str(new_start()), save_steps=4).train()
    output = new_start()
    resumable(new_trainer(During(4, kill))).train()
    assert runs.weights(output).tobytes() == plain_weights()


def test_a_second_training_has_its_own_folder_and_counts_on(new_start):
    output = new_start()
    resumable(resumable(new_trainer(max_steps=2))).train()
    (second := resumable(new_trainer(max_steps=3, logging_steps=1))).train()
    scores = second.evaluate()
    assert (checkpoints(output), checkpoints(output / "training-2")) == ([2], [3])
    lines = runs.lines("metrics.jsonl")
    assert [line["step"] for line in lines if "loss" in line] == [3, 4, 5]
    assert (lines[-1]["step"], lines[-1]["eval_loss"]) == (5, scores["eval_loss"])


def test_outside_a_run_the_trainer_is_left_as_it_is():
    trainer = new_trainer()
    before = trainer.train, trainer.args.to_dict(), list(trainer.callback_handler.callbacks)
    assert resumable(trainer) is trainer
    assert (trainer.train, trainer.args.to_dict(), trainer.callback_handler.callbacks) == before


def test_what_cannot_be_resumed_is_refused(new_start):
    new_start()
    for wrong in (transformers.Trainer, new_trainer().model):
        with pytest.raises(TypeError, match="Give it a transformers or TRL trainer"):
            resumable(wrong)
    with pytest.raises(ValueError, match="hyperparameters"):
        resumable(new_trainer()).train(trial={})


def test_a_script_that_reports_no_step_is_told_of_the_callback_which_it_can_import_beside_its_own_train_py(
    monkeypatch, caplog
):
    without_accelerate(monkeypatch)
    data.files(".", {"train.py": "WORD = 'mine'"})
    monkeypatch.setenv("PYTHONSAFEPATH", "1")  # as on every target
    monkeypatch.setenv("PYTHONPATH", str(runs.ROOT))
    for _ in range(2):
        run_script("import spotfit.callback, train; assert train.WORD == 'mine' and 'torch' not in sys.modules")
    assert "resumable(trainer)" in caplog.text
    assert "already finished" in caplog.text
    assert "at step 0" not in caplog.text + Path("runs/run/report.html").read_text()


def test_scores_that_follow_a_resume_at_the_last_step_are_kept(monkeypatch):
    without_accelerate(monkeypatch)
    script = """
    with open(os.environ["SPOTFIT_METRICS"], "a") as metrics:
        print('{"step": 4, "loss": 2}', file=metrics)
        if not (out / "trained").exists():
            (out / "trained").touch()
            sys.exit(75)
        print('{"step": 4, "eval_loss": 3}', file=metrics)
    """
    with pytest.raises(TransientError):
        run_script(script)
    run_script(script)
    lines = runs.lines("runs/run/metrics.jsonl")
    assert [(line.get("loss"), line.get("eval_loss")) for line in lines] == [(2, None), (None, 3)]


@pytest.mark.slow
def test_the_example_is_evicted_and_resumed_by_the_launcher(monkeypatch):
    without_accelerate(monkeypatch)
    write_recipe("script-trainer", "spotfit.yaml")
    jsonl([{"text": f"{number} and {number * number}"} for number in range(20)], "texts.jsonl")
    arguments = ["--max_steps=150", "--per_device_train_batch_size=1", "--logging_steps=1", "--use_cpu"]
    model = small_model("gpt2", num_hidden_layers=1)
    job = Job(recipe=load_recipe(None, ["name=run", f"model={model}", f"script.args={json.dumps(arguments)}"]))

    def evict():
        runs.wait_for(lambda: runs.lines("runs/run/metrics.jsonl"))
        Path("notice").touch()

    monkeypatch.setenv("SPOTFIT_STOP_FILE", os.path.abspath("notice"))
    threading.Thread(target=evict, daemon=True).start()
    with pytest.raises(TransientError, match="by an eviction notice"):
        launch(job)
    assert 0 < runs.status("runs/run")["step"] < 150
    assert not Path("runs/run/model").exists()
    Path("notice").unlink()
    launch(job)

    monkeypatch.setenv("SPOTFIT_MODEL", model)
    monkeypatch.setenv("SPOTFIT_DATA", "texts.jsonl")
    monkeypatch.setattr(sys, "argv", ["script", *arguments])
    plain = runpy.run_path("train_with_trainer.py")["trainer"]  # outside a run, and so with no callback
    plain.save_model("plain")
    assert runs.weights("runs/run/model").tobytes() == runs.weights("plain").tobytes()
    reported = [(line["step"], line["loss"]) for line in runs.lines("runs/run/metrics.jsonl")]
    assert reported == [(line["step"], line["loss"]) for line in plain.state.log_history[:-1]]
