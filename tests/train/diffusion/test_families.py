"""Every family, held to its stock pipeline."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from spotfit.paths import cache_folder
from spotfit.specs.families.family_registry import all_families
from spotfit.storage.seals import sealed_folder
from tests.support import data, runs
from tests.support.stock_pipelines import NAMES, spec_named, stock_class
from train.data.batch_loader import Loader
from train.data.batch_plan import Position
from train.data.pictures.picture_samples import PictureReader

LORA = ("train.method=lora", "train.lora.rank=4", "train.lora.alpha=8", "train.lr=5e-2")
AS_ON_A_GPU = "train.deterministic=false"  # the encoders then take several captions at once, with less padding
COLOURS = ("red", "green", "blue")


class Family:
    """A family's tiny pipeline, with a VAE that is not fitted, which saves seconds."""

    def __init__(self, name):
        self.spec, self.stock = spec_named(name), stock_class(name)
        builder = import_module(self.spec.tiny_builder.partition(":")[0])
        self.folder = sealed_folder(
            cache_folder() / f"unfitted-{name}-{Path(builder.__file__).stat().st_mtime_ns}",
            lambda folder: builder.build_pipeline(vae_steps=0).save_pretrained(folder),
        )
        self.settings = (f"model={self.folder}", "data.caption_dropout=0.3", "train.batch_size=3", *self.stock.settings)

    def train(self, *settings):
        return runs.train(*self.settings, *settings)

    def stock_loss(self, stock, step):
        recipe = runs.recipe(*self.settings)
        batch = list(Loader(runs.dataset(recipe), PictureReader(recipe.data)).batches(Position(), 2))[step - 1]
        return sum(map(stock.loss, batch.samples)) / len(batch.samples)


@pytest.fixture(params=NAMES)
def family(request):
    data.shards("shards", [4, 2], ((32, 32), (64, 24)))
    Image.new("RGB", (90, 50), "orange").save(data.files("photos", {"long.txt": "a photo of " * 14}) / "long.png")
    return Family(request.param)


def metrics(run, step):
    return runs.lines(run / "metrics.jsonl")[step - 1]


def test_every_family_is_held_to_its_stock_pipeline():
    assert {spec_named(name) for name in NAMES} == set(all_families().values())


def test_a_full_run_has_the_stock_loss_and_gradient_and_exports_what_it_trained(family):
    run, stock = family.train("train.steps=2"), family.stock(family.folder)
    (loss := family.stock_loss(stock, step=1)).backward()
    gradient = torch.nn.utils.get_total_norm(
        [each.grad for each in stock.denoiser.parameters() if each.grad is not None]
    )
    assert metrics(run, 1)["loss"] == pytest.approx(loss.item(), rel=2e-5)
    assert metrics(run, 1)["grad_norm"] == pytest.approx(gradient.item(), rel=2e-4)

    exported = family.stock(run / "model")
    single_file = run.absolute() / "model/run-comfyui.safetensors"
    converted = exported.from_single_file(single_file, family.folder)
    for name, tensor in exported.denoiser.state_dict().items():
        assert torch.equal(converted.state_dict()[name].half(), tensor.half()), name
    from_file = family.train("name=from-file", f"model={single_file}", f"sd3.base={family.folder}", "train.steps=1")
    assert metrics(from_file, 1)["loss"] == pytest.approx(family.stock_loss(exported, step=1).item(), rel=5e-3)
    wanted = family.stock_loss(exported, step=3).item()
    assert metrics(family.train("train.steps=3"), 3)["loss"] == pytest.approx(wanted, rel=2e-5)


def test_a_preview_is_what_the_stock_pipeline_draws_with_the_exported_lora(family):
    prompt, negative = "a red circle and " * 9, "a blue square"
    previews = (f"preview.prompts=[{prompt!r}]", f"preview.negative_prompt={negative}", "preview.size=64x32")
    run = family.train(*LORA, *previews, "train.steps=2", "preview.steps=3", "preview.guidance=2.5", AS_ON_A_GPU)
    stock = family.stock(family.folder)

    def difference():
        options = {"width": 64, "height": 32, "num_inference_steps": 3, "generator": torch.Generator().manual_seed(0)}
        drawn = np.asarray(stock.draw(prompt, negative, 2.5, **options), int)
        return np.abs(drawn - np.asarray(Image.open(run / "samples/step-00000002-0.png"))).max()

    assert difference() > 3
    stock.pipe.load_lora_weights(run / "model")
    assert difference() <= 1
    adapted = load_file(run / "model/pytorch_lora_weights.safetensors")
    with_attention = [
        name for name, _ in stock.denoiser.named_modules() if name.endswith(("attn", "attn1", "attention"))
    ]
    assert with_attention
    assert not [layer for layer in with_attention if not any(f".{layer}." in name for name in adapted)]


def test_a_resume_with_no_cache_and_with_recomputed_blocks_is_bit_equal(family):
    settings = (*LORA, "train.steps=4", "checkpoint.every_steps=1", "data.source=[shards, photos]")
    unbroken = family.train(*settings, "name=unbroken", "data.cache=ram")
    runs.train_until_evicted(2, *family.settings, *settings)
    runs.assert_same_run(family.train(*settings, "data.cache=none", "train.activation_checkpointing=true"), unbroken)


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("name", NAMES)
def test_the_stock_pipeline_draws_the_prompts_colour_after_the_demo(name):
    from spotfit.recipe import load_recipe
    from spotfit.runfolder.job import Job
    from train.launch.run import launch

    settings = [f"model={spec_named(name).tiny_name}", f"output={Path('runs').absolute()}", "preview.steps=0"]
    if name not in ("sd3", "sdxl"):  # the others need only half the demo's samples, which saves minutes
        settings.append("train.batch_size=8")
    drawing = {"width": 64, "height": 64}
    if name == "flux2":  # it is the slowest of these, and shows the colour five times over after half the steps
        settings.append("train.steps=150")
        drawing["num_inference_steps"] = 10
    launch(Job(recipe=load_recipe(runs.ROOT / "recipes/demo.yaml", settings)), runs.InProcess)
    prompts = [f"a {COLOURS[seed % 3]} {('circle', 'square')[seed % 2]}" for seed in range(10)]
    generators = [torch.Generator().manual_seed(seed) for seed in range(10)]
    pictures = stock_class(name)("runs/demo/model").pipe(prompt=prompts, generator=generators, **drawing).images
    colours = [np.asarray(picture).mean(axis=(0, 1)) for picture in pictures]
    # The prompt's colour must stand out: a grey picture's brightest channel is right once in three.
    assert sum(mean[seed % 3] > 1.5 * np.delete(mean, seed % 3).max() for seed, mean in enumerate(colours)) >= 9
