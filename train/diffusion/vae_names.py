"""An `AutoencoderKL`'s weights under the names that Stability's checkpoints give them."""

import re

from train.models.caches import Tensors

VAE_PREFIX = "first_stage_model."
_RENAMES = (
    (r"mid_block\.resnets\.(\d)", lambda match: f"mid.block_{int(match[1]) + 1}"),
    (r"mid_block\.attentions\.0\.(group_|to_(?=[qkv]))?", "mid.attn_1."),
    (r"to_out\.0", "proj_out"),
    (r"down_blocks", "down"),
    (r"resnets", "block"),
    (r"(up|down)samplers\.0", r"\1sample"),
    (r"conv_shortcut", "nin_shortcut"),
    (r"conv_norm_out", "norm_out"),
)


def vae_to_single_file(weights: Tensors) -> Tensors:
    last_up = max(int(name.split(".")[2]) for name in weights if name.startswith("decoder.up_blocks."))
    converted = {}
    for name, tensor in weights.items():
        name = re.sub(r"up_blocks\.(\d+)", lambda match: f"up.{last_up - int(match[1])}", name)
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        is_projection = "attn_1" in name and tensor.ndim == 2  # a 1×1 convolution there
        converted[VAE_PREFIX + name] = tensor[:, :, None, None] if is_projection else tensor
    return converted
