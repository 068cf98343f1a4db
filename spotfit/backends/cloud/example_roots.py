"""The OpenTofu roots that a dry run writes. They are those of a real launch, with an example account."""

from collections.abc import Sequence
from pathlib import Path

from spotfit.backends.cloud.account import Base
from spotfit.backends.cloud.launches import describe_launch
from spotfit.backends.cloud.provider import Provider
from spotfit.backends.cloud.ssh_access import EXAMPLE_KEY, EXAMPLE_RANGE
from spotfit.backends.cloud.tofu import Stack
from spotfit.backends.rental_records import Place, Proposal
from spotfit.console import log
from spotfit.recipe.schema import Recipe


def write_example_roots(provider: Provider, proposals: Sequence[Proposal], folder: Path) -> None:
    """Writes the base stack, and a run stack for each proposal. It asks the cloud nothing."""
    region = proposals[0].places[0].region
    base = Base(home=region, regions=[region], outputs=provider.example_outputs(region))
    base.stack(provider).write(folder / "base")
    for proposal in proposals:
        recipe, place = proposal.recipe, Place(region, [f"{region}-a"], proposal.places[0].price)
        entry = (EXAMPLE_KEY, [recipe.compute.ssh_from or EXAMPLE_RANGE])
        launch = describe_launch(provider, base, proposal, place, 1, _example_image(provider, recipe, region), entry)
        root = folder / ("run" if len(proposals) == 1 else f"run-{recipe.name}")
        Stack(provider.name, "run", launch.variables).write(root)
        (root / "boot.sh").write_text(launch.variables["boot_script"])
    log.info(
        "Wrote the OpenTofu roots to %s. The account, zones, key, address and image are examples, and there is no "
        "backend. Without a login, a budget shortens the deadline only with compute.price_per_hour.",
        folder,
    )


def _example_image(provider: Provider, recipe: Recipe, region: str) -> str:
    if recipe.image.name:
        return recipe.image.name
    if recipe.image.build == "remote":
        return "spotfit:example"
    return f"{provider.registry(region)}/spotfit@sha256:{'0' * 64}"
