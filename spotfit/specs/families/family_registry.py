"""Every family of diffusion models that can be trained. A new family adds one line here."""

from functools import cache
from pkgutil import resolve_name

from spotfit.specs.families.family_spec import FamilySpec
from spotfit.specs.model_sources import ModelSource

FAMILIES = {
    "sd3": "spotfit.specs.families.sd3_spec:Sd3Spec",
}


@cache
def all_families() -> dict[str, FamilySpec]:
    return {name: resolve_name(path)() for name, path in FAMILIES.items()}


def family_of(model: ModelSource) -> FamilySpec:
    assert model.family, "only a diffusion model has a family"
    return all_families()[model.family]
