"""The GPUs that the planner knows, by their makers' figures."""

import re
from typing import NamedTuple

from spotfit.errors import SpotfitError, did_you_mean

RESERVED_BYTES = 0.6e9  # the CUDA context
USABLE_SHARE = 0.95  # the allocator fragments the rest


class Card(NamedTuple):
    """One model of GPU."""

    name: str
    memory_gib: float
    """As the driver shows it. Some cards give a sixteenth to error correction."""
    tflops: float
    """Dense, in 16 bits."""
    memory_gbps: float
    capability: float
    """CUDA's compute capability."""
    nvlink_gbps: float = 0
    """In one direction."""

    @property
    def room(self) -> float:
        """The bytes that training can use."""
        return self.memory_gib * 2**30 * USABLE_SHARE - RESERVED_BYTES


CARDS = {
    card.name: card
    for card in (
        Card("V100", 16, 125, 900, 7.0, 150),
        Card("V100-32", 32, 125, 900, 7.0, 150),
        Card("T4", 15, 65, 320, 7.5),
        Card("A100", 40, 312, 1555, 8.0, 300),
        Card("A100-80", 80, 312, 2039, 8.0, 300),
        Card("A10G", 22.5, 70, 600, 8.6),
        Card("RTX3090", 24, 71, 936, 8.6),
        Card("RTX4090", 24, 165, 1008, 8.9),
        Card("L4", 22.5, 121, 300, 8.9),
        Card("L40S", 45, 362, 864, 8.9),
        Card("H100", 80, 989, 3350, 9.0, 450),
        Card("H100-NVL", 93.5, 835, 3900, 9.0, 300),
        Card("H100-PCIE", 80, 756, 2000, 9.0),
        Card("H200", 141, 989, 4800, 9.0, 450),
        Card("B200", 180, 2250, 8000, 10.0, 900),
    )
}


def card_in(text: str) -> Card | None:
    """The card that a user's name or the driver's means, such as `4090` or `NVIDIA A100 80GB PCIe`."""
    name = re.sub(r"RTX[ -]", "RTX", text.upper())
    words = [word.removesuffix("GB") for word in re.split(r"[\s_-]+", name)]
    base = next((word for word in words if word in CARDS or f"RTX{word}" in CARDS), None)
    candidates = [*(f"{base}-{word}" for word in words), base, f"RTX{base}"]  # a variant, such as A100-80, wins
    return next((CARDS[each] for each in candidates if each in CARDS), None)


def card_named(text: str, key: str) -> Card:
    """Like `card_in`, but an unknown name is an error about the setting `key`."""
    if not (card := card_in(text)):
        raise SpotfitError(f"{key}: there is no GPU called {text}.{did_you_mean(text, CARDS)}\nUse {', '.join(CARDS)}.")
    return card
