"""The masked loss, and a run with it and every other option on pictures."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from spotfit.errors import SpotfitError
from tests.support import data, runs
from train.diffusion.masked_loss import latent_mask, mean_errors


def grey(value):
    return data.encoded(Image.new("L", (16, 16), value), "PNG")


@pytest.mark.parametrize("factor", [8, 16])
def test_each_error_counts_by_the_share_of_its_pixels_that_the_mask_covers(factor):
    pixels = np.zeros((factor, 2 * factor), np.uint8)
    pixels[:, : factor + factor // 4] = 255
    predicted = torch.tensor([2.0, 4.0]).repeat(4, 3, 1, 1).requires_grad_()
    masks = [lambda: pixels, lambda: pixels | 255, None, lambda: pixels & 0]
    posteriors = [latent_mask(SimpleNamespace(mask=mask), predicted[0]) for mask in masks]
    errors = mean_errors(predicted.square(), posteriors)
    assert errors.tolist() == [(4 + 16 / 4) / 2, 10, 10, 0]
    errors.sum().backward()
    assert not predicted.grad[3].any()


def test_white_masks_change_nothing_and_black_ones_give_no_gradient():
    data.files(".", {"2_wall/a.jpg": data.picture(), "white/a.png": grey(255), "black/a.png": grey(0)})
    settings = ("data.source=2_wall", "train.steps=2")
    plain, white, black = (
        runs.train(*settings, f"data.masks={each}", f"name=run-{each}") for each in ("false", "white", "black")
    )
    runs.assert_same_run(white, plain)
    assert [(line["loss"], line["grad_norm"]) for line in runs.lines(black / "metrics.jsonl")] == [(0, 0)] * 2


def test_a_run_with_every_option_resumes_exactly_and_its_caches_change_nothing():
    files = {f"photos/img/1_dog/{at}.jpg": data.picture(at, (64, 48)) for at in range(3)}
    files |= {f"drawn/{at}.png": data.picture(at, kind="PNG") for at in range(3)}
    data.files(".", files | {"photos/reg/1_dog/0.jpg": data.picture(9)})
    settings = ["data.source=photos", "data.trigger=ohwx", "data.masks=drawn", "data.flip=true", "data.holdout=0.1"]
    settings += ["data.resolution=[32, 48]", "train.steps=4", "checkpoint.every_steps=1"]
    unbroken = runs.train(*settings, "name=unbroken", "data.cache=none")
    runs.train_until_evicted(1, *settings, "data.cache=disk")

    data.files("drawn", {"0.png": grey(9)})
    with pytest.raises(SpotfitError, match="The data is not what"):
        runs.train(*settings)
    data.files(".", files)
    resumed = runs.train(*settings, "data.cache=disk")
    runs.assert_same_run(resumed, unbroken)
    scores = [json.loads((run / "model/manifest.json").read_text())["details"] for run in (resumed, unbroken)]
    assert scores[0]["eval_loss"] == scores[1]["eval_loss"] > 0
