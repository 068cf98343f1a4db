"""A plan as a plain dict, for the released Python names that take or return one. `moved_names.py` points here."""

from collections.abc import Sequence
from typing import Any

from spotfit.commands.plan import find_plan
from spotfit.planning.plan_flags import PlanFlags
from spotfit.planning.plan_record import Plan
from spotfit.planning.plan_text import plan_text


def make_plan(recipe_name: str | None, overrides: Sequence[str], on: str | None, **flags: Any) -> dict[str, Any]:
    """The document that `plan --json` prints. `flags` are the fields of `PlanFlags`."""
    return find_plan(recipe_name, overrides, on, PlanFlags(**flags)).model_dump()


def document_text(plan: dict[str, Any]) -> str:
    """That document, as `plan` prints it."""
    return plan_text(Plan.model_validate(plan))
