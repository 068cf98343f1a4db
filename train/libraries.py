"""Settings for the model libraries that must be made before they are imported."""

import logging
import os
import sys


def forbid_hub_kernels() -> None:
    """transformers and bitsandbytes fetch native code from the Hub. It is unpinned, so a resume could differ."""
    os.environ["USE_HUB_KERNELS"] = "0"
    sys.modules.setdefault("kernels", None)  # type: ignore[arg-type]
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
