"""The user's side of Spotfit. It never imports torch."""

import sys
from importlib.machinery import ModuleSpec

__version__ = "0.1.0"


class _MovedModuleFinder:
    """Serves the modules that an earlier release had under other paths. `moved_names.py` lists them.

    It is the last finder, so it is asked only about modules that do not exist, and only then is that table loaded.
    """

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("spotfit.") or name == "spotfit.moved_names":
            return None
        try:
            from spotfit.moved_names import spec_for
        except ModuleNotFoundError:  # the trainer's image holds neither the table nor what it points to
            return None
        return spec_for(name)


sys.meta_path.append(_MovedModuleFinder())
