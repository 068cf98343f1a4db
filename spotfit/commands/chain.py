"""One command line: its tasks share their flags, and their checks come before the first of them."""

import atexit
import gc
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from invoke.executor import Executor
from invoke.tasks import Call

from spotfit.console import log, plain_errors, start_logging
from spotfit.errors import SpotfitError

if TYPE_CHECKING:
    from spotfit.commands.request import Request

EXIT_CTRL_C = 130


@dataclass
class _CommandLine:
    """The chain that is being run."""

    tasks: list[str]
    train_flags: dict[str, Any]
    publish_flags: dict[str, Any] | None = None
    """Those of a `publish` that follows `train`."""
    request: "Request | None" = None
    """The result of its checks, once a task has asked for them."""
    error: SpotfitError | None = None
    """A fault that has not kept its later tasks from running."""


_current: ContextVar[_CommandLine | None] = ContextVar("command line", default=None)


class Chain(Executor):
    """Invoke's executor, changed to hand --recipe, --set, --on and --run to every task, and to show errors plainly."""

    def execute(self, *tasks: Any) -> Any:
        gc.set_threshold(100_000)  # or Python would walk every library's objects again and again as they load
        atexit.register(gc.freeze)  # and several times more as it exits
        start_logging()
        token = _current.set(None)
        try:
            with plain_errors():
                results = super().execute(*tasks)
                if (line := _current.get()) and line.error:
                    raise line.error
                return results
        except KeyboardInterrupt:
            log.error("Stopped.")
            raise SystemExit(EXIT_CTRL_C) from None
        finally:
            _current.reset(token)

    def normalize(self, tasks: Any) -> list[Call]:
        """Invoke's hook between parsing and running: here the flags are shared, and the chain is noted."""
        calls = super().normalize(tasks)
        names = [call.task.name for call in calls]
        readers = [call for call in calls if "set_" in call.kwargs]  # the tasks that read a recipe
        shared = {
            "recipe": _agreed(readers, "recipe"),
            "on": _agreed(readers, "on"),
            "run": _agreed(readers, "run"),
            "set_": [setting for call in readers for setting in call.kwargs["set_"]],
        }
        for call in readers:
            call.kwargs.update({name: value for name, value in shared.items() if name in call.kwargs})
        train_flags = calls[names.index("train")].kwargs if "train" in names else {}
        after_train = calls[names.index("train") :] if "train" in names else []
        publish_flags = next((call.kwargs for call in after_train if call.task.name == "publish"), None)
        _current.set(_CommandLine(names, train_flags, publish_flags))
        # The checks of the data must wait for `pack`, but those of the recipe need not.
        if readers and names[0] == "pack" and "init" not in names:
            from spotfit.recipe import load_recipe

            load_recipe(shared["recipe"], shared["set_"])
        return calls


def _agreed(calls: list[Call], flag: str) -> Any:
    """The one value that these calls give a flag, if any does."""
    values = list(dict.fromkeys(call.kwargs[flag] for call in calls if call.kwargs.get(flag)))
    if len(values) > 1:
        raise SpotfitError(f"--{flag} is both {values[0]} and {values[1]}.\nGive it once: it holds for every task.")
    return values[0] if values else None


def request_for(
    task: str, recipe: str | None, overrides: Sequence[str] | None, on: str | None, **flags: Any
) -> "Request":
    """The checked request of the whole chain, which the first task to ask has made.

    Outside a chain it is that of `task` alone, and `flags` are those of `train`.
    """
    from spotfit.commands.request import checked_request
    from spotfit.targets.target import Options

    line = _current.get() or _CommandLine([task], flags)
    if not line.request:
        known = {each.name for each in fields(Options)}
        options = Options(**{name: value for name, value in line.train_flags.items() if value and name in known})
        line.request = checked_request(line.tasks, recipe, overrides or (), on, options)
        if line.publish_flags is not None:
            _check_publishing(line.request, line.publish_flags)
    return line.request


def _check_publishing(request: "Request", flags: dict[str, Any]) -> None:
    """Refuses now what `publish` would refuse once the training has been paid for."""
    from spotfit.commands.publish import Wishes, check_before_training

    options = request.options
    if options.detach or (options.sweep and not flags["run"]):
        flag = "--detach" if options.detach else "--sweep"
        raise SpotfitError(
            f"`publish` needs one finished run, which `train {flag}` does not leave.\n"
            "Run `publish --run NAME` by itself, once that run has finished."
        )
    wishes = Wishes(**{each.name: flags[each.name] for each in fields(Wishes)})
    check_before_training(Path(flags["run"] or request.recipes[0].name).name, wishes)


def fail_after(task: str, harmless: str, error: SpotfitError) -> None:
    """Raises the error of `task`. If nothing but the `harmless` task follows in the chain, that runs first."""
    line = _current.get()
    if not line or line.tasks[-2:] != [task, harmless]:
        raise error
    line.error = error


def forget_request() -> None:
    """Has the tasks that follow read and check the recipe again, after one has changed it."""
    if line := _current.get():
        line.request = None
