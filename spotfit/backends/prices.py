"""Hourly prices: gpuhunt's catalogue, a bundled table for when that is out of reach, and the user's own rates.

No price is ever guessed.
"""

import contextlib
import csv
import json
import logging
import os
import re
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from datetime import date
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from spotfit.backends.machines import MACHINES, Machine
from spotfit.errors import SpotfitError
from spotfit.inputs.text_encodings import decode_text
from spotfit.paths import cache_folder
from spotfit.storage.store import replacing

CATALOGUE_SECONDS = 30
FRESH_SECONDS = 6 * 3600
OWN_MACHINES = "machines.yaml"


class Price(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    cloud: str = "own"
    instance: str
    region: str = ""
    spot: bool = False
    price_per_hour: float = Field(ge=0)
    date: str = ""
    source: str = ""
    # These describe a machine that is not one of MACHINES.
    gpu: str | None = None
    gpus: int = Field(default=1, ge=1, le=1024)
    nvlink: bool = False
    memory_gb: Annotated[float, Field(gt=0)] | None = None
    tflops: Annotated[float, Field(gt=0)] | None = None

    @property
    def machine(self) -> Machine | None:
        return next((each for each in MACHINES if (each.cloud, each.name) == (self.cloud, self.instance)), None)


@cache
def _catalogue(folder: str | None, address: str | None) -> Any:
    from gpuhunt import Catalog

    logging.getLogger("gpuhunt").setLevel(logging.CRITICAL)
    return Catalog(balance_resources=False, auto_reload=not folder)


def _gpuhunt_name(gpu: str) -> str:
    """It leaves out a card's memory, and joins on any other variant: A100, but H100NVL."""
    return re.sub(r"-\d*", "", gpu)


def _ask_gpuhunt(cloud: str) -> list[Price]:
    found: Future[list[Any]] = Future()
    catalogue = _catalogue(os.environ.get("GPUHUNT_CATALOG_DIR"), os.environ.get("GPUHUNT_CATALOG_URL"))

    def ask() -> None:
        try:
            found.set_result(catalogue.query(provider=cloud, min_gpu_count=1))
        except Exception as error:
            found.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()  # gpuhunt sets no time limit of its own
    items: list[Any] = []
    with contextlib.suppress(Exception):
        items = found.result(CATALOGUE_SECONDS)
    known = {(each.name, _gpuhunt_name(each.gpu), each.gpus) for each in MACHINES if each.cloud == cloud}
    # The highest among a region's zones, since the cloud picks the zone.
    highest = {
        (item.instance_name, re.sub(r"-[a-z]$", "", item.location), item.spot): item.price
        for item in sorted(items, key=lambda item: item.price)
        if (item.instance_name, item.gpu_name, item.gpu_count) in known
    }
    about = {"cloud": cloud, "date": date.today().isoformat(), "source": "gpuhunt"}
    return [
        Price(instance=name, region=region, spot=spot, price_per_hour=price, **about)  # type: ignore[arg-type]
        for (name, region, spot), price in highest.items()
    ]


def _cache_file(cloud: str) -> Path:
    return cache_folder() / "prices" / f"{cloud}.json"


def _cached(cloud: str, most_seconds: float = float("inf")) -> list[Price]:
    with contextlib.suppress(OSError, ValueError):
        if time.time() - _cache_file(cloud).stat().st_mtime < most_seconds:
            return [Price.model_validate(each) for each in json.loads(_cache_file(cloud).read_text())]
    return []


def _current(cloud: str) -> list[Price]:
    if "GPUHUNT_CATALOG_DIR" in os.environ:
        return _ask_gpuhunt(cloud)
    if not (prices := _cached(cloud, FRESH_SECONDS)) and (prices := _ask_gpuhunt(cloud)):
        with replacing(_cache_file(cloud)) as partial:
            partial.write_text(json.dumps([each.model_dump(exclude_defaults=True) for each in prices]))
    return prices


def listed_prices(cloud: str) -> list[Price]:
    """Today's, which a budget can rest on."""
    if not (prices := _current(cloud)):
        raise SpotfitError(f"The price list for {cloud} is out of reach.\nTry again, or set compute.price_per_hour.")
    return _with_own(prices, [each for each in own_prices(None) if each.cloud == cloud and each.machine])


def hourly_price(machine: Machine, region: str, spot: bool) -> float | None:
    prices = (each for each in listed_prices(machine.cloud) if (each.region, each.spot) == (region, spot))
    return next((each.price_per_hour for each in prices if each.instance == machine.name), None)


def bundled_prices(cloud: str) -> list[Price]:
    rows = csv.DictReader(Path(__file__).with_suffix(".csv").read_text().splitlines())
    return [Price.model_validate(row) for row in rows if row["cloud"] == cloud]


def known_prices(clouds: Sequence[str], offline: bool, own_file: str | None) -> tuple[list[Price], list[str]]:
    """The best that can be had, and a sentence on where they come from."""
    prices, origins, is_reachable = [], [], not offline
    for cloud in clouds:
        current = _current(cloud) if is_reachable else []
        is_reachable &= bool(current) or "GPUHUNT_CATALOG_DIR" in os.environ  # one time limit is enough to wait
        prices += (listed := current or ([] if offline else _cached(cloud)) or bundled_prices(cloud))
        origins.append(
            f"{cloud}: {'gpuhunt' if listed[0].source == 'gpuhunt' else 'the bundled table'}, {listed[0].date}"
        )
    notes = [f"Prices: {'; '.join(origins)}."]
    if any(each.source != "gpuhunt" for each in prices):
        notes.append("The bundled table is for offline use, and has spot prices for gcp only. Today's may differ.")
    return _with_own(prices, own_prices(own_file)), notes


def _with_own(prices: list[Price], own: list[Price]) -> list[Price]:
    return list({(each.cloud, each.instance, each.region, each.spot): each for each in (*prices, *own)}.values())


def own_prices(named: str | None) -> list[Price]:
    named = named or os.environ.get("SPOTFIT_MACHINES")
    if not (path := Path(named or OWN_MACHINES).expanduser()).exists() and not named:
        return []
    fix = "Write a list, as in `- {instance: my-box, gpu: RTX4090, gpus: 2, price_per_hour: 0.7}`."
    try:
        entries = yaml.safe_load(decode_text(path.read_bytes())) or []
        prices = [Price.model_validate({"source": str(path), **entry}) for entry in entries]
    except ValidationError as error:
        problem = error.errors()[0]
        raise SpotfitError(f"{path}: {problem['loc'][0]}: {problem['msg']}.\n{fix}") from None
    except (yaml.YAMLError, TypeError):
        raise SpotfitError(f"{path} is not a list of machines.\n{fix}") from None
    for price in prices:
        if not (price.region if price.machine else price.gpu):
            raise SpotfitError(f"{path}: {price.instance} has no {'region' if price.machine else 'gpu'}.\n{fix}")
    return prices
