"""The few sizes of a model that decide its memory and speed, found without its weights."""

import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from spotfit.errors import SpotfitError
from spotfit.inputs.models import ModelSource, find_model, safetensors_header
from spotfit.inputs.pipeline_files import CONFIG
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.folder import RunFolder
from spotfit.storage.retry import patiently


@dataclass(frozen=True)
class Shape:
    parameters: float
    layers: float
    width: float
    inner: float
    key_width: float
    """Of the keys, or the values, of all heads together."""
    vocabulary: float = 0
    embedding_parameters: float = 0
    inner_copies: int = 4
    """How many tensors of the feed-forward's width a layer keeps for the backward pass."""
    is_gated: bool = True
    has_dropout: bool = False
    experts: tuple[int, int] = (1, 1)
    """Those that a token uses, and all."""
    encoders: tuple[float, float, float] = (0, 0, 0)
    """For SD3, the parameters of the VAE, both CLIPs, and T5."""
    vae_width: int = 128


def from_count(parameters: float) -> Shape:
    """A decoder of the usual proportions. The rule is fitted to GPT-style models of 125M to 70B."""
    width = 768 * (parameters / 125e6) ** 0.4
    embeddings = min(50_000 * width, parameters / 2)
    layers = max(1.0, (parameters - embeddings) / (12 * width**2))
    return Shape(parameters, layers, width, 3.1 * width, width / 3, 128_000, embeddings)


def from_config(config: dict[str, Any], parameters: float | None = None) -> Shape:
    config = config | config.get("text_config", {})

    def size(*names: str, default: float | None = None) -> Any:
        if not (found := next((config[name] for name in names if isinstance(config.get(name), int)), default)):
            raise SpotfitError(f"model: its config has no {names[0]}, so it cannot be planned.\nUse `plan --params`.")
        return found

    width, layers = size("hidden_size", "n_embd", "dim", "d_model"), size("num_hidden_layers", "n_layer", "n_layers")
    heads = size("num_attention_heads", "n_head", "n_heads", default=1)
    inner = size("moe_intermediate_size", "intermediate_size", "n_inner", "hidden_dim", "ffn_dim", default=4 * width)
    key_width = size("num_key_value_heads", default=heads) * size("head_dim", default=width / heads)
    is_gated = "rms_norm_eps" in config
    experts = size("num_experts_per_tok", default=1), size("num_local_experts", "num_experts", default=1)
    vocabulary = size("vocab_size")
    embeddings = vocabulary * width * (1 if config.get("tie_word_embeddings", not is_gated) else 2)
    in_layer = 2 * width * (width + key_width) + (2 + is_gated) * width * inner * experts[1]
    copies = 4 if is_gated else 5 if config.get("activation_function") == "gelu_new" else 2
    has_dropout = any(config.get(name) for name in ("hidden_dropout_prob", "dropout", "resid_pdrop"))
    parameters = parameters or embeddings + layers * in_layer
    return Shape(
        parameters, layers, width, inner, key_width, vocabulary, embeddings, copies, is_gated, has_dropout, experts
    )


def _sd3(parameters: float, layers: int, width: int, **others: Any) -> Shape:
    others = {"encoders": (84e6, 818e6, 4762e6)} | others
    return Shape(parameters, layers, width, 4 * width, width, inner_copies=2, is_gated=False, **others)


# These need no network: the gated models, and those of the shipped recipes.
KNOWN = {
    "stabilityai/stable-diffusion-3-medium-diffusers": _sd3(2_028_328_000, 24, 1536),
    "stabilityai/stable-diffusion-3.5-medium": _sd3(2.24e9, 24, 1536),
    "stabilityai/stable-diffusion-3.5-large": _sd3(8.06e9, 38, 2432),
    "Qwen/Qwen2.5-7B-Instruct": Shape(7.62e9, 28, 3584, 18944, 512, 152064, 1.09e9),
    "HuggingFaceTB/SmolLM2-135M-Instruct": Shape(134_515_008, 30, 576, 1536, 192, 49152, 28.3e6),
    "distilbert/distilbert-base-uncased": Shape(67e6, 6, 768, 3072, 768, 30522, 23.8e6, 2, False, True),
}
TINY = {
    "sd3": _sd3(1.13e6, 2, 128, encoders=(0.36e6, 0.06e6, 0.03e6), vae_width=16),
    "causal-lm": Shape(90_560, 2, 64, 128, 32, 258, 16_512),
    "text-classification": Shape(120_640, 2, 64, 128, 64, 258, 49_400, 2, False, True),
}


def shape_of(recipe: Recipe, offline: bool = False) -> Shape:
    if recipe.task == "script":
        raise SpotfitError("`task: script` builds its own model, so it cannot be planned.\nUse `plan --params`.")
    if known := KNOWN.get(recipe.model.partition("@")[0]):
        return known
    if offline and recipe.model != "tiny" and not Path(recipe.model).is_absolute():
        from huggingface_hub import try_to_load_from_cache

        if isinstance(cached := try_to_load_from_cache(recipe.model.partition("@")[0], CONFIG), str):
            return from_config(json.loads(Path(cached).read_bytes()))
        raise SpotfitError(f"model: the size of {recipe.model} is not known offline.\nUse `plan --params`.")
    return _of_source(find_model(recipe), recipe.task)


def _of_source(source: ModelSource, task: str) -> Shape:
    if source.base:
        return _of_source(source.base, task)
    if known := TINY[task] if source.kind == "tiny" else KNOWN.get(source.location):
        return known
    name = f"transformer/{CONFIG}" if task == "sd3" else CONFIG
    folder = Path(source.location, "model" if source.kind == "run" else "")
    if source.kind == "hub":
        from huggingface_hub import hf_hub_download

        path = patiently(
            f"hf://{source.location}", lambda: hf_hub_download(source.location, name, revision=source.revision)
        )
        config = json.loads(Path(path).read_bytes())
    else:
        config = json.loads(RunFolder(source.location).store.read(f"{'model/' * (source.kind == 'run')}{name}") or "{}")
    if task != "sd3":
        return from_config(config, _counted(folder))
    layers, width = config["num_layers"], config["num_attention_heads"] * config["attention_head_dim"]
    shape = _sd3(_counted(folder / "transformer") or 36 * layers * width**2, layers, width)
    if not (vae := _counted(folder / "vae")):
        return shape
    clips, t5 = (
        _counted(folder / "text_encoder") + _counted(folder / "text_encoder_2"),
        _counted(folder / "text_encoder_3"),
    )
    vae_width = json.loads((folder / "vae" / CONFIG).read_bytes())["block_out_channels"][0]
    return replace(shape, encoders=(vae, clips, t5), vae_width=vae_width)


def _counted(folder: Path) -> int:
    """0 if the weights are not on this machine."""
    files = sorted(folder.glob("*.safetensors")) if folder.is_absolute() else []
    tensors = {name: entry for file in files for name, entry in safetensors_header(file).items() if "shape" in entry}
    buffers = ("pos_embed.pos_embed", ".attn.bias")
    return sum(math.prod(entry["shape"]) for name, entry in tensors.items() if not name.endswith(buffers))
