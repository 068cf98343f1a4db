"""Tiny random models of the popular architectures. `small_model(family, **ARCHITECTURES[family])` saves one."""

from functools import partial

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from tests.support.texts import SHAPE
from train.gpu.device import Device

_GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
_WINDOWED = _GROUPED | {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
_LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_SHARED_EXPERTS = _EXPERTS | {"shared_expert_intermediate_size": 16}
_ROUTED = {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16, "n_group": 1, "topk_group": 1}
_LATENT = {"kv_lora_rank": 16, "q_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 8}
_DELTA_NET = _GROUPED | {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
_MAMBA_2 = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_n_groups": 1, "mamba_chunk_size": 8}
_CONVOLVED = {"num_key_value_heads": 2, "layer_types": ["conv", "full_attention"]}

# Only attention joins their tokens, and it can be given a pack.
PACKED = {
    "llama": _GROUPED,
    "gpt2": {},
    "qwen2": _GROUPED,
    "qwen3": _GROUPED,
    "phi3": {},
    "olmo2": {},
    "cohere": {"logit_scale": 0.9},
    "granite": _GROUPED | {"logits_scaling": 4.0},
    "mistral": _GROUPED | {"sliding_window": 8},
    "gemma2": _WINDOWED | {"attn_logit_softcapping": 1.0, "final_logit_softcapping": 2.0},
    "gemma3_text": _WINDOWED,
    "mixtral": _GROUPED | _LOCAL_EXPERTS,
    "qwen2_moe": _GROUPED | _SHARED_EXPERTS,
    "qwen3_moe": _GROUPED | _EXPERTS,
    "olmoe": {"num_experts": 4, "num_experts_per_tok": 2},
    "granitemoe": _LOCAL_EXPERTS,
    "glm4_moe": _GROUPED | _ROUTED,
    "deepseek_v3": _ROUTED | _LATENT | {"num_key_value_heads": 4, "first_k_dense_replace": 1},
}
# A convolution or a recurrence also joins their tokens, and would run on from one sample into the next.
RECURRENT = {
    "mamba": {},
    "lfm2": _CONVOLVED,
    "lfm2_moe": _CONVOLVED | _EXPERTS | {"num_dense_layers": 1},
    "qwen3_next": _DELTA_NET | _SHARED_EXPERTS,
    "qwen3_5_text": _DELTA_NET,
    "qwen3_5_moe_text": _DELTA_NET | _SHARED_EXPERTS,
    "granitemoehybrid": _MAMBA_2
    | _LOCAL_EXPERTS
    | {"layer_types": ["mamba", "attention"], "shared_intermediate_size": 16},
    "jamba": {"num_key_value_heads": 2, "num_experts": 4, "attn_layer_period": 2, "attn_layer_offset": 1},
    "falcon_h1": _GROUPED | _MAMBA_2 | {"mamba_d_ssm": 64, "lm_head_multiplier": 0.9},
    "nemotron_h": _GROUPED
    | _ROUTED
    | {"layers_block_type": ["mamba", "attention", "moe"], "moe_shared_expert_intermediate_size": 16}
    | {"mamba_num_heads": 4, "mamba_head_dim": 16, "ssm_state_size": 8, "n_groups": 1, "chunk_size": 8},
}
# Their attention has a term that the kernels for packs lack.
OWN_ATTENTION = {"bloom": {}, "gpt_oss": _WINDOWED | _LOCAL_EXPERTS}
ARCHITECTURES = PACKED | RECURRENT | OWN_ATTENTION


def random_model(family, dtype=torch.float32, **changes):
    """In memory, and the same at each call. Its weights are large enough for each layer to matter."""
    usual = {"vocab_size": 258, "bos_token_id": 1, "eos_token_id": 0, "pad_token_id": None, "initializer_range": 0.2}
    config = AutoConfig.for_model(family, **SHAPE | usual | ARCHITECTURES.get(family, {}) | changes)
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config, dtype=dtype)


def cpu_in(dtype):
    return Device(torch.device("cpu"), dtype, True, partial(torch.autocast, "cpu", dtype, dtype != torch.float32))


def stock_loss(model, rows, targets, **settings):
    """Summed, by transformers' own forward pass on each row alone."""
    total = 0
    for row, marks in zip(rows, targets, strict=True):
        ids = torch.tensor(row)[None]
        labels = ids.masked_fill(~torch.tensor(marks), -100)
        total = total + model(ids, labels=labels, use_cache=False, **settings).loss * int(sum(marks))
    return total
