"""The names that Black Forest Labs' single files give the weights of each of their models."""

from collections.abc import Mapping

SWAPPED = ("norm_out.linear",)
_IN_DOUBLE_BLOCKS = {
    **{f"attn.to_{of}": "img_attn.qkv" for of in "qkv"},
    **{f"attn.add_{of}_proj": "txt_attn.qkv" for of in "qkv"},
    "attn.norm_q.weight": "img_attn.norm.query_norm.scale",
    "attn.norm_k.weight": "img_attn.norm.key_norm.scale",
    "attn.norm_added_q.weight": "txt_attn.norm.query_norm.scale",
    "attn.norm_added_k.weight": "txt_attn.norm.key_norm.scale",
    "attn.to_out.0": "img_attn.proj",
    "attn.to_add_out": "txt_attn.proj",
}
_IN_SINGLE_BLOCKS = {"attn.norm_q.weight": "norm.query_norm.scale", "attn.norm_k.weight": "norm.key_norm.scale"}
_OUTSIDE_BLOCKS = {
    "x_embedder": "img_in",
    "context_embedder": "txt_in",
    r"\w+.timestep_embedder.linear_1": "time_in.in_layer",
    r"\w+.timestep_embedder.linear_2": "time_in.out_layer",
    "norm_out.linear": "final_layer.adaLN_modulation.1",
    "proj_out": "final_layer.linear",
}


def flux_names(outside: Mapping[str, str], double: Mapping[str, str], single: Mapping[str, str]) -> dict[str, str]:
    """For `renamed`: the shared names, and a model's own outside its blocks and within each kind of block."""
    double, single = {**_IN_DOUBLE_BLOCKS, **double}, {**_IN_SINGLE_BLOCKS, **single}
    return {
        **_OUTSIDE_BLOCKS,
        **outside,
        **{rf"transformer_blocks.(\d+).{old}": rf"double_blocks.\1.{new}" for old, new in double.items()},
        **{rf"single_transformer_blocks.(\d+).{old}": rf"single_blocks.\1.{new}" for old, new in single.items()},
    }
