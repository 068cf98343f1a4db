"""Reads a report, and stores runs for one to show without training them."""

import base64
import io
import json
from html.parser import HTMLParser
from pathlib import Path

from PIL import Image

from spotfit.commands.found_run import FoundRun
from spotfit.commands.report import write_report
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.picture_labels import labelled_png
from spotfit.runfolder.records import Frozen, Status
from tests.support import runs


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.links, self.images = {}, []
        self.feed(Path(path).read_text())

    @classmethod
    def of(cls, *folders):
        return cls(write_report([FoundRun(each.name, str(each.absolute())) for each in folders], "page.html"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]
        named = dict(attributes)
        if tag == "a" and "id" in named:
            self.links[named["id"]] = named["href"].removeprefix("#")
        if tag == "img":
            self.images.append((named["alt"], Image.open(io.BytesIO(base64.b64decode(named["src"].split(",")[1])))))

    def handle_data(self, text):
        self.text += text

    @property
    def pictures(self):
        """By their labels."""
        return dict(self.images)


def stored_run(name, scores, *overrides, starts=1):
    """A run with a snapshot for each step in `scores`, which has that step's losses."""
    recipe = runs.recipe(f"name={name}", *overrides)
    run = RunFolder(recipe.run_location)
    run.write_recipe(recipe, Frozen(window=1, steps_per_epoch=1, schedule_steps=max(scores), shards=[]))
    for _ in range(starts):
        attempt = run.claim_attempt()
    for step, losses in scores.items():
        (weights := Path(f"weights-{name}-{step}")).write_text(str(step))
        run.commit(f"snapshots/step-{step:08}", {"weights": weights}, step, losses | {"is_whole": True}, lambda: None)
    run.write_status(Status(state="interrupted", step=max(scores), attempt=attempt))
    (run.path / "samples").mkdir()
    return run.path


def draw(folder, step, number, prompt, picture):
    """With no `prompt`, as the first release did."""
    picture.save(png := io.BytesIO(), "PNG")
    content = png.getvalue() if prompt is None else labelled_png(png.getvalue(), prompt)
    (folder / f"samples/step-{step:08}-{number}.png").write_bytes(content)


def answer(folder, step, number, prompt, reply):
    preview = {"prompt": prompt, "reply": reply, "stopped": True}
    (folder / f"samples/step-{step:08}-{number}.json").write_text(json.dumps(preview))
