"""`publish` in this process, the cards that it writes, and runs that need no training."""

import re
import shutil
from pathlib import Path

from markdown_it import MarkdownIt

from spotfit.commands.publish import Wishes
from spotfit.commands.publish import publish as publish_run
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.records import Frozen, Status
from tests.support import runs
from tests.support.hub.stand_in import USER

NAME = f"{USER}/run"


def publish(run="runs/run", **flags):
    publish_run(str(run), None, (), None, Wishes(**flags))


def card_of(hub, name=NAME):
    return hub.repos[name].files["README.md"].decode()


def rendered(card):
    return MarkdownIt("commonmark").enable("table").render(card.split("\n---\n", 1)[1])


def run_its_code(card, *replacements):
    """Runs the card's Python, and returns its variables."""
    (code,) = re.findall(r"(?ms)^```python\n(.*?)^```", card)
    for old, new in replacements:
        code = code.replace(old, new)
    exec(code, names := {})
    return names


def stored_run(files, *overrides, step=3, layout=None):
    """A finished run whose model has these files, in place of any that was there."""
    recipe, staging = runs.recipe(*overrides), Path("staging")
    for folder in (staging, recipe.run_location):
        shutil.rmtree(folder, ignore_errors=True)
    for name, content in files.items():
        (staging / name).parent.mkdir(parents=True, exist_ok=True)
        (staging / name).write_bytes(content)
    run = RunFolder(recipe.run_location)
    run.write_recipe(recipe, Frozen(window=1, steps_per_epoch=1, schedule_steps=step, shards=[]))
    run.commit("model", {name: staging / name for name in files}, step, {}, lambda: None, layout=layout)
    run.write_status(Status(state="finished", step=step, attempt=1))
    return run
