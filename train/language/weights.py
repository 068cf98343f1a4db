"""Loading a transformers model, finding its parts, and writing it out again."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, PreTrainedModel

from spotfit.inputs.pipeline_files import CONFIG, PROCESSOR_FILES, PROCESSOR_TEMPLATE
from spotfit.specs.text_architectures import MULTIMODAL
from train.gpu.device import Device
from train.language.encoders import cannot_load

Weights = dict[str, torch.Tensor]


def decoder_class(folder: Path) -> Any:
    """What loads the whole model. For some with a vision tower, AutoModelForCausalLM drops it and renames the rest."""
    return AutoModelForImageTextToText if _model_type(folder) in MULTIMODAL else AutoModelForCausalLM


def _model_type(folder: Path) -> str:
    return json.loads((folder / CONFIG).read_bytes())["model_type"]


def load_model(kind: Any, folder: Path, dtype: Any, **settings: Any) -> Any:
    try:
        return kind.from_pretrained(folder, dtype=dtype, trust_remote_code=False, **settings)
    except (ValueError, OSError) as error:
        raise cannot_load(error) from None


def load_in_4_bits(kind: Any, folder: Path, quantization: str, device: Device) -> Any:
    from transformers import BitsAndBytesConfig

    # Gemma 3n clips the weights of these small layers in each pass. A list replaces the usual one, which is the head.
    whole = ["lm_head", "prediction_coefs", "correction_coefs"] if _model_type(folder).startswith("gemma3n") else None
    settings = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type=quantization,
        bnb_4bit_compute_dtype=device.dtype,
        bnb_4bit_use_double_quant=True,
        llm_int8_skip_modules=whole,
    )
    model = load_model(kind, folder, device.dtype, quantization_config=settings, device_map={"": device.place})
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            # A validation pass would repack the weights for a kernel that has no backward pass.
            module.support_avx512bf16_for_cpu = False
    return model


def text_modules(model: Any) -> dict[str, torch.nn.Module]:
    """The model's modules by name, without the towers for pictures or sound and what joins them to the text."""
    modules, for_text = dict(model.named_modules()), type(model.config.get_text_config())
    parts = (each for each in modules.values() if isinstance(each, PreTrainedModel) and type(each.config) is for_text)
    kept = {*next(parts, model).modules(), model.get_output_embeddings()}
    return {name: module for name, module in modules.items() if module in kept}


def without_head(model: Any) -> Any:
    """The part that gives the last hidden states."""
    # Llama 4 names no base, and `base_model` is then the model itself.
    return model.get_decoder().model if model.config.model_type.startswith("llama4") else model.base_model


def blocks_of(model: Any) -> list[torch.nn.Module]:
    """The model's repeated layers for text: its largest list of modules."""
    lists = [module for module in text_modules(model).values() if isinstance(module, torch.nn.ModuleList)]
    return list(max(lists, key=lambda each: sum(map(torch.numel, each.parameters())), default=()))


def freeze_towers(model: Any) -> Weights:
    """Freezes the weights that no text reaches, and returns them as they were loaded, for the exports."""
    for_text = {each for module in text_modules(model).values() for each in module.parameters(recurse=False)}
    others = {name: each for name, each in model.named_parameters() if each not in for_text}
    return {name: each.requires_grad_(False).detach() for name, each in others.items()}


def stored_buffers(model: Any) -> Weights:
    stored = model.state_dict().keys()
    return {name: each.cpu() for name, each in model.named_buffers() if name in stored}


def save_model(model: Any, weights: Weights, dtype: torch.dtype, folder: Path) -> None:
    """Writes a transformers folder. `weights` stand in for the model's own, which go on training."""
    cast = {name: each.to(dtype) if each.is_floating_point() else each for name, each in weights.items()}
    model.save_pretrained(folder, state_dict=cast)
    config = json.loads((folder / CONFIG).read_text())
    (folder / CONFIG).write_text(json.dumps(config | {"dtype": str(dtype).removeprefix("torch.")}, indent=2))


def copy_processor(base: Path, folder: Path, with_template: bool) -> None:
    """Gives an export what `AutoProcessor` needs beside the tokenizer, if the base model has any."""
    for name in (*PROCESSOR_FILES, PROCESSOR_TEMPLATE) if with_template else PROCESSOR_FILES:
        if (base / name).exists():
            shutil.copyfile(base / name, folder / name)
