"""The chat that Qwen-Image's pipeline puts a caption into."""

BEFORE_CAPTION = (
    "<|im_start|>system\nDescribe the image by detailing the color, shape, size, texture, quantity, text, "
    "spatial relationships of the objects and background:<|im_end|>\n<|im_start|>user\n"
)
AFTER_CAPTION = "<|im_end|>\n<|im_start|>assistant\n"
DROPPED_TOKENS = 34
"""Those before the caption. The text encoder reads them, and the denoiser does not."""
