"""One command line: its tasks share their flags, and their checks come before the first of them."""

import json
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
class _Running:
    tasks: list[str]
    train_flags: dict[str, Any]
    request: "Request | None" = None


_running: ContextVar[_Running | None] = ContextVar("running", default=None)


class Chain(Executor):
    """Invoke hands a flag to one task only; this hands --recipe, --set, --on and --run to them all."""

    def execute(self, *tasks: Any) -> Any:
        start_logging()
        token = _running.set(None)
        try:
            with plain_errors():
                return super().execute(*tasks)
        except KeyboardInterrupt:
            log.error("Stopped.")
            raise SystemExit(EXIT_CTRL_C) from None
        finally:
            _running.reset(token)

    def normalize(self, tasks: Any) -> list[Call]:
        calls = super().normalize(tasks)
        readers = [call for call in calls if "set_" in call.kwargs]
        shared = {
            "recipe": _agreed(readers, "recipe"),
            "on": _agreed(readers, "on"),
            "run": _agreed(readers, "run"),
            "set_": [setting for call in readers for setting in call.kwargs["set_"]],
        }
        for call in readers:
            call.kwargs.update({name: value for name, value in shared.items() if name in call.kwargs})
        _running.set(
            _Running(
                [call.task.name for call in calls],
                next((call.kwargs for call in calls if call.task.name == "train"), {}),
            )
        )
        if readers and calls[0].task.name == "pack":  # the data must wait for it, but the recipe need not
            from spotfit.recipe import load_recipe

            if not any(call.task.name == "init" for call in calls):
                load_recipe(shared["recipe"], shared["set_"])
        return calls


def _agreed(calls: list[Call], flag: str) -> Any:
    values = list(dict.fromkeys(value for call in calls if (value := call.kwargs.get(flag))))
    if len(values) > 1:
        raise SpotfitError(f"--{flag} is both {values[0]} and {values[1]}.\nGive it once: it holds for every task.")
    return values[0] if values else None


def request_for(
    task: str, recipe: str | None, overrides: Sequence[str] | None, on: str | None, **flags: Any
) -> "Request":
    """The first task that asks has the whole chain checked. `flags` are those of `train`."""
    from spotfit.commands.request import checked_request
    from spotfit.targets.target import Options

    running = _running.get() or _Running([task], flags)
    if not running.request:
        options = Options(
            **{
                each.name: running.train_flags[each.name]
                for each in fields(Options)
                if running.train_flags.get(each.name)
            }
        )
        running.request = checked_request(running.tasks, recipe, overrides or (), on, options)
    return running.request


def forget_request() -> None:
    """The recipe has changed, so the tasks that follow must read it again."""
    if running := _running.get():
        running.request = None


def count_flag(flag: str, text: str | int) -> int:
    if not (str(text).isascii() and str(text).isdigit() and 0 < len(str(text)) < 13 and int(text)):
        raise SpotfitError(f"--{flag} is {text}.\nGive a whole number above 0.")
    return int(text)


def path_flag(flag: str, text: str | None) -> Path:
    if not text:
        raise SpotfitError(f"--{flag} is missing.\nAdd it, as in --{flag} FOLDER.")
    return Path(text).expanduser()


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2))
