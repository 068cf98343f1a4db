"""What a command line asks for, checked before any slow work."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from spotfit.backends.machine_choice import cheapest_cloud
from spotfit.backends.registry import CLOUDS
from spotfit.commands.trial_recipe import trial_recipe
from spotfit.console import log
from spotfit.errors import SpotfitError, did_you_mean
from spotfit.image.engine import EngineDown, connect
from spotfit.recipe import Recipe, load_recipe
from spotfit.recipe.sweeps import swept_recipes
from spotfit.remote.ssh_host import addresses_in
from spotfit.runfolder.lookup import remember_target
from spotfit.targets.cloud import Cloud
from spotfit.targets.local import Local
from spotfit.targets.native import Native
from spotfit.targets.slurm import Slurm
from spotfit.targets.ssh_nodes import Hosts
from spotfit.targets.ssh_target import Ssh
from spotfit.targets.target import Options, Target

ALL_TARGETS = "native, local, ssh://user@host, azure, gcp, aws, cheapest or slurm"
CHEAPEST, SLURM = "cheapest", "slurm"


@dataclass(frozen=True)
class Request:
    recipes: list[Recipe]
    on: str
    options: Options
    targets: list[Target]
    """One for each recipe of a sweep, which run in turn; or one cloud, which runs them all at once."""

    def build(self) -> None:
        for target in self.targets:
            target.build()

    def push(self) -> None:
        for target in self.targets:
            target.push()

    def train(self) -> None:
        for recipe in () if self.options.dry_run else self.recipes:
            remember_target(recipe.run_location, self.on)
        for target in self.targets:
            target.train()

    def inspector(self) -> Native | Local:
        if isinstance(self.targets[0], Native | Local):
            return self.targets[0]
        log.info("Inspecting on this machine, since %s would bill for it.", self.on)
        (target := Native(self.recipes[0], ["inspect"], Options())).check()
        return target


def checked_request(
    tasks: Collection[str],
    recipe_name: str | None,
    overrides: Sequence[str],
    on: str | None,
    options: Options | None = None,
) -> Request:
    options = options or Options()
    recipes = (
        swept_recipes(recipe_name, overrides, options.sweep) if options.sweep else [load_recipe(recipe_name, overrides)]
    )
    if options.tune_minutes:
        recipes = [trial_recipe(recipes[0], options.tune_minutes)]
    name = target_name(on, recipes[0]) or _default_target(tasks, options)
    if name == CHEAPEST:
        name = cheapest_cloud(recipes, offline=bool(options.dry_run))
    targets = _targets(name, recipes, tasks, options)
    for target in targets:
        target.check()
    return Request(recipes, name, options, targets)


def target_name(on: str | None, recipe: Recipe | None) -> str | None:
    name = (on or (recipe.compute.target if recipe else None) or "").strip()
    if name.startswith("ssh://") or not name:
        return name or None
    if name.lower() not in (known := ("native", "local", *CLOUDS, CHEAPEST, SLURM)):
        hint = did_you_mean(name, known)
        raise SpotfitError(
            f"{'--on' if on else 'compute.target'} is {name}, which is no target of this version.{hint}\n"
            f"Use {ALL_TARGETS}."
        )
    return name.lower()


def _default_target(tasks: Collection[str], options: Options) -> str:
    if options.dry_run:
        return "native"
    try:
        connect().close()
    except EngineDown as error:
        if set(tasks) <= {"build", "push"}:  # the image is all that was asked for
            raise
        log.info("No target is named and %s, so this runs on the native target, without Docker.", error.cause)
        return "native"
    return "local"


def _targets(name: str, recipes: list[Recipe], tasks: Collection[str], options: Options) -> list[Target]:
    if name in CLOUDS:
        return [Cloud(name, recipes, tasks, options)]
    if name == SLURM:
        return [Slurm(recipe, tasks, options) for recipe in recipes]
    if options.detach and (len(recipes) > 1 or not name.startswith("ssh://")):
        raise SpotfitError(f"--detach needs a cloud, Slurm, or one run over SSH.\nLeave it out for {name}.")
    if name.startswith("ssh://") and "," in name:
        return [Hosts(addresses_in(name), recipe, tasks, options) for recipe in recipes]
    if recipes[0].compute.nodes > 1 and "train" in tasks and "SPOTFIT_LEADER" not in os.environ:
        raise SpotfitError(
            f"compute.nodes is {recipes[0].compute.nodes}, but {name} is one machine.\n"
            "Use --on slurm, or --on ssh://one,ssh://other."
        )
    if name.startswith("ssh://"):
        return [Ssh(name, recipe, tasks, options) for recipe in recipes]
    if name == "native" or options.dry_run:
        return [Native(recipe, tasks, options) for recipe in recipes]
    return [Local(recipe, tasks, connect()) for recipe in recipes]
