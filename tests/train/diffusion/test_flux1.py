"""What the tests that all families share cannot see of FLUX.1."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from spotfit.errors import SpotfitError
from tests.support import runs
from tests.support.stock_pipelines.flux1 import Stock
from train.diffusion.families.flux1.flux1_family import Flux1
from train.diffusion.families.flux1.flux1_files import convert_part, to_single_file
from train.diffusion.families.flux1.tiny_flux1 import build_pipeline
from train.diffusion.vae_names import VAE_PREFIX, vae_to_single_file
from train.gpu.device import Device


@pytest.fixture(scope="module")
def pipelines(tmp_path_factory):
    """With more heads and single-stream blocks than the tiny pipeline can afford."""
    folder = tmp_path_factory.mktemp("flux1")
    for name in ("dev", "schnell"):
        settings = {"guidance_embeds": name == "dev", "num_attention_heads": 2, "num_single_layers": 2}
        build_pipeline(vae_steps=0, **settings).save_pretrained(folder / name)
    return folder


@pytest.mark.parametrize("name", ["dev", "schnell"])
def test_with_no_negative_prompt_guidance_is_only_an_input_of_the_model(pipelines, name):
    family = Flux1(
        pipelines / name, runs.recipe("preview.guidance=3.5"), Device(torch.device("cpu"), torch.float32, True)
    )
    stock, latents, sigma = Stock(pipelines / name), torch.randn(1, 4, 4, 6), torch.tensor([0.5])
    guided = family.guided(latents, 1000 * sigma, *family.text.encode(["a red circle", ""]))
    torch.testing.assert_close(guided, stock.velocity(latents, sigma, "a red circle", guidance=3.5))
    assert torch.allclose(guided, stock.velocity(latents, sigma, "a red circle"), atol=1e-2) == (name == "schnell")


def test_each_part_of_an_all_in_one_checkpoint_is_read(pipelines, tmp_path):
    parts = ("transformer", "vae", "text_encoder", "text_encoder_2")
    own = {part: load_file(next((pipelines / "dev" / part).glob("*.safetensors"))) for part in parts}
    clip = own["text_encoder"] | {"text_projection.weight": torch.eye(64)}
    under = {
        "model.diffusion_model.": to_single_file(own["transformer"]),
        "vae.": {name.removeprefix(VAE_PREFIX): each for name, each in vae_to_single_file(own["vae"]).items()},
        "text_encoders.clip_l.transformer.": clip,
        "text_encoders.t5xxl.transformer.": own["text_encoder_2"],
        "text_encoders.t5xxl.": {"logit_scale": torch.ones(())},
    }
    weights = {prefix + name: each for prefix, some in under.items() for name, each in some.items()}
    save_file(weights, file := tmp_path / "all.safetensors")
    for part in parts:
        convert_part(file, part, pipelines / "dev" / part / "config.json", tmp_path / part)
        torch.testing.assert_close(load_file(tmp_path / part), own[part], rtol=0, atol=0)


def test_a_file_that_does_not_match_its_base_is_refused(pipelines, tmp_path):
    schnell = load_file(pipelines / "schnell/transformer/diffusion_pytorch_model.safetensors")
    save_file(to_single_file(schnell), file := tmp_path / "schnell.safetensors")
    with pytest.raises(SpotfitError, match=r"has no guidance_in\..*\nSet base"):
        convert_part(file, "transformer", pipelines / "dev/transformer/config.json", tmp_path / "converted")
