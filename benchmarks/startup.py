"""Billed seconds: from the container's entry point to the end of the first step, fresh and resumed.

python -m benchmarks.startup. The peer is `accelerate launch` on a script that only imports the model's libraries.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from spotfit.recipe import load_recipe
from spotfit.runfolder.job import Job
from spotfit.targets.target import ENTRY_POINT

RECIPES = {
    "sd3": ["preview.steps=0", "train.method=lora"],
    "causal-lm": ["preview.steps=0", "train.method=lora", "task=causal-lm", "data.source={folder}/rows.jsonl"],
}
IMPORTS = {
    "sd3": "import datasets, peft; from diffusers import StableDiffusion3Pipeline",
    "causal-lm": "import datasets, peft; from transformers import AutoTokenizer, LlamaForCausalLM",
}


def seconds_of(*arguments: str | Path) -> float:
    started = time.perf_counter()
    if (done := subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)).returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started


def to_last_step(folder: Path, settings: list[str], steps: int) -> float:
    """With an empty scratch disk, as on a new VM."""
    own = [f"output={folder}", f"compute.scratch={folder}/scratch-{steps}", f"train.steps={steps}"]
    Job(recipe=(recipe := load_recipe("demo", settings + own))).write(folder / "job.json")
    started = time.time()
    seconds_of(*ENTRY_POINT, folder / "job.json")
    return json.loads(Path(recipe.run_location, "metrics.jsonl").read_text().splitlines()[-1])["time"] - started


def turn(task: str) -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "rows.jsonl").write_text("".join(json.dumps({"text": f"Row {row}."}) + "\n" for row in range(1000)))
        (folder / "imports.py").write_text(f"{IMPORTS[task]}\nimport os; os._exit(0)")
        settings = [each.format(folder=folder) for each in RECIPES[task]]
        peer = seconds_of("-m", "accelerate.commands.launch", "--num_processes=1", folder / "imports.py")
        return to_last_step(folder, settings, 1), to_last_step(folder, settings, 2), peer


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args(arguments)
    print("| Task | Fresh, s | Resumed, s | The peer, s | Fresh over the peer |\n|---|---|---|---|---|")
    for task in RECIPES:
        turns = [turn(task) for _ in range(options.turns + 1)][1:]  # the first builds the tiny model
        fresh, resumed, peer = map(median, zip(*turns, strict=True))
        print(f"| {task} | {fresh:.1f} | {resumed:.1f} | {peer:.1f} | {fresh / peer:.2f}× |")
    for module, flag in (("invoke", "--list"), ("spotfit.cli", "--help")):
        print(f"{module} {flag}: {median(seconds_of('-m', module, flag) for _ in range(5)):.2f} s")


if __name__ == "__main__":
    main()
