"""`build`, `push` and `train`: the steps that the chain's target carries out."""

from collections.abc import Sequence

from spotfit.commands.chain import request_for


def build(recipe_name: str | None, overrides: Sequence[str], on: str | None) -> None:
    request_for("build", recipe_name, overrides, on).build()


def push(recipe_name: str | None, overrides: Sequence[str], on: str | None) -> None:
    request_for("push", recipe_name, overrides, on).push()


def train(
    recipe_name: str | None,
    overrides: Sequence[str],
    on: str | None,
    *,
    yes: bool,
    detach: bool,
    dry_run: str | None,
    sweep: Sequence[str],
) -> None:
    request_for("train", recipe_name, overrides, on, yes=yes, detach=detach, dry_run=dry_run, sweep=sweep).train()
