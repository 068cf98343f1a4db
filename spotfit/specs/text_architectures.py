"""The architectures whose parameters can be counted from a config alone, and what their configs leave unsaid.

A test holds each entry to the model that transformers builds.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Architecture:
    """How one `model_type` differs from Llama."""

    is_gated: bool = True
    """Whether a feed-forward has three matrices, and not two."""
    is_tied: bool = False
    """Whether the head shares the embeddings' weights, if the config does not say."""
    fuses_attention: bool = False
    """Whether queries, keys and values come from one linear layer."""
    fuses_gate: bool = False
    """Whether a feed-forward's first two matrices are one linear layer."""
    gates_attention: bool = False
    """Whether the queries' layer also yields a gate of their size."""
    learns_positions: bool = False
    has_plain_linears: bool = True
    """False if its linear layers are of a class of its own, which 4-bit loading passes over."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """What transformers takes for the keys that published configs leave out."""


_LLAMA = Architecture()
_TIED_LLAMA = Architecture(is_tied=True)
_BERT = Architecture(is_gated=False, is_tied=True, learns_positions=True)
_GPT2 = replace(_BERT, fuses_attention=True)
_HEADS_OF_128 = Architecture(defaults={"head_dim": 128})
_GEMMA = Architecture(is_tied=True, defaults={"head_dim": 256})
_GEMMA3 = Architecture(
    is_tied=True, defaults={"head_dim": 256, "num_attention_heads": 8, "num_key_value_heads": 4, "vocab_size": 262_208}
)
_GLM = replace(_HEADS_OF_128, fuses_gate=True)
_LLAMA4 = Architecture(defaults={"head_dim": 128, "n_shared_experts": 1})
_QWEN3_NEXT = Architecture(gates_attention=True, defaults={"head_dim": 256, "full_attention_interval": 4})

ARCHITECTURES = {
    # Dense decoders.
    "apertus": Architecture(is_gated=False),
    "arcee": Architecture(is_gated=False),
    "bloom": replace(_GPT2, learns_positions=False),
    "codegen": Architecture(is_gated=False, fuses_attention=True),
    "cohere": _TIED_LLAMA,
    "cohere2": _TIED_LLAMA,
    "ernie4_5": replace(_HEADS_OF_128, is_tied=True),
    "exaone4": _LLAMA,
    "falcon": replace(_GPT2, learns_positions=False, has_plain_linears=False, defaults={"multi_query": True}),
    "gemma": _GEMMA,
    "gemma2": _GEMMA,
    "gemma3": _GEMMA3,
    "gemma3_text": _GEMMA3,
    "glm": _GLM,
    "glm4": _GLM,
    "gpt2": _GPT2,
    "gpt_bigcode": replace(_GPT2, defaults={"multi_query": True}),
    "gpt_neo": _BERT,
    "gpt_neox": Architecture(is_gated=False, fuses_attention=True),
    "gptj": Architecture(is_gated=False),
    "granite": _LLAMA,
    "helium": _HEADS_OF_128,
    "llama": _LLAMA,
    "minicpm3": _TIED_LLAMA,
    "ministral3": _HEADS_OF_128,
    "mistral": _LLAMA,
    "olmo": _LLAMA,
    "olmo2": _LLAMA,
    "olmo3": _LLAMA,
    "opt": _BERT,
    "phi": Architecture(is_gated=False),
    "phi3": Architecture(fuses_attention=True, fuses_gate=True),
    "qwen2": _LLAMA,
    "qwen3": _HEADS_OF_128,
    "qwen3_5": _QWEN3_NEXT,
    "qwen3_5_text": _QWEN3_NEXT,
    "seed_oss": _HEADS_OF_128,
    "smollm3": _TIED_LLAMA,
    "stablelm": _LLAMA,
    "starcoder2": Architecture(is_gated=False, is_tied=True),
    # Decoders with experts.
    "deepseek_v2": _LLAMA,
    "deepseek_v3": _LLAMA,
    "ernie4_5_moe": _TIED_LLAMA,
    "exaone_moe": _LLAMA,
    "flex_olmo": _LLAMA,
    "glm4_moe": _LLAMA,
    "glm4_moe_lite": Architecture(defaults={"first_k_dense_replace": 1}),
    "gpt_oss": Architecture(defaults={"head_dim": 64}),
    "granitemoe": _LLAMA,
    "granitemoeshared": Architecture(fuses_gate=True),
    "llama4": _LLAMA4,
    "llama4_text": _LLAMA4,
    "minimax_m2": _HEADS_OF_128,
    "mixtral": _LLAMA,
    "olmoe": _LLAMA,
    "phimoe": _LLAMA,
    "qwen2_moe": _LLAMA,
    "qwen3_5_moe": _QWEN3_NEXT,
    "qwen3_5_moe_text": _QWEN3_NEXT,
    "qwen3_moe": _LLAMA,
    "qwen3_next": _QWEN3_NEXT,
    "solar_open": _HEADS_OF_128,
    # Encoders.
    "bert": _BERT,
    "camembert": _BERT,
    "deberta-v2": _BERT,
    "distilbert": _BERT,
    "electra": _BERT,
    "modernbert": Architecture(is_tied=True, fuses_attention=True, fuses_gate=True),
    "mpnet": _BERT,
    "roberta": _BERT,
    "xlm-roberta": _BERT,
}

# Their fused experts are not of transformers' common form, and take no LoRA.
EXPERTS_OF_THEIR_OWN = ("dbrx", "jetmoe", "llama4")
# Decoders with a vision tower, which AutoModelForImageTextToText loads whole. Their text part is trained.
MULTIMODAL = (
    *("gemma3", "gemma3n", "gemma4", "gemma4_unified", "glm4v", "glm4v_moe", "idefics3", "internvl", "lfm2_vl"),
    *("llama4", "llava", "mistral3", "mllama", "qwen2_5_vl", "qwen2_vl", "qwen3_5", "qwen3_5_moe", "qwen3_vl"),
    *("qwen3_vl_moe", "qwen4", "qwen4_moe", "smolvlm"),
    "mistral4",  # it has no tower, but transformers lists it only there
)
