"""The names that users know for the diffusion models that no family claims."""

from spotfit.specs.families.family_spec import Shapes

# By the start of the pipeline's class. The first that matches counts, here and below.
_PIPELINES = {
    "Flux2Pipeline": "FLUX.2 dev",
    "FluxKontext": "FLUX.1 Kontext",
    "FluxFill": "FLUX.1 Fill",
    "QwenImageEdit": "Qwen-Image-Edit",
    "StableDiffusionPipeline": "Stable Diffusion 1 or 2",
}
# By a part of a tensor's name.
_TENSORS = {
    "single_stream_modulation.lin": "FLUX.2 dev",
    "early_stream_modulations.": "FLUX 3",
    "distilled_guidance_layer.": "Chroma",
    "individual_token_refiner.": "HunyuanVideo or HunyuanImage",
    "double_blocks.": "FLUX.1 Fill, Canny or Depth, or another relative of FLUX",
    "double_stream_blocks.": "HiDream",
    "double_layers.": "AuraFlow",
    "head.modulation": "Wan",
    "patchify_proj.": "LTX-Video",
    "cross_attn.kv_linear.": "PixArt or Sana",
    "adaln_single.": "PixArt",
    "siglip_": "Z-Image Omni",
    "cap_embedder.": "Lumina 2",
    "addition_t_embedding.": "Qwen-Image-Layered",
    "txt_in.text_norm.": "Qwen-Image 2.1",
    "txtfusion.": "Krea 2",
    "control_model.": "a ControlNet",
    "controlnet_": "a ControlNet",
    "time_stack.": "Stable Video Diffusion",
    "edm_": "an EDM model such as Playground 2.5",
    "label_emb.": "Stable Diffusion XL's refiner, or its form for inpainting or editing",
    "conditioner.embedders.": "a part of Stable Diffusion XL, with no UNet",
    "input_blocks.": "Stable Diffusion 1 or 2",
}
_OF_DIFFUSERS = ("single_transformer_blocks.", "transformer_blocks.", "down_blocks.")


def named_pipeline(class_name: str) -> str:
    titles = (f" ({title})" for start, title in _PIPELINES.items() if class_name.startswith(start))
    return f"a {class_name}{next(titles, '')}"


def named_single_file(tensors: Shapes) -> str:
    for part, title in _TENSORS.items():
        if any(part in name for name in tensors):
            return title
    is_a_part = any(name.startswith(_OF_DIFFUSERS) for name in tensors)
    return "one part of a diffusers pipeline, without its folder" if is_a_part else "not a known diffusion model"
