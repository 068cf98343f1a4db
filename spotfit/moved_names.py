"""The Python names that a release offered under another module, and where each is now.

They keep their import path and their parameters for good. A finder in `spotfit/__init__.py` serves them.
"""

from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType

# By old module and old name. A module with no names is a package that only holds others.
MOVED_NAMES: dict[str, dict[str, str]] = {
    "spotfit.chain": {
        "Chain": "spotfit.commands.chain:Chain",
        "count_flag": "spotfit.commands.flags:count_flag",
        "forget_request": "spotfit.commands.chain:forget_request",
        "path_flag": "spotfit.commands.flags:path_flag",
        "print_json": "spotfit.commands.flags:print_json",
        "request_for": "spotfit.commands.chain:request_for",
    },
    "spotfit.clusters": {},
    "spotfit.clusters.a4": {
        "A4Cluster": "spotfit.backends.a4.cluster:A4Cluster",
        "status_text": "spotfit.backends.a4.cluster:status_text",
        "write_dry_run": "spotfit.backends.a4.cluster:write_dry_run",
    },
    "spotfit.doctor": {
        "examine": "spotfit.commands.doctor:examine",
        "report": "spotfit.commands.doctor:report",
    },
    "spotfit.inspection": {
        "describe": "spotfit.commands.inspection:describe",
        "run_inspection": "spotfit.commands.inspection:run_inspection",
    },
    "spotfit.managing": {
        "billing": "spotfit.commands.status:billing",
        "billing_text": "spotfit.commands.status:billing_text",
        "down_everything": "spotfit.commands.down:down_everything",
        "find_run": "spotfit.commands.found_run:find_run",
        "write_report": "spotfit.commands.report:write_report",
    },
    "spotfit.pack": {
        "Conversion": "spotfit.inputs.packer:Conversion",
        "pack": "spotfit.inputs.packer:pack",
    },
    "spotfit.planning.plan": {"make_plan": "spotfit.commands.plan_documents:make_plan"},
    "spotfit.planning.wording": {"plan_text": "spotfit.commands.plan_documents:document_text"},
    "spotfit.recipe.loading": {"DEFAULT_RECIPE": "spotfit.recipe.loader:DEFAULT_RECIPE"},
    "spotfit.remote.watching": {"status_text": "spotfit.remote.remote_run:status_text"},
    "spotfit.scaffold": {
        "write_recipe": "spotfit.commands.init:write_recipe",
        "write_workflow": "spotfit.commands.init:write_workflow",
    },
    "spotfit.tuning": {},
    "spotfit.tuning.results": {
        "tune": "spotfit.commands.tune:tune",
        "tuning_text": "spotfit.commands.tune:tuning_text",
    },
}


class _MovedModuleLoader(Loader):
    """Fills an old module with the objects that its names now stand for."""

    def exec_module(self, module: ModuleType) -> None:
        for name, place in MOVED_NAMES[module.__name__].items():
            setattr(module, name, resolve_name(place))


def spec_for(module: str) -> ModuleSpec | None:
    """How to import an old module. None if no release had it."""
    if module not in MOVED_NAMES:
        return None
    return ModuleSpec(module, _MovedModuleLoader(), is_package=not MOVED_NAMES[module])
