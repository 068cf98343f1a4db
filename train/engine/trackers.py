"""TensorBoard and Weights & Biases, as the accelerator's trackers. They are views of metrics.jsonl."""

import io
import json
import os
from typing import Any

import numpy as np
from accelerate import Accelerator
from accelerate.tracking import GeneralTracker, TensorBoardTracker, WandBTracker
from PIL import Image

from spotfit.console import log
from spotfit.recipe.changes import public_settings
from spotfit.runfolder.job import run_id
from spotfit.storage.raw_names import under_utf8_name
from train.session import Session


class TensorBoard(TensorBoardTracker):
    """Writes events into the run's `tensorboard` folder."""

    def __init__(self, session: Session) -> None:
        logs = under_utf8_name(session.logs, session.scratch)
        # purge_step hides what a killed start logged past its last checkpoint.
        super().__init__("tensorboard", logs, purge_step=session.progress.step + 1)

    def log_images(self, values: dict[str, Any], step: int) -> None:
        super().log_images(values, step, dataformats="NHWC")


class WeightsAndBiases(WandBTracker):
    """One W&B run for all starts. It plots against the logged `step`, since its own count cannot go back."""

    def __init__(self, session: Session) -> None:
        recipe, is_offline = session.recipe, os.environ.get("WANDB_MODE") == "offline"
        # W&B refuses the bytes of a name that are not UTF-8.
        settings = json.dumps(public_settings(recipe), ensure_ascii=False).encode(errors="replace")
        super().__init__(
            recipe.log.wandb,
            name=recipe.name,
            id=run_id(recipe),
            resume="allow",
            config=json.loads(settings),
            dir=under_utf8_name(session.logs, session.scratch) if is_offline else session.work,
            settings={"console": "off"},
        )
        self.is_on = False

    def start(self) -> None:
        from wandb.errors import Error

        try:
            super().start()
        except Error as error:
            log.warning("Weights & Biases is off for this start: %s\nCheck WANDB_API_KEY.", error)
        else:
            self.run.define_metric("*", step_metric="step")
            self.is_on = True

    def log(self, values: dict[str, Any], step: int) -> None:
        if self.is_on:
            super().log(values | {"step": step})

    def log_images(self, values: dict[str, Any], step: int) -> None:
        if self.is_on:
            super().log_images(values, step)

    def finish(self) -> None:
        if self.is_on:
            super().finish()


def trackers_for(session: Session) -> list[GeneralTracker]:
    """Those that the recipe asks for, not yet started."""
    trackers: list[GeneralTracker] = []
    if session.recipe.log.tensorboard:
        trackers.append(TensorBoard(session))
    if session.recipe.log.wandb:
        trackers.append(WeightsAndBiases(session))
    return trackers


def log_previews(accelerator: Accelerator, previews: dict[str, bytes], step: int) -> None:
    """Sends those that are pictures to every tracker."""
    for tracker in accelerator.trackers:
        for name, content in previews.items():
            if name.endswith(".png"):
                picture = np.asarray(Image.open(io.BytesIO(content)))
                tracker.log_images({f"preview/{name.removesuffix('.png')}": picture[None]}, step)
