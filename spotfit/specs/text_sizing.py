"""Sizes a text model by the best evidence: its weights' headers, their index, its config, or its files' bytes."""

import math
import re
from dataclasses import replace
from typing import Any

from spotfit.console import count_text, size_text
from spotfit.errors import SpotfitError
from spotfit.specs.stored_weights import StoredWeights, Tensors
from spotfit.specs.text_architectures import MULTIMODAL
from spotfit.specs.text_configs import MissingSize, TextConfig
from spotfit.specs.text_shape import TextShape, usual_shape

# The names of stored tensors.
_BUFFER = re.compile(r"\.(attn|attention)\.(masked_)?bias$|\.(inv_freq|position_ids)$")
_NEXT_TOKENS_HEAD = re.compile(r"(^|\.)mtp[._]")
_LAYER = re.compile(r"model\.(?:language_model\.)?layers\.(\d+)\.")
_VISION = re.compile(r"vision|visual|multi_modal_projector")
_EMBEDDING = re.compile(r"embed|\b(wte|wpe|lm_head)\.")
_ROUTED_EXPERT = re.compile(r"(?<!shared_)experts\.")


def sized_model(name: str, config: dict[str, Any], stored: StoredWeights) -> TextShape:
    """The shape of the model `name`, whose notes say how it was found. One that cannot be sized is an error."""
    read = TextConfig(config)
    try:
        described, doubt = read.shape(), f"Spotfit does not know the architecture {read.model_type}"
    except MissingSize as missing:
        described, doubt = None, f"its config has no {missing}"
    trusted = described if read.is_known else None

    tensors = _loaded(stored.tensors, read)
    if tensors:
        parameters, source = _count(tensors), "The parameters are counted from the headers of the weight files."
    elif stored.parameters:
        parameters, source = stored.parameters, "The number of parameters is the one in the weights' index."
    elif trusted:
        parameters, source = round(trusted.parameters), "The parameters are counted from the model's config."
    elif stored.size:
        each = 4 if read.stored_dtype == "float32" else 2
        parameters = stored.size // each
        source = f"The parameters are estimated from the weights' {size_text(stored.size)}, at {each} bytes each."
    else:
        raise SpotfitError(
            f"model: cannot tell the size of {name}: {doubt}, and neither its weights nor their index is at hand.\n"
            "Put model.safetensors.index.json beside its config, or name the model on the Hub without --offline, "
            "or use `plan --params`."
        )

    notes = [source]
    if trusted:
        shape = replace(trusted, parameters=parameters)
    else:
        shape = _guessed(read, described, parameters, tensors)
        sizes = "of the sizes in its config" if described else "of the usual proportions"
        notes.append(f"All else about the model assumes usual layers {sizes}, since {doubt}.")
    if shape.expert_parameters:
        are = "are" if trusted or tensors else "are taken to be"
        notes.append(
            f"{count_text(shape.expert_parameters)} of the parameters {are} fused experts. "
            "4-bit loading leaves those in 16 bits."
        )
    if not shape.has_plain_linears:
        notes.append(f"4-bit loading leaves the layers of {read.model_type} in 16 bits.")
    return replace(shape, stored_dtype=read.stored_dtype, notes=tuple(notes))


def _loaded(tensors: Tensors, config: TextConfig) -> Tensors:
    """The stored tensors that become parameters of the model that is trained."""
    # GLM and DeepSeek store one more layer, which predicts further tokens and which transformers does not load.
    has_spare_layers = config.size("num_nextn_predict_layers", default=0) > 0
    layers = config.size("num_hidden_layers", default=0) if has_spare_layers else 0
    drops_vision = config.is_known and config.model_type not in MULTIMODAL

    def is_loaded(name: str) -> bool:
        if layers and (layer := _LAYER.match(name)) and int(layer[1]) >= layers:
            return False
        if name == "lm_head.weight" and config.is_known and config.is_tied:
            return False
        return not (_BUFFER.search(name) or _NEXT_TOKENS_HEAD.search(name) or (drops_vision and _VISION.search(name)))

    return {name: shape for name, shape in tensors.items() if is_loaded(name)}


def _guessed(config: TextConfig, described: TextShape | None, parameters: int, tensors: Tensors) -> TextShape:
    """A model of which the count is sure, and how it divides into embeddings, experts and the rest is not."""
    shape = described or usual_shape(parameters)
    embeddings = _count({name: each for name, each in tensors.items() if _EMBEDDING.search(name)})
    embeddings = min(embeddings or round(shape.embedding_parameters), parameters)
    # Some store all of a layer's experts as one tensor, under a name of their own.
    routed = {
        name: each
        for name, each in tensors.items()
        if _ROUTED_EXPERT.search(name) or (len(each) == 3 and each[0] == config.experts > 1)
    }
    experts: float = _count(routed)
    if not experts and config.experts > 1:  # all but the attention, so that 4 bits are never promised too much
        experts = max(0, parameters - embeddings - 2 * shape.layers * shape.width * (shape.width + shape.key_width))
    return replace(
        shape,
        parameters=parameters,
        embedding_parameters=embeddings,
        experts=config.experts,
        experts_a_token=config.experts_a_token,
        expert_parameters=experts,
        # Only some of a hybrid's layers have experts, which its config may not show in a known way.
        expert_sides=shape.expert_sides * experts / shape.expert_parameters if shape.expert_parameters else 0,
    )


def _count(tensors: Tensors) -> int:
    return sum(map(math.prod, tensors.values()))
