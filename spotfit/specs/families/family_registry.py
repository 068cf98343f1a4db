"""Every family of diffusion models that can be trained. A new family adds one line here."""

from functools import cache
from pkgutil import resolve_name

from spotfit.specs.families.family_spec import FamilySpec
from spotfit.specs.model_sources import ModelSource

FAMILIES = {
    "sd3": "spotfit.specs.families.sd3_spec:Sd3Spec",
    "flux2": "spotfit.specs.families.flux2_spec:Flux2Spec",
    "z-image": "spotfit.specs.families.z_image_spec:ZImageSpec",
    "sdxl": "spotfit.specs.families.sdxl_spec:SdxlSpec",
    "flux1": "spotfit.specs.families.flux1_spec:Flux1Spec",
    "qwen-image": "spotfit.specs.families.qwen_image_spec:QwenImageSpec",
}


@cache
def all_families() -> dict[str, FamilySpec]:
    return {name: resolve_name(path)() for name, path in FAMILIES.items()}


def family_of(model: ModelSource) -> FamilySpec:
    assert model.family, "only a diffusion model has a family"
    return all_families()[model.family]
