"""Every command works in a project of any name, and what it writes follows the umask."""

import os
import stat
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spotfit.cli import main
from spotfit.errors import SpotfitError
from spotfit.remote.shipment import Shipment
from spotfit.storage.store import open_store
from spotfit.targets.container_mounts import mounts_for
from spotfit.targets.rental_checks import glance_at
from tests.support import data, runs

LATIN = os.fsdecode(b"caf\xe9")
PATTERN = "-Cats [v2] {a,b} *? $x%20'\" a::b, #2"
LORA = "train.method=lora"


@pytest.fixture
def restore_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def enter(project):
    os.makedirs(project, exist_ok=True)
    os.chdir(project)


@pytest.mark.parametrize(("name", "umask"), [(PATTERN, 0o002), (LATIN, 0o022), ("{0..9}", 0o077)], ids=ascii)
def test_a_project_of_any_name_trains_moves_resumes_and_follows_the_umask(name, umask, restore_umask):
    os.umask(umask)
    enter(name)
    data.files(".", {f"{name}.csv": "id,title\na,x\nb,y\n"})
    main(["pack", "--source", str(data.files(name, data.pairs("ab")).absolute()), "--out", "shards"])
    settings = ["data.source=shards/*.tar", f"data.validation=./{name}", "data.metadata=*.csv", "data.caption={title}"]
    settings += [LORA, "log.tensorboard=true", "compute.serving=served"]
    assert runs.inspected(*settings).usable == 2
    runs.train(*settings, "train.steps=1")

    os.chdir("..")
    enter(Path(name).rename(f"{name} moved"))
    run = runs.train(*settings, "train.steps=2")
    assert runs.status(run)["resumed_from"] == 1
    main(["export", "--run", str(run)])
    main(["pull", "--run", str(run), "--all", "--out", str(Path("pulled").absolute())])
    main(["report", "--run", str(run)])
    for folder in ("exports/run-step-2", "pulled/model", "served/run-step-2"):
        assert (runs.weights(folder) == runs.weights(run / "model")).all()
    wanted = {path: (0o777 if path.is_dir() else 0o666) & ~umask for path in Path().rglob("*")}
    assert {path: stat.S_IMODE(path.stat().st_mode) for path in wanted} == wanted


def test_what_a_kill_left_half_written_goes_with_the_next_train_export_or_pull():
    data.shards("shards", [2])
    run = runs.train(LORA, "train.steps=1")
    left = [f"{folder}/.weights.0123abcd.spotfit.partial" for folder in (run / "model", "exported", "pulled/model")]
    data.files(".", dict.fromkeys(left, "half"))
    main(["export", "--run", str(run), "--out", "exported"])
    main(["pull", "--run", str(run), "--out", "pulled"])
    runs.train(LORA, "train.steps=2")
    assert not any(map(os.path.exists, left))


@pytest.mark.slow
def test_pictures_train_from_any_model_under_a_name_that_is_not_utf8():
    enter(LATIN)
    data.tar(f"shards/{LATIN}.tar", data.pairs("ab"))
    runs.train("name=whole", "train.steps=1", "log.wandb=project")
    runs.train("name=lora", "model=runs/whole/model", "train.steps=1", LORA)
    for number, model in enumerate(("runs/lora", "runs/whole/model/whole-comfyui.safetensors")):
        run = runs.train(f"name=run{number}", f"model={model}", "sd3.base=tiny", "train.steps=1", LORA)
        assert runs.status(run)["state"] == "finished"


def test_text_trains_from_any_model_under_a_name_that_is_not_utf8():
    enter(LATIN)
    with open(f"{LATIN}.parquet", "wb") as file:
        pq.write_table(pa.table({"text": ["a row"] * 4}), file)
    settings = ["task=causal-lm", f"data.source={LATIN}.parquet", "train.steps=1"]
    runs.train(*settings, "name=whole")
    runs.train(*settings, "name=lora", "model=runs/whole/model", LORA)
    run = runs.train(*settings, "model=runs/lora", LORA)
    assert {line["shard"] for line in runs.lines(run / "samples-seen.jsonl")} == {os.path.abspath(f"{LATIN}.parquet")}


@pytest.mark.slow
def test_a_glance_reports_skipped_rows_of_a_file_whose_name_is_not_utf8():
    data.files(".", {f"{LATIN}.jsonl": '{"text": "a row"}\n' * 50 + "[]\n"})
    (skip,) = glance_at(runs.recipe("task=causal-lm", f"data.source={LATIN}.jsonl")).skipped
    assert skip["shard"] == os.path.abspath(f"{LATIN}.jsonl")


@pytest.mark.parametrize("name", [PATTERN, LATIN, "{a,b}"], ids=ascii)
def test_another_machine_finds_what_is_shipped_from_a_project_of_any_name(name, tmp_path):
    enter(name)
    data.tar(f"shards/{name}.tar", data.pairs("ab"))
    shipment = Shipment(runs.recipe("data.source=shards/*.tar"), root := str(tmp_path / "there"), "/scratch")
    shipment.send(open_store(root))
    (shard,) = shipment.spec.data.shards(shipment.recipe.data.source)
    assert shard.name.startswith(root)
    assert shard.name.isprintable()
    assert Path(shard.name).read_bytes() == Path(f"shards/{name}.tar").read_bytes()


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("train --on native --set compute.scratch=fast", "set compute.scratch"),
        ("inspect --on native --set compute.scratch=fast", "set compute.scratch"),
        ("train --on local", "use --on native"),
        ("train --on slurm --dry-run out --set slurm.folder=/srv/spotfit", "Rename it"),
        (f"train --on native --set output=s3://bucket/{LATIN}", "Correct it"),
    ],
    ids=ascii,
)
def test_what_cannot_take_a_name_that_is_not_utf8_refuses_it_at_once(line, fix, engine, capsys):
    enter(LATIN)
    data.shards("shards", [1])
    runs.write_recipe()
    with pytest.raises(SystemExit, match="1"):
        main(line.split())
    said = capsys.readouterr().err
    assert "/caf\\xe9 has a name that is not UTF-8" in said
    assert fix in said
    assert (sorted(os.listdir()), engine.builds) == (["shards", "spotfit.yaml"], [])


def test_a_link_to_a_name_that_is_not_utf8_is_not_mounted_under_another():
    data.shards(f"elsewhere/{LATIN}", [1])
    Path("shards").symlink_to(f"elsewhere/{LATIN}")
    with pytest.raises(SpotfitError, match="which Docker cannot take"):
        mounts_for(runs.recipe(), None)


def test_a_scratch_folder_that_duckdb_cannot_use_is_refused_at_once(capsys):
    runs.write_recipe()
    with pytest.raises(SystemExit, match="1"):
        main(["inspect", "--on", "native", "--set", "compute.scratch=why?", "--set", "data.metadata=t.csv"])
    assert "DuckDB cannot load data.metadata" in capsys.readouterr().err


@pytest.mark.slow
def test_the_native_target_runs_from_a_cache_with_a_colon_in_its_name(monkeypatch):
    monkeypatch.setenv("SPOTFIT_CACHE", os.path.abspath("Cats: v2"))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    script = "import os\nprint(os.environ['PYTHONPATH'], file=open(os.environ['SPOTFIT_OUTPUT'] + '/path', 'w'))"
    data.files(".", {"where.py": script, "spotfit.yaml": "{name: run, task: script, script: where.py}"})
    runs.invoke("train", "--on", "native", cold=True)
    assert ":" not in Path("runs/run/model/path").read_text()
