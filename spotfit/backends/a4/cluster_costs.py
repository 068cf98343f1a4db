"""What an A4 High cluster costs an hour, by list prices in us-central1."""

from spotfit.backends.slurm.a4_layout import CONTROLLER, FILESTORE_GIB, GPUS_IN_A_MACHINE, LOGIN_NODE, MACHINE
from spotfit.console import table_text
from spotfit.recipe.schema import Recipe

# On 2026-07-30, from github.com/Cyclenerd/google-cloud-pricing-cost-calculator.
_HEAD_NODES = {CONTROLLER: 3.88, LOGIN_NODE: 0.39}
# Google's lists, as public projects recorded them in 2026. A reservation's price is in its own contract.
_SPOT = 39.63
_FLEX_START = 64.44
_FILESTORE_GIB_MONTH = 0.25
_HOURS_IN_A_MONTH = 730


def machine_price(recipe: Recipe, machine: str) -> float | None:
    """Dollars an hour for one machine of this type. None if no list has it, as for a reservation."""
    if machine != MACHINE:
        return _HEAD_NODES.get(machine)
    if recipe.compute.price_per_hour is not None:
        return recipe.compute.price_per_hour
    if recipe.cluster.spot:
        return _SPOT
    return _FLEX_START if recipe.cluster.flex_start else None


def filestore_price(gib: int) -> float:
    """Dollars an hour for a Filestore of this size."""
    return round(gib * _FILESTORE_GIB_MONTH / _HOURS_IN_A_MONTH, 2)


def quote(recipe: Recipe) -> str:
    """Each part that `cluster-up` would make, with its price, and their sum."""
    cluster, size, each = recipe.cluster, recipe.compute.nodes, machine_price(recipe, MACHINE)
    if cluster.spot:
        terms = "spot"
    elif cluster.flex_start:
        terms = "flex-start"
    else:
        terms = "reserved"
    parts = {
        f"{size} x {MACHINE}, {terms}, with {GPUS_IN_A_MACHINE} B200 each": None if each is None else size * each,
        f"a Filestore of {FILESTORE_GIB // 1024} TiB": filestore_price(FILESTORE_GIB),
    }
    if cluster.blueprint == "slurm":
        parts["a controller and a login node"] = sum(_HEAD_NODES.values())
    rows = [(what, "as your contract says" if price is None else f"${price:.2f}") for what, price in parts.items()]
    total = sum(filter(None, parts.values()))
    beside = " beside the reservation" if each is None else ""
    return (
        f"These bill by the hour until `cluster-down`, even while idle, and nothing ends them by itself:\n"
        f"{table_text(rows)}\n"
        f"That is about ${total:.2f} an hour{beside}, or ${24 * total:,.0f} a day, by list prices in us-central1. "
        "Disks come on top. compute.price_per_hour sets one machine's price."
    )
