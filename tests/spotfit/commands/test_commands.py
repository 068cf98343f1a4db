import io
import json
import os
import tarfile
from pathlib import Path

import pytest
from PIL import Image

from spotfit.cli import main
from spotfit.recipe import load_recipe
from tests.support import data, runs
from tests.support.runs import captions_seen, inspected


@pytest.fixture
def spotfit(capsys):
    """Runs a command line, and returns its stdout, or its stderr if it is meant to fail."""

    def run(line, ok=True):
        try:
            main(line.split())
            status = 0
        except SystemExit as ended:
            status = ended.code
        out, err = capsys.readouterr()
        assert (not status) == ok, err
        return out if ok else err

    return run


def test_init_writes_a_commented_recipe_and_never_overwrites(spotfit):
    spotfit("init")
    assert load_recipe().train.method == "lora"
    assert Path("spotfit.yaml").read_text().startswith("#")
    assert "already exists" in spotfit("init --recipe sd3-full", ok=False)
    assert load_recipe().train.method == "lora"
    assert "Did you mean sd3-full" in spotfit("init --recipe sd3-ful --out b.yaml", ok=False)


def test_pack_keeps_every_picture_with_its_caption_and_key(spotfit):
    keys = ["a", "a.v2", "a_v2", "sub/b", "10_cat/c"]
    data.files("photos", data.pairs(keys) | {"junk.png": "x", "a.txt": "picture a".encode("utf-16"), "._a.jpg": "x"})
    packed = json.loads(spotfit("pack --source photos --out shards --shard-samples 2 --json"))
    assert (packed["samples"], len(packed["shards"]), [skip["key"] for skip in packed["skipped"]]) == (5, 3, ["junk"])
    inspected()
    assert captions_seen() == {key: f"picture {key}" for key in keys}
    assert "already holds shards" in spotfit("pack --source photos --out shards", ok=False)


def test_pack_shrinks_and_re_encodes_the_same_with_any_number_of_workers(spotfit):
    pictures = {f"{at}.png": data.picture(at, (300, 150), "PNG") for at in range(20)}
    data.files("photos", pictures | {"0.txt": "English\nfr=Français"})
    for workers in (1, 3):
        spotfit(f"pack --source photos --out {workers} --max-side 100 --format webp --first-line --workers {workers}")
    assert Path("1/000000.tar").read_bytes() == Path("3/000000.tar").read_bytes()
    with tarfile.open("1/000000.tar") as shard:
        picture = Image.open(io.BytesIO(shard.extractfile("0.webp").read()))
        assert (picture.format, picture.size, shard.extractfile("0.txt").read()) == ("WEBP", (100, 50), b"English")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("pack --out x", "--source is missing"),
        ("pack --source nowhere --out x", "not a folder"),
        ("pack --source . --out x --max-side big", "--max-side is big"),
        ("train --recipe nope.yaml", "no such recipe"),
        ("train --on natve", "Did you mean native"),
        ("train --set lr", "not key=value"),
        ("build --on local train --on native", "--on is both"),
        ("train --on native --set compute.gpu=any", "no GPU is visible"),
        ("export --run nope", "no run at"),
    ],
)
def test_bad_input_gets_one_message(spotfit, line, said):
    assert said in spotfit(line, ok=False)
    assert not Path("runs").exists()


def test_data_that_the_chain_packs_is_checked_after_the_packing(spotfit):
    runs.write_recipe()
    data.files("photos", data.pairs("abc"))
    assert "train.lr" in spotfit("pack --source photos --out shards inspect --set train.lr=x", ok=False)
    assert not Path("shards").exists()
    assert "3 usable" in spotfit("pack --source photos --out shards inspect --set sd3.t5=false")


def test_doctor_fails_only_on_what_the_recipe_needs(spotfit):
    runs.write_recipe()
    data.shards("shards", [1])
    checks = {check["name"]: check for check in json.loads(spotfit("doctor --json"))["checks"]}
    assert [checks[name]["state"] for name in ("docker", "gpu", "trainer", "data")] == ["note", "note", "ok", "ok"]
    assert "start the Docker engine" in checks["docker"]["message"]
    assert "docker, data" in spotfit("doctor --on local --set data.source=gone", ok=False)
    assert "target" in spotfit("doctor --on native --set compute.gpu=any", ok=False)


def test_doctor_checks_the_registry_login(spotfit, engine):
    assert "Engine 28" in spotfit("doctor")
    assert "registry login" in spotfit("doctor --set image.registry=ghcr.io/me", ok=False)


def test_an_interpreter_without_the_trainer_installs_one_copy(spotfit, monkeypatch, tmp_path):
    monkeypatch.setenv("SPOTFIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("spotfit.targets.native.has_trainer", lambda recipe: False)
    data.files("bin", {"bash": '#!/bin/sh\necho "$1 $3" >>installs\n[ -e works ] && mkdir -p "$2"\n'})
    os.chmod("bin/bash", 0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    assert "Installing the trainer failed" in spotfit("build --on native", ok=False)
    Path("works").touch()
    spotfit("build --on native")
    spotfit("build --on native")
    assert Path("installs").read_text().splitlines() == [f"{runs.ROOT}/docker/install.sh default"] * 2


def test_a_run_on_this_machine_has_a_status_and_a_log(spotfit):
    data.shards("shards", [6])
    runs.train()
    assert "run: finished on this machine, at step 2" in spotfit("status")
    assert json.loads(spotfit("status --run runs/run --json"))["processes"] == 1
    assert "run: finished" in spotfit("status logs --run runs/run --set name=other")
    assert spotfit("logs --follow") == Path("runs/run/metrics.jsonl").read_text()
    assert runs.weights(Path(spotfit("pull --out copy").strip(), "model")).any()
    assert "already holds another run" in spotfit("pull --out shards", ok=False)
