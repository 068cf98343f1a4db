"""Settings for the model libraries that must be made before they are imported."""

import logging
import sys


def forbid_hub_kernels() -> None:
    """On some CPUs, importing bitsandbytes fetches native code from the Hub: unpinned, and slow to fail offline."""
    sys.modules.setdefault("kernels", None)  # type: ignore[arg-type]
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
