"""The previews that a card shows. Unless the recipe lists prompts, theirs are rows or captions of the data."""

import io
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from spotfit.console import counted, log
from spotfit.publishing.chosen_model import ChosenModel
from spotfit.publishing.hub import Files
from spotfit.report.picture_budget import Picture
from spotfit.report.preview_files import Evaluation, PreviewFile, PreviewFiles, Reply
from spotfit.runfolder.soundness import recorded_status
from spotfit.runfolder.stored_previews import SAMPLES

CHOICES = ("all", "prompted", "none")
FOLDER = "previews"


class Previews(NamedTuple):
    """What a run made at one step."""

    pictures: dict[str, str]
    """The prompt of each file. It is empty if the run did not record it."""
    replies: list[Reply]
    evaluation: Evaluation | None
    files: Files


def gather_previews(model: ChosenModel, choice: str, folder: Path) -> Previews:
    """Those of the model's step that `choice` allows. The pictures are written to `folder`."""
    stored = PreviewFiles(model.run.store).at_step(model.manifest.step)
    evaluation = next((each for each in stored.values() if isinstance(each, Evaluation)), None)
    previews, of_the_data = Previews({}, [], evaluation, {}), 0
    for file, content in stored.items() if choice != "none" else ():
        if isinstance(content, str):
            log.warning("%s/%s %s, so the card lacks it.", SAMPLES, file.name, content)
        if not isinstance(content, Picture | Reply):
            continue
        own_prompt = _listed_prompt(model, file, content)
        of_the_data += own_prompt is None
        if own_prompt is None and choice != "all":
            continue
        if isinstance(content, Reply):
            previews.replies.append(content)
        else:
            name = f"{FOLDER}/{file.number}.png"
            previews.pictures[name] = content.prompt or own_prompt or ""
            previews.files[name] = _without_text(model.run.store.read(f"{SAMPLES}/{file.name}") or b"", folder / name)
    if of_the_data:
        _tell_of_the_data(counted(of_the_data, "preview"), is_shown=choice == "all")
    return previews


def _listed_prompt(model: ChosenModel, file: PreviewFile, content: Picture | Reply) -> str | None:
    """The one of `preview.prompts` that a preview answers. They may have been others when it was made."""
    listed = model.recipe.preview.prompts
    if file.number >= len(listed):
        return None
    prompt = listed[file.number]
    if content.prompt is None:  # the first release recorded none
        return prompt if recorded_status(model.run).attempt <= 1 else None
    is_same = prompt.strip() in content.prompt if isinstance(content, Reply) else prompt == content.prompt
    return prompt if is_same else None


def _without_text(png: bytes, path: Path) -> Path:
    """Writes only the pixels. The stored file also holds its prompt, which no one has checked for private text."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.open(io.BytesIO(png)).save(path, "PNG")
    return path


def _tell_of_the_data(count: str, is_shown: bool) -> None:
    if is_shown:
        log.info("The card quotes your data in %s, and the repository's history will too. See --previews.", count)
    else:
        log.info("The card leaves out %s that would quote your data. To show all, pass --previews all.", count)
