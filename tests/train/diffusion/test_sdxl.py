"""What only SDXL has: whole checkpoints, v-prediction, kohya's LoRAs and a UNet's blocks."""

import json
import shutil
from pathlib import Path

import diffusers
import pytest
import torch
from safetensors.torch import load_file, save_file

from spotfit.errors import SpotfitError
from spotfit.specs.families.sdxl_spec import CONFIG, SdxlSpec
from tests.support import data, runs
from tests.train.diffusion.test_families import LORA, Family, metrics
from train.data.pictures.framing import Framing
from train.diffusion.ddpm import Ddpm
from train.diffusion.families.sdxl.sdxl_family import Sdxl
from train.diffusion.families.sdxl.sdxl_files import unet_to_single_file
from train.diffusion.families.sdxl.tiny_sdxl import SCHEDULER, UNET
from train.gpu.device import Device

CPU = Device(torch.device("cpu"), torch.float32, True)
V = {"prediction_type": "v_prediction"}
ZERO_SNR = V | {"rescale_betas_zero_snr": True}


@pytest.fixture
def sdxl():
    data.shards("shards", [4, 2], ((32, 32), (64, 24)))
    return Family("sdxl")


def weights_of(pipe):
    parts = ("unet", "vae", "text_encoder", "text_encoder_2")
    return {(part, name): each.half() for part in parts for name, each in getattr(pipe, part).state_dict().items()}


def from_single_file(file, base):
    return diffusers.StableDiffusionXLPipeline.from_single_file(str(file), config=str(base), local_files_only=True)


def test_a_checkpoint_is_trained_with_its_own_parts_and_target_and_is_exported_whole(sdxl):
    run = sdxl.train("train.steps=1")
    stock, checkpoint = sdxl.stock(run / "model"), load_file(run / "model/run-comfyui.safetensors")
    read_back = from_single_file(run / "model/run-comfyui.safetensors", sdxl.folder)
    torch.testing.assert_close(weights_of(read_back), weights_of(stock.pipe), rtol=0, atol=0)
    assert not {"v_pred", "ztsnr"} & checkpoint.keys()

    # Every part differs from the base's. Merges often store the projection in the other way, and with leftovers.
    tuned = {name: tensor * 1.25 for name, tensor in checkpoint.items()}
    tuned |= {"v_pred": torch.zeros(0), "ztsnr": torch.zeros(0)}
    save_file(tuned, "tuned.safetensors")
    merge, projection = dict(tuned), "conditioner.embedders.1.model.text_projection"
    merge[f"{projection}.weight"] = merge.pop(projection).T.contiguous()
    merge["conditioner.embedders.0.transformer.text_model.embeddings.position_ids"] = torch.arange(77)[None]
    save_file(merge, file := Path("merge-vpred.safetensors").absolute())
    again = sdxl.train("name=again", f"model={file}", f"base={sdxl.folder}", "train.steps=1", "train.lr=1e-30")
    stock.pipe = from_single_file("tuned.safetensors", sdxl.folder)
    stock.denoiser, stock.pipe.scheduler = stock.pipe.unet, diffusers.EulerDiscreteScheduler(**SCHEDULER, **ZERO_SNR)
    assert metrics(again, 1)["loss"] == pytest.approx(sdxl.stock_loss(stock, step=1).item(), rel=2e-5)
    exported = load_file(again / "model/again-comfyui.safetensors")
    unused = {"conditioner.embedders.1.model.logit_scale": torch.zeros(())}
    torch.testing.assert_close(exported | unused, tuned | unused, rtol=0, atol=0, check_dtype=False)
    assert ZERO_SNR.items() <= json.loads((again / "model/scheduler/scheduler_config.json").read_text()).items()


@pytest.mark.parametrize(
    ("header", "settings"),
    [
        ({}, {}),
        ({"__metadata__": {"modelspec.prediction_type": "epsilon"}}, {}),
        ({"__metadata__": {"modelspec.prediction_type": "v"}}, V),
        ({"__metadata__": {"modelspec.prediction_type": "epsilon"}, "v_pred": {}}, V),
        ({"v_pred": {}, "ztsnr": {}}, ZERO_SNR),
    ],
)
def test_a_files_marks_choose_its_target(header, settings):
    assert SdxlSpec().scheduler_of_single_file(header) == settings


def test_a_real_size_unet_gets_a_checkpoints_names():
    from diffusers.loaders.single_file_utils import convert_ldm_unet_checkpoint

    with torch.device("meta"):
        unet = diffusers.UNet2DConditionModel(**UNET | CONFIG | {"transformer_layers_per_block": [1, 1, 2]})
    numbered = {name: torch.tensor(number) for number, name in enumerate(unet.state_dict())}
    checkpoint = unet_to_single_file(numbered, unet.config)
    assert convert_ldm_unet_checkpoint(checkpoint, unet.config) == numbered
    # diffusers would also read these from other places.
    places = ("input_blocks.3.0.op", "input_blocks.6.0.op", "output_blocks.2.2.conv", "output_blocks.5.2.conv")
    assert {f"model.diffusion_model.{place}.weight" for place in places} <= checkpoint.keys()


def test_the_lora_for_comfyui_has_kohyas_names_and_the_same_effect(sdxl):
    run = sdxl.train(*LORA, "train.steps=2", "train.lora.targets=[to_q, to_v, to_out.0, ff.net.2, proj_in]")
    stock, kohya = sdxl.stock(sdxl.folder), load_file(run / "model/run-comfyui.safetensors")
    layers = {"lora_unet_" + name.replace(".", "_") for name, _ in stock.denoiser.named_modules()}  # ComfyUI's map
    adapted = {name.partition(".")[0] for name in kohya}
    assert adapted <= layers
    assert set(kohya) == {f"{at}.{kind}" for at in adapted for kind in ("lora_down.weight", "lora_up.weight", "alpha")}
    untrained = sdxl.stock_loss(stock, step=1).item()
    effects = []
    for name in ("pytorch_lora_weights.safetensors", "run-comfyui.safetensors"):
        stock.pipe.load_lora_weights(run / "model", weight_name=name)
        effects.append(sdxl.stock_loss(stock, step=1).item() - untrained)
        stock.pipe.unload_lora_weights()
    assert abs(effects[0]) > 1e-4
    assert effects[1] == pytest.approx(effects[0], rel=5e-3)


def test_the_blocks_are_in_the_order_of_a_pass_at_sides_that_do_not_halve_evenly(sdxl):
    family, stock, called = Sdxl(sdxl.folder, runs.recipe(), CPU), sdxl.stock(sdxl.folder), []
    for block in family.blocks():
        block.register_forward_pre_hook(lambda block, _: called.append(block))
    latents, timestep, (prompt,) = torch.randn(1, 4, 6, 10), torch.tensor([500.0]), family.text.encode(["a red circle"])
    predicted = family.predict(latents, timestep, [family.framed(prompt, (80, 48), Framing((200, 90), (13, 2)))])
    assert called == family.blocks()
    assert len(called) == 11 + 7
    text, _, pooled, _ = stock.pipe.encode_prompt("a red circle")
    added = {"text_embeds": pooled, "time_ids": torch.tensor([[90, 200, 2, 13, 48, 80]])}
    torch.testing.assert_close(predicted, stock.denoiser(latents, timestep, text, added_cond_kwargs=added).sample)


@pytest.mark.parametrize("is_forced", [True, False])
def test_the_empty_caption_is_the_pipelines_absent_negative_prompt(sdxl, is_forced):
    index = shutil.copytree(sdxl.folder, Path("copy")) / "model_index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"force_zeros_for_empty_prompt": is_forced}))
    _, text, _, pooled = sdxl.stock("copy").pipe.encode_prompt("a")
    encoded = Sdxl(Path("copy"), runs.recipe(), CPU).text.encode(["a", ""])[1]
    torch.testing.assert_close(encoded, {"text": text[0], "pooled": pooled[0]})
    assert encoded["text"].any() != is_forced


@pytest.mark.parametrize("name", ["EulerAncestralDiscrete", "DDIM", "DPMSolverMultistep", "UniPCMultistep"])
def test_a_preview_uses_the_pipelines_own_scheduler(sdxl, name):
    pipe = sdxl.stock(sdxl.folder).pipe
    pipe.scheduler = getattr(diffusers, f"{name}Scheduler")(**SCHEDULER, **V)
    pipe.scheduler.save_pretrained("own/scheduler")
    pipe.unet.forward = lambda latents, timestep, **_: (latents.sin() * timestep / 1000,)
    options = {"guidance_scale": 1, "num_inference_steps": 4, "output_type": "latent"}
    wanted = pipe("a", generator=torch.Generator().manual_seed(0), **options).images
    noise = torch.randn(wanted.shape, generator=(generator := torch.Generator().manual_seed(0)))
    drawn = Ddpm(Path("own"), CPU).denoised(noise, 4, lambda *inputs: pipe.unet(*inputs)[0], generator)
    torch.testing.assert_close(drawn, wanted)


@pytest.mark.parametrize(
    "scheduler", [diffusers.EDMEulerScheduler(), diffusers.DDIMScheduler(prediction_type="sample")]
)
def test_another_objective_is_refused_by_name(scheduler):
    scheduler.save_pretrained("own/scheduler")
    with pytest.raises(SpotfitError, match=type(scheduler).__name__):
        Ddpm(Path("own"), CPU)
