"""`--dry-run`: what would be rented, what the account must have, and the OpenTofu roots. It creates nothing."""

import textwrap
from pathlib import Path

from spotfit.backends.cloud import ssh_access as access
from spotfit.backends.cloud.account import Base
from spotfit.backends.cloud.launches import describe_launch
from spotfit.backends.cloud.offers import Offer, Place, find_offers, regions_for
from spotfit.backends.cloud.provider import Provider
from spotfit.backends.cloud.tofu import Stack
from spotfit.backends.machines import Machine
from spotfit.backends.prices import known_prices
from spotfit.backends.registry import provider_class
from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.planning.options import best_prices
from spotfit.recipe.schema import Recipe


def dry_run(cloud: str, recipes: list[Recipe], folder: Path, machines: dict[str, list[Machine]]) -> None:
    """`machines` are each run's candidates, best first."""
    kind = provider_class(cloud)
    example = kind(kind.example_account)
    offers, findings = _ask_the_account(kind, recipes, machines)
    for offer in offers:
        print(offer)
    if not offers:
        for recipe in recipes:
            offers.append(offer := _example_offer(example, recipe, machines[recipe.name][0]))
            print(_listed_price(offer))
    needs = [need for offer in offers for need in example.needs(offer.machine, offer.recipe.compute.spot)]
    needs.append("On this machine, OpenTofu 1.10 or newer.")
    if not recipes[0].image.name and recipes[0].image.build == "here":
        needs.append("On this machine, Docker.")
    print(_listed(f"It needs, on {cloud}:", list(dict.fromkeys(needs))))
    print(findings)
    print("Not checked: the data, the model and this machine's tools. `doctor` checks those.")
    _write_roots(example, offers, folder)


def _listed(title: str, items: list[str]) -> str:
    return "\n".join([title, *("  - " + textwrap.indent(item, "    ").lstrip() for item in items)])


def _ask_the_account(
    kind: type[Provider], recipes: list[Recipe], machines: dict[str, list[Machine]]
) -> tuple[list[Offer], str]:
    """The offers, if it can make any, and a text on what it lacks."""
    try:
        provider = kind.logged_in()
        lacks = provider.missing()
    except SpotfitError as error:
        return [], f"Not checked: its rights, its quota, and where the machine is offered. {error}"
    offers, faults = [], [lack.message for lack in lacks if lack.is_binding]
    try:
        offers = find_offers(provider, recipes, {recipe.name: 0 for recipe in recipes}, machines)
    except SpotfitError as error:
        faults.append(str(error))
    found = _listed(f"Missing in {provider.account}:", faults) if faults else f"{provider.account} has the quota."
    notes = [lack.message for lack in lacks if not lack.is_binding]
    return offers, "\n".join([found, _listed("Also:", notes)]) if notes else found


def _example_offer(provider: Provider, recipe: Recipe, machine: Machine) -> Offer:
    region = regions_for(provider, recipe.compute)[0]
    return Offer(recipe, machine, [Place(region, [f"{region}-a"], recipe.compute.price_per_hour or 0)], 0)


def _listed_price(offer: Offer) -> str:
    recipe, machine = offer.recipe, offer.machine
    if recipe.compute.price_per_hour:
        return str(offer)
    prices = best_prices(known_prices([machine.cloud], offline=False, own_file=None)[0], recipe.compute)
    if not (price := next((each for each in prices if each.machine == machine), None)):
        return f"{recipe.name}: {machine}. No price is listed for it there, or the list is out of reach."
    return (
        f"{recipe.name}: {machine}, listed in {price.region} at ${price.price_per_hour:.2f} an hour "
        f"{'as spot' if price.spot else 'on demand'} ({price.date or price.source}). `train` asks again."
    )


def _write_roots(provider: Provider, offers: list[Offer], folder: Path) -> None:
    region = offers[0].places[0].region
    base = Base(home=region, regions=[region], outputs=provider.example_outputs(region))
    base.stack(provider).write(folder / "base")
    for offer in offers:
        recipe, place = offer.recipe, Place(region, [f"{region}-a"], offer.places[0].price)
        pushed = f"{provider.registry(region)}/spotfit@sha256:{'0' * 64}"
        image = recipe.image.name or ("spotfit:example" if recipe.image.build == "remote" else pushed)
        entry = (access.EXAMPLE_KEY, [recipe.compute.ssh_from or access.EXAMPLE_RANGE])
        launch = describe_launch(provider, base, offer, place, 1, image, entry)
        root = folder / ("run" if len(offers) == 1 else f"run-{recipe.name}")
        Stack(provider.name, "run", launch.variables).write(root)
        (root / "boot.sh").write_text(launch.variables["boot_script"])
    log.info(
        "Wrote the OpenTofu roots to %s. The account, zones, key, address and image are examples, and there is no "
        "backend. Without a login, a budget shortens the deadline only with compute.price_per_hour.",
        folder,
    )
