"""Whether what `plan` says fits does run: every shipped recipe, at real size, on a GPU that holds no data.

python -m benchmarks.fit. Each run takes three steps over two epochs, a preview and a save. It fails if a run that
should fit does not, if its peak is more than 10% from the plan's, or if it waits for the GPU in the middle of a pass.
"""

import argparse
import json
import sys

from spotfit.console import table_text
from spotfit.paths import usable_cores
from tests.support.dataless_gpu.backend import restart_with_backend

CARDS = ("T4", "V100", "L4", "A100-40", "A100-80", "H100")
# By recipe: the machines of several GPUs on which it is tried too. Most of these shard it; the rest hold replicas.
SEVERAL_GPUS = {
    "sd3-lora": ("4xT4",),
    "sd3-full": ("8xV100", "4xL4", "2xA100-40", "8xH100"),
    "flux2-klein-lora": (),
    "z-image-lora": (),
    "sdxl-lora": (),
    "flux1-lora": (),
    "qwen-image-lora": (),
    "lm-7b-lora": ("4xT4", "8xA100-40"),
    "lm-7b-dpo": ("4xT4",),
    "lm-7b-full": ("8xA100-40", "4xA100-80", "8xH100"),
    "lm-125m": ("4xV100",),
    "lm-pretrain": (),
    "classifier": (),
    "demo": (),
}
# By recipe: the machine on which `--full` trains all of its denoiser, sharded.
IN_FULL = {
    "flux2-klein-lora": "4xA100-40",
    "z-image-lora": "4xA100-40",
    "sdxl-lora": "2xA100-40",
    "flux1-lora": "4xH100",
    "qwen-image-lora": "8xH100",
}
FULL = ("train.method=full", "train.lora.quantize=null", "train.batch_size=8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--recipe", nargs="+", choices=SEVERAL_GPUS)
    parser.add_argument("--gpu", nargs="+", help="such as L4 or 8xH100")
    parser.add_argument("--full", action="store_true", help="trains the picture recipes' whole models, sharded")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--jobs", type=int, default=min(8, usable_cores()))
    parser.add_argument("--verbose", action="store_true", help="shows each run's log")
    options = parser.parse_args()
    restart_with_backend()
    from benchmarks.fit_runs import Case, Row, run_all

    settings = (*(FULL if options.full else ()), *options.set)
    usual = {name: (*CARDS, *several) for name, several in SEVERAL_GPUS.items()}
    machines = {name: (machine,) for name, machine in IN_FULL.items()} if options.full else usual
    cases = [
        Case(recipe, machine, settings, options.verbose)
        for recipe in options.recipe or machines
        for machine in options.gpu or machines.get(recipe, usual[recipe])
    ]
    rows = run_all(cases, options.jobs)
    if options.json:
        print(json.dumps([row._asdict() for row in rows], indent=1))
    else:
        print("The peaks are of tensors alone, on a GPU that holds no data.")
        print(table_text([Row.heading(), *(row.cells() for row in rows)]))
    if faults := [f"{row.recipe} on {row.gpu}: {row.fault}" for row in rows if row.fault]:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
