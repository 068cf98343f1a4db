"""What the tests that all families share cannot see of Qwen-Image."""

import pytest
import torch

from tests.support import runs
from tests.support.stock_pipelines.qwen_image import Stock
from train.diffusion.families.qwen_image.qwen_image_family import QwenImage
from train.diffusion.families.qwen_image.tiny_qwen_image import build_pipeline
from train.gpu.device import Device

CAPTIONS = ["a red circle", "", "a photo of {a} blue square", "a green " * 300]


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    build_pipeline(vae_steps=0).save_pretrained(folder := tmp_path_factory.mktemp("qwen_image"))
    stock = Stock(folder)
    stock.folder = folder
    return stock


def family_of(stock, deterministic=True):
    return QwenImage(stock.folder, runs.recipe(), Device(torch.device("cpu"), torch.float32, deterministic))


def test_the_tiny_pipeline_drops_all_that_comes_before_the_caption_and_no_more(stock):
    pipe = stock.pipe
    tokens = pipe.tokenizer.encode(pipe.prompt_template_encode.format("red circle"))
    kept = pipe.tokenizer.decode(tokens[pipe.prompt_template_encode_start_idx :])
    assert kept == "red circle<|im_end|>\n<|im_start|>assistant\n"


@pytest.mark.parametrize("deterministic", [True, False])
def test_a_caption_is_encoded_and_predicted_as_if_it_were_alone(stock, deterministic):
    family, latents, sigma = family_of(stock, deterministic), torch.randn(4, 16, 4, 6), torch.full([4], 0.5)
    prompts = family.text.encode(CAPTIONS * 3)[-4:]  # more than a streamed layer takes at once
    assert len(prompts[-1]["text"]) == 512
    predicted = family.predict(latents, 1000 * sigma, prompts)
    for at, caption in enumerate(CAPTIONS):
        torch.testing.assert_close(predicted[at], stock.velocity(latents[at, None], sigma[:1], caption)[0])
    if deterministic:
        assert torch.equal(family.text.encode(CAPTIONS[:1])[0]["text"], prompts[0]["text"])


@torch.no_grad()
def test_tiles_are_the_stock_models(stock):
    vae, latents = family_of(stock).vae, torch.randn(1, 16, 6, 8)
    whole = vae.decode(latents)
    vae.use_tiles(32)
    stock.pipe.vae.enable_tiling(32, 32, 24, 24)
    wanted = stock.pipe.vae.decode((latents / vae.scale + vae.shift)[:, :, None]).sample[:, :, 0]
    torch.testing.assert_close(vae.decode(latents), wanted)
    assert not torch.allclose(whole, wanted, atol=1e-3)


def test_a_preview_of_one_step_goes_all_the_way(stock):
    noise = torch.randn(1, 16, 2, 2)
    latents = family_of(stock).objective.denoised(noise, 1, lambda latents, time: latents - 1, torch.Generator())
    torch.testing.assert_close(latents, torch.ones_like(noise))
