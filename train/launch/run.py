"""One start of a run, from its job to its final status."""

import contextlib
import shutil
import time

from spotfit.console import counted, live_line, log, on_stop_signals, size_text
from spotfit.errors import SpotfitError, TransientError
from spotfit.paths import scratch_folder
from spotfit.runfolder.job import Job
from spotfit.runfolder.serving import serve
from spotfit.runfolder.soundness import check_resumable
from spotfit.specs.task_spec import spec_of
from spotfit.storage.store import replacing
from train.data.shared_indexes import INDEXES
from train.launch.follower import follow
from train.launch.node_messages import Begin, Restart
from train.launch.nodes import Followers, own_place
from train.launch.preparation import Preparation, empty_work_folder
from train.launch.processes import StartWorkers, WorkerGroup, reported, worker_group_of
from train.launch.run_state import RunState
from train.launch.stop_requests import StoppedEarly, StopRequests
from train.launch.trials import Trials
from train.launch.watcher import Watcher
from train.session import FINAL, REPORT, STOP, Outcome, Session

POLL_SECONDS = 0.1
CAUSE_SECONDS = 2  # for word of the fault on another node that this one follows from
NO_STEPS_ADVICE = (
    "It reported no steps. A transformers or TRL script reports them, and resumes, with `resumable(trainer).train()` "
    "from `spotfit.callback`. Any other can write them to $SPOTFIT_METRICS: see docs/scripts.md."
)


def launch(job: Job, start_workers: StartWorkers | None = None) -> None:
    """Trains the job on this node. It returns only if the run has finished."""
    start_workers = start_workers or worker_group_of(job.recipe)
    if (place := own_place(job.recipe.compute.nodes)).node:
        return follow(job, place, start_workers)
    followers, outcome = Followers(job, place), Outcome(state="interrupted", reason="The first node has stopped.")
    try:
        while _start(job, start_workers, followers):
            followers.tell(Restart())
        outcome = Outcome(state="finished")
    except SpotfitError as error:
        outcome = Outcome(state="interrupted" if isinstance(error, TransientError) else "failed", reason=str(error))
        raise
    finally:
        followers.end(outcome)
    return None


def _start(job: Job, start_workers: StartWorkers, followers: Followers) -> bool:
    """Runs one start to its end. Returns whether another should follow at once."""
    stops = StopRequests()
    with on_stop_signals(stops.on_signal), contextlib.ExitStack() as cleanup:
        try:
            followers.gather()
            state = RunState(job.recipe, cleanup)
            run = state.run
            if state.is_over():
                serve(run, job.recipe, scratch_folder(job.recipe.compute.scratch))
                return False
            check_resumable(run)
            preparation = Preparation(job, state, cleanup)
            cleanup.callback(empty_work_folder, preparation.work)
            if job.recipe.train.trial_minutes:
                Trials(preparation.session(), preparation.hardware, start_workers, stops.reason).run_all(run)
                return False
            workers = start_workers(job.recipe, preparation.hardware, preparation.work)
            cleanup.callback(workers.kill)
            session = preparation.session()
            stops.interrupts_at_once = False
        except StoppedEarly as stopped:
            raise stopped.as_error() from None

        watcher = Watcher(session, run)
        followers.attempt = session.attempt
        cleanup.callback(watcher.ended.set)
        followers.tell(Begin(session=session))
        workers.begin(session)
        outcome = _supervise(session, workers, watcher, stops, followers)
        workers.kill()
        if outcome.refit and not stops.reason():
            log.warning("%s", outcome.reason)
            preparation.refits.add(session.attempt, outcome.refit)
            watcher.end("running", None)
            return True
        if outcome.bytes_read:
            watcher.status.bytes_read = [outcome.bytes_read[0] + preparation.bytes_read, *outcome.bytes_read[1:]]
        try:
            watcher.end(outcome.state, outcome.reason)
        except (TransientError, OSError) as error:
            if outcome.state == "finished":
                raise
            log.warning("The status could not be written: %s", error)
        if outcome.state == "finished":
            shutil.rmtree(session.work / "encoded", ignore_errors=True)
            if session.nodes > 1:
                run.store.remove(INDEXES)
            serve(run, job.recipe, session.scratch)
    _announce(outcome, watcher)
    return False


def _supervise(
    session: Session, workers: WorkerGroup, watcher: Watcher, stops: StopRequests, followers: Followers
) -> Outcome:
    """Watches the workers, the other nodes and the requests to stop, until this start has an outcome."""
    with live_line() as show:
        while True:
            has_ended = workers.wait(POLL_SECONDS)
            if line := watcher.progress_line():
                show(line)
            if watcher.superseded:
                raise watcher.superseded
            own, theirs = reported(session, has_ended), followers.fault(watcher.status.step)
            if followers.links and (first := own or theirs) and first.is_secondary:
                time.sleep(CAUSE_SECONDS)
                own, theirs = reported(session, has_ended), theirs or followers.fault(watcher.status.step)
            if outcomes := list(filter(None, (own, theirs))):
                return min(outcomes, key=lambda each: each.is_secondary)
            if reason := stops.reason() or followers.stop_reason:
                has_begun = (session.work / REPORT).exists() or reason.startswith(FINAL)
                if has_ended or not has_begun or stops.is_out_of_time():
                    return Outcome(state="interrupted", reason=reason.removeprefix(FINAL), is_orderly=True)
                _pass_on(session, reason)
            elif has_ended:
                return Outcome(
                    state="interrupted",
                    reason="A worker was killed. If nobody did that, the machine ran out of RAM: see `dmesg`.\n"
                    "Run the same command again to resume.",
                )


def _pass_on(session: Session, reason: str) -> None:
    """Asks the workers to save and stop."""
    if not (session.work / STOP).exists():
        hint = " Ctrl-C again stops at once." if reason == "SIGINT" else ""
        log.info("Stopping after this step, to save (%s).%s", reason.removeprefix(FINAL), hint)
        with replacing(session.work / STOP) as partial:
            partial.write_text(reason)


def _announce(outcome: Outcome, watcher: Watcher) -> None:
    """Says how the run ended. Any ending but a finished run is raised as an error."""
    status, location = watcher.status, watcher.run.location
    if status.skipped:
        counts = ", ".join(f"{count:,} × {reason}" for reason, count in status.skipped.items())
        log.info("Skipped: %s. They are listed in %s/skipped.jsonl.", counts, location)
    if status.bytes_read:
        log.info("Data read by each node: %s.", ", ".join(map(size_text, status.bytes_read)))
    if status.cut:
        cut = f"{counted(status.cut, 'row was', 'rows were')} cut to data.max_length or the model's limit"
        log.info("%s", spec_of(watcher.session.recipe).told_of_cuts(cut, status.cut_share))
    if outcome.state == "finished":
        if status.verdict:
            log.info("%s", status.verdict)
        if status.step:
            log.info("Finished at step %d. The model is in %s/model.", status.step, location)
        else:
            log.info("Finished. What the script left in $SPOTFIT_OUTPUT is in %s/model.\n%s", location, NO_STEPS_ADVICE)
    elif outcome.is_orderly:
        raise TransientError(
            f"Interrupted at step {status.step} by {outcome.reason}.\nRun the same command again to resume."
        )
    else:
        raise (TransientError if outcome.state == "interrupted" else SpotfitError)(outcome.reason)
