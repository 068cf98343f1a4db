"""One start of a run, from its job to its final status."""

import contextlib
import shutil

from spotfit.console import counted, live_line, log, on_stop_signals
from spotfit.errors import PassingError, SpotfitError
from spotfit.runfolder.job import Job
from spotfit.storage.store import replacing
from train.launch.preparing import Preparation, empty_work_folder
from train.launch.processes import Accelerate, StartWorkers, WorkerGroup
from train.launch.stopping import StoppedEarly, StopRequests
from train.launch.watching import Watcher
from train.script.group import ScriptGroup
from train.session import FINAL, REPORT, STOP, Outcome, Session
from train.tuning.trials import Trials

POLL_SECONDS = 0.1


def launch(job: Job, start_workers: StartWorkers | None = None) -> None:
    """Returns only if the run has finished."""
    while _start(job, start_workers or (ScriptGroup if job.recipe.task == "script" else Accelerate)):
        pass


def _start(job: Job, start_workers: StartWorkers) -> bool:
    """Whether another start should follow at once."""
    stops = StopRequests()
    with on_stop_signals(stops.on_signal), contextlib.ExitStack() as cleanup:
        try:
            preparation = Preparation(job, cleanup)
            run = preparation.run
            if preparation.finished_at is not None:
                log.info(
                    "%s has already finished, at step %d. To train it for longer, raise train.steps or train.epochs.",
                    run.location,
                    preparation.finished_at,
                )
                return False
            cleanup.callback(empty_work_folder, preparation.work)
            if job.recipe.train.trial_minutes:
                trials = Trials(preparation.session(), preparation.hardware, start_workers, stops.reason)
                trials.run_all(run)
                return False
            workers = start_workers(job.recipe, preparation.hardware, preparation.work)
            cleanup.callback(workers.kill)
            session = preparation.session()
            stops.interrupts_at_once = False
        except StoppedEarly as stopped:
            raise stopped.as_error() from None

        watcher = Watcher(session, run)
        cleanup.callback(watcher.ended.set)
        workers.begin(session)
        outcome = _supervise(session, workers, watcher, stops)
        workers.kill()
        if outcome.refit and not stops.reason():
            log.warning("%s", outcome.reason)
            preparation.refits.add(session.attempt, outcome.refit)
            watcher.end("running", None)
            return True
        try:
            watcher.end(outcome.state, outcome.reason)
        except (PassingError, OSError) as error:
            if outcome.state == "finished":
                raise
            log.warning("The status could not be written: %s", error)
        if outcome.state == "finished":
            shutil.rmtree(session.work / "encoded", ignore_errors=True)
    _announce(outcome, watcher)
    return False


def _supervise(session: Session, workers: WorkerGroup, watcher: Watcher, stops: StopRequests) -> Outcome:
    with live_line() as show:
        while True:
            has_ended = workers.wait(POLL_SECONDS)
            if line := watcher.progress_line():
                show(line)
            if watcher.superseded:
                raise watcher.superseded
            if outcome := _reported(session, has_ended):
                return outcome
            if reason := stops.reason():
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
    if not (session.work / STOP).exists():
        log.info(
            "Stopping after this step, to save (%s).%s",
            reason.removeprefix(FINAL),
            " Ctrl-C again stops at once." * (reason == "SIGINT"),
        )
        with replacing(session.work / STOP) as partial:
            partial.write_text(reason)


def _reported(session: Session, has_ended: bool) -> Outcome | None:
    """A fault counts at once, since the other workers may be waiting for the one that had it."""
    outcomes = [Outcome.read(session.work / f"outcome-{rank}.json") for rank in range(session.processes)]
    faults = sorted((each for each in outcomes if each and not each.is_orderly), key=lambda each: each.is_secondary)
    if faults and (has_ended or not faults[0].is_secondary):
        return faults[0]
    return outcomes[0] if outcomes[0] and outcomes[0].is_orderly else None


def _announce(outcome: Outcome, watcher: Watcher) -> None:
    status, location = watcher.status, watcher.run.location
    if status.skipped:
        counts = ", ".join(f"{count:,} × {reason}" for reason, count in status.skipped.items())
        log.info("Skipped: %s. They are listed in %s/skipped.jsonl.", counts, location)
    if status.cut:
        log.info("%s cut to data.max_length or the model's limit.", counted(status.cut, "row was", "rows were"))
    if outcome.state == "finished":
        if status.verdict:
            log.info("%s", status.verdict)
        log.info("Finished at step %d. The model is in %s/model.", status.step, location)
    elif outcome.is_orderly:
        raise PassingError(
            f"Interrupted at step {status.step} by {outcome.reason}.\nRun the same command again to resume."
        )
    else:
        raise (PassingError if outcome.state == "interrupted" else SpotfitError)(outcome.reason)
