"""One process of a run: builds the parts that the loop needs, and turns how it ended into an outcome."""

import signal
import threading
import traceback
from collections.abc import Callable
from typing import Any

import diffusers
import torch
import transformers

from spotfit.console import counted, log
from spotfit.errors import PassingError, SpotfitError, explain_os_error
from train.data.dataset import Dataset
from train.data.loader import Loader
from train.gpu.choices import choose
from train.gpu.device import Device, is_lost_device, is_out_of_memory, set_up
from train.gpu.fitting import nothing_fits
from train.loop import Keeper, train
from train.monitor import Monitor
from train.ranks import Ranks
from train.saving.writer import load_checkpoint
from train.session import STOP, Outcome, Session
from train.stepper import Stepper
from train.tasks.sd3.task import Sd3Task
from train.tasks.task import Task

TASKS: dict[str, Callable[[Session, Device], Task]] = {"sd3": Sd3Task}


def work(session: Session) -> Outcome:
    try:
        return _train(session)
    except SpotfitError as error:
        return Outcome(state="interrupted" if isinstance(error, PassingError) else "failed", reason=str(error))
    except Exception as error:
        if is_out_of_memory(error):
            return Outcome(state="failed", reason=str(nothing_fits(session.recipe, "outside a micro-batch")))
        if is_lost_device(error):
            cause = str(error).strip().split("\n")[0]
            reason = f"A GPU or another process was lost ({cause}).\nRun the same command again to resume."
            return Outcome(state="interrupted", reason=reason, is_secondary=True)
        if isinstance(error, OSError):
            return Outcome(state="failed", reason=explain_os_error(error))
        traceback.print_exc()
        return Outcome(state="failed", reason=f"{type(error).__name__}: {error}")


def _train(session: Session) -> Outcome:
    for library in (diffusers, transformers):
        library.utils.logging.set_verbosity_error()
        library.utils.logging.disable_progress_bar()
    recipe, progress = session.recipe, session.progress.model_copy(deep=True)
    stop_reason = _watch_for_stop(session)
    ranks = Ranks(session.processes, on_gpu=bool(session.gpus))
    choices = choose(recipe.train, session.gpus)
    device = set_up(ranks.device, choices, recipe.train.deterministic)
    task = TASKS[recipe.task](session, device)
    stepper = Stepper(task, recipe, device, ranks, session.frozen.schedule_steps)
    if session.checkpoint:
        load_checkpoint(stepper, session.checkpoint)
    where = (
        f"{ranks.count} × {session.gpus[0].name}"
        if session.gpus
        else counted(ranks.count, "CPU process", "CPU processes")
    )
    optimizer = "fused AdamW" if recipe.train.optimizer == "adamw" else recipe.train.optimizer
    log.info("Training %s on %s: %s, %s.", counted(stepper.size, "parameter"), where, choices, optimizer)

    dataset = Dataset(
        recipe.data,
        session.shards,
        session.table,
        session.scratch,
        seed=recipe.train.seed,
        batch_size=recipe.train.batch_size,
        window=session.frozen.window,
    )
    loader = Loader(dataset, ranks.rank, ranks.count, skips_pixels=task.skips_pixels, hold=_holder(device))
    if not ranks.is_first:
        return train(session, loader, stepper, None, progress, stop_reason)
    gpu_uuid = str(torch.cuda.get_device_properties(device.place).uuid) if device.is_gpu else None
    monitor = Monitor(session, dataset, progress, gpu_uuid)
    try:
        return train(session, loader, stepper, Keeper(session, stepper, monitor), progress, stop_reason)
    finally:
        monitor.close()


def _holder(device: Device) -> Callable[[Any], torch.Tensor]:
    def pinned(pixels: Any) -> torch.Tensor:
        with torch.cuda.device(device.place):  # a new thread starts on GPU 0, and would take memory there
            return torch.from_numpy(pixels).pin_memory()

    return pinned if device.is_gpu else torch.from_numpy


def _watch_for_stop(session: Session) -> Callable[[], str | None]:
    """The launcher asks by file. Some schedulers signal every process instead."""
    signals: list[str] = []
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda *_: signals.append("SIGTERM"))
    file = session.work / STOP
    return lambda: signals[0] if signals else file.read_text() if file.exists() else None
