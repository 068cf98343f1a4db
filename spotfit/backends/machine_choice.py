"""The planner's part in `train`: which machines suit a recipe, and which cloud is cheapest."""

from collections.abc import Sequence
from dataclasses import dataclass

from spotfit.backends.cloud.account import CloudAccount
from spotfit.backends.cloud.provider import Provider
from spotfit.backends.machines import Machine, choose_machine, matching_machines
from spotfit.backends.prices import Price, bundled_prices, listed_prices
from spotfit.backends.registry import CLOUDS
from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.planning.costs import Option, option_for
from spotfit.planning.measured import measured_for
from spotfit.planning.options import best_prices, has_quota, layout_of, logged_in_providers, rank
from spotfit.planning.workloads import Workload, recipe_workload
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.findings import Findings
from spotfit.specs.task_spec import spec_of

BENEFIT_OF_DOUBT = 1.1  # a machine that the user names is refused only past the planner's own error


@dataclass
class Planner:
    recipe: Recipe
    workload: Workload | None
    """None for a job that cannot be sized."""
    offline: bool

    @classmethod
    def of(cls, recipe: Recipe, found: Findings | None = None, offline: bool = False) -> "Planner":
        spec = spec_of(recipe)
        try:
            shape = None if spec.has_own_loop else spec.shape(recipe, offline)
        except SpotfitError as error:
            shape = None
            log.warning("Whether it fits is not checked. %s", str(error).splitlines()[0])
        return cls(recipe, recipe_workload(recipe, shape, found, offline) if shape else None, offline)

    def option(self, machine: Machine, region: str, price_per_hour: float) -> Option | None:
        price = Price(
            cloud=machine.cloud,
            instance=machine.name,
            region=region,
            spot=self.recipe.compute.spot,
            price_per_hour=price_per_hour,
        )
        return option_for(self.workload, price, layout_of(price), measured_for(self.recipe)) if self.workload else None

    def ranked(self, cloud: str) -> list[Option]:
        """Those that the recipe allows and that fit, the cheapest first."""
        compute = self.recipe.compute
        allowed = matching_machines(cloud, compute)
        prices = best_prices(bundled_prices(cloud) if self.offline else listed_prices(cloud), compute)
        prices = [each for each in prices if each.machine in allowed and (self.offline or each.spot == compute.spot)]
        options = rank(self.workload, prices, measured_for(self.recipe)) if self.workload else []
        return [option for option in options if option.fits]

    def machines(self, cloud: str) -> list[Machine]:
        """In the order in which to try them. A run that fits none is refused."""
        compute, default = self.recipe.compute, choose_machine(cloud, self.recipe.compute)
        if not self.workload or compute.wants_cpu:
            return [default]
        allowed = matching_machines(cloud, compute)
        if len(allowed) > 1 and not compute.price_per_hour and (options := self.ranked(cloud)):
            return [option.price.machine for option in options if option.price.machine]
        tried = [(machine, self.option(machine, "", 0)) for machine in dict.fromkeys([default, *allowed])]
        for machine, option in tried:
            if option and option.needed <= BENEFIT_OF_DOUBT * option.layout.card.room:
                if not option.fits:
                    log.warning("It may not fit %s. %s", machine, option.why_not)
                return [machine]
        machine, option = min(tried, key=lambda pair: pair[1].needed / pair[1].layout.card.room if pair[1] else 0)
        raise SpotfitError(
            f"{self.recipe.name} does not fit {machine}. {option and option.why_not}\nSee `spotfit plan` for others."
        )


def cheapest_cloud(recipes: Sequence[Recipe], offline: bool) -> str:
    """Offline, as in a dry run, every cloud counts. A run that has begun stays where its checkpoints are."""
    providers = {} if offline else {provider.name: provider for provider in logged_in_providers()}
    if not (offline or providers):
        raise SpotfitError(
            "--on cheapest chooses among the clouds that this machine is logged in to, and there is none.\n"
            "Run `az login`, `gcloud auth application-default login` or `aws configure`."
        )
    for name, provider in providers.items():
        if any(CloudAccount(provider).launches(recipe.name) for recipe in recipes):
            log.info("This run has begun on %s, so it goes on there.", name)
            return name
    if not (planner := Planner.of(recipes[0], offline=offline)).workload:
        raise SpotfitError("--on cheapest needs a job that `plan` can size.\nName a cloud instead.")
    best, refusals = [], []
    for cloud in providers or CLOUDS:
        try:
            options = (each for each in planner.ranked(cloud) if offline or _is_allowed(providers[cloud], each))
            if option := next(options, None):
                best.append(option)
            else:
                refusals.append(f"{cloud}: {planner.machines(cloud)[0]} fits, but has no quota or price.")
        except SpotfitError as error:
            refusals.append(f"{cloud}: {str(error).splitlines()[0]}")
    if not best:
        raise SpotfitError("\n  ".join(["No cloud has a machine for this run:", *refusals]) + "\nSee `spotfit plan`.")
    best.sort(key=lambda option: option.cost)
    costs = ", ".join(f"{each.price.cloud} ${each.cost:.2f} on {each.price.instance}" for each in best)
    log.info("The cheapest is %s. The whole job, roughly: %s.", best[0].price.cloud, costs)
    return best[0].price.cloud


def _is_allowed(provider: Provider, option: Option) -> bool:
    assert option.price.machine
    return has_quota(provider, option.price.machine, option.price.region, option.price.spot)
