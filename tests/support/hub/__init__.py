"""A Hub that takes uploads, for the real huggingface_hub and hf_xet. It refuses any call that it does not know."""
