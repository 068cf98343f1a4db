"""Runs the `gpu` tests, bit-equal resumes, and steps beside their peers, at real size and with no network."""

import argparse
import os
import platform
import sys
import time
from importlib.metadata import version
from pathlib import Path

LIBRARIES = ("torch", "transformers", "diffusers", "peft", "accelerate")
WHEELS_ADVICE = "docs/first-gpu.md lists the wheels to bring, and how to install them."

try:
    from benchmarks.first_hour.bench import Bench
    from benchmarks.first_hour.parts import PARTS, run_part
    from spotfit.console import table_text
    from spotfit.gpus import Gpu, find_gpus
    from spotfit.paths import usable_cores
    from spotfit.targets.native import has_trainer, missing_modules
except ModuleNotFoundError as error:  # this is often the first command on a machine
    sys.exit(f"{sys.executable} lacks {error.name}.\n{WHEELS_ADVICE}")


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.first_hour", description=__doc__)
    add = parser.add_argument
    add("--list", action="store_true", help="name the parts, and run none")
    add("--part", action="append", choices=PARTS, help="run only this part; may be repeated")
    add("--size", choices=("real", "small"), default="real", help="small models are for a CPU")
    add("--no-compile", action="store_true", help="leave out the compiled steps")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change each recipe; may be repeated")
    add("--minutes", type=float, default=9.5, help="when a part is stopped (default: %(default)s)")
    add("--folder", type=Path, help="a folder with 20 GB free, for a part's model (default: the temporary one)")
    return parser.parse_args(arguments)


def check_machine(gpu: Gpu | None, size: str) -> None:
    """Refuses a machine on which `--on native` would install packages, or a real model would meet a CPU."""
    if missing := missing_modules():
        sys.exit(f"{sys.executable} lacks {', '.join(missing)}.\n{WHEELS_ADVICE}")
    if not has_trainer():
        sys.exit(f"`datasets` lacks Spotfit's patch.\nRun: {sys.executable} patches/apply.py")
    if size == "real" and not gpu:
        sys.exit("No GPU is visible, and the real size needs one.\nCheck `nvidia-smi`, or add --size small.")


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    if options.list:
        print(table_text([(name, part.about) for name, part in PARTS.items()]))
        return
    gpu = next(iter(find_gpus()), None)
    check_machine(gpu, options.size)
    os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # so that torch's first GPU is the one just found
    print(f"{f'{gpu.name}, driver {gpu.driver}' if gpu else 'No GPU'}; {usable_cores()} cores; {options.size} size.")
    print(", ".join([f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in LIBRARIES)]))

    def make_bench(folder: Path) -> Bench:
        deadline = time.monotonic() + 60 * options.minutes
        return Bench(gpu, folder, options.size == "small", not options.no_compile, options.set, deadline)

    failed = [name for name in options.part or PARTS if not run_part(name, make_bench, options.folder)]
    if failed:
        sys.exit(f"These parts failed: {', '.join(failed)}.")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]  # rows survive a kill, in a pipe too
    main()
