"""TensorBoard and Weights & Biases. metrics.jsonl is the record; these are views of it."""

import io
import os
from typing import Any, Protocol

import numpy as np
from PIL import Image

from spotfit.console import log
from spotfit.recipe.changes import public_settings
from spotfit.runfolder.job import run_id
from train.session import Session


class Tracker(Protocol):
    def log(self, step: int, metrics: dict[str, Any]) -> None: ...

    def show(self, step: int, previews: dict[str, bytes]) -> None: ...

    def close(self) -> None: ...


def _numbers(metrics: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if isinstance(value, int | float)}


def _pictures(previews: dict[str, bytes]) -> dict[str, Image.Image]:
    return {
        f"preview/{name[:-4]}": Image.open(io.BytesIO(png)) for name, png in previews.items() if name.endswith(".png")
    }


class TensorBoard:
    def __init__(self, session: Session) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # purge_step hides what a killed start logged past its last checkpoint.
        self.writer = SummaryWriter(
            str(session.logs / "tensorboard"), purge_step=session.progress.step + 1, flush_secs=10
        )

    def log(self, step: int, metrics: dict[str, Any]) -> None:
        for name, value in _numbers(metrics).items():
            self.writer.add_scalar(name, value, step)

    def show(self, step: int, previews: dict[str, bytes]) -> None:
        for name, picture in _pictures(previews).items():
            self.writer.add_image(name, np.asarray(picture), step, dataformats="HWC")

    def close(self) -> None:
        self.writer.close()


class WeightsAndBiases:
    def __init__(self, session: Session) -> None:
        import wandb

        recipe, is_offline = session.recipe, os.environ.get("WANDB_MODE") == "offline"
        self.image = wandb.Image
        self.run = wandb.init(
            project=recipe.log.wandb,
            name=recipe.name,
            id=run_id(recipe),
            resume="allow",
            config=public_settings(recipe),
            dir=session.logs if is_offline else session.work,
            settings=wandb.Settings(console="off"),
        )
        self.run.define_metric("*", step_metric="step")  # its own step cannot go back after a resume

    def log(self, step: int, metrics: dict[str, Any]) -> None:
        self.run.log(_numbers(metrics))

    def show(self, step: int, previews: dict[str, bytes]) -> None:
        self.run.log({"step": step} | {name: self.image(picture) for name, picture in _pictures(previews).items()})

    def close(self) -> None:
        self.run.finish()


def open_trackers(session: Session) -> list[Tracker]:
    trackers: list[Tracker] = [TensorBoard(session)] if session.recipe.log.tensorboard else []
    if session.recipe.log.wandb:
        from wandb.errors import Error

        try:
            trackers.append(WeightsAndBiases(session))
        except Error as error:
            log.warning("Weights & Biases is off for this start: %s\nCheck WANDB_API_KEY.", error)
    return trackers
