"""Runs diffusers' own example unchanged, with a clock on its progress bars: python diffusers_side.py SCRIPT FLAG..."""

import json
import runpy
import sys
import time
from pathlib import Path
from typing import Any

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


tqdm.auto.tqdm = Clock
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
Path("seconds.json").write_text(json.dumps(moments["end"] - moments["start"]))
