"""Each family as stock diffusers runs it, with none of the trainer's code. A module has its family's folder's name."""

import pkgutil
from importlib import import_module

from spotfit.specs.families.family_registry import all_families

NAMES = [module.name for module in pkgutil.iter_modules(__path__) if module.name != "stock_pipeline"]


def stock_class(name):
    return import_module(f"{__name__}.{name}").Stock


def spec_named(name):
    return next(spec for spec in all_families().values() if f".{name}." in spec.trainer)
