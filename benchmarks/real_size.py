"""The shipped recipes with models of their real size, whose weights are random or hollow, and data to match.

A hollow file is a header and a hole: it reads as zeros, and takes no disk. Nothing here needs the network.
"""

import json
import os
import struct
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from huggingface_hub import split_state_dict_into_shards_factory
from PIL import Image

from spotfit.paths import usable_cores
from spotfit.recipe import Recipe, load_recipe
from spotfit.recipe.loader import SHIPPED
from spotfit.specs.families.sd3_spec import MEDIUM, MEDIUM_3_5
from train.diffusion.families.sd3.tiny_sd3 import tiny_tokenizers
from train.language.tiny_text import byte_tokenizer

STORED_AS = {torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}
QWEN_7B = "Qwen/Qwen2.5-7B-Instruct"
SMOL_135M = "HuggingFaceTB/SmolLM2-135M-Instruct"
DISTILBERT = "distilbert/distilbert-base-uncased"
MOST_THREADS = 16


class Sd3Sizes(NamedTuple):
    """The sizes of the parts of an SD3 pipeline. Every attention head is 64 wide."""

    layers: int = 24
    width: int = 1536
    vae_widths: tuple[int, ...] = (128, 256, 512, 512)
    clip_widths: tuple[int, int] = (768, 1280)
    clip_layers: tuple[int, int] = (12, 32)
    t5_width: int = 4096
    t5_layers: int = 24


def _stored_tensors(model: Any) -> dict[str, torch.Tensor]:
    """Tied ones are stored once."""
    own = dict(model.named_parameters()) | dict(model.named_buffers())
    return {name: each for name, each in model.state_dict().items() if name in own}


def _write_weights(tensors: dict[str, torch.Tensor], dtype: torch.dtype, path: Path, is_hollow: bool) -> None:
    """Writes values for tensors on the meta device, a few at a time."""
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    size = 0
    for name, tensor in tensors.items():
        start, size = size, size + tensor.numel() * dtype.itemsize
        header[name] = {"dtype": STORED_AS[dtype], "shape": list(tensor.shape), "data_offsets": [start, size]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        body = file.tell()
        file.truncate(body + size)

    def fill(name: str) -> None:
        seed = zlib.crc32(name.encode())
        if len(shape := tensors[name].shape) > 1:
            values = torch.randn(shape, generator=torch.Generator().manual_seed(seed)).mul_(0.02)
        else:  # a norm's scale, or a bias
            values = torch.full(shape, float(name.endswith("weight")))
        with path.open("r+b") as part:
            part.seek(body + header[name]["data_offsets"][0])
            part.write(values.to(dtype).view(torch.uint8).numpy().data)

    if not is_hollow:
        # torch draws on one core, and a GPU that waits for billions of numbers is billed.
        with ThreadPoolExecutor(min(usable_cores(), MOST_THREADS)) as pool:
            list(pool.map(fill, tensors))


def _write_transformers(kind: Any, config: Any, dtype: torch.dtype, folder: Path, is_hollow: bool) -> None:
    with torch.device("meta"):
        tensors = _stored_tensors(kind(config).to(dtype))
    config.dtype, config.architectures = dtype, [kind.__name__]
    config.save_pretrained(folder)
    # In parts, as they are published: Linux will not map a file that is larger than its RAM.
    parts = split_state_dict_into_shards_factory(
        tensors, get_storage_size=lambda each: each.nbytes, filename_pattern="model{suffix}.safetensors"
    )
    for file, names in parts.filename_to_tensors.items():
        _write_weights({name: tensors[name] for name in names}, dtype, folder / file, is_hollow)
    if parts.is_sharded:
        index = {"metadata": parts.metadata, "weight_map": parts.tensor_to_filename}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def _write_diffusers(kind: Any, folder: Path, is_hollow: bool, **settings: Any) -> None:
    with torch.device("meta"):
        model = kind(**settings)
    model.save_config(folder)
    _write_weights(_stored_tensors(model), torch.float16, folder / "diffusion_pytorch_model.safetensors", is_hollow)


def _write_sd3(sizes: Sd3Sizes, folder: Path, is_hollow: bool, **transformer: Any) -> None:
    import diffusers

    _write_diffusers(
        diffusers.SD3Transformer2DModel,
        folder / "transformer",
        is_hollow,
        num_layers=sizes.layers,
        num_attention_heads=sizes.width // 64,
        caption_projection_dim=sizes.width,
        joint_attention_dim=sizes.t5_width,
        pooled_projection_dim=sum(sizes.clip_widths),
        **transformer,
    )
    _write_diffusers(
        diffusers.AutoencoderKL,
        folder / "vae",
        is_hollow,
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=list(sizes.vae_widths),
        layers_per_block=2,
        latent_channels=16,
        sample_size=1024,
        use_quant_conv=False,
        use_post_quant_conv=False,
        scaling_factor=1.5305,
        shift_factor=0.0609,
    )
    for part, width, layers, activation in zip(
        ("text_encoder", "text_encoder_2"), sizes.clip_widths, sizes.clip_layers, ("quick_gelu", "gelu"), strict=True
    ):
        clip = transformers.CLIPTextConfig(
            hidden_size=width,
            projection_dim=width,
            intermediate_size=4 * width,
            num_hidden_layers=layers,
            num_attention_heads=width // 64,
            hidden_act=activation,
            eos_token_id=2,
        )
        _write_transformers(transformers.CLIPTextModelWithProjection, clip, torch.float16, folder / part, is_hollow)
    t5 = transformers.T5Config(
        d_model=sizes.t5_width,
        d_ff=sizes.t5_width * 5 // 2,
        num_layers=sizes.t5_layers,
        num_heads=sizes.t5_width // 64,
        feed_forward_proj="gated-gelu",
    )
    _write_transformers(transformers.T5EncoderModel, t5, torch.float16, folder / "text_encoder_3", is_hollow)
    diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0).save_pretrained(folder / "scheduler")
    index = {
        "_class_name": "StableDiffusion3Pipeline",
        "transformer": ["diffusers", "SD3Transformer2DModel"],
        "vae": ["diffusers", "AutoencoderKL"],
        "scheduler": ["diffusers", "FlowMatchEulerDiscreteScheduler"],
        "text_encoder": ["transformers", "CLIPTextModelWithProjection"],
        "text_encoder_2": ["transformers", "CLIPTextModelWithProjection"],
        "text_encoder_3": ["transformers", "T5EncoderModel"],
    }
    for name, tokenizer in tiny_tokenizers().items():
        tokenizer.save_pretrained(folder / name)
        index[name] = ["transformers", type(tokenizer).__name__]
    (folder / "model_index.json").write_text(json.dumps(index))


def _write_text_model(architecture: str, dtype: torch.dtype, folder: Path, is_hollow: bool, **sizes: Any) -> None:
    kind = getattr(transformers, architecture)
    _write_transformers(kind, kind.config_class(**sizes, bos_token_id=1, eos_token_id=0), dtype, folder, is_hollow)
    byte_tokenizer(is_causal=architecture.endswith("CausalLM")).save_pretrained(folder)


# By Hub id. The tokenizers are the tiny models': they make a token of each byte.
MODELS: dict[str, Callable[[Path, bool], None]] = {
    MEDIUM: partial(_write_sd3, Sd3Sizes(), pos_embed_max_size=192),
    MEDIUM_3_5: partial(
        _write_sd3, Sd3Sizes(), pos_embed_max_size=384, qk_norm="rms_norm", dual_attention_layers=[*range(13)]
    ),
    QWEN_7B: partial(
        _write_text_model,
        "Qwen2ForCausalLM",
        torch.bfloat16,
        vocab_size=152064,
        hidden_size=3584,
        intermediate_size=18944,
        num_hidden_layers=28,
        num_attention_heads=28,
        num_key_value_heads=4,
    ),
    SMOL_135M: partial(
        _write_text_model,
        "LlamaForCausalLM",
        torch.bfloat16,
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
    ),
    DISTILBERT: partial(_write_text_model, "DistilBertModel", torch.float32),
}
# The same architectures, written by the same code, at a size that a CPU trains in seconds.
_SMALL_SD3 = Sd3Sizes(3, 128, (32, 32, 32, 32), (64, 64), (2, 2), 128, 1)
_SMALL_DECODER = {
    "vocab_size": 512,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
_SMALL_ENCODER = {"dim": 128, "hidden_dim": 256, "n_layers": 2, "n_heads": 4}
SMALL_MODELS: dict[str, Callable[[Path, bool], None]] = {
    MEDIUM: partial(_write_sd3, _SMALL_SD3),
    MEDIUM_3_5: partial(_write_sd3, _SMALL_SD3, qk_norm="rms_norm", dual_attention_layers=[0]),
    QWEN_7B: partial(MODELS[QWEN_7B], **_SMALL_DECODER),
    SMOL_135M: partial(MODELS[SMOL_135M], **_SMALL_DECODER),
    DISTILBERT: partial(MODELS[DISTILBERT], **_SMALL_ENCODER),
}


def model_folder(name: str, root: Path, is_hollow: bool, is_small: bool = False) -> Path:
    """A folder under `root` with a model of that Hub id's size. One that is there already is used again."""
    if is_small:
        root /= "small"
    folder = root / ("hollow" if is_hollow else "random") / name.rpartition("/")[2]
    if not folder.exists():
        (unfinished := folder.with_name(f"{folder.name}.{os.getpid()}")).mkdir(parents=True)
        (SMALL_MODELS if is_small else MODELS)[name](unfinished, is_hollow)
        unfinished.rename(folder)
    return folder


def write_data(recipe: Recipe, folder: Path, samples: int) -> Path:
    """Samples that take the most memory that the recipe allows: square pictures, or rows of `data.max_length`."""
    folder.mkdir(parents=True, exist_ok=True)
    chance = np.random.default_rng(0)
    if recipe.task == "sd3":
        for number in range(samples):
            colours = Image.fromarray(chance.integers(0, 256, (8, 8, 3), np.uint8))
            colours.resize((recipe.data.resolution,) * 2).save(folder / f"{number}.jpg")
            (folder / f"{number}.txt").write_text(f"a photo of {number}")
        return folder
    # The planner takes a token to be four bytes, so rows this long are `data.max_length` to it too.
    letters = chance.integers(ord("a"), ord("z") + 1, (samples, 4 * recipe.data.max_length), np.uint8)
    rows: list[dict[str, str]] = [{"text": row.tobytes().decode()} for row in letters]
    if recipe.task == "text-classification":
        rows = [row | {"label": f"class {number % 3}"} for number, row in enumerate(rows)]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "rows.jsonl"


def real_size_recipe(
    name: str,
    models: Path,
    work: Path,
    is_hollow: bool,
    settings: Sequence[str] = (),
    batches: int = 2,
    is_small: bool = False,
) -> Recipe:
    """A shipped recipe with `settings`, on a model of its size in `models`. Its data and its run go into `work`."""
    shipped = load_recipe(SHIPPED / f"{name}.yaml", settings)
    samples = round(batches * shipped.train.batch_size / (1 - shipped.data.holdout))
    places = [f"data.source={write_data(shipped, work / 'data', samples)}", f"output={work / 'runs'}"]
    if shipped.model in MODELS:  # the demo's is built by the trainer
        places.append(f"model={model_folder(shipped.model, models, is_hollow, is_small)}")
    return load_recipe(SHIPPED / f"{name}.yaml", [*settings, *places, f"compute.scratch={work / 'scratch'}"])
