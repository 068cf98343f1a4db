"""A diffusion model's family is found from its files, and what cannot be trained is refused by name."""

import json
import struct
from pathlib import Path

import pytest

from spotfit.commands.init import write_recipe
from spotfit.commands.plan import find_plan
from spotfit.errors import SpotfitError
from spotfit.inputs.pipeline_files import chosen_files
from spotfit.planning.plan_flags import PlanFlags
from spotfit.recipe.loader import load_recipe
from spotfit.specs.cost_model import Setup
from spotfit.specs.families.family_registry import all_families
from spotfit.specs.model_lookup import find_model
from spotfit.specs.task_spec import spec_of
from train.diffusion.exported_files import write_metadata

RECIPES = ("flux2-klein-lora", "z-image-lora", "sdxl-lora", "flux1-lora", "qwen-image-lora", "sd3-lora")
BFL = "black-forest-labs"
KLEIN = {"single_stream_modulation.lin.weight": [9216, 3072], "double_blocks.0.img_attn.qkv.weight": [9216, 3072]}
SCHNELL = {"double_blocks.0.img_mod.lin.weight": [18432, 3072], "img_in.weight": [3072, 64]}
DEV = SCHNELL | {"guidance_in.in_layer.weight": [3072, 256]}
Z_IMAGE = {"cap_pad_token": [1, 3840], "cap_embedder.0.weight": [2560]}
QWEN = {"txt_norm.weight": [3584], "transformer_blocks.0.img_mod.1.weight": [18432, 3072]}
SD1 = {"input_blocks.0.0.weight": [320, 4, 3, 3], "out.2.weight": [4, 320, 3, 3]}
SDXL = SD1 | {"label_emb.0.0.weight": [1280, 2816]}


def recipe_of(model, *settings):
    return load_recipe("sdxl-lora", [f"model={model}", *settings])


def single_file(name, shapes, prefix="", dtype="F16"):
    """A header with no weights behind it."""
    header = {prefix + key: {"dtype": dtype, "shape": each, "data_offsets": [0, 0]} for key, each in shapes.items()}
    text = json.dumps(header).encode()
    Path(f"{name}.safetensors").write_bytes(struct.pack("<Q", len(text)) + text)
    return f"{name}.safetensors"


def pipeline(class_name, config=None, **index):
    for name, content in {"model_index": {"_class_name": class_name, **index}, "unet/config": config or {}}.items():
        for part in ("unet", "transformer"):
            (path := Path("folder", f"{name.replace('unet', part)}.json")).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(content))
    return "./folder"


def notes(model, *settings):
    recipe = recipe_of(model, *settings)
    return "\n".join(spec_of(recipe).plan_notes(recipe, offline=True))


def plan(recipe, gpu, *settings):
    return find_plan(recipe, settings, None, PlanFlags(gpu=gpu, gpus="1", offline=True))


@pytest.mark.parametrize("prefix", ["", "model.diffusion_model."])
@pytest.mark.parametrize(
    ("name", "shapes", "base", "is_distilled"),
    [
        ("flux-2-klein-base-4b", KLEIN, f"{BFL}/FLUX.2-klein-base-4B", False),
        ("flux-2-klein-4b", KLEIN, f"{BFL}/FLUX.2-klein-4B", True),
        ("my-klein", {"single_stream_modulation.lin.weight": [12288, 4096]}, f"{BFL}/FLUX.2-klein-base-9B", False),
        ("z_image_bf16", Z_IMAGE, "Tongyi-MAI/Z-Image", False),
        ("z_image_turbo_bf16", Z_IMAGE, "Tongyi-MAI/Z-Image-Turbo", True),
        ("pony", SDXL, "stabilityai/stable-diffusion-xl-base-1.0", False),
        ("dreamshaper_lightning", SDXL, "stabilityai/stable-diffusion-xl-base-1.0", True),
        ("mine", DEV, f"{BFL}/FLUX.1-dev", False),
        ("mine", SCHNELL, f"{BFL}/FLUX.1-schnell", True),
        ("qwen_credits", QWEN, "Qwen/Qwen-Image", False),
    ],
)
def test_a_single_file_gets_the_base_of_its_size_and_says_so(name, shapes, base, is_distilled, prefix):
    said = notes(single_file(name, shapes, prefix))
    assert f"{base} supplies" in said
    assert ("distilled" in said) == is_distilled


@pytest.mark.parametrize(
    ("name", "shapes", "said"),
    [
        ("a", KLEIN | {"guidance_in.in_layer.weight": [1]}, "is FLUX.2 dev"),
        ("a", DEV | {"img_in.weight": [3072, 384]}, "is FLUX.1 Fill"),
        ("flux1-kontext-dev", DEV, "FLUX.1 Kontext"),
        ("qwen_image_edit_2509", QWEN, "Qwen-Image-Edit"),
        ("a", {"distilled_guidance_layer.in_proj.bias": [1], "double_blocks.0.a": [1]}, "is Chroma"),
        ("a", SDXL | {"input_blocks.0.0.weight": [320, 9, 3, 3]}, "inpainting"),
        ("a", SDXL | {"middle_block.1.transformer_blocks.0.attn2.to_k.weight": [1536, 1280]}, "refiner"),
        ("mix_V-Pred", SDXL, "predicts v"),
        ("a", SDXL | {"input_blocks.7.1.transformer_blocks.0.attn1.to_q.weight": [1]}, "SSD-1B"),
        ("a", SD1, "is Stable Diffusion 1 or 2"),
        ("a", {"head.modulation": [1]}, "is Wan"),
        ("a", {"cap_embedder.0.weight": [2304]}, "is Lumina 2"),
        ("a", DEV | {"img_in.weight.quant_state.bitsandbytes__nf4": [1]}, "already quantized"),
    ],
)
def test_a_relatives_single_file_is_refused_by_name(name, shapes, said):
    with pytest.raises(SpotfitError, match=said):
        notes(single_file(name, shapes))


@pytest.mark.parametrize("key", ["base", "sd3.base"])
def test_a_base_can_be_named_and_must_be_of_the_files_family(key):
    file = single_file("mine-vpred", SDXL)
    folder = pipeline("StableDiffusionXLPipeline")
    assert find_model(recipe_of(file, f"{key}={folder}")).base.location == str(Path(folder).absolute())
    with pytest.raises(SpotfitError, match=r"is Stable Diffusion XL, but its base tiny-flux1 is FLUX\.1"):
        find_model(recipe_of(file, f"{key}=tiny-flux1"))


@pytest.mark.parametrize(
    ("class_name", "family"),
    [
        ("Flux2KleinInpaintPipeline", "flux2"),
        ("ZImageImg2ImgPipeline", "z-image"),
        ("StableDiffusionXLInpaintPipeline", "sdxl"),
        ("FluxPipeline", "flux1"),
        ("QwenImageImg2ImgPipeline", "qwen-image"),
    ],
)
def test_a_pipeline_with_the_same_parts_is_taken(class_name, family):
    assert find_model(recipe_of(pipeline(class_name))).family == family


@pytest.mark.parametrize(
    ("class_name", "config", "index", "said"),
    [
        ("Flux2Pipeline", {}, {}, "FLUX.2 dev"),
        ("FluxKontextInpaintPipeline", {}, {}, "FLUX.1 Kontext"),
        ("FluxPipeline", {"in_channels": 384}, {}, "FLUX.1 Fill"),
        ("QwenImageEditPlusPipeline", {}, {}, "Qwen-Image-Edit"),
        ("StableDiffusionXLImg2ImgPipeline", {}, {"text_encoder": [None, None]}, "refiner"),
        ("StableDiffusionXLInpaintPipeline", {"in_channels": 9, "out_channels": 4}, {}, "inpainting"),
        ("StableDiffusionXLPipeline", {}, {"scheduler": ["diffusers", "EDMEulerScheduler"]}, "Playground"),
        ("PixArtSigmaPipeline", {}, {}, "PixArtSigma"),
    ],
)
def test_another_pipeline_is_refused_by_name_with_all_that_is_trained(class_name, config, index, said):
    with pytest.raises(SpotfitError, match=said) as refusal:
        find_model(recipe_of(pipeline(class_name, config, **index)))
    assert all(family.title in str(refusal.value) for family in all_families().values())


def test_distilled_models_and_z_image_in_fp16_get_a_warning():
    for family in all_families().values():
        for name, official in family.official_models.items():
            assert (f"Train on {official.distilled_from}." in notes(name)) == bool(official.distilled_from)
            assert ("distilled" in notes(name)) == bool(official.distilled_from)
            assert ("fp16" in notes(name, "train.precision=fp16")) == (family.title == "Z-Image")
    assert "distilled" in notes(pipeline("Flux2KleinPipeline", is_distilled=True))
    assert "no bf16" in plan("z-image-lora", "V100-32").machine.why_not


@pytest.mark.parametrize("name", RECIPES)
def test_a_shipped_recipe_fits_24_gb_and_says_that_no_real_weights_have_run(name, caplog):
    planned = plan(name, "L4")
    assert planned.machine.fits
    with caplog.at_level("INFO", "spotfit"):
        write_recipe(name, "mine.yaml")
    for text in (" ".join(planned.notes), caplog.text, Path("mine.yaml").read_text()):
        assert text.count("No real weights") == 1


@pytest.mark.parametrize(
    ("model", "millions", "adapted"),
    [  # as diffusers builds them from their published configs, and as the trainer adapts them at rank 16
        (f"{BFL}/FLUX.2-klein-base-4B", 3875.5, 18.68),
        (f"{BFL}/FLUX.2-klein-base-9B", 9078.6, 31.98),
        ("Tongyi-MAI/Z-Image", 6154.9, 39.69),
        ("stabilityai/stable-diffusion-xl-base-1.0", 2567.5, 23.22),
        (f"{BFL}/FLUX.1-dev", 11901.4, 44.83),
        ("Qwen/Qwen-Image", 20430.4, 47.19),
        ("stabilityai/stable-diffusion-3-medium-diffusers", 2028.3, 9.44),
    ],
)
def test_an_official_models_size_is_known_offline(model, millions, adapted):
    recipe = recipe_of(model)
    shape = spec_of(recipe).shape(recipe, offline=True)
    assert shape.parameters / 1e6 == pytest.approx(millions, rel=0.001)
    assert shape.added_parameters(Setup(rank=16)) / 1e6 == pytest.approx(adapted, rel=0.001)


@pytest.mark.parametrize(("name", "helps"), [("flux1-lora", ["fp8", "nf4"]), ("qwen-image-lora", ["nf4"])])
def test_a_misfit_names_the_quantizations_that_would_fit(name, helps):
    why_not = plan(name, "L4", "train.lora.quantize=null").machine.why_not
    assert [kind for kind in ("fp8", "nf4") if f"train.lora.quantize: {kind}" in why_not] == helps


@pytest.mark.parametrize(("dtype", "ram_gb"), [("BF16", 4), ("F8_E4M3", 26)])
def test_a_single_file_is_planned_with_its_conversion(dtype, ram_gb):
    machine = plan("flux1-lora", "L4", f"model={single_file('mine', DEV, dtype=dtype)}").machine
    assert machine.ram.needed_gb == pytest.approx(ram_gb, abs=1)
    assert machine.scratch.needed_gb == pytest.approx(34 + 24, abs=2)


def test_flux1_in_fp8_leaves_no_room_for_its_vae_on_16_gib():
    assert not plan("flux1-lora", "V100").machine.fits  # it runs out of memory on the data-less GPU


def test_sd3s_keys_are_idle_with_another_family():
    recipe = recipe_of("tiny-sdxl", "sd3.t5=false")
    assert spec_of(recipe).idle_settings(recipe) == ["sd3.t5 has no effect, since the model is Stable Diffusion XL."]


def test_one_copy_of_each_part_is_fetched_with_its_chat_template():
    shards = [f"encoder/model.safetensors{end}" for end in ("-00001-of-00002.safetensors", ".index.json")]
    used = ["tokenizer/chat_template.jinja", *shards, "unet/diffusion_pytorch_model.fp16.safetensors"]
    others = ["encoder/model.fp16.safetensors", "unet/model.onnx", "whole.safetensors"]
    assert chosen_files([*used, *others], ["tokenizer", "encoder", "unet"]) == used


def test_a_preview_that_the_model_cannot_draw_is_refused_before_it_is_loaded():
    assert find_model(recipe_of("tiny", "preview.size=2048")).kind == "tiny"
    with pytest.raises(SpotfitError, match="takes sides up to 2048"):
        find_model(recipe_of("tiny", "preview.size=64x2064"))


@pytest.mark.parametrize(
    ("name", "key", "base"),
    [
        ("cat-comfyui", "base_model", "Tongyi-MAI/Z-Image-Turbo"),
        ("cat-comfyui", "base_model_completed_by", "Tongyi-MAI/Z-Image-Turbo"),
        ("turbo-engine-comfyui", "base_model", "Tongyi-MAI/Z-Image"),
    ],
)
def test_an_exported_file_gets_the_base_that_it_states_whatever_its_name(name, key, base):
    write_metadata(Path(file := single_file(name, Z_IMAGE)), {"software": "spotfit", key: base})
    assert f"{base} supplies" in notes(file)
