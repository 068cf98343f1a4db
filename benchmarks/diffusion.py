"""A LoRA beside diffusers' own example, with the same pipeline, pictures, batch, precision and adapter.

python -m benchmarks.diffusion DIFFUSERS_CHECKOUT --family flux2. It uses the GPU if there is one.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from statistics import median
from typing import Any, NamedTuple

from benchmarks.debian import STAMPS, write_stamps
from benchmarks.processes import peak_bytes, python_with
from spotfit.gpus import find_gpus
from spotfit.recipe.schema import Train
from spotfit.specs.families.family_registry import all_families
from train.gpu.choices import choose

BATCH, EPOCHS, RANK, T5_LENGTH, LR = 8, 5, 16, 77, 1e-4


class Example(NamedTuple):
    """A family's script in diffusers, and the settings under which both sides train alike."""

    script: str
    flags: tuple[str, ...]
    variants: Mapping[str, tuple[str, ...]]
    """Each is timed: its label in the table, and its further flags."""
    targets: tuple[str, ...] | None = None
    """The layers that both sides adapt. None if their defaults are the same."""


PLAIN = {"The example": ()}
CACHED = {"The example, `--cache_latents`": ("--cache_latents",)}
EXAMPLES = {
    # Its cache keeps latents by step and shuffles again, so each picture then gets another's caption.
    "sd3": Example("train_dreambooth_lora_sd3.py", (f"--max_sequence_length={T5_LENGTH}",), PLAIN | CACHED),
    # By default it reads other layers of the text encoder than its pipeline does.
    "flux2": Example(
        "train_dreambooth_lora_flux2_klein.py",
        ("--text_encoder_out_layers", "9", "18", "27", "--skip_final_inference"),
        CACHED,
        targets=("to_q", "to_k", "to_v", "to_out.0", "to_qkv_mlp_proj", "attn.to_out"),
    ),
    # It has no flag that caches latents or captions.
    "sdxl": Example("train_dreambooth_lora_sdxl.py", (), PLAIN),
}


class Result(NamedTuple):
    training: float
    whole: float
    peak: int


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--family", choices=EXAMPLES, default="sd3")
    parser.add_argument("--model", help="a pipeline of that family; default: its tiny one")
    parser.add_argument("--stamps", type=Path, default=STAMPS)
    parser.add_argument("--pictures", type=int, default=320)
    parser.add_argument("--resolution", type=int, default=128)


def own_recipe(folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    """Writes its pictures too."""
    write_stamps(options.stamps, folder / "pictures", options.pictures // BATCH * BATCH)
    return {
        "name": "own",
        "model": options.model or str(resolve_name(all_families()[options.family].tiny_builder)()),
        "output": str(folder / "runs"),
        "data": {
            "source": str(folder / "pictures"),
            "resolution": options.resolution,
            "buckets": False,
            "crop": "center",
        },
        "sd3": {"t5_length": T5_LENGTH},
        "train": {
            "method": "lora",
            "lora": {"rank": RANK, "alpha": RANK, "targets": EXAMPLES[options.family].targets or "auto"},
            "batch_size": BATCH,
            "epochs": EPOCHS,
            "lr": LR,
            "deterministic": False,  # as on a GPU, and as the example is
            "precision": choose(Train(), find_gpus()).precision,
        },
        "preview": {"steps": 0},
        "checkpoint": {"snapshot_every": 0},
    }


def run_spotfit(python: Path, folder: Path, recipe: dict[str, Any], is_measured: bool) -> Result:
    here = Path(tempfile.mkdtemp(dir=folder))
    (here / "own.yaml").write_text(json.dumps(recipe | {"output": str(here), "compute": {"scratch": str(here)}}))
    started = time.perf_counter()
    peak = peak_bytes(
        [python, "-m", "spotfit.cli", "train", "--recipe=own.yaml", "--on=native"], here, is_measured=is_measured
    )
    lines = [json.loads(line) for line in (here / "own/metrics.jsonl").read_text().splitlines()]
    return Result(lines[-1]["time"] - lines[0]["time"] + lines[0]["step_seconds"], time.perf_counter() - started, peak)


def run_example(
    python: Path, folder: Path, recipe: dict[str, Any], script: Path, own: Sequence[str], is_measured: bool
) -> Result:
    here = Path(tempfile.mkdtemp(dir=folder))
    flags = {
        "pretrained_model_name_or_path": recipe["model"],
        "dataset_name": folder / "pictures-with-table",
        "cache_dir": here / "cache",
        "caption_column": "text",
        "instance_prompt": "",
        "resolution": recipe["data"]["resolution"],
        "train_batch_size": BATCH,
        "num_train_epochs": EPOCHS,
        "rank": RANK,
        "learning_rate": LR,
        "mixed_precision": recipe["train"]["precision"].replace("fp32", "no"),
        "checkpointing_steps": 10**9,
    }
    clock, own = Path(__file__).with_name("diffusers_side.py"), [*own, "--center_crop", "--allow_tf32"]
    command: list[str | Path] = [python, "-P", clock, script, *own, *(f"--{key}={each}" for key, each in flags.items())]
    started = time.perf_counter()
    peak = peak_bytes(command, here, is_measured=is_measured)
    return Result(json.loads((here / "seconds.json").read_text()), time.perf_counter() - started, peak)


def _copy_with_table(pictures: Path, folder: Path) -> None:
    folder.mkdir()
    with (folder / "metadata.jsonl").open("w") as table:
        for picture in sorted(pictures.glob("*.png")):
            os.link(picture, folder / picture.name)
            print(json.dumps({"file_name": picture.name, "text": picture.with_suffix(".txt").read_text()}), file=table)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("diffusers", type=Path)
    parser.add_argument("--turns", type=int, default=3)
    add_options(parser)
    options = parser.parse_args(arguments)
    example = EXAMPLES[options.family]
    if not (script := (options.diffusers / "examples/dreambooth" / example.script).resolve()).exists():
        sys.exit(f"{script} is missing.\nName a checkout of diffusers.")
    python = python_with("diffusers", ["torchvision"])
    with tempfile.TemporaryDirectory() as temporary:
        recipe = own_recipe(folder := Path(temporary), options)
        _copy_with_table(folder / "pictures", folder / "pictures-with-table")
        exact = recipe | {"train": recipe["train"] | {"deterministic": True}}
        sides = {
            "Spotfit": partial(run_spotfit, python, folder, recipe),
            "Spotfit, deterministic": partial(run_spotfit, python, folder, exact),
        }
        for label, flags in example.variants.items():
            sides[label] = partial(run_example, python, folder, recipe, script, [*example.flags, *flags])
        peaks = [run(True).peak for run in sides.values()]
        turns = [[run(False) for run in sides.values()] for _ in range(options.turns)]
        samples = EPOCHS * len(list(folder.glob("pictures/*.png")))
    results = [Result(*map(median, zip(*each, strict=True))) for each in zip(*turns, strict=True)]
    print("| | Samples/s | Spotfit's ratio | Peak MB | Whole command, s |\n|---|---|---|---|---|")
    for name, (training, whole, _), peak in zip(sides, results, peaks, strict=True):
        speed, ratio = samples / training, training / results[0].training
        print(f"| {name} | {speed:.1f} | {ratio:.2f}× | {peak / 1e6:,.0f} | {whole:.0f} |")


if __name__ == "__main__":
    main()
