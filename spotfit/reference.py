"""Writes the reference pages from the code: python -m spotfit.reference docs"""

import ast
import inspect
import json
import sys
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from spotfit.cli import all_tasks
from spotfit.recipe.messages import all_keys, section_at
from spotfit.recipe.schema import Section

RECIPE_INTRODUCTION = """# Recipe keys

`make docs` generates this page from `spotfit/recipe/schema.py`.

A recipe is a YAML file; `spotfit init` writes one. Paths are relative to it, and those of a shipped recipe to the
current folder. `--set train.lr=1e-4` replaces a key, and `--set 'data.source=[a, b]'` gives a list.

| Key | Default | Meaning |
|---|---|---|
"""
TASKS_INTRODUCTION = """# Tasks

`make docs` generates this page from `tasks.py`.

In a clone, run `invoke TASK`; anywhere else, `spotfit TASK`. Tasks chain, as in `invoke build push train`.
`--recipe`, `--set`, `--on` and `--run` hold for the whole chain, whose checks come before its first slow step.
Messages go to stderr. The exit status is 0 if the job was done, 75 if the same command will carry on, else 1.
"""


def _choices(annotation: Any) -> list[str]:
    """The words that a key's type allows."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for inner in get_args(annotation) for choice in _choices(inner)]


@cache
def _docstrings(section: type[Section]) -> dict[str, str]:
    """The text under each of a section's keys. pydantic could read these, but would do so at every command's start."""
    found = {}
    for each in reversed(section.__mro__[: section.__mro__.index(Section)]):
        (definition,) = ast.parse(inspect.getsource(each)).body
        for pair in pairwise(ast.iter_child_nodes(definition)):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = " ".join(text.split())
    return found


def _meaning(key: str) -> str:
    *above, name = key.split(".")
    section = section_at(above)
    return _docstrings(section).get(name, "") if section else ""


def _recipe_row(key: str, field: Any) -> str:
    default = ""
    if not field.is_required() and section_at(key.split(".")) is None:
        default = f"`{field.default if isinstance(field.default, str) else json.dumps(field.default)}`"
    meaning = _meaning(key)
    choices = _choices(field.annotation)
    if len(choices) > 1:
        meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
    return f"| `{key}` | {default} | {meaning} |\n"


def recipe_page() -> str:
    """docs/recipe.md. The keys under `data.validation` are left out, since they repeat those of `data.source`."""
    shown = ((key, field) for key, field in all_keys() if _meaning(key) and not key.startswith("data.validation."))
    return RECIPE_INTRODUCTION + "".join(_recipe_row(key, field) for key, field in shown)


def tasks_page() -> str:
    """docs/tasks.md."""
    parts = [TASKS_INTRODUCTION]
    for name, task in all_tasks().tasks.items():
        flags = "".join(f"| `--{flag.names[0].replace('_', '-')}` | {flag.help} |\n" for flag in task.get_arguments())
        parts.append(f"## `{name}`\n\n{task.__doc__}\n\n| Flag | Meaning |\n|---|---|\n{flags}")
    return "\n".join(parts)


PAGES = {"recipe.md": recipe_page, "tasks.md": tasks_page}

if __name__ == "__main__":
    for file, page in PAGES.items():
        Path(sys.argv[1], file).write_text(page(), "utf-8")
