"""One process of a run: builds the parts that the loop needs, and turns how it ended into an outcome."""

import signal
import threading
from collections.abc import Callable
from pkgutil import resolve_name

import torch

from spotfit.console import counted, log
from spotfit.errors import SpotfitError, TransientError
from spotfit.specs.task_spec import spec_of
from spotfit.storage.raw_names import under_utf8_name
from spotfit.storage.store import open_store
from train.data.batch_loader import Loader
from train.engine.checkpoint_tensors import load_checkpoint
from train.engine.compile_choice import choose_compiling
from train.engine.compiled_blocks import compile_blocks
from train.engine.compiled_code import CompiledCode
from train.engine.fit_keeper import NeedsRefit
from train.engine.loop import Trainer
from train.engine.monitor import Monitor
from train.engine.network_check import check_network
from train.engine.ranks import Ranks, make_accelerator
from train.engine.saver import Saver
from train.engine.stepper import Stepper
from train.engine.task import Task
from train.engine.trackers import trackers_for
from train.engine.worker_faults import outcome_of
from train.gpu.choices import Choices, choose
from train.gpu.device import Device, set_up
from train.libraries import quieten
from train.session import STOP, Outcome, Session


def work(session: Session) -> Outcome:
    """Trains the session in this process. Every fault becomes an outcome."""
    try:
        return _train(session)
    except NeedsRefit as needs:
        reason = f"Out of memory. The next start has {needs.plan.fit}, sharding {needs.plan.sharding}."
        return Outcome(state="interrupted", reason=reason, refit=needs.plan)
    except SpotfitError as error:
        return Outcome(state="interrupted" if isinstance(error, TransientError) else "failed", reason=str(error))
    except Exception as error:
        return outcome_of(error, session)


def _train(session: Session) -> Outcome:
    recipe, spec, progress = session.recipe, spec_of(session.recipe), session.progress.model_copy(deep=True)
    task_class: type[Task] = resolve_name(str(spec.trainer))
    quieten()
    stop_reason = _watch_for_stop(session)
    if session.model.kind == "tiny" and spec.fetcher:
        # It is built now: once the processes have joined, transformers saves only on the first.
        resolve_name(spec.fetcher)(session.model, recipe, session.scratch)
    choices = choose(recipe.train, session.gpus, spec.reads_text)
    accelerator = make_accelerator(choices.precision, bool(session.gpus), trackers_for(session))
    ranks, device = Ranks(accelerator, session.processes), set_up(accelerator, choices, recipe.train.deterministic)
    if session.nodes > 1:
        check_network(ranks, session.nodes)
    task = task_class(session, device, ranks)
    compiled_code = _compile(task, session, device, ranks) if recipe.train.compile else None
    stepper = Stepper(task, session, device, ranks)
    if session.checkpoint:
        load_checkpoint(stepper, under_utf8_name(session.checkpoint, session.scratch))
    _announce(session, stepper.size, choices)

    dataset = session.dataset(session.shards, window=session.frozen.window)
    loader = Loader(dataset, task.sample_reader(recipe.data), ranks.rank, ranks.count)
    gpu_uuid = str(torch.cuda.get_device_properties(device.place).uuid) if device.is_gpu else None
    monitor = Monitor(session, accelerator, dataset, progress, gpu_uuid) if ranks.is_first else None
    try:
        saver = Saver(session, stepper, progress, monitor, compiled_code)
        outcome = Trainer(recipe.train, loader, stepper, progress, monitor, saver, stop_reason).train()
        if session.nodes > 1:
            by_node = [0] * session.nodes
            by_node[session.node] = dataset.stager.traffic.total
            outcome.bytes_read = [int(each) for each in ranks.total(by_node)]
        return outcome
    finally:
        if monitor:
            monitor.close()


def _compile(task: Task, session: Session, device: Device, ranks: Ranks) -> CompiledCode | None:
    """Has the blocks compiled if that is worth it, and returns where their code is kept."""
    choice = choose_compiling(session, task.blocks)
    log.info("%s", choice.reason)
    if not choice.compiles:
        return None
    code = CompiledCode(open_store(session.recipe.run_location), device, ranks.rank)
    code.load()
    compile_blocks(task.blocks, may_fall_back=session.recipe.train.compile == "auto")
    return code


def _announce(session: Session, parameters: int, choices: Choices) -> None:
    where = counted(session.processes, "CPU process", "CPU processes")
    if session.gpus:
        where = f"{session.processes} × {session.gpus[0].name}"
    train = session.recipe.train
    optimizer = "fused AdamW" if train.optimizer == "adamw" else train.optimizer
    log.info("Training %s on %s: %s, %s.", counted(parameters, "parameter"), where, choices, optimizer)
    if train.ema:
        log.info("Previews, scores and exports use the weights' moving average, with a decay of up to %g.", train.ema)


def _watch_for_stop(session: Session) -> Callable[[], str | None]:
    """A function that gives the reason to stop. The launcher asks by file; some schedulers signal every process."""
    signals: list[str] = []
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda *_: signals.append("SIGTERM"))
    file = session.work / STOP

    def stop_reason() -> str | None:
        if signals:
            return signals[0]
        return file.read_text() if file.exists() else None

    return stop_reason
