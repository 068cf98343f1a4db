"""`--on slurm` on a real Slurm with two nodes."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

from tests.support import data, runs
from tests.support.forked_workers import train_forked
from tests.support.slurm import Cluster
from tests.support.sshd import sshd
from tests.support.stores import require
from tests.support.texts import LANGUAGE, chats, jsonl

pytestmark = pytest.mark.servers
TEXT = (*LANGUAGE, "preview.steps=0", "checkpoint.every_steps=5", "checkpoint.snapshot_every=0")


@pytest.fixture
def slurm(monkeypatch):
    require("slurmctld")
    runs.write_recipe()
    jsonl(chats())
    (cluster := Cluster()).sets = ["compute.gpu=none", "compute.nodes=2", f"slurm.folder={Path.cwd()}/there"]
    cluster.sets.append(f"compute.scratch={Path.cwd()}/scratch")
    monkeypatch.setenv("SLURM_CONF", cluster.env["SLURM_CONF"])
    monkeypatch.setenv("SPOTFIT_POLL_SECONDS", "1")
    cluster.invoke = lambda *words, sets=(), **more: runs.invoke(
        *words, "--on=slurm", sets=[*cluster.sets, *sets], **more
    )
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()


def wait_for_steps(more):
    def logged():
        return len(runs.lines("runs/run/metrics.jsonl"))

    target = logged() + more
    runs.wait_for(lambda: logged() >= target, 240, 0.1)


def restarts(slurm):
    return int(re.search(r"Restarts=(\d+)", slurm.ask("scontrol", "show", "job"))[1])


def test_two_nodes_over_ssh_agree_with_one_and_each_reads_only_its_own_samples(slurm, web, monkeypatch):
    data.shards("shards", [12] * 6, ((200, 200),))
    web.serve("shards")
    settings = [f"data.source={web.url}/{{000..005}}.tar", "data.window=2", "train.batch_size=8"]
    passed = {name: value for name, value in os.environ.items() if name.lower().endswith("proxy") or name[:3] == "HF_"}
    env = slurm.env | passed | {name: os.environ[name] for name in ("HOME", "SPOTFIT_CACHE", "OMP_NUM_THREADS")}
    server, login = sshd("login", env, monkeypatch)
    monkeypatch.setenv("HF_TOKEN", "hf_very_secret")
    with server:
        slurm.sets += [f"slurm.login={login}", f"slurm.python={sys.executable}"]
        said = slurm.invoke("build", "push", "train", sets=settings, timeout=400).stderr
        slurm.invoke("pull")
    assert re.search(r"All-reduce between 2 nodes: [\d.]+ GB/s", said)
    assert "RDMA is not in use" in said
    assert not [
        path for path in Path("there/slurm").rglob("*") if path.is_file() and b"very_secret" in path.read_bytes()
    ]
    status, whole = runs.status("runs/run"), [path for _, path, span in web.requests if not span]
    ranges = [span for _, _, span in web.requests if span and span != "bytes=0-0"]
    assert status["processes"] == 2
    assert 0 < len(ranges) <= 72
    assert len(whole) <= 7  # each is indexed once, and one is checked before the job is submitted
    assert all(status["bytes_read"])
    runs.assert_close(Path("runs/run"), runs.train(*settings, "name=one"))


@pytest.mark.timeout(900)
def test_a_lost_node_a_dead_rank_and_the_time_limit_each_lead_to_a_requeue_and_the_same_weights(slurm):
    slurm.sets += [*TEXT, "train.sharding=full", "slurm.minutes=60"]
    slurm.invoke("train", "--detach", sets=["train.steps=1000000"])
    wait_for_steps(12)
    assert json.loads(slurm.invoke("status", "--json").stdout)["phase"] == "training"

    # Slurm may deliver a lost node's kill after its return, which costs one more requeue. So each count is relative.
    def requeued_by(fault, seconds):
        before, attempt = restarts(slurm), runs.status("runs/run")["attempt"]
        fault()
        runs.wait_for(lambda: restarts(slurm) > before, seconds, 0.2)
        return attempt

    def resumed_after(attempt):
        runs.wait_for(lambda: runs.status("runs/run")["attempt"] > attempt, 240, 0.2)
        wait_for_steps(8)
        return runs.status("runs/run")["resumed_from"]

    attempt = requeued_by(lambda: slurm.power_off("n2"), 120)
    slurm.boot("n2")
    assert resumed_after(attempt) > 0

    workers = (each for each in slurm.processes("n2") if each.cmdline()[-2:] == ["-m", "train"])
    assert resumed_after(requeued_by(next(each for each in workers if "RANK" in each.environ()).kill, 45)) > 0

    before_the_limit = ("scancel", "--batch", "--signal=USR1", slurm.ask("squeue", "-h", "-o", "%i"))
    attempt = requeued_by(lambda: slurm.ask(*before_the_limit), 60)
    saved = runs.status("runs/run")
    assert (saved["state"], saved["reason"]) == ("interrupted", "the job's time limit")
    assert resumed_after(attempt) == saved["step"]
    assert not list(Path("there").glob("**/ends/*.json"))

    assert slurm.processes()
    slurm.invoke("down", "--now")
    runs.wait_for(lambda: not slurm.processes(), 20, 0.2)
    assert slurm.ask("squeue", "-h") == ""
    assert slurm.invoke("logs").stdout.count("Resuming") >= 3

    steps = f"train.steps={len(runs.lines('runs/run/metrics.jsonl')) + 3}"
    slurm.invoke("train", sets=[steps])
    unbroken = train_forked(*TEXT, "train.sharding=full", "compute.processes=2", steps, "name=unbroken")
    runs.assert_same_run(Path("runs/run"), unbroken)


def test_a_fault_in_the_recipe_fails_the_job_with_no_requeue(slurm):
    target = "layers.99.self_attn.q_proj"  # only the loaded model shows that it has no such block
    said = slurm.invoke("train", sets=[*TEXT, "train.method=lora", f"train.lora.targets={target}"], ok=False).stderr
    assert f"no layer {target}" in said
    assert restarts(slurm) == 0
