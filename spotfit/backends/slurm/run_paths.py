"""Where a run's files lie on a cluster, for its nodes and for this machine."""

from dataclasses import dataclass

from spotfit.backends.slurm import a4_layout
from spotfit.backends.slurm.login_node import LoginNode
from spotfit.recipe.schema import Recipe
from spotfit.remote.shipment import Shipment, remote_output
from spotfit.storage.locations import scheme_of
from spotfit.storage.raw_names import require_utf8


@dataclass(frozen=True)
class RunPaths:
    """One run's places on one cluster."""

    is_a4: bool
    """Whether it is an A4 High cluster, whose mounts show a bucket."""
    folder: str
    """Spotfit's folder on the cluster."""
    shipment: Shipment | None
    """The local files to send, over SSH or to an A4 cluster's bucket. None if the nodes see them where they are."""
    recipe: Recipe
    """The recipe as the nodes see it."""
    location: str
    """The run folder, as this machine reaches it. It is empty in a dry run."""


def find_paths(
    recipe: Recipe,
    login: LoginNode,
    is_dry_run: bool,
    as_first_read: bool = False,
    skips_regularisation: bool = False,
    begun: Recipe | None = None,
) -> RunPaths:
    """A dry run asks the cluster nothing, and takes it for an A4 High one if the recipe describes such a cluster."""
    is_a4 = bool(recipe.cluster.zone if is_dry_run else login.bucket)
    folder = "/home/USER/spotfit" if is_dry_run and login.host and not recipe.slurm.folder else login.folder
    output = _output_on_nodes(recipe, folder if login.host else None, is_a4)
    location = "" if is_dry_run else _from_here(f"{output.rstrip('/')}/{recipe.name}", login)
    shipment, reading = None, {"as_first_read": as_first_read, "skips_regularisation": skips_regularisation}
    if is_a4:
        root, scratch = f"{a4_layout.TRAINING_DATA}/spotfit", f"{a4_layout.SHARED}/spotfit"
        root_from_here = None if is_dry_run else f"{login.bucket}/spotfit"
        shipment = Shipment(recipe, root, scratch, root_from_here, a4_layout.MOUNTS, begun=begun, **reading)
    elif login.host:
        shipment = Shipment(recipe, folder, folder, login.prefix + folder, theirs=(), begun=begun, **reading)
    on_nodes = _recipe_on_nodes(recipe, shipment, output, is_a4)
    require_utf8([on_nodes.model_dump(), recipe.compute.scratch], "a Slurm job")
    return RunPaths(is_a4, folder, shipment, on_nodes, location)


def _output_on_nodes(recipe: Recipe, shipped_to: str | None, is_a4: bool) -> str:
    if is_a4:
        is_named = scheme_of(recipe.output) or recipe.output.startswith(a4_layout.SHARED)
        return recipe.output if is_named else f"{a4_layout.CHECKPOINTS}/spotfit/runs"
    return remote_output(recipe, shipped_to) if shipped_to else recipe.output


def _recipe_on_nodes(recipe: Recipe, shipment: Shipment | None, output: str, is_a4: bool) -> Recipe:
    settings = (shipment.recipe if shipment else recipe).model_dump()
    settings["output"] = output
    settings["compute"] |= {"scratch": None, "gpu": "none" if recipe.compute.wants_cpu else "any"}
    if is_a4:
        settings["compute"]["serving"] = recipe.compute.serving or f"{a4_layout.SERVING}/spotfit/models"
    return Recipe.model_validate(settings)


def _from_here(location: str, login: LoginNode) -> str:
    """An A4 cluster's files are read in its bucket, since the mount on the login node could show them stale."""
    if scheme_of(location):
        return location
    if login.bucket:
        _, _, below_mount = location.split("/", 2)
        return f"{login.bucket}/{below_mount}"
    return login.prefix + location
