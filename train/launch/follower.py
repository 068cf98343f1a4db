"""The launcher on every node but the first. It runs the workers that the first describes, until it is told to end."""

import contextlib
import os
import time
from dataclasses import replace
from pathlib import Path

from spotfit.console import on_stop_signals
from spotfit.errors import SpotfitError, TransientError
from spotfit.inputs.shards import Shard
from spotfit.paths import scratch_folder
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.job import Job
from spotfit.storage.files import local_file
from train.gpu.preflight import Hardware, find_hardware
from train.launch.node_messages import Begin, End, NodeMessage, Restart, StopRequest
from train.launch.nodes import Link, Place, join_leader
from train.launch.preparation import empty_work_folder, take_work_folder
from train.launch.processes import StartWorkers, WorkerGroup, reported
from train.launch.stop_requests import StoppedEarly, StopRequests
from train.launch.watcher import SignOfLife, tell_supervisor
from train.session import Outcome, Session

POLL_SECONDS = 0.1


def follow(job: Job, place: Place, start_workers: StartWorkers) -> None:
    """Trains the job on a node that is not the first. It returns only if the run has finished."""
    stops = StopRequests()
    with on_stop_signals(stops.on_signal), contextlib.ExitStack() as cleanup:
        try:
            link = join_leader(job, place)
            cleanup.callback(link.close)
        except StoppedEarly as stopped:
            raise stopped.as_error() from None
        stops.interrupts_at_once = False
        while isinstance(last_word := _one_start(job, link, place, start_workers, stops), Restart):
            pass
        was_told = not link.closed.is_set()
    assert isinstance(last_word, End)
    outcome = last_word.outcome
    # srun gives the highest of its tasks' statuses, which must be the first node's.
    if outcome.state != "finished" and not (was_told and "SLURM_STEP_ID" in os.environ):
        raise (TransientError if outcome.state == "interrupted" else SpotfitError)(outcome.reason)


def _one_start(job: Job, link: Link, place: Place, start_workers: StartWorkers, stops: StopRequests) -> NodeMessage:
    """Runs one session, and returns the first node's last word. A fault here is sent there, and ends it for all."""
    attempt = None
    try:
        with contextlib.ExitStack() as cleanup:
            hardware, scratch = find_hardware(job.recipe, job.flavour, None), scratch_folder(job.recipe.compute.scratch)
            work = take_work_folder(job.recipe, scratch, cleanup)
            cleanup.callback(empty_work_folder, work)
            workers = start_workers(job.recipe, hardware, work)
            cleanup.callback(workers.kill)
            if not isinstance(message := _next_message(link), Begin):
                return message
            attempt = message.session.attempt
            session = _own_session(message.session, place, hardware, scratch, work)
            workers.begin(session)
            ending = _watch(session, workers, link, stops)
            if not isinstance(ending, Outcome):
                return ending
            fault = ending
    except SpotfitError as error:
        fault = Outcome(
            state="interrupted" if isinstance(error, TransientError) else "failed", reason=f"Node {place.node}: {error}"
        )
    link.send(End(outcome=fault, attempt=attempt))
    while isinstance(message := _next_message(link), Begin):
        pass
    return message


def _watch(session: Session, workers: WorkerGroup, link: Link, stops: StopRequests) -> NodeMessage | Outcome:
    """Waits for the first node's last word, or for a fault of this node's workers."""
    has_asked_to_stop, step = False, None
    while not (last_word := link.receive()):
        has_ended = workers.wait(POLL_SECONDS)
        if step != link.last_beat.step:
            step = link.last_beat.step
            tell_supervisor(SignOfLife(step=step))
        reason = stops.reason()
        if reason and not has_asked_to_stop:
            link.send(StopRequest(reason=reason))
            has_asked_to_stop = True
        outcome = reported(session, has_ended)
        if outcome:
            return _next_message(link) if outcome.is_orderly else outcome
        if has_ended:
            return Outcome(state="interrupted", reason=f"A worker on node {session.node} was killed.")
    return last_word


def _next_message(link: Link) -> NodeMessage:
    while not (message := link.receive()):
        time.sleep(POLL_SECONDS / 5)
    return message


def _own_session(session: Session, place: Place, hardware: Hardware, scratch: Path, work: Path) -> Session:
    """The first node's session, with this node's own files, folders and GPUs."""

    def own_copy(shard: Shard) -> Shard:
        if not shard.file.is_local or shard.pictures:
            return shard
        if not os.path.isfile(shard.file.url) or (file := local_file(shard.file.url)).size != shard.file.size:
            raise SpotfitError(f"{shard.name} is missing or differs.\nPut the data on a shared disk, or in a bucket.")
        return replace(shard, file=file)

    if hardware.processes * place.nodes != session.processes:
        raise SpotfitError(f"it has {hardware.processes} GPUs, unlike the first.\nSet compute.processes to the fewest.")
    run = RunFolder(session.recipe.run_location)
    if not run.store.names("attempts"):
        raise SpotfitError(f"it cannot see {run.location}.\nSet `output` to a shared folder, or to a bucket.")
    checkpoint = None
    if session.checkpoint:
        name = f"checkpoints/{session.checkpoint.name}"
        _, checkpoint = run.fetch(name, work / "resume" / name)
    return session.model_copy(
        update={
            "shards": [own_copy(shard) for shard in session.shards],
            "validation": [own_copy(shard) for shard in session.validation],
            "scratch": scratch,
            "work": work,
            "logs": work,
            "checkpoint": checkpoint,
            "gpus": hardware.gpus,
            "node": place.node,
        }
    )
