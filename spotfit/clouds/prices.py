"""Hourly prices, from gpuhunt's catalogue. No price is ever guessed."""

import contextlib
import logging
import os
import threading
from concurrent.futures import Future
from functools import cache
from typing import Any

from spotfit.clouds.machines import Machine
from spotfit.errors import SpotfitError

CATALOGUE_SECONDS = 60


@cache
def _catalogue(cloud: str, folder: str | None) -> list[Any]:
    from gpuhunt import Catalog

    found: Future[list[Any]] = Future()

    def ask() -> None:
        try:
            found.set_result(
                Catalog(balance_resources=False, auto_reload=not folder).query(provider=cloud, min_gpu_count=1)
            )
        except Exception as error:
            found.set_exception(error)

    logging.getLogger("gpuhunt").setLevel(logging.CRITICAL)
    threading.Thread(target=ask, daemon=True).start()  # gpuhunt sets no time limit of its own
    with contextlib.suppress(Exception):
        if items := found.result(CATALOGUE_SECONDS):
            return items
    raise SpotfitError(f"The price list for {cloud} is out of reach.\nTry again, or set compute.price_per_hour.")


def hourly_price(machine: Machine, region: str, spot: bool) -> float | None:
    """The highest among the region's zones, since the cloud picks the zone."""
    prices = (
        item.price
        for item in _catalogue(machine.cloud, os.environ.get("GPUHUNT_CATALOG_DIR"))
        if (item.instance_name, item.gpu_count, item.spot) == (machine.name, machine.gpus, spot)
        and item.gpu_name == machine.gpu.partition("-")[0]
        and region in (item.location, item.location.rpartition("-")[0])
    )
    return max(prices, default=None)
