"""The trainer's own task and stepper with no launcher and no loader, and a made-up batch for them."""

from pathlib import Path
from pkgutil import resolve_name

import numpy as np
from accelerate.state import AcceleratorState

from spotfit.gpus import Gpu
from spotfit.recipe import Recipe
from spotfit.runfolder.records import Frozen
from spotfit.specs.model_lookup import find_model
from spotfit.specs.task_spec import spec_of
from train.data.batch_loader import Batch, Sample, SampleId
from train.data.batch_plan import Position
from train.data.pictures.framing import Framing
from train.data.pictures.picture_samples import PictureSample
from train.data.texts.text_samples import TextSample, Tokens
from train.engine.compiled_blocks import compile_blocks
from train.engine.ranks import Ranks, make_accelerator
from train.engine.stepper import Stepper
from train.gpu.choices import choose
from train.gpu.device import set_up
from train.libraries import quieten
from train.session import Session


def stepper_by_hand(recipe: Recipe, gpus: list[Gpu], folder: Path, epochs: int = 1) -> Stepper:
    """A lone worker's stepper, for a run whose every epoch is one batch. `folder` is its scratch disk."""
    spec = spec_of(recipe)
    session = Session.model_construct(
        recipe=recipe,
        frozen=Frozen(window=1, steps_per_epoch=1, schedule_steps=epochs, shards=[], labels=["a", "b"]),
        model=find_model(recipe),
        gpus=gpus,
        processes=1,
        scratch=folder,
        work=folder,
        validation=[],
    )
    AcceleratorState._reset_state(True)  # it keeps one precision for a whole process
    choices = choose(recipe.train, gpus, spec.reads_text)
    accelerator = make_accelerator(choices.precision, bool(gpus))
    ranks, device = Ranks(accelerator), set_up(accelerator, choices, deterministic=False)
    task_class = resolve_name(str(spec.trainer))
    quieten()
    task = task_class(session, device, ranks)
    if recipe.train.compile:
        compile_blocks(task.blocks)
    return Stepper(task, session, device, ranks)


def made_up_batch(recipe: Recipe) -> Batch:
    """Square pictures of noise, or rows of `data.max_length` random tokens."""
    make = _text if recipe.reads_text else _picture
    samples = [make(recipe, slot) for slot in range(recipe.train.batch_size)]
    return Batch(0, Position(), [sample.id for sample in samples], samples)


def _picture(recipe: Recipe, slot: int) -> Sample:
    side = recipe.data.resolution
    pixels = np.random.default_rng(slot).integers(0, 255, (side, side, 3), np.uint8)
    return PictureSample(
        slot=slot,
        id=SampleId("", str(slot)),
        weight=1.0,
        size=(side, side),
        framing=Framing((side, side)),
        caption=f"a {slot}",
        drops_caption=False,
        seed=slot,
        picture_id=str(slot),
        pixels=lambda: pixels,
    )


def _text(recipe: Recipe, slot: int) -> Sample:
    length = recipe.data.max_length
    targets = np.arange(length) > 0 if recipe.task == "causal-lm" else np.array([0])
    tokens = Tokens(np.random.default_rng(slot).integers(2, 250, length), targets, length)
    return TextSample(slot=slot, id=SampleId("", str(slot)), weight=1, size=length, tokens=tokens)
