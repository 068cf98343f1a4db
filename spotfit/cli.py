"""The `spotfit` command: the tasks of `invoke`, from any folder."""

import runpy

from invoke.collection import Collection
from invoke.program import Program
from invoke.tasks import Task

from spotfit import __version__
from spotfit.commands.chain import Chain
from spotfit.paths import BUNDLE


def all_tasks() -> Collection:
    """The tasks of `tasks.py`, which an installed Spotfit carries as data."""
    defined = runpy.run_path(str(BUNDLE / "tasks.py"))
    return Collection(*(each for each in defined.values() if isinstance(each, Task)))


def main(arguments: list[str] | None = None) -> None:
    """Runs one command line: `arguments`, else that of this process."""
    program = Program(__version__, all_tasks(), name="Spotfit", binary="spotfit", executor_class=Chain)
    program.run(None if arguments is None else ["spotfit", *arguments])


if __name__ == "__main__":
    main()
