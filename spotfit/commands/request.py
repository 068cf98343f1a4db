"""What a command line asks for, checked before any slow work."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from spotfit.backends.backend_registry import BACKENDS
from spotfit.backends.machine_choice import cheapest_backend
from spotfit.commands.target_names import CHEAPEST, LOCAL, NATIVE, SLURM, SSH_PREFIX, target_name
from spotfit.commands.trial_recipe import trial_recipe
from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.image.engine import EngineDown, connect
from spotfit.recipe import Recipe, load_recipe
from spotfit.recipe.misplaced_secrets import refuse_misplaced_secrets
from spotfit.recipe.sweeps import swept_recipes
from spotfit.remote.ssh_host import addresses_in
from spotfit.runfolder.lookup import remember_target
from spotfit.targets.cloud import checked_cloud
from spotfit.targets.local import Local
from spotfit.targets.native import Native
from spotfit.targets.slurm import Slurm
from spotfit.targets.ssh_nodes import Hosts
from spotfit.targets.ssh_target import Ssh
from spotfit.targets.target import CheckedTarget, Options, Target


@dataclass(frozen=True)
class Request:
    """The recipes of a command line, and the targets that have passed their checks for them."""

    recipes: list[Recipe]
    on: str
    """The target's name, with `cheapest` and the default resolved."""
    options: Options
    targets: Sequence[CheckedTarget]
    """One for each recipe of a sweep, which run in turn; or one cloud, which runs them all at once."""

    def build(self) -> None:
        for target in self.targets:
            target.build()

    def push(self) -> None:
        for target in self.targets:
            target.push()

    def train(self) -> None:
        if not self.options.dry_run:
            for recipe in self.recipes:
                remember_target(recipe.run_location, self.on)
        for target in self.targets:
            target.train()

    def inspector(self) -> Native | Local:
        """The target that runs `inspect`, which is always on this machine."""
        if isinstance(self.targets[0], Native | Local):
            return self.targets[0]
        log.info("Inspecting on this machine, since %s would bill for it.", self.on)
        target = Native(self.recipes[0], ["inspect"], Options())
        target.check()
        return target


def checked_request(
    tasks: Collection[str],
    recipe_name: str | None,
    overrides: Sequence[str],
    on: str | None,
    options: Options | None = None,
) -> Request:
    """Loads the recipe, picks its target, and makes every check that any of `tasks` needs there."""
    options = options or Options()
    recipes = _recipes(recipe_name, overrides, options)
    name = target_name(on, recipes[0]) or _default_target(tasks, options)
    for recipe in recipes:
        refuse_misplaced_secrets(recipe, is_native=name == NATIVE)
    if name == CHEAPEST:
        name = cheapest_backend(recipes, offline=bool(options.dry_run))
    if name in BACKENDS:
        return Request(recipes, name, options, [checked_cloud(name, recipes, tasks, options)])
    targets = _own_targets(name, recipes, tasks, options)
    for target in targets:
        target.check()
    return Request(recipes, name, options, targets)


def _recipes(recipe_name: str | None, overrides: Sequence[str], options: Options) -> list[Recipe]:
    if options.sweep:
        return swept_recipes(recipe_name, overrides, options.sweep)
    recipe = load_recipe(recipe_name, overrides)
    return [trial_recipe(recipe, options.tune_minutes) if options.tune_minutes else recipe]


def _default_target(tasks: Collection[str], options: Options) -> str:
    """`local` if Docker answers, else `native`."""
    if options.dry_run:
        return NATIVE
    try:
        connect().close()
    except EngineDown as error:
        if set(tasks) <= {"build", "push"}:  # the image is all that was asked for
            raise
        log.info("No target is named and %s, so this runs on the native target, without Docker.", error.cause)
        return NATIVE
    return LOCAL


def _own_targets(name: str, recipes: list[Recipe], tasks: Collection[str], options: Options) -> list[Target]:
    """A target for each recipe, on machines that Spotfit does not rent."""
    if name == SLURM:
        return [Slurm(recipe, tasks, options) for recipe in recipes]
    is_ssh = name.startswith(SSH_PREFIX)
    if options.detach and (len(recipes) > 1 or not is_ssh):
        raise SpotfitError(f"--detach needs a cloud, Slurm, or one run over SSH.\nLeave it out for {name}.")
    if is_ssh and "," in name:
        return [Hosts(addresses_in(name), recipe, tasks, options) for recipe in recipes]
    if recipes[0].compute.nodes > 1 and "train" in tasks and "SPOTFIT_LEADER" not in os.environ:
        raise SpotfitError(
            f"compute.nodes is {recipes[0].compute.nodes}, but {name} is one machine.\n"
            "Use --on slurm, or --on ssh://one,ssh://other."
        )
    if is_ssh:
        return [Ssh(name, recipe, tasks, options) for recipe in recipes]
    if name == NATIVE or options.dry_run:
        return [Native(recipe, tasks, options) for recipe in recipes]
    return [Local(recipe, tasks, connect()) for recipe in recipes]
