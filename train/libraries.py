"""Settings for the model libraries."""

import gc
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def forbid_hub_kernels() -> None:
    """transformers and bitsandbytes fetch native code from the Hub. It is unpinned, so a resume could differ.

    Call it before they are imported.
    """
    os.environ["USE_HUB_KERNELS"] = "0"
    sys.modules.setdefault("kernels", None)  # type: ignore[arg-type]
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)


@contextmanager
def importing() -> Iterator[None]:
    """Modules live for ever, so the garbage collector need not walk them: that is a third of their loading time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def quieten() -> None:
    for name in ("diffusers", "transformers"):
        if library := sys.modules.get(name):
            library.utils.logging.set_verbosity_error()
            library.utils.logging.disable_progress_bar()
