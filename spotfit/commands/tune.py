"""`tune`: runs the trials, shows them, and keeps the winner."""

import contextlib
import json
import math
from collections.abc import Sequence
from typing import Any

from spotfit.commands.request import checked_request
from spotfit.commands.runs import find_run
from spotfit.console import log, table_text
from spotfit.errors import SpotfitError
from spotfit.planning.measured import Measured, remember
from spotfit.recipe.editor import set_in_file
from spotfit.recipe.loader import SHIPPED, find_recipe, load_recipe
from spotfit.runfolder.records import TUNING, Tuning
from spotfit.targets.target import Options


def tune(recipe_name: str | None, overrides: Sequence[str], on: str | None, minutes: str, yes: bool) -> dict[str, Any]:
    request = checked_request(["train"], recipe_name, overrides, on, Options(yes=yes, tune_minutes=_minutes(minutes)))
    request.train()
    run = find_run(request.recipes[0].name, recipe_name, overrides, request.on)
    store, recipe = run.folder().store, load_recipe(recipe_name, overrides)
    tuning = Tuning.model_validate_json(store.read(TUNING) or b"")
    store.remove("")
    if not (best := tuning.best) or not best.samples_per_second:
        cause = tuning.trials[-1].fault if tuning.trials else "no time"
        raise SpotfitError(f"No trial gave a speed: {cause}.\nRaise --minutes, or see what `spotfit plan` says fits.")
    speed = best.samples_per_second
    remember(recipe, Measured(source="tune", gpu=tuning.gpu, processes=tuning.processes, samples_per_second=speed))
    price = (run.remote and run.remote.launch.price_per_hour) or recipe.compute.price_per_hour

    path = find_recipe(recipe_name)
    if is_written := path.resolve().parent != SHIPPED:
        set_in_file(path, best.settings)
        for key in best.settings.keys() & {override.partition("=")[0] for override in overrides}:
            log.warning("--set %s would override what was written.", key)
    trials = [
        each.model_dump()
        | {"cost_per_thousand": price and each.samples_per_second and price / 3.6 / each.samples_per_second}
        for each in tuning.trials
    ]
    return tuning.model_dump() | {"trials": trials, "written_to": str(path) if is_written else None}


def _minutes(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (minutes := float(text)) < math.inf:
            return minutes
    raise SpotfitError(f"--minutes is {text}.\nGive a number above 0.")


def tuning_text(tuning: dict[str, Any]) -> str:
    def settings_of(trial: dict[str, Any]) -> list[str]:
        return [f"{key}={json.dumps(value).strip(chr(34))}" for key, value in trial["settings"].items()]

    rows = [["Settings", "Samples/s", "$ for 1,000"]] + [
        [
            " ".join(settings_of(each)),
            f"{each['samples_per_second']:,.2f}" if each["samples_per_second"] else each["fault"],
            f"{each['cost_per_thousand']:.4f}" if each["cost_per_thousand"] else "",
        ]
        for each in tuning["trials"]
    ]
    lines, best = (
        [f"On {tuning['processes']} × {tuning['gpu'] or 'CPU'}:", table_text(rows)],
        settings_of(tuning["best"]),
    )
    if not any(each["cost_per_thousand"] for each in tuning["trials"]):
        lines.append("Set compute.price_per_hour to see costs.")
    if tuning["untried"]:
        lines.append(f"Time ran out before {', '.join(tuning['untried'])}. --minutes gives more.")
    if tuning["written_to"]:
        return "\n".join([*lines, f"Wrote {' and '.join(best)} into {tuning['written_to']}."])
    return "\n".join([*lines, f"A shipped recipe is left as it is. Use --set {' --set '.join(best)}."])
