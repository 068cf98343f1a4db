"""Machines in order of the whole job's cost, and what the recipe's limits would do to the best."""

import contextlib
from collections.abc import Iterable, Sequence

from spotfit.backends.cloud.provider import Provider
from spotfit.backends.machines import Machine
from spotfit.backends.prices import Price
from spotfit.backends.registry import CLOUDS, provider_class
from spotfit.errors import SpotfitError
from spotfit.planning.cards import Card, card_named
from spotfit.planning.costs import Option, option_for
from spotfit.planning.measured import Measured
from spotfit.planning.speed import Layout
from spotfit.planning.workloads import Workload
from spotfit.recipe.schema import Compute


def layout_of(price: Price, nodes: int = 1) -> Layout:
    machine = price.machine
    if machine:
        has_rdma = machine.gpus == 8 and machine.has_nvlink
        return Layout(card_named(machine.gpu, "compute.gpu"), machine.gpus, nodes, machine.has_nvlink, has_rdma)
    if price.memory_gb and price.tflops:
        card = Card(str(price.gpu), price.memory_gb, price.tflops, price.tflops * 5, 8.0, 300)
    else:
        card = card_named(str(price.gpu), f"{price.source}: {price.instance}: gpu")
    return Layout(card, price.gpus, nodes, price.nvlink)


def best_prices(prices: Iterable[Price], compute: Compute) -> list[Price]:
    """For each machine, its cheapest region among those that `train` would try. On demand stands in for spot."""
    named = [region.strip().lower() for region in (compute.region or "").split(",") if region.strip()]
    best: dict[tuple[str, str], Price] = {}
    for price in sorted(prices, key=lambda each: (each.spot != compute.spot, each.price_per_hour)):
        is_near = not price.machine or price.region in (named or provider_class(price.cloud).regions)
        if is_near and (compute.spot or not price.spot):
            best.setdefault((price.cloud, price.instance), price)
    return list(best.values())


def rank(
    workload: Workload, prices: Iterable[Price], measured: Sequence[Measured] = (), nodes: int = 1
) -> list[Option]:
    return in_order(option_for(workload, price, layout_of(price, nodes), measured) for price in prices)


def in_order(options: Iterable[Option]) -> list[Option]:
    return sorted(options, key=lambda each: (not each.fits, each.cost, each.price.price_per_hour))


def logged_in_providers() -> list[Provider]:
    providers = []
    for cloud in CLOUDS:
        with contextlib.suppress(SpotfitError):
            providers.append(provider_class(cloud).logged_in())
    return providers


def has_quota(provider: Provider, machine: Machine, region: str, spot: bool, vms: int = 1) -> bool:
    binding = (quota for quota in provider.quotas(machine, region, spot) if quota.is_binding)
    return all(quota.limit - quota.used >= vms * quota.each for quota in binding)


def shortfall(option: Option, workload: Workload, compute: Compute, spent: float = 0, done: float = 0) -> str | None:
    """`done` is the share of the steps that earlier launches have trained."""
    price = option.price.price_per_hour * option.layout.nodes
    bought = (compute.budget_usd - spent) / price if compute.budget_usd and price else float("inf")
    training, allowed = option.hours - option.start_hours, min(bought, compute.max_hours)
    share = done + max(0, allowed - option.start_hours) / max(training, 1e-9)
    if share >= 1:
        return None
    most = option.hours_range[1] * (1 - done)
    limits = [f"compute.budget_usd: {spent + most * price + 0.5:.0f}"] * (bought < most)
    limits += [f"compute.max_hours: {most + 0.5:.0f}"] * (compute.max_hours < most)
    fewer = f", or about train.steps: {int(share * workload.steps):,} would fit" * (share * workload.steps >= 1)
    limit = "budget_usd" if bought < compute.max_hours else "max_hours"
    return f"compute.{limit} would stop it at about {share:.0%}. It needs up to {' and '.join(limits)}{fewer}."
