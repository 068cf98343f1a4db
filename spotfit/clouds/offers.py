"""Where a run can be rented, and the most that it can cost, worked out before anything exists."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from spotfit.clouds.machines import Machine, choose_machine
from spotfit.clouds.prices import hourly_price
from spotfit.clouds.provider import Provider, Quota
from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Compute, Recipe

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

    def hours_at(self, price: float) -> tuple[float, str]:
        """How long a launch may live, and which limit decides that."""
        compute = self.recipe.compute
        bought = (compute.budget_usd - self.spent) / price if compute.budget_usd and price else compute.max_hours
        return (bought, "budget") if bought < compute.max_hours else (compute.max_hours, "deadline")

    @property
    def most(self) -> float:
        return max(place.price * self.hours_at(place.price)[0] for place in self.places)

    def __str__(self) -> str:
        first, *others = self.places
        hours, cause = self.hours_at(first.price)
        fallback = ", ".join(f"{place.region} (${place.price:.2f})" for place in others)
        return (
            f"{self.recipe.name}: {self.machine}, {'spot' if self.recipe.compute.spot else 'on demand'}, "
            f"in {first.region}, at ${first.price:.2f} an hour."
            + f" With no capacity there: {fallback}."
            * bool(others)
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


def find_offers(provider: Provider, recipes: list[Recipe], spent: dict[str, float]) -> list[Offer]:
    """Each run's first region must have room for all the runs that want it. A fallback without room is left out."""
    offers = [Offer(each, choose_machine(provider.name, each.compute), [], spent[each.name]) for each in recipes]
    keys = [(offer.machine, regions_for(provider, offer.recipe.compute), offer.recipe.compute.spot) for offer in offers]
    wanted = {(machine, region, spot) for machine, regions, spot in keys for region in regions}
    quotas = {key: provider.quotas(*key) for key in wanted}
    zones = {key: provider.zones(*key) for key in {key[:2] for key in wanted}}
    needed: Counter[tuple[str, str]] = Counter()
    for machine, regions, spot in keys:
        needed.update(
            {(region, quota.name): quota.each for region in regions for quota in quotas[machine, region, spot]}
        )

    for offer, (machine, regions, spot) in zip(offers, keys, strict=True):
        compute, refusals = offer.recipe.compute, []
        for region in regions:
            price = compute.price_per_hour or hourly_price(machine, region, spot)
            listed = quotas[machine, region, spot]
            if not zones[machine, region] or not price:
                fix = "Choose another compute.region" + ", or set compute.price_per_hour" * bool(zones[machine, region])
                refusals.append(f"{machine} is not listed in {region}{' as spot' * spot}.\n{fix}.")
            elif any(quota.limit - quota.used < needed[region, quota.name] for quota in listed):
                refusals.append(_shortage(provider, region, listed, needed))
            else:
                offer.places.append(Place(region, zones[machine, region], price))
        if not offer.places:
            raise SpotfitError(refusals[0])
        if offer.places[0].region != regions[0]:
            log.warning("%s", refusals[0])
        _check_limits(offer)
    return offers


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
