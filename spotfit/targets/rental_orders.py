"""The steps before a machine is rented: checking each run, pricing it, and asking the user."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import NamedTuple

from spotfit.backends.backend import Backend
from spotfit.backends.machine_choice import MachineChoice
from spotfit.backends.price_lists import hourly_price
from spotfit.backends.proposals import Demand, find_proposals
from spotfit.backends.rental_records import Grants, Place, Proposal, rented_flavour
from spotfit.backends.rented_run import RentedRun
from spotfit.console import confirm, log
from spotfit.errors import SpotfitError
from spotfit.image.remote_build import RemoteBuild
from spotfit.planning.options import shortfall
from spotfit.recipe.schema import Flavour, Recipe
from spotfit.remote.launch_records import Launch
from spotfit.remote.protocol import Secrets
from spotfit.remote.secrets import gather_secrets
from spotfit.remote.shipment import Shipment, remote_run_location
from spotfit.runfolder.findings import Findings
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.records import Quote
from spotfit.specs.model_sources import ModelSource
from spotfit.storage.locations import scheme_of
from spotfit.targets.rental_checks import check_sample, check_serving, has_finished
from spotfit.targets.target import SupervisedImage


@dataclass(frozen=True)
class Order:
    """A run that has passed its checks, and is to be started."""

    recipe: Recipe
    shipment: Shipment
    model: ModelSource
    secrets: Secrets
    grants: Grants
    earlier: list[Launch]
    """Its launches so far, oldest first."""
    found: Findings | None
    """What a glance at its data has shown."""
    choice: MachineChoice
    done: float
    """The share of its steps that it has trained."""

    def quote(self, proposal: Proposal, place: Place) -> Quote:
        """What the run's report holds its real cost against."""
        forecast, on_demand = self.choice.forecast(proposal.machine, place), None
        with contextlib.suppress(SpotfitError):
            on_demand = hourly_price(proposal.machine, place.region, spot=False)
        planned = forecast.cost_range if forecast else None
        return Quote(machine=str(proposal.machine), price_per_hour=place.price, on_demand=on_demand, planned=planned)


@dataclass(frozen=True)
class CheckedRuns:
    """The runs of a chain, by what is to be done with them. One that has finished is in neither list."""

    backend: Backend
    orders: list[Order]
    running: list[RentedRun]


class PricedOrder(NamedTuple):
    """A run, and what the user was told that it would be rented on."""

    order: Order
    proposal: Proposal


@dataclass(frozen=True)
class Agreement:
    """What the user has agreed to pay for."""

    checked: CheckedRuns
    priced: list[PricedOrder]
    image: SupervisedImage
    flavour: Flavour

    @property
    def grants(self) -> Grants:
        """Those of all its runs, whose machines share one identity."""
        return reduce(or_, (order.grants for order in self.checked.orders))

    @property
    def first_region(self) -> str:
        return self.priced[0].proposal.places[0].region


def check_runs(backend: Backend, recipes: Sequence[Recipe]) -> CheckedRuns:
    """Finds the runs that are under way, and checks the data, model and tokens of the others. It creates nothing."""
    orders: list[Order] = []
    running: list[RentedRun] = []
    for recipe in recipes:
        earlier = backend.launches(recipe.name)
        last = RentedRun(backend, earlier[-1]) if earlier and not earlier[-1].ended else None
        if last and last.is_live(recipe):
            running.append(last)
        elif order := _order_for(backend, recipe, earlier, orders):
            orders.append(order)
    return CheckedRuns(backend, orders, running)


def _order_for(backend: Backend, recipe: Recipe, earlier: list[Launch], others: list[Order]) -> Order | None:
    """None if the run has finished. `others` are the sweep's orders so far, whose data need no second glance."""
    storage = backend.storage_of(recipe.name)
    folder = RunFolder(remote_run_location(recipe, storage.address))
    may_have_begun = bool(storage.exists or earlier or scheme_of(recipe.output))
    as_first_read = may_have_begun and folder.is_as_first_read()
    skips_regularisation = may_have_begun and folder.skips_regularisation()
    shipment = Shipment(
        recipe,
        storage.address_on_machine,
        storage.scratch,
        storage.address,
        as_first_read=as_first_read,
        skips_regularisation=skips_regularisation,
        begun=folder.begun_recipe() if may_have_begun else None,
    )
    revision, done = None, 0.0
    if stored := folder.continued_by(shipment.recipe) if may_have_begun else None:
        stored_recipe, frozen = stored
        if has_finished(folder, stored_recipe, shipment.recipe):
            for leftover in backend.leftovers(recipe.name):
                log.info("%s", leftover)
            return None
        revision = frozen.model_revision
        if status := folder.read_status():
            done = min(1, status.step / max(1, recipe.train.steps or frozen.schedule_steps))

    grants = backend.grants(shipment)
    secrets = gather_secrets(recipe, grants.foreign_schemes)
    check_serving(recipe, grants.foreign_schemes)
    model = shipment.find_model(revision)
    if not stored:
        shipment.check_initial_lora(model)
    alike = [other.found for other in others if other.recipe.data == recipe.data]
    found = alike[0] if alike else check_sample(recipe, as_first_read, skips_regularisation)
    choice = MachineChoice.of(recipe, found, as_first_read=as_first_read)
    return Order(recipe, shipment, model, secrets, grants, earlier, found, choice, done)


def agree_to_rent(checked: CheckedRuns, image: SupervisedImage, yes: bool) -> Agreement:
    """Prices each order, shows the most that they can cost and what the backend does not promise, and asks."""
    backend, flavour = checked.backend, rented_flavour(checked.orders[0].recipe)
    if isinstance(image, RemoteBuild):
        backend.check_build(image)
    backend.prepare()
    demands = [
        Demand(order.recipe, order.choice.machines(type(backend)), _spent(backend, order)) for order in checked.orders
    ]
    priced = list(map(PricedOrder, checked.orders, find_proposals(backend, demands)))
    for order, proposal in priced:
        log.info("%s", proposal)
        if order.recipe.compute.wants_cpu:
            log.warning("compute.gpu is none, so the GPU that you rent would stay idle.")
        else:
            _show_forecast(order, proposal)
    others = (backend.other_costs(order.shipment, order.choice.disk_needs(each.machine)) for order, each in priced)
    for sentence in dict.fromkeys(others):
        log.info("%s", sentence)
    for warning in backend.promises.warnings(backend.name):
        log.warning("%s", warning)
    confirm(f"Rent on {backend.name}, for at most ${sum(each.proposal.most for each in priced):.2f}?", yes)
    return Agreement(checked, priced, image, flavour)


def _spent(backend: Backend, order: Order) -> float:
    """What the run's VMs have cost so far, over all its launches."""
    if not order.earlier:
        return 0
    return sum(vm.spend for vm in RentedRun(backend, order.earlier[-1]).control.vms())


def _show_forecast(order: Order, proposal: Proposal) -> None:
    forecast, workload = order.choice.forecast(proposal.machine, proposal.places[0]), order.choice.workload
    if not (forecast and workload):
        return
    figures = (*forecast.hours_range, *forecast.cost_range, forecast.speed_from)
    log.info("The whole job should take %.1f to %.1f hours and $%.2f to $%.2f, by the speed of %s.", *figures)
    if warning := shortfall(forecast, workload, order.recipe.compute, proposal.spent, order.done):
        log.warning("%s", warning)
