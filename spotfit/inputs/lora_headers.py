"""What a LoRA file's header shows, whichever trainer wrote it."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

_MATRIX = re.compile(r"(?P<layer>.+?)[._]lora(?P<number>\d?)[._](?P<side>A|B|down|up)(\.default\w*)?\.weight")
_PREFIXES = re.compile(r"((base_model|model|diffusion_model|unet|transformer)\.|lora_(unet|transformer)_)*")
_OF_TEXT_ENCODER = re.compile(r"lora_te|lora_llm|text_encoder|te\d?\.")
# A part of a tensor's name, and the kind of adapter that it shows. Without those tensors it would be another model.
_OTHER_KINDS = {
    "dora_scale": "DoRA",
    "lora_magnitude_vector": "DoRA",
    ".magnitude": "DoRA",
    "lokr_": "LoKr",
    "hada_": "LoHa",
    "oft_": "OFT",
}


class LayerKeys(NamedTuple):
    """The names of the tensors that change one layer. `alpha` may be absent from the file."""

    down: str
    up: str
    alpha: str


@dataclass
class LoraContents:
    """A file's tensors, sorted by what they change."""

    layers: dict[str, LayerKeys]
    """The denoiser's linear layers, by their names without any trainer's prefix."""
    left_out: dict[str, list[str]]
    """The other tensors, under what they are."""


def other_kind(header: dict[str, Any]) -> str | None:
    """The name of the adapter's kind, if it is no plain LoRA."""
    return next((kind for mark, kind in _OTHER_KINDS.items() if any(mark in key for key in header)), None)


def is_adapter(header: dict[str, Any]) -> bool:
    return any("lora_" in key or _MATRIX.fullmatch(key) for key in header) or bool(other_kind(header))


def flat(layer: str) -> str:
    """A layer's name as kohya's scripts write it. All forms of one name are the same in this one."""
    name = layer.replace(".processor.to_", ".to_").replace(".", "_")
    return f"{name}_0" if layer.endswith(".processor.to_out") else name


def lora_contents(header: dict[str, Any]) -> LoraContents:
    """`header` gives each tensor's `shape`."""
    layers, left_out = {}, defaultdict(list)
    for key in header:
        if (found := _MATRIX.fullmatch(key)) and found["side"] in ("A", "down"):
            start, end = found.span("side")
            up = key[:start] + {"A": "B", "down": "up"}[found["side"]] + key[end:]
            if up in header and len(header[key]["shape"]) == 2 and not _OF_TEXT_ENCODER.match(key):
                name = _PREFIXES.sub("", found["layer"], count=1) + (found["number"] and f"_lora{found['number']}")
                layers[name] = LayerKeys(key, up, f"{found['layer']}.alpha")
    used = {key for keys in layers.values() for key in keys}
    for key, entry in header.items():
        if key in used or key == "__metadata__" or key.endswith(".alpha"):
            continue
        if _OF_TEXT_ENCODER.match(key):
            left_out["text encoders"].append(key)
        else:
            left_out["convolutions" if len(entry["shape"]) > 2 else "other parts"].append(key)
    return LoraContents(layers, dict(left_out))
