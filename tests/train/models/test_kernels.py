import copy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from spotfit.recipe.schema import Lora
from train.gpu.device import Device
from train.models.kernels import speed_up
from train.models.lora import wrap_layers

ROWS, WIDTH = 24, 16


def peft_and_own(dropout=0.0):
    torch.manual_seed(0)
    stock = torch.nn.Sequential(torch.nn.Linear(WIDTH, 20)).requires_grad_(False)
    wrap_layers(stock, Lora(rank=2, alpha=6, dropout=dropout), ["0"], init_lora_weights=False)
    speed_up(own := copy.deepcopy(stock), Device(torch.device("cpu"), torch.bfloat16, True))
    return stock, own


class WritesOfSize(TorchDispatchMode):
    """Lists the operations that write a tensor of this many numbers."""

    def __init__(self, size):
        super().__init__()
        self.size, self.names = size, []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if not operation.is_view and isinstance(result, torch.Tensor) and result.numel() == self.size:
            self.names.append(operation.overloadpacket.__name__)
        return result


@pytest.mark.parametrize(("dropout", "is_mixed"), [(0.0, False), (0.5, False), (0.0, True)])
def test_a_lora_layer_gives_pefts_output_and_gradients(dropout, is_mixed):
    inputs, results = torch.randn(2, ROWS // 2, WIDTH, requires_grad=True), []
    for model in peft_and_own(dropout):
        torch.manual_seed(1)
        with torch.autocast("cpu", torch.bfloat16, enabled=is_mixed):
            output = model(inputs).float()
        trained = [each for each in model.parameters() if each.requires_grad]
        results.append((output, *torch.autograd.grad(output.square().sum() + inputs.sum(), [inputs, *trained])))
    for wanted, found in zip(*results, strict=True):
        assert (found - wanted).norm() <= (0.02 if is_mixed else 1e-5) * wanted.norm()


def test_the_gradient_of_a_lora_layers_input_is_made_in_one_tensor():
    inputs = torch.randn(ROWS, WIDTH, requires_grad=True)
    loss = peft_and_own()[1](inputs).sum()
    with WritesOfSize(ROWS * WIDTH) as writes:
        torch.autograd.grad(loss, inputs)
    assert writes.names == ["mm", "addmm_"]


def test_under_autocast_a_lora_layer_casts_its_input_once():
    model, inputs = peft_and_own()[1], torch.randn(ROWS, WIDTH, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16), WritesOfSize(ROWS * WIDTH) as writes:
        model(inputs)
    assert writes.names == ["_to_copy"]
