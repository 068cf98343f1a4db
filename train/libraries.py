"""Settings for the model libraries."""

import logging
import os
import sys


def forbid_hub_kernels() -> None:
    """transformers and bitsandbytes fetch native code from the Hub. It is unpinned, so a resume could differ.

    Call it before they are imported.
    """
    os.environ["USE_HUB_KERNELS"] = "0"
    sys.modules.setdefault("kernels", None)  # type: ignore[arg-type]
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)


def quieten() -> None:
    for name in ("diffusers", "transformers"):
        if library := sys.modules.get(name):
            library.utils.logging.set_verbosity_error()
            library.utils.logging.disable_progress_bar()
