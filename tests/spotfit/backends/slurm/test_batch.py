"""The batch script for pyxis and Apptainer, run by bash with stand-ins for Slurm's commands."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from spotfit.errors import SpotfitError
from tests.support import data, runs

SRUN = '#!/bin/sh\nprintf "%s\\n" "$@" "gpus=$NVIDIA_VISIBLE_DEVICES" "$SPOTFIT_LEADER" "$SPOTFIT_SCRATCH" >srun.out\n'
SCONTROL = '#!/bin/sh\n[ "$2" = hostnames ] && printf "a\\nb\\n" || echo "NodeName=a NodeAddr=10.0.0.7 Other=1"\n'


def dry_run(*settings):
    runs.write_recipe()
    data.shards("shards", [2])
    usual = [
        "compute.nodes=2",
        "compute.processes=8",
        "image.registry=example.com/me",
        f"slurm.folder={Path.cwd()}/there",
    ]
    runs.invoke("train", "--on=slurm", "--dry-run=out", sets=[*usual, *settings])
    return Path("out/run.sbatch").read_text(), json.loads(Path("out/run-job.json").read_text())["recipe"]


def srun_arguments():
    for path in data.files("bin", {"srun": SRUN, "scontrol": SCONTROL}).iterdir():
        path.chmod(0o755)
    env = {"PATH": f"{Path('bin').absolute()}:{os.environ['PATH']}", "SLURM_JOB_ID": "1", "SLURM_CPUS_ON_NODE": "2"}
    subprocess.run(["bash", "out/run.sbatch"], env=env | {"SLURM_JOB_NODELIST": "a,b"}, check=True)
    assert json.loads(Path("there/slurm/control/run/ends/0001.json").read_text())["state"] == "finished"
    return Path("srun.out").read_text().splitlines()


def test_pyxis_gets_the_image_and_mounts_and_users_text_stays_text():
    Path(scratch := os.path.abspath("a b$(touch pwned)'")).mkdir()
    script, _ = dry_run(f"compute.scratch={scratch}", "slurm.minutes=120", "slurm.options=--qos=high")
    for option in (
        "nodes=2",
        "gpus-per-node=8",
        "requeue",
        "open-mode=append",
        "signal=B:USR1@600",
        "time=120",
        "qos=high",
    ):
        assert f"\n#SBATCH --{option}\n" in script
    *arguments, leader, told = srun_arguments()
    assert {"--kill-on-bad-exit=1", "--container-image=example.com#me/spotfit:TAG", "train.launch"} < set(arguments)
    assert "gpus=all" in arguments  # enroot's hook for NVIDIA does nothing without it
    assert f"{scratch}:{scratch}" in next(each for each in arguments if each.startswith("--container-mounts="))
    assert (leader.partition(":")[0], told, Path("pwned").exists()) == ("10.0.0.7", scratch, False)


def test_apptainer_runs_an_image_file_with_the_gpus():
    dry_run("slurm.container=apptainer")
    assert " apptainer exec --nv --bind " in (line := " ".join(srun_arguments()))
    assert ".sif /opt/venv/bin/python -m train.launch" in line


def test_an_a4_cluster_uses_each_mount_for_its_own_purpose():
    script, recipe = dry_run("cluster.zone=us-central1-b")
    assert recipe["data"]["source"][0]["path"].startswith("/gcs-training-data/")
    assert recipe["output"].startswith("/gcs-checkpoints/")
    assert recipe["compute"]["serving"].startswith("/gcs-model-serving/")
    for wanted in ("--partition=a4high", "SPOTFIT_SCRATCH=/mnt/localssd/", " /gcs ", "/usr/local/gib"):
        assert wanted in script


@pytest.mark.parametrize("setting", ["slurm.partition=a\n#SBATCH --x", "slurm.options=--a b", "slurm.login=-oProxy=x"])
def test_what_could_break_out_of_its_line_is_refused(setting):
    with pytest.raises(SpotfitError, match=r"slurm\."):
        runs.recipe(setting)


def test_several_nodes_need_a_target_that_has_them():
    assert "--on slurm" in runs.invoke("train", "--on=native", sets=["compute.nodes=2"], ok=False).stderr


def test_a_job_that_ends_removes_the_files_that_may_hold_secrets():
    dry_run()
    jobs = data.files("there/slurm/control/run/jobs", {f"0001.{end}": "" for end in ("env", "json", "json.login")})
    srun_arguments()
    assert list(jobs.iterdir()) == []
