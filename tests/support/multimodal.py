"""Tiny random models with a vision tower, saved as their makers save them."""

import json
import os
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForImageTextToText

from tests.support.architectures import ARCHITECTURES
from tests.support.texts import SHAPE
from train.language.tiny_text import byte_tokenizer

_TEXT = SHAPE | {"vocab_size": 258, "bos_token_id": 1, "eos_token_id": 0, "pad_token_id": None}
_TEXT |= {"initializer_range": 0.2, "num_key_value_heads": 2, "head_dim": 8}
# The towers are larger than the text part, so that the largest list of layers is not the right one.
_TOWER = SHAPE | {"intermediate_size": 512, "image_size": 16, "patch_size": 8}
_QWEN_TOWER = {"hidden_size": 32, "intermediate_size": 512, "depth": 2, "num_heads": 2, "out_hidden_size": 32}
_QWEN_TOWER |= {"patch_size": 4, "num_position_embeddings": 16}
_ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1], "partial_rotary_factor": 1.0}
MULTIMODAL = {
    "gemma3": (ARCHITECTURES["gemma3_text"], _TOWER),
    "mistral3": ({"model_type": "mistral"}, _TOWER | {"model_type": "pixtral", "head_dim": 8}),
    "qwen3_vl": ({"rope_parameters": _ROPE}, _QWEN_TOWER | {"deepstack_visual_indexes": [0]}),
    "qwen3_5": (ARCHITECTURES["qwen3_5_text"] | {"rope_parameters": _ROPE}, _QWEN_TOWER),
    "qwen3_5_moe": (ARCHITECTURES["qwen3_5_moe_text"] | {"rope_parameters": _ROPE}, _QWEN_TOWER),
    "qwen4": (ARCHITECTURES["qwen3_5_text"] | {"rope_parameters": _ROPE}, _QWEN_TOWER),
    "qwen3_vl_moe": (
        ARCHITECTURES["qwen3_moe"] | {"rope_parameters": _ROPE},
        _QWEN_TOWER | {"deepstack_visual_indexes": [0]},
    ),
    "qwen2_vl": ({"rope_parameters": _ROPE}, _QWEN_TOWER | {"embed_dim": 32}),
    "qwen2_5_vl": ({"rope_parameters": _ROPE}, _QWEN_TOWER),
    "glm4v": ({"rope_parameters": _ROPE}, _QWEN_TOWER),
    "glm4v_moe": (ARCHITECTURES["glm4_moe"] | {"rope_parameters": _ROPE}, _QWEN_TOWER),
    "idefics3": ({"model_type": "llama"}, _TOWER),
    "llava": ({"model_type": "llama"}, _TOWER),
    "llama4": (
        {"num_local_experts": 4, "intermediate_size_mlp": 32},
        _TOWER | {"vision_output_dim": 32, "projector_input_dim": 32, "projector_output_dim": 32},
    ),
    "gemma4": (
        {"vocab_size_per_layer_input": 258, "hidden_size_per_layer_input": 8, "global_head_dim": 8, "pad_token_id": 0},
        _TOWER | {"head_dim": 8, "num_key_value_heads": 4, "position_embedding_size": 16},
    ),
}
PROCESSOR = {"image_processor_type": "Gemma3ImageProcessor", "processor_class": "Gemma3Processor"}


def multimodal_model(family, folder="small"):
    text, tower = MULTIMODAL[family]
    byte_tokenizer().save_pretrained(folder)
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, text_config=_TEXT | text, vision_config=dict(tower))
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    Path(folder, "preprocessor_config.json").write_text(json.dumps(PROCESSOR))
    return os.path.abspath(folder)
