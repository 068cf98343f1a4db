"""Where a run can be rented, and the most that it can cost, worked out before anything exists."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from spotfit.backends.cloud.provider import Provider, Quota
from spotfit.backends.machines import Machine, choose_machine
from spotfit.backends.prices import hourly_price
from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Compute, Recipe

MOST_FALLBACKS = 2
DEAREST_FALLBACK = 3.0  # times the first machine's hourly price
FEWEST_HOURS = 0.25  # a boot, a pull and a save


class Place(NamedTuple):
    region: str
    zones: list[str]
    price: float


@dataclass
class Offer:
    recipe: Recipe
    machine: Machine
    places: list[Place]
    spent: float
    fallbacks: list["Offer"] = field(default_factory=list)
    """Other machines, for when this one cannot be had."""

    def hours_at(self, price: float) -> tuple[float, str]:
        """How long a launch may live, and which limit decides that."""
        compute = self.recipe.compute
        bought = (compute.budget_usd - self.spent) / price if compute.budget_usd and price else compute.max_hours
        return (bought, "budget") if bought < compute.max_hours else (compute.max_hours, "deadline")

    @property
    def most(self) -> float:
        own = (place.price * self.hours_at(place.price)[0] for place in self.places)
        return max(*own, *(each.most for each in self.fallbacks), 0)

    def __str__(self) -> str:
        first, *others = self.places
        hours, cause = self.hours_at(first.price)
        elsewhere = [f"{place.region} (${place.price:.2f})" for place in others]
        fallback = ", ".join(
            [*elsewhere, *(f"{each.machine} (${each.places[0].price:.2f})" for each in self.fallbacks)]
        )
        return (
            f"{self.recipe.name}: {self.machine}, {'spot' if self.recipe.compute.spot else 'on demand'}, "
            f"in {first.region}, at ${first.price:.2f} an hour."
            + f" With no capacity there: {fallback}."
            * bool(fallback)
            + f" It ends within {hours:.1f} hours, by compute.{'budget_usd' if cause == 'budget' else 'max_hours'}, "
            f"so it costs at most ${self.most:.2f}" + f", after ${self.spent:.2f} so far" * bool(self.spent) + "."
        )


def regions_for(provider: Provider, compute: Compute) -> list[str]:
    named = [region.strip().lower() for region in (compute.region or "").split(",") if region.strip()]
    for region in named:
        if not re.fullmatch(provider.region_pattern, region):
            raise SpotfitError(
                f"compute.region: {region} is no region of {provider.name}.\nWrite it like {provider.regions[0]}."
            )
    return named or list(provider.regions)


def find_offers(
    provider: Provider,
    recipes: list[Recipe],
    spent: dict[str, float],
    machines: Mapping[str, list[Machine]] | None = None,
) -> list[Offer]:
    """`machines` are each run's candidates, best first. The quota must have room for all the runs together."""
    offers: list[Offer] = []
    for number, recipe in enumerate(recipes):
        found, refusals = list[Offer](), []
        for machine in (machines or {}).get(recipe.name) or [choose_machine(provider.name, recipe.compute)]:
            alike = sum(each.compute == recipe.compute for each in recipes[number:])
            try:
                offer = _offer(provider, Offer(recipe, machine, [], spent[recipe.name]), offers, alike)
            except SpotfitError as error:
                refusals.append(error)
                continue
            if refusals and not found:
                log.warning("%s\nSo this takes %s.", refusals[0], machine)
            if not found or offer.places[0].price <= DEAREST_FALLBACK * found[0].places[0].price:
                found.append(offer)
            if len(found) > MOST_FALLBACKS:
                break
        if not found:
            raise refusals[0]
        found[0].fallbacks = found[1:]
        offers.append(found[0])
    return offers


def _offer(provider: Provider, offer: Offer, earlier: list[Offer], vms: int) -> Offer:
    """Gives it the regions that have a price, and quota for `vms` more beside the earlier offers."""
    machine, compute, refusals, doubts = offer.machine, offer.recipe.compute, [], {}
    for region in (regions := regions_for(provider, compute)):
        zones = provider.zones(machine, region, compute.spot)
        price = _price(provider, machine, compute, region, zones) if zones else None
        if not zones or not price:
            fix = "Choose another compute.region" + ", or set compute.price_per_hour" * bool(zones)
            refusals.append(f"{machine} is not listed in {region}{' as spot' * compute.spot}.\n{fix}.")
            continue
        listed = provider.quotas(machine, region, compute.spot)
        needed = Counter({(region, quota.name): vms * quota.each for quota in listed})
        for other in earlier:
            if any(place.region == region for place in other.places):
                quotas = provider.quotas(other.machine, region, other.recipe.compute.spot)
                needed.update({(region, quota.name): quota.each for quota in quotas})
        short = [quota for quota in listed if quota.limit - quota.used < needed[region, quota.name]]
        if any(quota.is_binding for quota in short):
            refusals.append(_shortage(provider, region, listed, needed))
        else:
            offer.places.append(Place(region, zones, price))
            doubts[region] = short
    if not offer.places:
        raise SpotfitError(refusals[0])
    if offer.places[0].region != regions[0] and (compute.region or "quota" in refusals[0]):
        log.warning("%s", refusals[0])
    if not compute.region:
        offer.places.sort(key=lambda place: place.price)
    _check_limits(offer)
    if short := doubts[region := offer.places[0].region]:
        limits = "; ".join(f"{quota.name}: limit {quota.limit:g}, {quota.used:g} in use" for quota in short)
        log.warning("%s should not need this quota in %s, but if no VM comes, raise it. %s.", machine, region, limits)
    return offer


def _price(provider: Provider, machine: Machine, compute: Compute, region: str, zones: list[str]) -> float | None:
    highest, named = provider.highest_price(machine, region, zones, compute.spot), compute.price_per_hour
    if named and highest and named < highest:
        log.warning(
            "compute.price_per_hour is %g, but %s can cost $%.2f in %s. No VM comes at a price above yours.",
            *(named, machine, highest, region),
        )
    return named or highest or hourly_price(machine, region, compute.spot)


def _shortage(provider: Provider, region: str, quotas: list[Quota], needed: Counter[tuple[str, str]]) -> str:
    lines = []
    for quota in quotas:
        wanted = quota.used + needed[region, quota.name]
        verdict = f"short; ask for {wanted:g}" if wanted > quota.limit else "enough"
        lines.append(
            f"\n  {quota.name}: limit {quota.limit:g}, {quota.used:g} in use, "
            f"{needed[region, quota.name]} needed: {verdict}"
        )
    return f"The quota in {region} is too small:{''.join(lines)}\nAsk for more at {provider.quota_page}"


def _check_limits(offer: Offer) -> None:
    compute = offer.recipe.compute
    hours, cause = offer.hours_at(offer.places[0].price)
    if hours < FEWEST_HOURS:
        limit = (
            f"budget_usd is {compute.budget_usd:g}, of which ${offer.spent:.2f} is spent"
            if cause == "budget"
            else f"max_hours is {hours:g}"
        )
        raise SpotfitError(
            f"compute.{limit}. That leaves under {FEWEST_HOURS * 60:.0f} minutes, "
            "too little to boot and save.\nRaise it."
        )
    offer.places = [place for place in offer.places if offer.hours_at(place.price)[0] >= FEWEST_HOURS]
