"""Tasks, flags and recipe keys that users' programs rely on. A name may be added to the list, and never removed."""

from pathlib import Path

from spotfit.cli import all_tasks
from spotfit.recipe.messages import all_keys


def public_names():
    for name, task in all_tasks().tasks.items():
        yield name
        yield from (f"{name} --{flag.names[0].replace('_', '-')}" for flag in task.get_arguments())
    yield from (f"recipe {key}" for key, _ in all_keys())


def test_every_released_name_is_still_there_and_every_new_one_is_listed():
    pinned, current = set(Path(__file__).with_name("public-names.txt").read_text().splitlines()), set(public_names())
    assert pinned - current == set(), "these are released, so they must keep working"
    assert current - pinned == set(), "add these to public-names.txt"
