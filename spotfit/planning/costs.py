"""What a whole job takes on one machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from spotfit.backends.cloud.provider import DISK_GB
from spotfit.backends.prices import Price
from spotfit.planning.cards import card_in
from spotfit.planning.fit_estimate import fitted, misfit, needed_bytes
from spotfit.planning.measured import Measured
from spotfit.planning.memory import memory_parts, trained_parameters
from spotfit.planning.speed import Layout, step_seconds
from spotfit.planning.workloads import Workload
from spotfit.specs.cost_model import Setup

Range = tuple[float, float]
# Assumptions, each as the better and the worse case.
BOOT_HOURS = (5 / 60, 12 / 60)
DOWNLOAD_GBPS = (0.4, 0.1)
HOURS_TO_EVICTION = (12, 2)
HOURS_SINCE_A_SAVE = (1 / 60, 7.5 / 60)
MEASURED_SPREAD = (0.95, 1.15)
# Google's list prices of 2026-07-30, in dollars for a GB, stand in for every cloud's.
DISK_A_MONTH, BUCKET_A_MONTH, TRANSFER = 0.10, 0.02, 0.12
HOURS_IN_A_MONTH = 730


@dataclass
class Option:
    price: Price
    layout: Layout
    setup: Setup
    needed: float
    why_not: str | None = None
    hours_range: Range = (0, 0)
    cost_range: Range = (0, 0)
    extras: float = 0
    """Disks, storage and transfer, which the cost includes."""
    start_hours: float = 0
    speed_from: str = "the model"
    has_quota: bool | None = None

    @property
    def fits(self) -> bool:
        return not self.why_not

    @property
    def hours(self) -> float:
        return sum(self.hours_range) / 2

    @property
    def cost(self) -> float:
        return sum(self.cost_range) / 2

    def as_json(self) -> dict[str, Any]:
        price, setup = self.price, self.setup
        figures = {
            "hours": round(self.hours, 4),
            "cost": round(self.cost, 4),
            "hours_range": [round(each, 4) for each in self.hours_range],
            "cost_range": [round(each, 4) for each in self.cost_range],
        }
        return {
            **price.model_dump(include={"cloud", "region", "instance", "spot"}),
            "gpu": self.layout.card.name,
            "gpus": self.layout.gpus,
            "nodes": self.layout.nodes,
            "price_per_hour": price.price_per_hour * self.layout.nodes,
            **(figures if self.fits else dict.fromkeys(figures)),
            "fits": self.fits,
            "why_not": self.why_not,
            "has_quota": self.has_quota,
            "memory_gb": round(self.needed / 1e9, 2),
            "settings": {
                "micro_batch": setup.micro_batch,
                "checkpointing": setup.checkpointing,
                "shards": setup.shards,
            },
            "speed_from": self.speed_from,
            "price_source": price.source,
            "price_date": price.date,
        }


def option_for(workload: Workload, price: Price, layout: Layout, measured: Sequence[Measured] = ()) -> Option:
    setup, fits = fitted(workload, layout)
    option = Option(price, layout, setup, needed_bytes(workload, setup))
    steps: Sequence[float] = step_seconds(workload.shape, setup, layout, workload.batch_size)
    for each in measured:
        if each.gpu and (card_in(each.gpu), each.processes) == (layout.card, layout.gpus):
            steps = [workload.batch_size / each.samples_per_second * spread for spread in MEASURED_SPREAD]
            fits, option.speed_from = True, each.source
    if not fits:
        option.why_not = misfit(workload, layout, setup)
        return option

    shape, trained = workload.shape, trained_parameters(workload.shape, setup)
    model_gb = 2 * (shape.parameters + shape.encoder_parameters()) / 1e9
    checkpoint_gb = (4 * trained + memory_parts(shape, setup)["optimizer"].size * setup.shards) / 1e9
    result_gb = model_gb if setup.method == "full" else 4 * trained / 1e9
    stored_gb = 2 * checkpoint_gb + 5 * result_gb + workload.data_bytes / 1e9
    hours, costs = [], []
    for case, seconds in enumerate(steps):
        start, training = BOOT_HOURS[case] + model_gb / DOWNLOAD_GBPS[case] / 3600, workload.steps * seconds / 3600
        evictions = training / HOURS_TO_EVICTION[case] * price.spot * layout.nodes
        lost = start + checkpoint_gb / DOWNLOAD_GBPS[case] / 3600 + HOURS_SINCE_A_SAVE[case]
        hours.append(total := start + training + evictions * lost)
        monthly = DISK_A_MONTH * DISK_GB[True] * layout.nodes + BUCKET_A_MONTH * stored_gb
        option.extras = (monthly * total / HOURS_IN_A_MONTH + TRANSFER * result_gb) * bool(price.machine)
        costs.append(total * price.price_per_hour * layout.nodes + option.extras)
        option.start_hours += start / 2
    option.hours_range, option.cost_range = (hours[0], hours[1]), (costs[0], costs[1])
    return option
