"""The sizes of SDXL's UNet. A token is 16 × 16 pixels, as in the other families: four places of the top level."""

from dataclasses import dataclass, replace

from spotfit.specs.families.family_spec import Config
from spotfit.specs.families.pipeline_shape import Blocks, PipelineShape


@dataclass(frozen=True)
class UnetShape(PipelineShape):
    """Its attention is over fewer places at each lower level."""

    compared: float = 0

    def attention_width(self) -> float:
        return self.compared


def unet_shape(config: Config) -> UnetShape:
    widths, each_level = config["block_out_channels"], config["layers_per_block"]
    depths, text, time = config["transformer_layers_per_block"], config["cross_attention_dim"], 4 * widths[0]
    depths = [depths] * len(widths) if isinstance(depths, int) else depths
    depths = [each if isinstance(each, int) else max(each) for each in depths]  # pruned models list each one's
    attends = ["Attn" in kind for kind in config["down_block_types"]]
    blocks: list[Blocks] = []
    compared = 0.0
    outside = time * (2 * time + widths[0] + config.get("projection_class_embeddings_input_dim", 2816))

    def add(level: int, given: int, has_attention: bool) -> None:
        """A ResNet block, and the transformer after it."""
        nonlocal outside, compared
        width, places = widths[level], 4 / 4**level
        convolutions = 9 * width * (given + width) + (given * width if given != width else 0)
        seen = places * (given + width)
        is_after_a_lora = any(each.adapted for each in blocks)  # before the first, a LoRA needs no gradients
        kept = (3 * seen if is_after_a_lora else 0, 3.7 * seen)
        blocks.append(Blocks(1, convolutions + time * width, places * convolutions, 0, kept, places * given))
        if has_attention:
            outside += 2 * width**2
            compared += depths[level] * places**2 * width
            own, numbers = 18 * width**2, places * width
            kept_of = (23.5 * numbers, 25 * numbers)
            blocks.append(
                Blocks(depths[level], own + 2 * width * text, places * own, 14 * width + 2 * text, kept_of, numbers)
            )

    skipped, lowest = [widths[0]], len(widths) - 1
    for level, width in enumerate(widths):
        for _ in range(each_level):
            add(level, skipped[-1], attends[level])
            skipped.append(width)
        if level < lowest:
            skipped.append(width)
            outside += 9 * (width**2 + widths[level + 1] ** 2)  # the convolutions down to the next level and back
    add(lowest, widths[-1], has_attention=True)
    add(lowest, widths[-1], has_attention=False)
    below = widths[-1]
    for level in range(lowest, -1, -1):
        for _ in range(each_level + 1):
            add(level, below + skipped.pop(), attends[level])
            below = widths[level]
    return replace(UnetShape.of(blocks, outside, widths[-1], 4 * widths[-1]), compared=compared)
