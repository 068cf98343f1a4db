"""Which settings to try next: one key at a time, each from the best so far."""

from collections.abc import Callable
from typing import Any

from spotfit.runfolder.records import Trial, Tuning
from spotfit.specs.fit_policy import halves

OUT_OF_MEMORY, OUT_OF_TIME = "out of memory", "out of time"
MICRO_BATCH, CHECKPOINTING = "train.micro_batch", "train.activation_checkpointing"
WORTH_A_CHANGE = 1.03  # less is noise
SLOWER_IN_A_ROW = 3


def search(
    tuning: Tuning,
    share: int,
    axes: dict[str, list[Any]],
    run: Callable[[dict[str, Any]], Trial],
    has_time: Callable[[], bool],
) -> None:
    """Fills `tuning` with trials. `share` is a process's part of the batch; `axes` has other keys' values to try."""

    def attempt(settings: dict[str, Any]) -> Trial:
        trial = run(settings)
        tuning.trials.append(trial)
        best_speed = tuning.best.samples_per_second if tuning.best else None
        if (trial.samples_per_second or 0) > WORTH_A_CHANGE * (best_speed or 0):
            tuning.best = trial
        return trial

    def descend(others: dict[str, Any], most_slower: int) -> None:
        """Tries smaller and smaller micro-batches. It goes on past the first that fits: bigger is not always faster."""
        slower = 0
        for size in halves(share):
            if slower == most_slower or not has_time():
                return
            trial = attempt({MICRO_BATCH: size} | others)
            if trial is tuning.best:
                slower = 0
            elif trial.samples_per_second:
                slower += 1

    descend({}, SLOWER_IN_A_ROW)
    if not has_time():
        tuning.untried.append(CHECKPOINTING)
    descend({CHECKPOINTING: True}, 1)
    if not tuning.best:
        return
    for key, values in axes.items():
        for value in values:
            if not has_time():
                tuning.untried.append(key)
                break
            attempt(tuning.best.settings | {key: value})
