"""Loading a transformers model, adapting it, and writing it out again."""

import json
import math
import warnings
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers.pytorch_utils import Conv1D

from spotfit.inputs.pipeline_files import CONFIG
from spotfit.recipe.schema import Lora
from train.gpu.device import Device
from train.language.encoders import cannot_load
from train.models.lora import inject_lora

ADAPTER = "adapter_model.safetensors"
_ROUTERS = ("gate", "router")
Weights = dict[str, torch.Tensor]


def load_model(kind: Any, folder: Path, dtype: Any, **settings: Any) -> Any:
    try:
        return kind.from_pretrained(folder, dtype=dtype, trust_remote_code=False, **settings)
    except (ValueError, OSError) as error:
        raise cannot_load(error) from None


def load_in_4_bits(kind: Any, folder: Path, quantization: str, device: Device) -> Any:
    from transformers import BitsAndBytesConfig

    settings = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type=quantization,
        bnb_4bit_compute_dtype=device.dtype,
        bnb_4bit_use_double_quant=True,
    )
    model = load_model(kind, folder, device.dtype, quantization_config=settings, device_map={"": device.place})
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            # A validation pass would repack the weights for a kernel that has no backward pass.
            module.support_avx512bf16_for_cpu = False
    return model


def blocks_of(model: Any) -> list[torch.nn.Module]:
    """The model's repeated layers: its largest list of modules."""
    lists = [module for module in model.modules() if isinstance(module, torch.nn.ModuleList)]
    return list(max(lists, key=lambda each: sum(map(torch.numel, each.parameters())), default=()))


def add_adapter(model: Any, lora: Lora, **settings: Any) -> Any:
    """Adds LoRA to the blocks' linear layers, or to `lora.targets`, and returns peft's config."""
    linear = {name: module for name, module in model.named_modules() if isinstance(module, torch.nn.Linear | Conv1D)}
    inside = {module for block in blocks_of(model) for module in block.modules()}
    usual = [name for name, module in linear.items() if module in inside and name.rpartition(".")[2] not in _ROUTERS]
    if model.config.model_type in ("mamba", "mamba2", "falcon_mamba"):  # their kernels read other layers' weights
        usual = [name for name in usual if name.endswith(("in_proj", "x_proj"))]
    is_transposed = any(isinstance(linear[name], Conv1D) for name in usual)
    seed = torch.initial_seed()
    with warnings.catch_warnings(action="ignore"):
        config = inject_lora(model, lora, list(linear), usual, fan_in_fan_out=is_transposed, **settings)
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in model.named_parameters():
        if ".lora_" in name:  # peft's own start, made afresh in fp32 so that it is the same on any device
            start = torch.rand(parameter.shape, generator=generator) * 2 - 1
            if "lora_B" in name:
                start.zero_()
            parameter.data = (start / math.sqrt(parameter.shape[1])).to(parameter.device)
    return config


def adapter_name(name: str) -> str:
    return "base_model.model." + name.replace(".default.", ".")


@torch.no_grad()
def merge_adapter(model: Any, folder: Path) -> None:
    config, adapter = json.loads((folder / "adapter_config.json").read_text()), load_file(folder / ADAPTER)
    for name in [name for name in adapter if ".lora_A" in name]:
        layer = model.get_submodule(name.removeprefix("base_model.model.").partition(".lora_A")[0])
        change = adapter[name.replace("lora_A", "lora_B")] @ adapter[name] * (config["lora_alpha"] / config["r"])
        if layer is model.get_output_embeddings():  # it may share its weights with the input's
            model.config.tie_word_embeddings, layer.weight = False, torch.nn.Parameter(layer.weight.clone())
        layer.weight.copy_(layer.weight.float() + (change.T if isinstance(layer, Conv1D) else change))


def stored_buffers(model: Any) -> Weights:
    stored = model.state_dict().keys()
    return {name: each.cpu() for name, each in model.named_buffers() if name in stored}


def save_model(model: Any, weights: Weights, dtype: torch.dtype, folder: Path) -> None:
    """Writes a transformers folder. `weights` stand in for the model's own, which go on training."""
    cast = {name: each.to(dtype) if each.is_floating_point() else each for name, each in weights.items()}
    model.save_pretrained(folder, state_dict=cast)
    config = json.loads((folder / CONFIG).read_text())
    (folder / CONFIG).write_text(json.dumps(config | {"dtype": str(dtype).removeprefix("torch.")}, indent=2))
