"""The planner's part in `train`: which machines suit a recipe, and which backend is cheapest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from spotfit.backends.backend import Backend
from spotfit.backends.backend_registry import backend_classes
from spotfit.backends.logins import usable_backends
from spotfit.backends.machine_kinds import Machine, matching_machines, smallest_machine
from spotfit.backends.price_lists import best_offers, bundled_offers, known_offers, todays_offers
from spotfit.backends.proposals import has_quota
from spotfit.backends.rental_records import Place
from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.gpus import has_kernels
from spotfit.planning.cards import CARDS
from spotfit.planning.costs import Option, option_for
from spotfit.planning.disk_needs import disk_needs
from spotfit.planning.host_needs import DiskNeeds
from spotfit.planning.measured import Measured, measured_for
from spotfit.planning.offers import Offer
from spotfit.planning.options import rank
from spotfit.planning.workloads import Workload, recipe_workload
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.findings import Findings
from spotfit.specs.task_spec import spec_of
from spotfit.specs.text_shape import TextShape

BENEFIT_OF_DOUBT = 1.1  # a machine that the user names is refused only past the planner's own error
_UNPRICED = Place("", [], price=0)


@dataclass(frozen=True)
class MachineChoice:
    """One recipe as the planner has sized it, ready to be held against any backend's machines."""

    recipe: Recipe
    workload: Workload | None
    """None for a job that cannot be sized."""
    offline: bool

    @classmethod
    def of(
        cls, recipe: Recipe, found: Findings | None = None, offline: bool = False, as_first_read: bool = False
    ) -> Self:
        """`found` is what a glance at the data has shown."""
        spec = spec_of(recipe)
        try:
            shape = None if spec.has_own_loop else spec.shape(recipe, offline)
        except SpotfitError as error:
            shape = None
            log.warning("Whether it fits is not checked. %s", str(error).splitlines()[0])
        if as_first_read and isinstance(shape, TextShape):  # a run of the first release adapts no experts
            shape = replace(shape, expert_sides=0)
        return cls(recipe, recipe_workload(recipe, shape, found, offline) if shape else None, offline)

    @cached_property
    def measured(self) -> list[Measured]:
        """The speeds that this work has reached. Finding them reads every run beside this one."""
        return measured_for(self.recipe)

    def forecast(self, machine: Machine, place: Place) -> Option | None:
        """The whole job on this machine at this price. None if it cannot be sized, or may not fit."""
        if not self.workload:
            return None
        option = self._option(self.workload, machine, place)
        return option if option.fits else None

    def disk_needs(self, machine: Machine) -> DiskNeeds | None:
        """The room that the job takes on this machine's disk, and in its store. None if it cannot be sized."""
        if not self.workload:
            return None
        return disk_needs(self.workload, self.recipe, machine.offer("", 0).layout())

    def ranked(self, backend: type[Backend]) -> list[tuple[Machine, Option]]:
        """The machines that the recipe allows, that have a price and that fit. The cheapest comes first."""
        compute = self.recipe.compute
        allowed = {machine.name: machine for machine in self._allowed(backend)}
        offers = best_offers(self._offers(backend), compute)
        offers = [offer for offer in offers if offer.instance in allowed and not offer.is_own]
        if not self.offline:  # in a bundled table, on demand may stand in for spot
            offers = [offer for offer in offers if offer.spot == allowed[offer.instance].is_spot(compute)]
        options = rank(self.workload, offers, self.measured) if self.workload else []
        return [(allowed[option.offer.instance], option) for option in options if option.fits]

    def _allowed(self, backend: type[Backend]) -> list[Machine]:
        """The machines that the recipe's `compute` allows, and that its image can drive. Having none is an error."""
        compute, flavour = self.recipe.compute, self.recipe.image.flavour
        matching = matching_machines(backend.machines, compute)
        if driven := [
            each for each in matching if compute.wants_cpu or has_kernels(flavour, CARDS[each.gpu].capability)
        ]:
            return driven
        raise SpotfitError(
            f"image.flavour is {flavour}, which has no kernels for the {matching[0].gpu}.\n"
            "Set it to auto, or choose another GPU."
        )

    def _offers(self, backend: type[Backend]) -> list[Offer]:
        if self.offline:
            return bundled_offers(backend)
        if backend.quotes_prices:  # these only put its machines in order, and no budget rests on them
            return known_offers([backend], offline=False).offers
        return todays_offers(backend)

    def machines(self, backend: type[Backend]) -> list[Machine]:
        """The machines to try, in order. A run that fits none is refused."""
        compute = self.recipe.compute
        allowed = self._allowed(backend)
        default = smallest_machine(allowed, compute)
        if not self.workload or compute.wants_cpu:
            return [default]
        if len(allowed) > 1 and not compute.price_per_hour:
            ranked = self.ranked(backend)
            if backend.quotes_prices:  # what today's list leaves out may have come into stock since
                ranked += replace(self, offline=True).ranked(backend)
            if ranked:
                return list(dict.fromkeys(machine for machine, _ in ranked))
        return [self._first_that_may_fit(self.workload, [default, *allowed])]

    def _first_that_may_fit(self, workload: Workload, machines: Sequence[Machine]) -> Machine:
        options = {machine: self._option(workload, machine, _UNPRICED) for machine in machines}
        for machine, option in options.items():
            if option.fits:
                return machine
        for machine, option in options.items():
            # A GPU that is too small shows in the first step. RAM or disk may run out only with the last save.
            if option.overrun <= BENEFIT_OF_DOUBT and all(each.resource == "gpu" for each in option.shortages):
                log.warning("It may not fit %s. %s", machine, option.why_not)
                return machine
        closest = min(options, key=lambda machine: options[machine].overrun)
        raise SpotfitError(
            f"{self.recipe.name} does not fit {closest}. {options[closest].why_not}\nSee `spotfit plan` for others."
        )

    def _option(self, workload: Workload, machine: Machine, place: Place) -> Option:
        offer = machine.offer(place.region, place.price, machine.is_spot(self.recipe.compute))
        return option_for(workload, offer, self.measured)


def cheapest_backend(recipes: Sequence[Recipe], offline: bool) -> str:
    """The name that `--on cheapest` stands for, among the backends with a login, or all of them if `offline`.

    A run that has begun stays where its checkpoints are.
    """
    accounts = {} if offline else usable_backends()
    if not (offline or accounts):
        *others, last = (f"`{kind.login_command}`" for kind in backend_classes())
        raise SpotfitError(
            "--on cheapest chooses among the clouds that this machine is logged in to, and there is none.\n"
            f"Run {', '.join(others)} or {last}."
        )
    for name, account in accounts.items():
        if any(account.has_run(recipe.name) for recipe in recipes):
            log.info("This run has begun on %s, so it goes on there.", name)
            return name

    choice = MachineChoice.of(recipes[0], offline=offline)
    if not choice.workload:
        raise SpotfitError("--on cheapest needs a job that `plan` can size.\nName a cloud instead.")
    best, refusals = [], []
    for kind in backend_classes():
        if offline or kind.name in accounts:
            try:
                best.append(_best_option(choice, kind, accounts.get(kind.name)))
            except SpotfitError as error:
                refusals.append(f"{kind.name}: {str(error).splitlines()[0]}")
    if not best:
        raise SpotfitError("\n  ".join(["No cloud has a machine for this run:", *refusals]) + "\nSee `spotfit plan`.")
    best.sort(key=lambda option: option.cost)
    costs = ", ".join(
        f"{each.offer.cloud} ${each.cost:.2f} on {each.offer.instance} in {each.hours:.1f} hours" for each in best
    )
    log.info("The cheapest is %s. The whole job, roughly: %s.", best[0].offer.cloud, costs)
    return best[0].offer.cloud


def _best_option(choice: MachineChoice, kind: type[Backend], account: Backend | None) -> Option:
    """One backend's first option that the account, if there is one, has quota for."""
    if account and kind.quotes_prices:
        return _first_in_stock(choice, account)
    ranked = choice.ranked(kind)
    for machine, option in ranked:
        if not account or has_quota(account, machine, option.offer.region, option.offer.spot):
            return option
    if ranked:
        raise SpotfitError(f"{ranked[0][0]} fits, but the account has no quota for it.")
    machine = choice.machines(kind)[0]
    if choice.forecast(machine, _UNPRICED):
        raise SpotfitError(f"{machine} fits, but is not priced in the regions that would be tried.")
    raise SpotfitError(f"{machine} may be too small. To try it, name this cloud with --on.")


def _first_in_stock(choice: MachineChoice, account: Backend) -> Option:
    """The option that `train` would take on a backend that tells its own stock and prices."""
    refusals = []
    for machine in choice.machines(type(account)):
        try:
            region = (account.regions_with(machine, choice.recipe) or account.regions)[0]
        except SpotfitError as error:
            refusals.append(error)
            continue
        price = account.highest_price(machine, region, [region], machine.is_spot(choice.recipe.compute))
        if price and (option := choice.forecast(machine, Place(region, [region], price))):
            return option
    raise refusals[0] if refusals else SpotfitError("Its machines may be too small. To try one, name it with --on.")
