"""Settings for the model libraries."""

import gc
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def forbid_hub_kernels() -> None:
    """Keeps transformers and bitsandbytes from fetching native code from the Hub. Call it before they are imported.

    That code is unpinned, so a resume could differ.
    """
    os.environ["USE_HUB_KERNELS"] = "0"
    sys.modules.setdefault("kernels", None)  # type: ignore[arg-type]
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)


@contextmanager
def importing() -> Iterator[None]:
    """Pauses the garbage collector for large imports. Walking their modules is a third of their loading time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def quieten() -> None:
    """Turns off the warnings and progress bars of the libraries that have been imported."""
    for name in ("diffusers", "transformers"):
        if library := sys.modules.get(name):
            library.utils.logging.set_verbosity_error()
            library.utils.logging.disable_progress_bar()
