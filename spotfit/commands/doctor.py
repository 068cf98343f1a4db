"""`doctor`: every check that `train` would make, and a few more, each with its fix."""

import contextlib
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from spotfit.backends.cloud.offers import find_offers
from spotfit.backends.cloud.provider import Provider
from spotfit.backends.cloud.ssh_access import find_key
from spotfit.backends.cloud.tofu import check_tofu
from spotfit.backends.machine_choice import Planner, cheapest_cloud
from spotfit.backends.machines import choose_machine
from spotfit.backends.registry import CLOUDS, provider_class
from spotfit.commands.chain import print_json
from spotfit.commands.request import CHEAPEST, SLURM, target_name
from spotfit.console import counted, size_text
from spotfit.errors import SpotfitError, explain_os_error
from spotfit.gpus import find_gpus, flavour_for
from spotfit.image.container_registry import check_login
from spotfit.image.engine import connect, engine_errors
from spotfit.paths import scratch_folder
from spotfit.recipe import Recipe, load_recipe
from spotfit.recipe.loader import find_recipe
from spotfit.remote.secrets import gather_secrets
from spotfit.remote.ssh_host import addresses_in
from spotfit.specs.model_lookup import find_model
from spotfit.storage.locations import scheme_of
from spotfit.targets.native import has_trainer
from spotfit.targets.slurm import Slurm
from spotfit.targets.ssh_target import Ssh
from spotfit.targets.target import Options, check_data, check_run_and_model, gpus_for

SCANT_DISK = 30 * 10**9  # SD3-medium's files and a few checkpoints


@dataclass(frozen=True)
class Check:
    name: str
    state: Literal["ok", "note", "fault"]
    """A note is about something that this recipe and target can do without."""
    message: str


def examine(recipe_name: str | None, overrides: Sequence[str], on: str | None) -> list[Check]:
    checks = [_check("recipe", True, lambda: f"{find_recipe(recipe_name)}: {load_recipe(recipe_name, overrides).name}")]
    recipe = load_recipe(recipe_name, overrides) if checks[0].state == "ok" else None
    target = target_name(on, recipe)
    is_remote = target not in (None, "native", "local")
    # A cloud's VM or a box builds the image itself, unless the recipe says otherwise or Docker is here.
    can_build_there = is_remote and target != SLURM
    build = recipe.image.build if recipe and not recipe.image.name else None
    docker = _check("docker", target == "local" or (can_build_there and build == "here"), _docker)
    checks += [docker, _check("trainer", False, _trainer), _check("gpu", False, _gpu)]
    if docker.state == "ok" and find_gpus():
        checks.append(_check("container toolkit", target in (None, "local"), _toolkit))
    checks += [_check("hub login", False, _hub_login), _check("disk", False, lambda: _disk(recipe))]
    checks.append(_check("opentofu", target in (*CLOUDS, CHEAPEST), check_tofu))
    if not recipe:
        return checks
    if docker.state == "ok" and recipe.image.registry:
        is_pushed = build in ("auto", "here") if can_build_there else target != "native"
        checks.append(_check("registry login", is_pushed, lambda: _registry(recipe)))
    here = target or ("local" if docker.state == "ok" else "native")
    if here in (*CLOUDS, CHEAPEST):
        checks += _cloud(recipe, here)
    else:
        checks.append(_check("target", True, lambda: _target(recipe, here)))
    checks.append(_check("data", True, lambda: check_data(recipe), "It is there. `spotfit inspect` looks inside."))
    if is_remote:
        return [*checks, _check("model", True, lambda: f"{find_model(recipe).location} can be used.")]
    return [*checks, _check("model and run", True, lambda: check_run_and_model(recipe), f"{recipe.model} can be used.")]


def _check(name: str, is_needed: bool, probe: Callable[[], str | None], if_silent: str = "") -> Check:
    try:
        return Check(name, "ok", probe() or if_silent)
    except (SpotfitError, OSError) as error:
        message = explain_os_error(error) if isinstance(error, OSError) else str(error)
        return Check(name, "fault" if is_needed else "note", message)


def _docker() -> str:
    with engine_errors(), connect() as engine:
        return f"Engine {engine.version()['Version']}."


def _toolkit() -> str:
    with engine_errors(), connect() as engine:
        about = engine.info()
    is_installed = "nvidia" in (about.get("Runtimes") or {}) or shutil.which("nvidia-container-runtime-hook")
    if not is_installed and about.get("OperatingSystem") != "Docker Desktop":
        raise SpotfitError("Docker cannot pass GPUs on.\nInstall the NVIDIA Container Toolkit and restart Docker.")
    return "Docker can pass GPUs on."


def _trainer() -> str:
    if not has_trainer():
        raise SpotfitError(
            f"{sys.executable} lacks the trainer or the patch.\nRun `make setup`, or let --on native install its own."
        )
    return f"{sys.executable} has the trainer and the patch."


def _gpu() -> str:
    if not (gpus := find_gpus()):
        raise SpotfitError("No NVIDIA GPU is visible.\nIf there is one, install its driver and check `nvidia-smi`.")
    names = ", ".join(f"{gpu.name} ({size_text(gpu.memory)})" for gpu in gpus)
    return f"{names}; driver {gpus[0].driver}; the {flavour_for(gpus)} flavour suits them."


def _hub_login() -> str:
    from huggingface_hub import get_token

    if not get_token():
        raise SpotfitError("There is no Hub token, which gated models need.\nRun `hf auth login`, or set HF_TOKEN.")
    return "There is a token."


def _disk(recipe: Recipe | None) -> str:
    scratch = scratch_folder(recipe.compute.scratch if recipe else None)
    free = shutil.disk_usage(next(folder for folder in (scratch, *scratch.parents) if folder.exists())).free
    if free < SCANT_DISK:
        raise SpotfitError(
            f"{scratch} has only {size_text(free)} free.\nFor a real model, free more or set compute.scratch."
        )
    return f"{scratch} has {size_text(free)} free."


def _registry(recipe: Recipe) -> str:
    with engine_errors(), connect() as engine:
        check_login(engine, f"{recipe.image.registry}/spotfit:latest")
    return f"{recipe.image.registry} does not refuse this machine."


def _cloud(recipe: Recipe, name: str) -> list[Check]:
    """One fault hides no other. Without a login, it lists what the account must have."""
    checks = [_check("ssh key", True, lambda: str(find_key() or "`train` will make one."))]
    try:
        name = cheapest_cloud([recipe], offline=False) if name == CHEAPEST else name
        checks.append(_check("tokens", True, lambda: _tokens(recipe, name), "The VM can be given all that it needs."))
        provider = provider_class(name).logged_in()
    except SpotfitError as error:
        return [*checks, Check("target", "fault", str(error)), *_unchecked_needs(recipe, name)]
    try:
        checks += [
            Check(lack.name, "fault" if lack.is_binding else "note", lack.message) for lack in provider.missing()
        ]
    except SpotfitError as error:
        checks.append(Check("account", "fault", str(error)))
    return [*checks, _check("target", True, lambda: _offer(provider, recipe))]


def _tokens(recipe: Recipe, cloud: str) -> None:
    sources = [source.path for source in (*recipe.data.source, *recipe.data.validation)]
    named = (*sources, recipe.data.metadata, recipe.model, recipe.output, recipe.compute.serving)
    gather_secrets(recipe, {scheme_of(each) for each in named if each} - {provider_class(cloud).scheme})


def _unchecked_needs(recipe: Recipe, name: str) -> list[Check]:
    if name in CLOUDS:
        kind = provider_class(name)
        with contextlib.suppress(SpotfitError):
            needs = kind(kind.example_account).needs(choose_machine(name, recipe.compute), recipe.compute.spot)
            return [Check("account", "note", "\n".join(["Not checked, without a login. It must have:", *needs]))]
    return []


def _offer(provider: Provider, recipe: Recipe) -> str:
    machines = {recipe.name: Planner.of(recipe).machines(provider.name)}
    return str(find_offers(provider, [recipe], {recipe.name: 0}, machines)[0])


def _target(recipe: Recipe, name: str) -> str:
    if name == SLURM:
        return f"Slurm answers, and the job would run by {Slurm(recipe, (), Options()).container}."
    if name.startswith("ssh://"):
        flavours = {Ssh(address, recipe, (), Options()).flavour for address in addresses_in(name)}
        return f"{name} answers, and the {' or '.join(flavours)} flavour suits it."
    gpus = gpus_for(recipe, ["train"])
    return f"{name}, on {counted(len(gpus), 'GPU') if gpus else 'the CPU'}."


def report(checks: list[Check], *, as_json: bool) -> None:
    faults = [check.name for check in checks if check.state == "fault"]
    if as_json:
        print_json({"ok": not faults, "checks": [asdict(check) for check in checks]})
    for check in () if as_json else checks:
        print(f"{check.state:<6}{check.name:<19}" + check.message.replace("\n", "\n" + " " * 25))
    if faults:
        raise SpotfitError(f"Mend these before training: {', '.join(faults)}.")
