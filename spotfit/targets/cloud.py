"""`--on azure`, `gcp` and `aws`: a group of one VM, which heals and ends itself."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from spotfit.backends.cloud import ssh_access as access
from spotfit.backends.cloud.account import CloudAccount
from spotfit.backends.cloud.cloud_runs import CloudRun, NoVm
from spotfit.backends.cloud.dry_run import dry_run
from spotfit.backends.cloud.launches import describe_launch
from spotfit.backends.cloud.offers import Offer, Place, find_offers, regions_for
from spotfit.backends.cloud.provider import Failure
from spotfit.backends.cloud.tofu import TofuFailed, check_tofu
from spotfit.backends.machine_choice import Planner
from spotfit.backends.machines import choose_machine
from spotfit.backends.prices import hourly_price
from spotfit.backends.registry import provider_class
from spotfit.console import confirm, log
from spotfit.errors import SpotfitError, TransientError
from spotfit.image.builder import Image
from spotfit.image.remote_build import RemoteBuild
from spotfit.planning.options import shortfall
from spotfit.recipe.schema import Flavour, Recipe
from spotfit.remote.boot_script import CLOUD_SCRATCH
from spotfit.remote.launch_records import Launch
from spotfit.remote.protocol import Secrets, SupervisorJob
from spotfit.remote.remote_run import Detached
from spotfit.remote.secrets import gather_secrets
from spotfit.remote.shipment import Shipment
from spotfit.runfolder.findings import Findings
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.records import Quote
from spotfit.specs.model_sources import ModelSource
from spotfit.storage.locations import scheme_of
from spotfit.storage.store import open_store
from spotfit.targets.rental_checks import check_sample, check_serving, has_finished
from spotfit.targets.target import Options, PublishedImage, image_for_supervisor


@dataclass
class Order:
    """A run that is to be started."""

    shipment: Shipment
    model: ModelSource
    secrets: Secrets
    earlier: list[Launch]
    found: Findings | None
    planner: Planner
    done: float
    """The share of its steps that it has trained."""


class Cloud:
    def __init__(self, name: str, recipes: list[Recipe], tasks: Collection[str], options: Options) -> None:
        self.name, self.recipes, self.tasks, self.options = name, recipes, tasks, options
        self.recipe = recipes[0]
        self.orders: dict[str, Order] = {}
        self.offers: list[Offer] = []
        self.running: list[CloudRun] = []
        self.reads: set[str] = set()
        self.writes: set[str] = set()

    @cached_property
    def estate(self) -> CloudAccount:
        return CloudAccount(provider_class(self.name).logged_in())

    @cached_property
    def flavour(self) -> Flavour:
        named, wants_cpu = self.recipe.image.flavour, self.recipe.compute.wants_cpu
        if named == "cpu" and not wants_cpu:
            raise SpotfitError("image.flavour is cpu, but the VM is rented for its GPU.\nSet it to auto.")
        return named if named != "auto" else "cpu" if wants_cpu else "cuda"

    @cached_property
    def image(self) -> Image | PublishedImage | RemoteBuild:
        return image_for_supervisor(self.recipe, lambda: self.flavour)

    def check(self) -> None:
        for recipe in self.recipes:
            choose_machine(self.name, recipe.compute)
            if recipe.compute.nodes > 1:
                raise SpotfitError(
                    f"compute.nodes is {recipe.compute.nodes}, but {self.name} rents one VM.\nSet it to 1."
                )
        if self.options.dry_run:
            self.planned = {each.name: Planner.of(each, offline=True).machines(self.name) for each in self.recipes}
            return
        if "train" in self.tasks or ("push" in self.tasks and self._needs_registry()):
            log.info("Using the %s account %s.", self.name, self.estate.provider.account)
            check_tofu()
        for recipe in self.recipes if "train" in self.tasks else ():
            self._check_run(recipe)
        if self.orders or {"build", "push"} & set(self.tasks):
            _ = self.image
        if self.orders:
            if isinstance(self.image, RemoteBuild):
                self.image.check_for_cloud()
            self.estate.provider.prepare()
            self._check_price()

    def _needs_registry(self) -> bool:
        return not self.recipe.image.name and isinstance(self.image, Image)

    def _check_run(self, recipe: Recipe) -> None:
        estate, earlier = self.estate, self.estate.launches(recipe.name)
        if earlier and not earlier[-1].ended and (run := CloudRun(estate, earlier[-1])).is_live(recipe):
            self.running.append(run)
            return
        shipment = Shipment(recipe, estate.bucket, CLOUD_SCRATCH)
        folder, revision, done = RunFolder(shipment.recipe.run_location), None, 0.0
        has_bucket = (estate.base and estate.base.outputs) or earlier or scheme_of(recipe.output)
        if has_bucket and (stored := folder.continued_by(shipment.recipe)):
            if has_finished(folder, stored[0], shipment.recipe):
                return
            revision, status = stored[1].model_revision, folder.read_status()
            done = min(1, status.step / max(1, recipe.train.steps or stored[1].schedule_steps)) if status else 0
        foreign = self._grant(shipment)
        secrets = gather_secrets(recipe, foreign)
        check_serving(recipe, foreign)
        model = shipment.find_model(revision)
        alike = [order.found for order in self.orders.values() if recipe.data == order.shipment.local.data]
        found = alike[0] if alike else check_sample(recipe)
        self.orders[recipe.name] = Order(shipment, model, secrets, earlier, found, Planner.of(recipe, found), done)

    def _grant(self, shipment: Shipment) -> set[str]:
        """Notes the user's own buckets that VMs must reach. Returns the kinds of store that no grant can open."""
        provider, recipe, foreign = self.estate.provider, shipment.recipe, set()
        open_to_vms = f"{self.estate.bucket}/{provider.writable_prefix}"
        outputs = [each for each in (recipe.output, recipe.compute.serving) if each]
        outputs = [each for each in outputs if not f"{each}/".startswith(open_to_vms)]
        for locations, granted in ((shipment.stores(), self.reads), (outputs, self.writes)):
            for location in locations:
                if scheme_of(location) == provider.scheme and (grant := provider.grant_for(location)):
                    granted.add(grant)
                elif scheme_of(location) == provider.scheme == "gs":
                    log.warning(
                        "This login cannot grant the VM rights to %s. It must be public, or open to spotfit-vm.",
                        location,
                    )
                else:
                    foreign.add(scheme_of(location))
        return foreign

    def _check_price(self) -> None:
        spent = {
            name: sum(vm.spend for vm in CloudRun(self.estate, order.earlier[-1]).control.vms()) if order.earlier else 0
            for name, order in self.orders.items()
        }
        recipes = [order.shipment.local for order in self.orders.values()]
        machines = {name: order.planner.machines(self.name) for name, order in self.orders.items()}
        self.offers = find_offers(self.estate.provider, recipes, spent, machines)
        for offer in self.offers:
            log.info("%s", offer)
            self._forecast(offer)
            if offer.recipe.compute.wants_cpu:
                log.warning("compute.gpu is none, so the GPU that you rent would stay idle.")
        log.info("Disks, storage and transfer come on top, and a spot price can move.")
        confirm(f"Rent on {self.name}, for at most ${sum(offer.most for offer in self.offers):.2f}?", self.options.yes)

    def _forecast(self, offer: Offer) -> None:
        order, place = self.orders[offer.recipe.name], offer.places[0]
        option, workload = order.planner.option(offer.machine, place.region, place.price), order.planner.workload
        if option and option.fits and workload and not offer.recipe.compute.wants_cpu:
            figures = (*option.hours_range, *option.cost_range, option.speed_from)
            log.info("The whole job should take %.1f to %.1f hours and $%.2f to $%.2f, by the speed of %s.", *figures)
            if warning := shortfall(option, workload, offer.recipe.compute, offer.spent, order.done):
                log.warning("%s", warning)

    def _quote(self, offer: Offer, place: Place) -> Quote:
        option, on_demand = (
            self.orders[offer.recipe.name].planner.option(offer.machine, place.region, place.price),
            None,
        )
        with contextlib.suppress(SpotfitError):
            on_demand = hourly_price(offer.machine, place.region, spot=False)
        planned = option.cost_range if option and option.fits else None
        return Quote(machine=str(offer.machine), price_per_hour=place.price, on_demand=on_demand, planned=planned)

    def build(self) -> None:
        if not self.options.dry_run:
            self.image.build()

    def push(self) -> None:
        if self.options.dry_run:
            return
        if isinstance(self.image, Image):
            if self.image.pushed:
                return
            provider = self.estate.provider
            if not self.offers:
                provider.prepare()
            region = self.offers[0].places[0].region if self.offers else regions_for(provider, self.recipe.compute)[0]
            home = self.estate.ensure_base(region, self.reads, self.writes).home
            self.image.use_registry(provider.registry(home), lambda: provider.registry_login(home))
        self.image.push()

    def train(self) -> None:
        if self.options.dry_run:
            return dry_run(self.name, self.recipes, Path(self.options.dry_run), self.planned)
        if self.offers and isinstance(self.image, Image):
            self.push()
        faults = []
        for offer in self.offers:
            try:
                self.running.append(self._start(offer))
            except SpotfitError as error:
                if not self.running:
                    raise
                faults.append(error)
        for run in self.running:
            ending = run.control.ending(run.launch)
            if self.options.detach and not (ending and ending.state == "failed"):
                log.info(
                    "%s runs on %s, and ends itself. Watch it with `status --run %s`.",
                    run.launch.name,
                    run.launch.where,
                    run.launch.name,
                )
                if not any(vm.launch == run.launch.number for vm in run.control.vms()):
                    log.warning("No VM of it has given a heartbeat yet. `train` without --detach would watch over it.")
                continue
            try:
                run.follow()
            except Detached:
                raise
            except SpotfitError as error:
                faults.append(error)
        for fault in faults[:-1]:
            log.error("%s", fault)
        if faults:
            raise faults[-1]
        return None

    def _start(self, first: Offer) -> CloudRun:
        """Tries each machine in each of its places, until a VM of one has given a heartbeat."""
        estate, order = self.estate, self.orders[first.recipe.name]
        for launch in order.earlier:
            if not launch.ended:
                estate.remove(launch)
        candidates = [(offer, place) for offer in (first, *first.fallbacks) for place in offer.places]
        last_number, misses = max((each.number for each in order.earlier), default=0), {}
        for number, (offer, place) in enumerate(candidates, last_number + 1):
            launch, job = self._describe(offer, place, number)
            estate.record(launch, is_new=True)
            try:
                if not (miss := self._rent(launch, job, order)):
                    return CloudRun(estate, launch)
            except BaseException:
                log.info("Taking back what was made for %s.", launch.name)
                with contextlib.suppress(SpotfitError):
                    estate.remove(launch)
                if not launch.ended:
                    log.warning("Some of it may be left, until its deadline. Run `down --run %s`.", launch.name)
                raise
            log.warning("No VM came in %s: %s", place.region, miss.reason)
            estate.remove(launch)
            misses[place.region if offer is first else f"{place.region} ({offer.machine.name})"] = miss
        raise self._without_a_vm(first, misses)

    def _describe(self, offer: Offer, place: Place, number: int) -> tuple[Launch, SupervisorJob]:
        """A launch and its job, with all that they rest on in place."""
        estate, provider, order = self.estate, self.estate.provider, self.orders[offer.recipe.name]
        base = estate.ensure_base(place.region, self.reads, self.writes)
        order.shipment.send(bucket := open_store(estate.bucket))
        image = self.image.runnable()
        env = provider.container_env(base.home, base.outputs) | {"SPOTFIT_IDENTITY": provider.scheme}
        build = self.image.send(bucket) if isinstance(self.image, RemoteBuild) else None
        job = order.shipment.job(order.model, image, self.flavour, env, quote=self._quote(offer, place), build=build)
        entry = (access.public_key(), access.own_ranges(offer.recipe.compute.ssh_from))
        launch = describe_launch(provider, base, offer, place, number, image, entry)
        launch.run_location = order.shipment.recipe.run_location
        return launch, job

    def _rent(self, launch: Launch, job: SupervisorJob, order: Order) -> NoVm | None:
        """None once it has started. A failure that would be the same anywhere is an error."""
        estate, provider = self.estate, self.estate.provider
        assert estate.base
        open_store(estate.bucket).write(launch.job, job.to_json().encode())
        provider.put_secret(launch.secret_name, estate.base.home, order.secrets.to_json())
        try:
            estate.apply(launch, "apply")
            provider.start(launch.label, launch.region)
        except SpotfitError as error:
            said = error.said if isinstance(error, TofuFailed) else str(error)
            if (failure := provider.classify(said)) in (Failure.QUOTA, Failure.CAPACITY):
                return NoVm(failure, " ".join(said.split())[:600])
            raise
        launch.is_started = True
        estate.record(launch)
        miss = CloudRun(estate, launch).wait_for_start(order.shipment.local.compute.capacity_minutes)
        if miss and miss.failure is Failure.LASTING:
            raise SpotfitError(
                f"{self.name} will not start the VM in {launch.region}: {miss.reason}\n"
                "Waiting would not cure that. Mend it, then run this again."
            )
        return miss

    def _without_a_vm(self, offer: Offer, misses: dict[str, NoVm]) -> SpotfitError:
        listed = "".join(f"\n  {where}: {miss.reason}" for where, miss in misses.items())
        failures, ask = {miss.failure for miss in misses.values()}, f"at {self.estate.provider.quota_page}"
        if failures == {Failure.QUOTA}:
            return SpotfitError(f"The quota in {', '.join(misses)} is too small:{listed}\nAsk for more {ask}")
        fix = "Nothing is left running. Try later, another compute.region or compute.gpu, or compute.spot: false."
        if Failure.QUOTA in failures:
            fix += f" Or ask for more quota {ask}"
        return TransientError(f"There is no capacity for {offer.machine}:{listed}\n{fix}")
