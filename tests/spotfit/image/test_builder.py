"""Building, pushing and running the image, on a stand-in for the Docker engine."""

import base64
import itertools
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from spotfit.commands.request import checked_request
from spotfit.errors import SpotfitError
from spotfit.gpus import Gpu
from spotfit.image import context
from spotfit.image.builder import Image
from spotfit.image.remote_build import RemoteBuild
from spotfit.targets.target import image_for_supervisor
from tests.support import data, runs
from tests.support.engine import AMD64_DIGEST

REGISTRY = "image.registry=registry.test:5000/me"


def target(*overrides, tasks=("build", "push", "train"), on="local"):
    runs.write_recipe()
    if not Path("shards").exists():
        data.shards("shards", [6])
    return checked_request(tasks, None, overrides, on).targets[0]


def log_in(host, password):
    login = {"auths": {host: {"auth": base64.b64encode(f"me:{password}".encode()).decode()}}}
    data.files(os.environ["DOCKER_CONFIG"], {"config.json": json.dumps(login)})


@pytest.mark.slow
def test_build_push_train_runs_what_was_pushed(engine, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    runs.write_recipe()
    data.files("elsewhere", data.pairs("ab"))
    data.files("photos", data.pairs("cdef"))
    Path("photos/linked").symlink_to("../elsewhere")
    done = runs.invoke("build", "--set", REGISTRY, "push", "train", sets=["data.source=photos"], umask=0o027)

    (pushed,), (container,) = engine.pushes, engine.created
    assert container["Image"] == f"registry.test:5000/me/spotfit@{engine.registry[pushed][0]}"
    assert container["Image"] in Path("runs/run/recipe.yaml").read_text()
    assert runs.status("runs/run")["state"] == "finished"
    assert len(runs.lines("runs/run/samples-seen.jsonl")) == 6
    assert container["User"] == f"{os.getuid()}:{os.getgid()}"
    assert {path.stat().st_mode & 0o777 for path in Path("runs/run").rglob("*")} == {0o750, 0o640}
    assert container["HostConfig"]["ShmSize"] >= 1 << 30
    is_read_only = {mount["Target"]: mount["ReadOnly"] for mount in container["HostConfig"]["Mounts"]}
    assert is_read_only[os.path.abspath("photos")] is True
    assert is_read_only[os.environ["HF_HOME"]] is False
    assert "HF_TOKEN=hf_secret" in container["Env"]
    assert "hf_secret" not in json.dumps([container["Cmd"], engine.builds]) + done.stderr
    assert "Finished at step 2" in done.stderr
    assert not engine.containers


def test_the_container_has_no_code_but_the_images(engine, monkeypatch, capfd):
    """So the tests around this one show that the shared part is enough to train and to inspect."""
    monkeypatch.setattr(context, "SHARED_PART", tuple(set(context.SHARED_PART) - {"runfolder"}))
    with pytest.raises(SystemExit):
        target().train()
    assert "No module named 'spotfit.runfolder'" in capfd.readouterr().err


def test_inspect_runs_in_the_container(engine):
    target()
    done = runs.invoke("inspect", "--json", "--export", "seen")
    assert json.loads(done.stdout)["usable"] == len(runs.captions_seen()) == 6
    assert len(engine.created) == 1


@pytest.mark.slow
def test_train_attaches_again_and_ctrl_c_saves_and_stops_the_container(engine):
    target()
    first = runs.start_training("train", sets=["train.steps=100000"])
    first.kill()
    first.communicate()
    assert "other settings" in runs.invoke("train", sets=["train.steps=5"], ok=False).stderr
    second = runs.start_training("train", sets=["train.steps=100000"])
    assert "Attaching" in second.stderr.readline()
    second.stderr.readline()
    second.send_signal(signal.SIGINT)
    second.communicate()
    assert second.returncode == 75
    assert len(engine.created) == 1
    assert not engine.containers
    state = runs.status("runs/run")
    assert state["state"] == "interrupted"
    assert list(Path("runs/run/checkpoints").glob(f"step-{state['step']:08}-*/manifest.json"))


def test_unchanged_work_is_skipped(engine):
    for _ in range(2):
        local = target(REGISTRY)
        local.build()
        local.push()
    assert len(engine.builds) == len(engine.pushes) == 1
    assert engine.builds[0]["platform"] == "linux/amd64"


def test_a_rebuilt_image_does_not_take_the_place_of_the_pushed_one(engine):
    target(REGISTRY).push()
    engine.images.clear()
    engine.names.clear()
    local = target(REGISTRY)
    local.build()
    engine.faults["start"] = "stop here"
    with pytest.raises(SpotfitError, match="stop here"):
        local.train()
    assert engine.created[0]["Image"] == engine.pulls[0]
    assert engine.find(engine.pulls[0]) != engine.find(local.image.local_name)


def test_the_tag_follows_code_and_flavour_but_not_training_settings(engine):
    tag = target().image.tag
    assert target("train.lr=1").image.tag == tag
    changes = ("image.flavour=cu126", "image.base=nvidia/cuda:13.0.0-base-ubuntu24.04", "train.compile=true")
    assert len({tag, *(target(change, tasks=["build"]).image.tag for change in changes)}) == 4
    files = context.context_files()
    assert context.content_tag(files | {"train/engine/loop.py": b"changed"}, {"FLAVOUR": "cpu"}) != tag
    assert context.content_tag(files, {"FLAVOUR": "cpu"}) == tag


def test_an_arm_machine_builds_from_the_amd64_variant_of_the_base(engine, web, monkeypatch):
    variants = [("arm64", "sha256:" + "b" * 64), ("amd64", AMD64_DIGEST)]
    index = [{"digest": digest, "platform": {"architecture": name, "os": "linux"}} for name, digest in variants]
    web.files["/registry-1.docker.io/v2/library/python/manifests/3.11-slim-bookworm"] = json.dumps(
        {"manifests": index}
    ).encode()
    monkeypatch.setenv("SPOTFIT_CLOUD_GATEWAY", web.url)
    engine.architecture = "arm64"
    (local := target()).build()
    assert json.loads(engine.builds[0]["buildargs"])["BASE"] == f"python@{AMD64_DIGEST}"
    assert engine.find(local.image.local_name)["Architecture"] == "amd64"

    private = target("image.base=registry.test/me/private:1")
    with pytest.raises(SpotfitError, match="built the image for arm64"):
        private.build()
    assert not engine.find(private.image.local_name)


@pytest.mark.filterwarnings("ignore:docker-credential")
@pytest.mark.parametrize("setting", [{"credsStore": "absent"}, {"credHelpers": {"registry.test:5000": "absent"}}])
def test_a_missing_credential_helper_is_named(engine, setting):
    data.files(os.environ["DOCKER_CONFIG"], {"config.json": json.dumps(setting)})
    for tasks in (["build"], ["push"]):
        with pytest.raises(SpotfitError, match="docker-credential-absent"):
            getattr(target(REGISTRY, tasks=tasks), tasks[0])()


def test_a_login_is_taken_after_the_build_and_again_when_it_expires(engine):
    image, taken = target().image, itertools.count()
    image.use_registry("registry.test/cloud", lambda: ("me", f"{next(taken)} after {len(engine.builds)} build"))
    engine.expiries = 1
    image.push()
    assert [login["password"] for login in engine.push_logins] == ["1 after 1 build", "2 after 1 build"]
    assert image.pushed


@pytest.mark.parametrize(
    ("build", "has_engine", "kind"),
    [("auto", True, Image), ("here", True, Image), ("remote", True, RemoteBuild), ("auto", False, RemoteBuild)],
)
def test_the_image_is_built_here_where_docker_runs(request, build, has_engine, kind):
    if has_engine:
        request.getfixturevalue("engine")
    assert type(image_for_supervisor(runs.recipe(f"image.build={build}"), lambda: "cpu")) is kind


def test_building_here_is_never_swapped_for_a_paid_build():
    with pytest.raises(SpotfitError, match=r"(?s)Docker is not running.*set image.build to remote"):
        image_for_supervisor(runs.recipe("image.build=here"), lambda: "cpu")


@pytest.mark.parametrize(
    ("operation", "fault", "said"),
    [
        (
            "build",
            "The command returned a non-zero code: 100",
            r"(?s)non-zero code: 100.*  E: Unable to locate package\n",
        ),
        ("build", "silence", "broke off"),
        ("push", "denied: requested access to the resource is denied", "docker login registry.test:5000"),
        ("push", "net/http: TLS handshake timeout", "TLS handshake"),
        ("push", "silence", "broke off"),
        ("start", 'could not select device driver "" with capabilities: [[gpu]]', "NVIDIA Container Toolkit"),
    ],
)
def test_failures_inside_the_reply_are_caught(engine, operation, fault, said):
    engine.faults[operation] = fault
    local = target(REGISTRY)
    with pytest.raises(SpotfitError, match=said):
        local.push()
        local.run()
    assert not engine.containers


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("image.registry=ghcr.io/me", "docker login ghcr.io"),
        ("data.source=shard", "Did you mean shards"),
        ("model=/no/such/model", "does not exist"),
        ("train.epoch=2", "train.epochs"),
        ("compute.gpu=A100", "no GPU is visible"),
        ("image.flavour=cuda", "no GPU is visible"),
    ],
)
def test_bad_input_is_refused_before_the_build(engine, setting, said):
    target()
    assert said in runs.invoke("build", "push", "train", sets=[setting], ok=False).stderr
    assert not engine.builds
    assert not Path("runs").exists()


def test_a_private_registry_needs_a_login_that_works(engine):
    engine.password = "right"
    with pytest.raises(SpotfitError, match="not logged in"):
        target(REGISTRY)
    log_in("registry.test:5000", "wrong")
    with pytest.raises(SpotfitError, match="refuses the saved login"):
        target(REGISTRY)
    log_in("registry.test:5000", "right")
    target(REGISTRY).push()
    assert engine.pushes


def test_push_without_a_registry_says_so(engine, caplog):
    target().push()
    assert "needs no registry" in caplog.text
    assert not engine.builds


def test_the_visible_gpus_are_passed_and_choose_the_flavour(engine, monkeypatch):
    v100 = Gpu("Tesla V100-SXM2-16GB", 16 << 30, (7, 0), "550.54", "GPU-abc")
    monkeypatch.setattr("spotfit.targets.target.find_gpus", lambda: [v100])
    engine.faults["start"] = "stop here"
    with pytest.raises(SpotfitError, match="stop here"):
        target().run()
    assert json.loads(engine.builds[0]["buildargs"])["FLAVOUR"] == "cu126"
    (request,) = engine.created[0]["HostConfig"]["DeviceRequests"]
    assert (request["DeviceIDs"], request["Capabilities"]) == (["GPU-abc"], [["gpu"]])


def test_a_laptop_builds_the_cuda_image_for_a_gpu_recipe(engine):
    assert target("compute.gpu=any", tasks=["build", "push"]).image.arguments["FLAVOUR"] == "cuda"
    assert target("compute.gpu=any", tasks=["inspect"]).image.arguments["FLAVOUR"] == "cpu"


@pytest.mark.parametrize(("on", "tasks"), [("local", ["train"]), (None, ["build", "push"])])
def test_a_stopped_engine_is_named(on, tasks):
    with pytest.raises(SpotfitError, match="Docker is not running"):
        target(on=on, tasks=tasks)


@pytest.mark.slow
@pytest.mark.docker
@pytest.mark.timeout(3600)
def test_a_real_engine_builds_and_trains():
    if not os.environ.get("TEST_WITH_DOCKER"):
        pytest.skip("it builds a real image; set TEST_WITH_DOCKER=1 where a Docker engine runs")
    subprocess.run(["docker", "info"], check=True, capture_output=True)
    runs.write_recipe()
    data.shards("shards", [6])
    runs.invoke("build", "push", "train", "--on", "local")
    assert runs.status("runs/run")["state"] == "finished"
