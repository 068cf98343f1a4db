import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKL, SD3Transformer2DModel, StableDiffusion3Pipeline
from PIL import Image
from safetensors.torch import load_file, save_file

from spotfit.errors import SpotfitError
from tests.support import data, runs
from tests.support.runs import history, lines, train, weights
from train.data.batch_loader import Loader
from train.data.batch_plan import Position
from train.data.pictures.picture_samples import PictureReader
from train.diffusion.diffusion_task import DiffusionTask, draw
from train.diffusion.families.sd3.sd3_encoders import Sd3TextEncoders
from train.diffusion.families.sd3.tiny_sd3 import build_pipeline, tiny_model
from train.diffusion.flow_matching import FlowMatching
from train.diffusion.frozen_encoders import Vae

SIZES = ((32, 32), (64, 24))
LORA = ("train.method=lora", "train.lora.rank=4", "train.lora.alpha=8", "train.lr=1e-2")


@pytest.fixture(autouse=True)
def shards():
    return data.shards("shards", [5, 3], SIZES)


def pipeline(folder=None, **parts):
    loaded = StableDiffusion3Pipeline.from_pretrained(folder or tiny_model(), **parts)
    loaded.set_progress_bar_config(disable=True)
    return loaded


@torch.no_grad()
def direct_loss(pipe, *overrides, step=1):
    """A step's loss by diffusers' own encoders and scheduler, on the noise that we drew."""
    recipe = runs.recipe(*overrides)
    batch = list(Loader(runs.dataset(recipe), PictureReader(recipe.data)).batches(Position(), 3))[step - 1]
    losses = []
    for sample in batch.samples:
        posterior = pipe.vae.encode(pipe.image_processor.preprocess(Image.fromarray(sample.pixels()))).latent_dist
        posterior_noise, noise, time = draw(FlowMatching(tiny_model()), sample.seed, posterior.mean.shape[1:])
        latents = posterior.mean + posterior.std * posterior_noise
        latents = (latents - pipe.vae.config.shift_factor) * pipe.vae.config.scaling_factor
        pipe.scheduler.set_timesteps(sigmas=[time.item()])
        timestep = pipe.scheduler.timesteps[:1]
        caption = "" if sample.drops_caption else sample.caption
        sequence, _, pooled, _ = pipe.encode_prompt(
            caption, None, None, do_classifier_free_guidance=False, max_sequence_length=recipe.sd3.t5_length
        )
        noisy = pipe.scheduler.scale_noise(latents, timestep, noise[None])
        velocity = pipe.transformer(noisy, sequence, pooled, timestep).sample
        losses.append(sample.weight * torch.nn.functional.mse_loss(velocity, noise - latents).item())
    return pytest.approx(np.mean(losses), rel=2e-5)


def losses(run):
    return [line["loss"] for line in lines(run / "metrics.jsonl")]


@pytest.mark.parametrize(
    "settings", [(), ("sd3.t5=false",), ("data.caption_dropout=0.5",), ("data.source=[{path: shards, weight: 3}]",)]
)
def test_the_loss_equals_diffusers_own_computation(settings):
    without_t5 = {"text_encoder_3": None, "tokenizer_3": None} if "sd3.t5=false" in settings else {}
    assert losses(train("train.steps=1", *settings)) == [direct_loss(pipeline(**without_t5), *settings)]


def test_the_full_export_is_the_trained_model():
    exported = pipeline(train("train.steps=3") / "model")
    assert losses(train("train.steps=4"))[3] == direct_loss(exported, step=4)


def test_the_exported_adapter_is_the_trained_one_with_its_alpha_folded_in():
    run = train(*LORA, "train.steps=3")
    pipe = pipeline()
    untrained = direct_loss(pipe, step=4)
    pipe.load_lora_weights(run / "model")
    assert losses(train(*LORA, "train.steps=4"))[3] == direct_loss(pipe, step=4) != untrained
    comfy = load_file(run / "model/run-comfyui.safetensors")
    assert {each.dtype for each in comfy.values()} == {torch.float16}
    assert any("add_k_proj" in name for name in comfy)
    (checkpoint, *_) = run.glob("checkpoints/*/weights.safetensors")
    assert all("lora_" in name for name in load_file(checkpoint))


def test_sd35_trains_and_its_single_file_converts_back():
    build_pipeline(vae_steps=0, qk_norm="rms_norm", dual_attention_layers=(0,)).save_pretrained("sd35")
    run = train("model=sd35", "train.steps=1")
    assert losses(run) == [direct_loss(pipeline("sd35"))]
    single, exported = str(run / "model/run-comfyui.safetensors"), pipeline(run / "model")
    for kind, part in ((SD3Transformer2DModel, "transformer"), (AutoencoderKL, "vae")):
        converted = kind.from_single_file(single, config="sd35", subfolder=part).state_dict()
        for name, tensor in getattr(exported, part).state_dict().items():
            assert torch.equal(converted[name].half(), tensor.half()), name


def test_it_starts_from_a_single_file():
    earlier = train("name=earlier", "train.steps=3")
    run = train("model=runs/earlier/model/earlier-comfyui.safetensors", "sd3.base=tiny", "train.steps=1")
    assert losses(run)[0] == pytest.approx(direct_loss(pipeline(earlier / "model")).expected, rel=5e-3)


@pytest.mark.parametrize(("first", "second"), [((), ()), ((), LORA), (LORA, LORA), (LORA, ())])
def test_it_starts_from_an_earlier_run(first, second):
    earlier = train("name=earlier", "train.steps=3", *first)
    pipe = pipeline(None if first else earlier / "model")
    if first:
        pipe.load_lora_weights(earlier / "model")
    assert losses(train("model=runs/earlier", "train.steps=1", *second)) == [direct_loss(pipe)]


def test_it_starts_from_the_hub_at_a_frozen_revision_and_fetches_only_what_it_uses(web):
    shutil.copytree(tiny_model(), "repository")
    data.files("repository", {"sd3.safetensors": "x", "vae/diffusion_pytorch_model.fp16.safetensors": "x"})
    web.publish("models/me/sd3", "repository")
    settings = ("model=me/sd3", "sd3.t5=false", *LORA)
    train(*settings, "train.steps=1")
    assert not [path for path in web.downloads() if any(part in path for part in ("fp16", "sd3.safe", "encoder_3"))]
    web.publish("models/me/sd3", {"model_index.json": b'{"_class_name": "WanPipeline"}'})
    shutil.rmtree(web.hub_home)
    assert history(train(*settings, "train.steps=2")) == history(train(*settings[1:], "name=same", "train.steps=2"))


@pytest.mark.parametrize(
    ("index", "is_gated", "said"),
    [("WanPipeline", False, "is a WanPipeline"), ("StableDiffusion3Pipeline", True, "(?s)gated.*hf auth login")],
)
def test_a_model_that_cannot_be_trained_is_refused_before_any_weights(web, index, is_gated, said):
    contents = {"model_index.json": json.dumps({"_class_name": index}).encode(), "transformer/a.safetensors": b"x"}
    web.publish("models/me/model", contents)
    web.gated |= {"models/me/model"} if is_gated else set()
    with pytest.raises(SpotfitError, match=said):
        train("model=me/model")
    assert not [path for _, path, _ in web.requests if "safetensors" in path]
    assert not Path("runs").exists()


def test_another_familys_single_file_is_refused_by_name():
    save_file({"conditioner.embedders.0.weight": torch.zeros(1)}, "xl.safetensors")
    with pytest.raises(SpotfitError, match="Stable Diffusion XL"):
        train("model=xl.safetensors")


def test_a_misspelt_lora_target_is_named():
    with pytest.raises(SpotfitError, match=r"no layer to_qq\. Did you mean to_q"):
        train(*LORA, "train.lora.targets=[to_qq]")


@pytest.fixture
def encoded(monkeypatch):
    """How many pictures and captions the frozen encoders have been given."""
    counts = {Vae: 0, Sd3TextEncoders: 0}
    for kind, name in ((Vae, "posteriors"), (Sd3TextEncoders, "encode")):

        def counting(self, items, real=getattr(kind, name)):  # noqa: B008
            counts[type(self)] += len(items)
            return real(self, items)

        monkeypatch.setattr(kind, name, counting)
    return counts


@pytest.mark.parametrize("place", ["auto", "ram", "disk"])
def test_cached_and_uncached_runs_agree(place, encoded):
    settings = ("train.epochs=3", "data.caption_dropout=0.3")
    cached = train(*settings, f"data.cache={place}")
    assert encoded == {Vae: 8, Sd3TextEncoders: 8 + 3}  # and the empty prompt, and two for previews
    runs.assert_same_run(cached, train(*settings, "name=plain", "data.cache=none"))
    assert encoded[Vae] == 8 + 24


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("data.crop=random", "Latents are not cached: crops are random. Prompts are cached"),
        ("data.tags.shuffle=true", "Prompts are not cached: tags vary"),
        ("train.epochs=1", "Latents are not cached: each is used once"),
    ],
)
def test_a_cache_that_would_be_wrong_or_useless_is_off(setting, said, caplog):
    train("train.epochs=2", setting)
    assert said in caplog.text


def test_the_vae_leaves_the_device_once_its_cache_is_full(monkeypatch):
    parked, loss = [], DiffusionTask.loss

    def recording(self, *arguments):
        parked.append(self.vae.is_parked)
        return loss(self, *arguments)

    monkeypatch.setattr(DiffusionTask, "loss", recording)
    train("train.epochs=2", "data.buckets=false")
    assert parked == [False, False, True, True]


def test_a_preview_is_what_diffusers_draws_from_the_snapshot():
    run = train("train.steps=2", "preview.steps=3", "preview.prompts=[a red circle]")
    generator = torch.Generator().manual_seed(0)
    options = {"num_inference_steps": 3, "guidance_scale": 5, "max_sequence_length": 8, "generator": generator}
    drawn = pipeline(run / "model")("a red circle", width=32, height=32, **options).images[0]
    assert np.abs(np.asarray(drawn, int) - np.asarray(Image.open(run / "samples/step-00000002-0.png"))).max() <= 1


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_previews_and_validation_leave_training_alone(precision):
    settings = (*LORA, "train.lora.dropout=0.2", "train.steps=3", f"train.precision={precision}")
    watched = train(*settings, "preview.steps=1", "checkpoint.snapshot_every=1", "data.validation=shards/001.tar")
    assert all("eval_loss" in line for line in lines(watched / "metrics.jsonl"))
    runs.assert_same_run(watched, train(*settings, "name=plain"))
    assert weights(watched / "model").dtype == np.float32
