"""How much of a batch goes on the device at once, and what to give up when it does not fit."""

from collections.abc import Sequence
from typing import NamedTuple

from spotfit.errors import SpotfitError
from spotfit.gpus import Gpu
from spotfit.recipe.schema import Recipe, Sharding

STATE_BYTES = {"adamw": 8, "adamw8bit": 2, "adafactor": 0}
STATE_SHARE = 0.75  # of a GPU's memory; activations need the rest
LARGE_MODEL = 10**9


class Fit(NamedTuple):
    micro_batch: int
    checkpointing: bool = False
    parks_frozen: bool = False
    """The frozen parts and their cached outputs stay off the device during the backward pass."""


class Refit(NamedTuple):
    """What the next start must use. Sharded processes run in lockstep, so one cannot back off by itself."""

    fit: Fit
    sharding: Sharding


class NeedsRefit(Exception):
    def __init__(self, refit: Refit) -> None:
        self.refit = refit


def shardings(recipe: Recipe, each_node: int, nodes: int) -> list[Sharding]:
    """Those that the recipe allows, from the fastest to the smallest."""
    named = recipe.train.sharding
    if recipe.why_not_sharded or each_node * nodes == 1 or (named == "node" and each_node == 1):
        return ["none"]
    if named != "auto":
        return [named]
    return ["none", "node", "full"] if each_node > 1 and nodes > 1 else ["none", "full"]


def choose_sharding(
    recipe: Recipe, state_bytes: int, gpus: Sequence[Gpu], each_node: int, nodes: int, refit: Refit | None
) -> Sharding:
    if refit:
        return refit.sharding
    allowed, parts = shardings(recipe, each_node, nodes), {"none": 1, "node": each_node, "full": each_node * nodes}
    room = STATE_SHARE * (min((gpu.memory for gpu in gpus), default=0) or float("inf"))
    return next((each for each in allowed if state_bytes / parts[each] <= room), allowed[-1])


def slow_link_warning(parameters: int, gpus: Sequence[Gpu]) -> str | None:
    if parameters < LARGE_MODEL or len(gpus) < 2 or all(gpu.nvlink_peers >= len(gpus) - 1 for gpu in gpus):
        return None
    return (
        f"These {len(gpus)} GPUs are not all joined by NVLink, so every micro-batch sends {parameters / 1e9:.1f}B "
        "parameters over PCIe three times. Expect it to crawl. A node with NVLink, or train.method: lora, avoids that."
    )


def first_fit(recipe: Recipe, processes: int) -> Fit:
    train = recipe.train
    share = -(-train.batch_size // processes)
    micro_batch = min(train.micro_batch, share) if isinstance(train.micro_batch, int) else share
    return Fit(micro_batch, train.activation_checkpointing is True)


def smaller_fit(fit: Fit, recipe: Recipe, processes: int) -> Fit | None:
    """None when there is nothing left to give up. Each saving frees room, so the micro-batch starts over."""
    first = first_fit(recipe, processes).micro_batch
    if recipe.train.micro_batch == "auto" and fit.micro_batch > 1:
        return fit._replace(micro_batch=(fit.micro_batch + 1) // 2)
    if recipe.train.activation_checkpointing == "auto" and not fit.checkpointing:
        return fit._replace(micro_batch=first, checkpointing=True)
    return None if fit.parks_frozen or recipe.task != "sd3" else fit._replace(micro_batch=first, parks_frozen=True)


def describe(fit: Fit) -> str:
    checkpointing = ", activation checkpointing" * fit.checkpointing
    return f"micro-batch {fit.micro_batch}{checkpointing}" + ", encoders parked between uses" * fit.parks_frozen


def nothing_fits(recipe: Recipe, what: str, trained_parameters: int | None = None) -> SpotfitError:
    train, data = recipe.train, recipe.data

    def saves(bytes_each: int) -> str:
        return f" (saves {trained_parameters * bytes_each / 1e9:.1f} GB)" if trained_parameters else ""

    options = [
        ("train.micro_batch: auto", train.micro_batch not in ("auto", 1)),
        ("train.activation_checkpointing: auto", train.activation_checkpointing is False),
        ("train.precision: auto", train.precision == "fp32"),
        (f"train.optimizer: adamw8bit{saves(6)}", train.optimizer == "adamw" and train.method == "full"),
        (f"train.optimizer: adafactor{saves(8)}", train.optimizer == "adamw" and train.method == "full"),
        ("train.method: lora", train.method == "full"),
        ("train.lora.quantize: nf4", recipe.task == "causal-lm" and train.method == "lora" and not train.lora.quantize),
        (f"data.max_length: {data.max_length // 2}", recipe.reads_text and data.max_length > 128),
        ("train.sharding: auto, on several GPUs", train.sharding != "full" and not recipe.why_not_sharded),
        ("sd3.t5: false", recipe.task == "sd3" and recipe.sd3.t5),
        (f"data.resolution: {data.resolution * 3 // 64 * 16}", recipe.task == "sd3" and data.resolution > 256),
        ("a GPU with more memory", True),
    ]
    listed = "".join(f"\n  {option}" for option, applies in options if applies)
    return SpotfitError(f"Out of memory {what}. These would need less:{listed}")
