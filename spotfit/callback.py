"""For a user's own script: makes a transformers or TRL trainer report its steps, save when told to stop, and resume.

    from spotfit.callback import resumable

    resumable(trainer).train()

It imports only the standard library, since the script chooses its own versions of the rest.
"""

import json
import numbers
import os
import re
import shutil
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

__all__ = ["resumable"]

AnyTrainer = TypeVar("AnyTrainer")
MARK = "spotfit-checkpoint.json"
TRAINER_STATE = "trainer_state.json"  # the last file that the first process writes into a checkpoint
ANOTHER_START = 75
TRAINING_PER_SAVE = 30  # so timed saves hold training up for about 3% of its time, at most


def resumable(trainer: AnyTrainer, save_seconds: float = 120) -> AnyTrainer:
    """Adds the callback to a `transformers.Trainer`, and returns that. Outside a Spotfit run, it changes nothing.

    `save_seconds` is the time between checkpoints, which grows if they are slow to write.
    """
    if isinstance(trainer, type) or not hasattr(trainer, "callback_handler"):
        raise TypeError(f"resumable() was given {trainer!r:.80}.\nGive it a transformers or TRL trainer, once made.")
    is_added = any(isinstance(each, SpotfitCallback) for each in trainer.callback_handler.callbacks)
    if os.environ.get("SPOTFIT_OUTPUT") and not is_added:
        SpotfitCallback(trainer, save_seconds).add_to_trainer()
    return trainer


class Mark(NamedTuple):
    """What is written into a checkpoint once every process has finished its part."""

    is_extra: bool = False
    """Whether only the callback asked for it, and not the script's own settings."""
    ended_plan: int | None = None
    """If training ended here, perhaps by early stopping: how many steps had been planned."""


class Checkpoints:
    """The trainer's `checkpoint-N` folders."""

    def __init__(self, folder: Path, processes: int) -> None:
        self.folder, self.processes = folder, processes

    def path(self, step: int) -> Path:
        return self.folder / f"checkpoint-{step}"

    def steps(self) -> list[int]:
        names = (re.fullmatch(r"checkpoint-([1-9][0-9]*)", path.name) for path in self.folder.glob("checkpoint-*/"))
        return sorted(int(name[1]) for name in names if name)

    def whole(self) -> dict[int, Mark]:
        """The marks of those that can be resumed from, by rising step."""
        marks = {}
        for step in self.steps():
            path = self.path(step)
            try:
                json.loads((path / TRAINER_STATE).read_bytes())
                if (path / MARK).exists():
                    marks[step] = Mark(**json.loads((path / MARK).read_bytes()))
                elif len(list(path.glob("rng_state*.pth"))) == self.processes:
                    marks[step] = Mark()  # from before the script had the callback. Each process writes that file last
            except (FileNotFoundError, ValueError):
                continue
        return marks

    def mark(self, step: int, mark: Mark) -> None:
        (draft := self.path(step) / f".{MARK}").write_text(json.dumps(mark._asdict()))
        draft.replace(self.path(step) / MARK)

    def prune(self, limit: int | None, best: str | None) -> None:
        """Keeps the newest, the best, and the last `limit` of those that the script itself asked for."""
        whole = self.whole()
        asked_for = [step for step, mark in whole.items() if not mark.is_extra]
        kept = {max(whole), *(asked_for[-limit:] if limit else [])}
        for step in self.steps():
            if step not in kept and self.path(step).name != Path(best or "").name:
                (self.path(step) / TRAINER_STATE).unlink(missing_ok=True)  # first, so that the rest is not whole
                shutil.rmtree(self.path(step))


class SpotfitCallback:
    """A `TrainerCallback` in all but its class. It also wraps `train`, since no event comes early enough to resume."""

    trainings: ClassVar[dict[Path, int]] = {}
    """The last step of each training in this process, by its folder. A script may have several."""

    def __init__(self, trainer: Any, save_seconds: float) -> None:
        self.trainer, self.own_train, self.save_seconds = trainer, trainer.train, save_seconds
        self.own_folder, self.limit = Path(trainer.args.output_dir), max(trainer.args.save_total_limit or 0, 0)
        self.earlier_steps = sum(self.trainings.values())
        self.was_signalled = self.is_stopping = self.script_wants_save = self.is_save_due = False
        self.saved_step, self.resumed_mark = 0, Mark()
        self.step_ended_at = self.next_save_at = 0.0

    def __getattr__(self, name: str) -> Callable[..., None]:
        """Ignores the events that have no method here, whichever the script's version of transformers has."""
        if not name.startswith("on_"):
            raise AttributeError(name)
        return lambda *_, **__: None

    def add_to_trainer(self) -> None:
        args = self.trainer.args
        if args.save_only_model:
            self._say("save_only_model is turned off, since a resume needs the optimizer too.")
        args.save_only_model = False
        args.save_total_limit = None  # the trainer would delete a checkpoint before the next is whole
        args.restore_callback_states_from_checkpoint = True  # such as the patience that early stopping has left
        self.trainer.add_callback(self)
        self.trainer.train = self.train

    def train(
        self, resume_from_checkpoint: str | bool | None = None, trial: object = None, *more: Any, **named: Any
    ) -> Any:
        """The trainer's `train`, from the newest whole checkpoint. It returns only if training has finished."""
        if trial is not None:
            raise ValueError("A search over hyperparameters cannot be resumed.\nRemove resumable() from the script.")
        trainer, folder = self.trainer, self._choose_folder()
        trainer.args.output_dir, self.own_strategy = str(folder), trainer.args.save_strategy
        self.earlier_steps, self.trainings[folder] = sum(self.trainings.values()), 0
        self.checkpoints = Checkpoints(folder, trainer.args.world_size)
        start = self._choose_start(resume_from_checkpoint)
        trainer.accelerator.wait_for_everyone()  # all have chosen before any writes
        own_handler = signal.getsignal(signal.SIGTERM)
        try:
            result = self.own_train(start, trial, *more, **named)
            # The script may save nowhere, or to a path that ends with the machine. The flag keeps this off the Hub.
            trainer.save_model(_internal_call=True)
        finally:
            signal.signal(signal.SIGTERM, own_handler)
            vars(trainer).pop("get_batch_samples", None)
        self.trainings[folder] = trainer.state.global_step
        if self._on_any_process(self._is_told_to_stop()):
            raise SystemExit(ANOTHER_START)
        return result

    def _choose_folder(self) -> Path:
        """The script's own `output_dir` if Spotfit saves that, and no earlier training has used it."""
        output = Path(os.environ["SPOTFIT_OUTPUT"]).resolve()
        folder = own if (own := self.own_folder.resolve()).is_relative_to(output) else output
        if folder in self.trainings:
            folder /= f"training-{len(self.trainings) + 1}"
        if folder != own:
            self._say(f"output_dir is now {'$SPOTFIT_OUTPUT' / folder.relative_to(output)}, which the run keeps.")
        if not self.limit:
            self._say("only the newest checkpoint and the best are kept. Set save_total_limit for more.")
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _choose_start(self, asked_for: str | bool | None) -> str | None:
        """The newest whole checkpoint, or else one from elsewhere that the script names."""
        whole = self.checkpoints.whole()
        self.saved_step = max(whole, default=0)
        self.resumed_mark = whole.get(self.saved_step, Mark())
        for step in self.checkpoints.steps():
            if step > self.saved_step:
                self._say(f"checkpoint-{step} is not whole, and is passed over.")
        if whole:
            self._say(f"resuming from checkpoint-{self.saved_step}.")
            return str(self.checkpoints.path(self.saved_step))
        if not asked_for or asked_for is True or Path(asked_for).resolve().parent == self.checkpoints.folder:
            return None
        return asked_for

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        signal.signal(signal.SIGTERM, self._on_signal)  # until now there was nothing to save
        self.next_save_at = time.monotonic() + self.save_seconds
        best = self.checkpoints.path(getattr(state, "best_global_step", None) or 0)
        if best.is_dir():  # the folder has another path on each machine
            state.best_model_checkpoint = str(best)
        if self.saved_step and (
            state.global_step >= state.max_steps or self.resumed_mark.ended_plan == state.max_steps
        ):
            self._say(f"training had ended at step {state.global_step}. To train anew, give the run another `name`.")
            # The trainer asks whether to stop only after a step, and so would train one too many.
            self.trainer.get_batch_samples = lambda *_, **__: ([], None)
            control.should_training_stop = True

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.step_ended_at = time.monotonic()
        if not control.should_log:
            self._report(state, {})
        must_stop = self._is_told_to_stop()
        if self._on_any_process(must_stop or self.step_ended_at >= self.next_save_at):
            self.is_save_due, self.is_stopping = True, self._on_any_process(must_stop)
        self.script_wants_save = control.should_save
        # A resume would skip the evaluation at an epoch's end, so there the save waits for it.
        ends_epoch = float(state.epoch).is_integer() or control.should_training_stop
        self._order_save(args, control, (self.script_wants_save or self.is_save_due) and not ends_epoch)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.script_wants_save |= control.should_save
        is_wanted = self.script_wants_save or self.is_save_due or control.should_training_stop
        self._order_save(args, control, is_wanted and state.global_step != self.saved_step)

    def _order_save(self, args: Any, control: Any, is_wanted: bool) -> None:
        control.should_save = is_wanted
        if is_wanted and args.save_strategy == "best":  # under which an evaluation with no new best cancels the save
            args.save_strategy = type(args.save_strategy)("epoch")

    def on_evaluate(self, *_: Any, **__: Any) -> None:
        self.step_ended_at = time.monotonic()  # an evaluation is no part of a save's cost

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        args.save_strategy = self.own_strategy
        if args.save_strategy == "best":
            self.script_wants_save |= getattr(state, "best_global_step", None) == state.global_step
        self.trainer.accelerator.wait_for_everyone()
        if args.should_save:
            ended_plan = state.max_steps if control.should_training_stop else None
            self.checkpoints.mark(state.global_step, Mark(not self.script_wants_save, ended_plan))
            self.checkpoints.prune(self.limit, state.best_model_checkpoint)
        self.saved_step, self.script_wants_save, self.is_save_due = state.global_step, False, False
        now = time.monotonic()
        self.next_save_at = now + max(self.save_seconds, TRAINING_PER_SAVE * (now - self.step_ended_at))
        if self.is_stopping:
            # If `train` returned, the script would go on to save, score or upload a half-trained model.
            self.trainer.accelerator.wait_for_everyone()
            raise SystemExit(ANOTHER_START)

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if "train_runtime" in logs:
            return  # the closing summary covers only this start
        self._report(state, {name: float(value) for name, value in logs.items() if isinstance(value, numbers.Real)})

    def _report(self, state: Any, figures: dict[str, float]) -> None:
        if state.is_world_process_zero:
            with open(os.environ["SPOTFIT_METRICS"], "a") as metrics:
                print(json.dumps(figures | {"step": self.earlier_steps + state.global_step}), file=metrics)

    def _on_signal(self, *_: object) -> None:
        self.was_signalled = True

    def _is_told_to_stop(self) -> bool:
        return self.was_signalled or os.path.exists(os.environ["SPOTFIT_STOP_FILE"])

    def _on_any_process(self, is_true_here: bool) -> bool:
        """Signals and clocks differ between the processes, which must all save and stop at the same step."""
        accelerator = self.trainer.accelerator
        if accelerator.num_processes == 1:
            return is_true_here
        if is_true_here:
            accelerator.set_trigger()
        return accelerator.check_trigger()

    def _say(self, words: str) -> None:
        if self.trainer.is_world_process_zero():
            print(f"Spotfit: {words}", file=sys.stderr)
