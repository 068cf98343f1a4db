"""A preview's prompt, kept in its PNG, since `preview.prompts` may change between the starts of a run."""

import io

from PIL import Image, PngImagePlugin

from spotfit.masking import masked

KEYWORD = "Description"  # a standard one. ComfyUI would take `prompt` for a workflow


def labelled_png(png: bytes, prompt: str) -> bytes:
    """The same picture, holding its prompt without secrets."""
    texts = PngImagePlugin.PngInfo()
    texts.add_itxt(KEYWORD, masked(prompt).encode(errors="backslashreplace"))
    Image.open(io.BytesIO(png)).save(file := io.BytesIO(), "PNG", pnginfo=texts)
    return file.getvalue()


def prompt_of(picture: Image.Image) -> str | None:
    """None for the previews of earlier releases, which hold none."""
    return str(picture.info[KEYWORD]) if KEYWORD in picture.info else None
