"""Runs every benchmark, one at a time, on the GPU if there is one: python -m benchmarks DIFFUSERS_CHECKOUT"""

import argparse
import subprocess
import sys

from benchmarks.debian import PHOTOS
from spotfit.gpus import find_gpus
from spotfit.paths import usable_cores
from tests.support.dataless_gpu.backend import why_not

FAMILIES = ("sd3", "flux2", "sdxl")
NAMES = (
    *FAMILIES,
    "overhead",
    "language",
    "preference",
    "startup",
    "layers",
    "installing",
    "loader",
    "scale",
    "saving",
    "planner",
    "fit",
    "roofline",
    "ranks",
    "faults",
    "first_hour",
)
MODULES = dict.fromkeys(FAMILIES, "diffusion") | {"preference": "language"}
ON_THE_DATALESS_GPU = ("fit", "roofline")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("diffusers")
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    options, failed = parser.parse_args(), []
    if not PHOTOS.is_dir():
        sys.exit("The benchmarks' pictures and texts are missing.\nRun `bash .ci/servers`.")
    gpus = find_gpus()
    print(f"{usable_cores()} cores; GPUs: {', '.join(gpu.name for gpu in gpus) or 'none'}")
    arguments = {"loader": [str(PHOTOS)], "first_hour": [] if gpus else ["--size=small"]}
    arguments |= {family: [options.diffusers, f"--family={family}"] for family in FAMILIES}
    arguments["preference"] = ["--task=preference"]
    for name in options.only:
        print(f"\n## {name}\n", flush=True)
        module = MODULES.get(name, name)
        if name in ON_THE_DATALESS_GPU and (problem := why_not()):
            print(f"Left out. {problem}")
        elif subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *arguments.get(name, ())]).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
