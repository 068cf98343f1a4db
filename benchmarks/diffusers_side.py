"""Runs diffusers' own example unchanged, with a clock on its progress bars: python diffusers_side.py SCRIPT FLAG..."""

import json
import runpy
import sys
import time
from pathlib import Path
from typing import Any

import PIL.Image
import torch
import tqdm.auto

moments: dict[str, float] = {}


class Clock(tqdm.auto.tqdm):
    def __init__(self, *arguments: Any, desc: str = "", **options: Any) -> None:
        if desc in ("Caching latents", "Steps"):
            moments.setdefault("start", time.perf_counter())
        super().__init__(*arguments, desc=desc, **options | {"disable": True})

    def set_postfix(self, **logs: Any) -> None:
        if "loss" in logs:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            moments["end"] = time.perf_counter()


def noting(moment: str, function: Any) -> Any:
    def noted(*arguments: Any, **options: Any) -> Any:
        moments.setdefault(moment, time.perf_counter())
        return function(*arguments, **options)

    return noted


tqdm.auto.tqdm = Clock
# It decodes every picture before it trains. Spotfit decodes while it trains, so both clocks include that work.
PIL.Image.open = noting("decoding", PIL.Image.open)
torch.utils.data.DataLoader.__init__ = noting("decoded", torch.utils.data.DataLoader.__init__)  # type: ignore[method-assign]
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
Path("seconds.json").write_text(
    json.dumps(moments["end"] - moments["start"] + moments["decoded"] - moments["decoding"])
)
