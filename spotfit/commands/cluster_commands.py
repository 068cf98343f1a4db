"""`cluster-up`, `cluster-status` and `cluster-down`: an A4 High cluster on Google Cloud."""

from collections.abc import Sequence
from pathlib import Path

from spotfit.backends.a4.cluster import A4Cluster, status_text, write_dry_run
from spotfit.commands.flags import print_json
from spotfit.recipe import load_recipe


def cluster_up(recipe_name: str | None, overrides: Sequence[str], *, yes: bool, dry_run: str | None) -> None:
    recipe = load_recipe(recipe_name, overrides)
    if dry_run:
        write_dry_run(recipe, Path(dry_run))
    else:
        A4Cluster(recipe).up(yes)


def cluster_status(recipe_name: str | None, overrides: Sequence[str], *, as_json: bool) -> None:
    status = A4Cluster(load_recipe(recipe_name, overrides)).status()
    if as_json:
        print_json(status)
    else:
        print(status_text(status))


def cluster_down(recipe_name: str | None, overrides: Sequence[str], *, yes: bool) -> None:
    A4Cluster(load_recipe(recipe_name, overrides)).down(yes)
