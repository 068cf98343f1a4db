"""The sizes of SDXL's UNet. A token is 16 × 16 pixels, as in the other families: four places of the top level."""

from spotfit.specs.families.family_spec import Config
from spotfit.specs.families.pipeline_shape import Blocks, PipelineShape


def unet_shape(config: Config) -> PipelineShape:
    widths, each_level = config["block_out_channels"], config["layers_per_block"]
    depths, text, time = config["transformer_layers_per_block"], config["cross_attention_dim"], 4 * widths[0]
    depths = [depths] * len(widths) if isinstance(depths, int) else depths
    attends = ["Attn" in kind for kind in config["down_block_types"]]
    blocks: list[Blocks] = []
    outside = time * (2 * time + widths[0] + config.get("projection_class_embeddings_input_dim", 2816))

    def add(level: int, given: int, has_attention: bool) -> None:
        """A ResNet block, and the transformer after it."""
        nonlocal outside
        width, places = widths[level], 4 / 4**level
        convolutions = 9 * width * (given + width) + (given * width if given != width else 0)
        kept = places * (given + width)
        blocks.append(
            Blocks(1, convolutions + time * width, places * convolutions, 0, (3 * kept, 4 * kept), places * given)
        )
        if has_attention:
            outside += 2 * width**2
            own, numbers = 18 * width**2, places * width
            kept_of = (27 * numbers, 31 * numbers)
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
    return PipelineShape.of(blocks, outside, widths[-1], 4 * widths[-1])
