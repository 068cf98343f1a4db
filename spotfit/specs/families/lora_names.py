"""What other trainers and user interfaces call a family, and its blocks."""

from typing import NamedTuple


class LoraNames(NamedTuple):
    """By these, a LoRA of another family is told from its header, and other tools recognise an exported file."""

    architecture: str
    """`modelspec.architecture` in a file's metadata."""
    kohya_version: str
    """`ss_base_model_version`."""
    block_lists: tuple[str, ...]
    """The denoiser's numbered lists of blocks, in diffusers and in the model's original code."""
    converter: str | None = None
    """For a pipeline whose `lora_state_dict` cannot read the original names: a function that gives diffusers'."""
