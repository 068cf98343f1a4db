"""One process of a run: builds the parts that the loop needs, and turns how it ended into an outcome."""

import signal
import threading
import traceback
from collections.abc import Callable
from importlib import import_module

import torch

from spotfit.console import counted, log
from spotfit.errors import PassingError, SpotfitError, explain_os_error
from train.data.dataset import Dataset
from train.gpu.choices import choose
from train.gpu.device import Device, is_lost_device, is_out_of_memory, set_up
from train.gpu.fitting import NeedsRefit, describe, nothing_fits
from train.gpu.network import check_network
from train.libraries import quieten
from train.loop import Keeper, train
from train.monitor import Monitor
from train.ranks import Ranks
from train.saving.parts import load_checkpoint
from train.session import STOP, Outcome, Session
from train.stepper import Stepper
from train.tasks.fetching import fetch_model
from train.tasks.task import Task

TASKS = {
    "sd3": "sd3.task.Sd3Task",
    "causal-lm": "text.causal.CausalTask",
    "text-classification": "text.classifier.ClassifierTask",
}


def task_class(task: str) -> Callable[[Session, Device], Task]:
    """Imported on demand: each task's libraries take seconds to load, and those seconds are billed."""
    module, _, name = TASKS[task].rpartition(".")
    return getattr(import_module(f"train.tasks.{module}"), name)


def work(session: Session) -> Outcome:
    try:
        return _train(session)
    except NeedsRefit as needs:
        reason = f"Out of memory. The next start has {describe(needs.refit.fit)}, sharding {needs.refit.sharding}."
        return Outcome(state="interrupted", reason=reason, refit=needs.refit)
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
    make_task = task_class(session.recipe.task)
    quieten()
    recipe, progress = session.recipe, session.progress.model_copy(deep=True)
    stop_reason = _watch_for_stop(session)
    if session.model.kind == "tiny":  # once the processes have joined, transformers saves only on the first
        fetch_model(session.model, recipe, session.scratch)
    ranks = Ranks(session.processes, on_gpu=bool(session.gpus))
    if session.nodes > 1:
        check_network(ranks, session.nodes)
    choices = choose(recipe.train, session.gpus)
    device = set_up(ranks.device, choices, recipe.train.deterministic)
    task = make_task(session, device)
    stepper = Stepper(task, recipe, device, ranks, session.frozen.schedule_steps, session.refit)
    if session.checkpoint:
        load_checkpoint(stepper, session.checkpoint)
    where = (
        f"{ranks.count} × {session.gpus[0].name}"
        if session.gpus
        else counted(ranks.count, "CPU process", "CPU processes")
    )
    optimizer = "fused AdamW" if recipe.train.optimizer == "adamw" else recipe.train.optimizer
    log.info("Training %s on %s: %s, %s.", counted(stepper.size, "parameter"), where, choices, optimizer)

    dataset = Dataset.of_session(session, session.shards, window=session.frozen.window)
    gpu_uuid = str(torch.cuda.get_device_properties(device.place).uuid) if device.is_gpu else None
    monitor = Monitor(session, dataset, progress, gpu_uuid) if ranks.is_first else None
    try:
        keeper = Keeper(session, stepper, progress, monitor)
        outcome = train(session, task.loader(dataset, ranks.rank, ranks.count), keeper, stop_reason)
        if session.nodes > 1:
            own = [dataset.stager.traffic.total * (node == session.node) for node in range(session.nodes)]
            outcome.bytes_read = [int(each) for each in ranks.total(own)]
        return outcome
    finally:
        if monitor:
            monitor.close()


def _watch_for_stop(session: Session) -> Callable[[], str | None]:
    """The launcher asks by file. Some schedulers signal every process instead."""
    signals: list[str] = []
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda *_: signals.append("SIGTERM"))
    file = session.work / STOP
    return lambda: signals[0] if signals else file.read_text() if file.exists() else None
