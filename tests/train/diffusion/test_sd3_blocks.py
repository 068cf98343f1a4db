import copy

import pytest
import torch
from diffusers import SD3Transformer2DModel

from spotfit.recipe.schema import Lora
from train.diffusion.adapter import add_adapter
from train.diffusion.families.sd3.blocks import use_lean_blocks
from train.diffusion.families.sd3.sd3_family import Sd3
from train.gpu.device import Device
from train.models.kernels import speed_up

SHAPE = {"num_layers": 3, "attention_head_dim": 8, "num_attention_heads": 2, "caption_projection_dim": 16}
SD35 = {"qk_norm": "rms_norm", "dual_attention_layers": (0,)}


@pytest.mark.parametrize("has_adapter", [False, True])
@pytest.mark.parametrize("settings", [{}, SD35])
def test_the_lean_pass_gives_diffusers_output_and_gradients(settings, has_adapter):
    torch.manual_seed(0)
    stock = SD3Transformer2DModel(joint_attention_dim=12, pooled_projection_dim=10, **SHAPE | settings)
    if has_adapter:
        add_adapter(stock.requires_grad_(False), Lora(rank=2, alpha=6), Sd3.lora_targets, {})
    for parameter in stock.parameters():
        parameter.data.normal_(std=0.2)
    use_lean_blocks(lean := copy.deepcopy(stock))
    speed_up(lean, Device(torch.device("cpu"), torch.float32, True))
    inputs, results = (torch.randn(2, 16, 4, 6), torch.randn(2, 5, 12), torch.randn(2, 10), torch.rand(2) * 999), []
    for model in (stock, lean):
        output = model(*inputs).sample
        trained = [each for each in model.parameters() if each.requires_grad]
        results.append((output, torch.autograd.grad(output.square().mean(), trained, materialize_grads=True)))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-5)
