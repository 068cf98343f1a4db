"""What each task computes and each dry run writes, held to the files in `pinned/`.

After a change that is meant to alter them, run this file with TEST_WRITE_PINS=1 and review the difference.
"""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

from spotfit.cli import main
from tests.support import data, runs, texts

PINNED = Path(__file__).with_name("pinned")
FIGURES = ("loss", "grad_norm", "lr", "samples", "tokens", "eval_loss")
PICTURES = ("model=./pipeline", "data.validation=shards", "data.caption_dropout=0.3")
RUNS = {
    "sd3-full": (*PICTURES, "train.method=full"),
    "sd3-lora": (*PICTURES, "train.method=lora", "train.micro_batch=1", "data.crop=random"),
    "causal-lm-full": (*texts.LANGUAGE, "data.holdout=0.2", "train.method=full"),
    "causal-lm-lora": (*texts.LANGUAGE, "train.method=lora", "train.lora.dropout=0.1", "train.micro_batch=2"),
    "causal-lm-bf16": (*texts.LANGUAGE, "train.precision=bf16"),
    "classifier-full": (*texts.CLASSIFIER, "data.holdout=0.2", "train.method=full"),
    "classifier-lora": (*texts.CLASSIFIER, "train.method=lora"),
    "classifier-head": (*texts.CLASSIFIER, "train.method=head"),
}
SLURM = ("compute.nodes=2", "compute.processes=8", "image.registry=example.com/me", "slurm.folder=/shared/spotfit")
DRY_RUNS = {
    "aws": (("train", "--on=aws"), ("compute.budget_usd=6", "compute.price_per_hour=2")),
    "azure": (("train", "--on=azure"), ("compute.gpu=A100-80", "compute.price_per_hour=2")),
    "gcp": (("train", "--on=gcp"), ("compute.spot=false", "compute.price_per_hour=2")),
    "slurm": (("train", "--on=slurm"), SLURM),
    "cluster": (("cluster-up",), ("cluster.zone=us-central1-b", "compute.nodes=2", "cluster.spot=true")),
}


def pinned(name, found):
    path = PINNED / f"{name}.json"
    if os.environ.get("TEST_WRITE_PINS"):
        path.write_text(json.dumps(found, indent=1, sort_keys=True) + "\n")
    return json.loads(path.read_text())


@pytest.mark.parametrize("name", RUNS)
def test_each_task_has_its_pinned_losses(name):
    if name.startswith("sd3"):
        from train.diffusion.families.sd3.tiny_sd3 import build_pipeline

        # Fitting the VAE would magnify the rounding of each CPU.
        build_pipeline(vae_steps=0).save_pretrained("pipeline")
        data.shards("shards", [7, 6], sizes=((32, 32), (48, 24)))
    texts.jsonl(texts.labelled() if name.startswith("classifier") else texts.chats())
    run = runs.train("train.steps=6", *RUNS[name])

    found = {figure: [each for each in texts.column(run, figure) if each is not None] for figure in FIGURES}
    found["keys"] = " ".join(line["key"] for line in runs.lines(run / "samples-seen.jsonl"))
    wanted = pinned(name, found)
    assert found["keys"] == wanted["keys"]
    for figure in FIGURES:
        np.testing.assert_allclose(found[figure], wanted[figure], rtol=2e-2 if "bf16" in name else 2e-4, err_msg=figure)


def without_what_varies(text):
    """Times, this test's folder, and what follows from them or from the code."""
    for pattern, word in (
        (re.escape(os.getcwd()), "HERE"),
        (r"\d{4}-\d\d-\d\dT[\d:]+Z", "TIME"),
        (r"\b[12]\d{9}(\.\d+)?\b", "0"),
        (r"[0-9a-f]{10,}|(?<=-1-)[0-9a-f]{8}", "DIGEST"),
    ):
        text = re.sub(pattern, word, text)
    return text


def written_by_dry_run():
    files = {}
    for path in sorted(path for path in Path("out").rglob("*") if path.is_file()):
        text = without_what_varies(path.read_text())
        if path.name.endswith("-job.json"):
            job = json.loads(text)
            files[str(path)] = {section: job["recipe"][section] for section in ("name", "model", "output", "compute")}
        elif path.suffix == ".json":
            files[str(path)] = variables = json.loads(text)
            if "boot_script" in variables:  # the rest of it is the supervisor's source
                variables["boot_script"] = json.loads(re.search(r'config\.json".*\n(.*)', variables["boot_script"])[1])
        elif path.suffix in (".sbatch", ".yaml"):
            files[str(path)] = [line for line in text.splitlines() if not re.match(r"\s*(# |$)", line)]
    return files


@pytest.mark.parametrize("name", DRY_RUNS)
def test_each_dry_run_writes_its_pinned_files(name):
    arguments, settings = DRY_RUNS[name]
    runs.write_recipe()
    data.shards("shards", [2])
    main([*arguments, "--dry-run=out", *(f"--set={setting}" for setting in settings)])

    found = written_by_dry_run()
    assert found
    assert found == pinned(f"dry-run-{name}", found)
