"""A marker is planted in the settings, and then searched for in all that the commands print and write."""

import json
import os
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
import xxhash
import yaml

from spotfit import masking
from spotfit.cli import main
from spotfit.errors import SpotfitError
from spotfit.recipe import load_recipe
from spotfit.recipe.messages import all_keys, section_at
from spotfit.remote.shipment import Shipment
from spotfit.runfolder.folder import RunFolder
from tests.support import data, runs
from tests.support.texts import LANGUAGE, chats, jsonl

MARKER = "Zq9Marker"
FORMS = [
    f"https://host.test/a.tar?se=2027&sig={MARKER}",
    f"s3://KEY:{MARKER}/+=@{MARKER}@bucket/a",
    f"AZ://box@account/a?sv=1&sig={MARKER}",
    f"ssh://me:{MARKER}@host.test",
    f"--export=HF_TOKEN={MARKER}",
]
SETTINGS = [key for key, _ in all_keys() if not section_at(key.split(".")) or key in ("data.source", "data.validation")]
ARGUMENTS = [*FORMS, f"--data={FORMS[0]}", json.dumps({"from": [FORMS[0]], "password": MARKER}), "--token", MARKER]
SCRIPT = """
import os, sys, zlib
print("Started with", *sys.argv[1:], sys.argv, sys.argv[-1], end="")
open(os.environ["SPOTFIT_OUTPUT"] + "/got", "w").write(str(zlib.crc32(repr(sys.argv[1:]).encode())))
if os.environ.get("FAIL"):
    raise ValueError("cannot use " + sys.argv[-1])
"""


@pytest.fixture
def spotfit(capfd):
    """Runs a command line as a new process would, and returns its exit status. Its output must hold no marker."""

    def run(*arguments, sets=()):
        masking._remembered.clear()
        try:
            main([*arguments, *(f"--set={setting}" for setting in sets)])
            status = 0
        except SystemExit as ended:
            status = ended.code
        run.said = "".join(capfd.readouterr())
        assert MARKER.lower() not in run.said.lower(), (arguments, sets)
        return status

    return run


def leaks(*folders):
    """The files that hold the marker, in their name or content."""
    paths = [path for folder in folders for path in Path(folder).rglob("*")]
    found = (path for path in paths if MARKER in path.name or (path.is_file() and MARKER.encode() in path.read_bytes()))
    return sorted(map(str, found))


def accepted(form):
    """The settings that can hold this text."""
    runs.write_recipe()
    for key in SETTINGS:
        try:
            load_recipe(None, [f"{key}={form}"])
            yield key
        except SpotfitError:
            continue


@pytest.mark.parametrize("form", FORMS)
def test_no_setting_is_repeated_with_its_secret_in_an_error(form):
    runs.write_recipe()
    settings = [f"{key}={form}" for key in [*SETTINGS, "train", "unknown"]] + [form, f"data={{a: {form}, a: 1}}"]
    for setting in [*settings, f"train.lr={'x' * 30} {form}", f"train.lr=['{form}']"]:
        try:
            load_recipe(None, [setting])
        except SpotfitError as error:
            assert MARKER.lower()[:4] not in str(error).lower()


@pytest.mark.parametrize("form", FORMS)
def test_a_wrong_command_line_or_file_is_not_repeated_with_its_secret(form, spotfit):
    runs.write_recipe()
    for flag in ("--recipe", "--on", "--sweep", "--no-such-flag", "--set=name=run"):
        assert spotfit("train", flag, form)
    Path("spotfit.yaml").write_text(f"model: tiny\ndata: {form}: {form}\n")
    assert spotfit("train")
    assert "not YAML" in spotfit.said


@pytest.mark.parametrize(
    "target",
    [
        "native",
        "slurm",
        *(pytest.param(each, marks=pytest.mark.slow) for each in ("ssh://me@host.test", "aws", "gcp", "azure")),
    ],
)
def test_no_dry_run_writes_a_secret_of_any_setting(target, spotfit):
    data.shards("shards", [2])
    usual = ["compute.price_per_hour=1", "slurm.folder=/there"]
    for form in FORMS[:2]:
        # Settings go together, but for those that the command refuses, or that keep it from running.
        groups, written = [list(accepted(form))], set()
        for keys in groups:
            planted = [f"{key}={form}" for key in keys]
            if spotfit("train", f"--on={target}", "--dry-run=out", sets=[*usual, *planted]) == 0:
                written |= set(keys)
            elif len(keys) > 1:
                groups += [keys[: len(keys) // 2], keys[len(keys) // 2 :]]
            assert leaks(".") == [], keys
        assert written >= {"script.args", "preview.prompts", "data.trigger"}


def test_a_login_in_a_stores_address_is_refused_by_its_key(spotfit):
    runs.write_recipe()
    for key in ("data.source", "data.metadata", "model", "output", "compute.serving"):
        assert spotfit("train", sets=[f"{key}={FORMS[1]}"])
        assert f"{key}: s3://[hidden]@bucket/a holds a login" in spotfit.said
        assert "AWS_SECRET_ACCESS_KEY" in spotfit.said
    for command in ("status", "plan", "doctor", "report", "pull", "export"):
        spotfit(command, sets=[f"output={FORMS[1]}", f"data.source={FORMS[1]}"])


def unused_by_a_native_run(form):
    sections = ("script.", "compute.", "image.", "slurm.", "cluster.")
    used = ("compute.target", "compute.gpu", "compute.scratch", "compute.serving")
    return [f"{key}={form}" for key in accepted(form) if key.startswith(sections) and key not in used]


@pytest.mark.parametrize("task", [pytest.param("pictures", marks=pytest.mark.slow), "text"])
def test_a_run_stores_no_secret_and_resumes_with_new_signatures(task, spotfit, web, monkeypatch):
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, os.path.abspath("wandb-home"))
    data.tar("served/a.tar", data.pairs("abcdefgh") | {"bad.jpg": "x", "bad.txt": "x"})
    jsonl(chats(), "served/a.jsonl")
    web.serve("served")

    def settings(signature, steps):
        address = f"{web.url.replace('://', f'://me:{signature}@')}/a.{'tar' if task == 'pictures' else 'jsonl'}"
        address += f"?k={signature}"
        signed = FORMS[0].replace(MARKER, signature)
        own = [*LANGUAGE]
        if task == "pictures":
            own = ["train.method=lora", "preview.steps=1", "log.tensorboard=true", "log.wandb=project"]
            own += [f"data.{key}={signed}" for key in ("trigger", "caption")]
            own += [f"data.filter=txt != '{signed}'", f"data.blocklist={FORMS[1]}"]
        prompts = json.dumps([signed, "Who is me@mail.org?"])
        planted = [f"data.source={address}", f"data.validation={address}", f"preview.prompts={prompts}"]
        return [*own, *unused_by_a_native_run(FORMS[0]), *planted, f"train.steps={steps}"]

    runs.train(*settings(MARKER, 1))
    run = runs.train(*(renewed := settings(f"{MARKER}2", 2)))
    assert runs.status(run).items() >= {"state": "finished", "step": 2, "resumed_from": 1}.items()
    assert RunFolder(str(run)).read_recipe()[0].preview.prompts[1] == "Who is me@mail.org?"
    runs.inspected(*renewed)
    for folder in ("seen", "scratch/spotfit-scratch/shards") if task == "pictures" else ():
        shutil.rmtree(folder)  # these hold the captions as the model gets them
    for command in ("status", "status --json", "logs", "report", "export", "pull --all --out pulled"):
        assert spotfit(*command.split(), sets=renewed) == 0, spotfit.said
    spotfit("plan", "--offline", "--json", sets=renewed)
    assert leaks(".") == []


def script_settings(signature=MARKER):
    data.files(".", {"spotfit.yaml": "task: script\nname: run", "custom_train.py": SCRIPT})
    return [f"script.args={json.dumps(ARGUMENTS).replace(MARKER, signature)}"]


@pytest.mark.slow
def test_a_script_gets_its_secrets_and_nothing_shows_them(spotfit, monkeypatch):
    monkeypatch.setenv("FAIL", "1")
    assert spotfit("train", sets=script_settings()) == 1
    assert "cannot use [hidden]" in runs.status("runs/run")["reason"]
    assert leaks(".") == []

    monkeypatch.delenv("FAIL")
    assert spotfit("train", sets=script_settings()) == 0
    assert "Started with" in spotfit.said
    assert int(Path("runs/run/model/got").read_text()) == zlib.crc32(repr(ARGUMENTS).encode())
    assert spotfit("train", sets=script_settings(f"{MARKER}2")) == 0
    assert "already finished" in spotfit.said
    assert leaks(".") == []

    assert spotfit("train", "--recipe=runs/run/recipe.yaml", sets=["name=other"]) == 1
    assert "a stored recipe holds no secrets" in spotfit.said


def test_a_remote_machine_gets_the_real_arguments():
    assert Shipment(load_recipe(None, script_settings()), "s3://bucket", "/scratch").recipe.script.args == ARGUMENTS


@pytest.mark.slow
def test_a_run_that_was_stored_in_clear_is_shown_masked_and_goes_on(spotfit):
    assert spotfit("train", sets=script_settings()) == 0
    run = RunFolder("runs/run")
    stored = yaml.safe_load(run.store.read("recipe.yaml"))
    stored["script"]["args"] = ARGUMENTS
    run.store.write("recipe.yaml", yaml.safe_dump(stored).encode())
    run.store.write("status.json", json.dumps(runs.status("runs/run") | {"reason": f"no {MARKER}"}).encode())
    manifest = run.read_manifest("model")
    digest = xxhash.xxh3_64_hexdigest(repr(([SCRIPT.encode()], ARGUMENTS)).encode())
    run.commit(
        "model", {"got": data.files("old", {"got": "1"}) / "got"}, manifest.step, {"script": digest}, lambda: None
    )
    shutil.copytree("runs/run", "runs/twin")
    Path("runs/twin/recipe.yaml").write_text(yaml.safe_dump(stored | {"script": {"args": ["-v"]}}))

    for command in (
        "status --json",
        "report --out out/a.html",
        "report --compare twin --out out/b.html",
        "pull --out out/run",
    ):
        assert spotfit(*command.split()) == 0, spotfit.said
    assert "--token" in Path("out/b.html").read_text()
    assert leaks("out") == []
    assert spotfit("train", sets=script_settings(f"{MARKER}2")) == 0
    assert "already finished" in spotfit.said

    settings = script_settings(f"{MARKER}2")
    Path("custom_train.py").write_text(f"{SCRIPT}# changed")
    assert spotfit("train", sets=settings) == 0
    assert "Resuming" in spotfit.said
    assert leaks("runs/run") == []


def test_invoke_and_a_traceback_show_no_secret():
    refused = subprocess.run(runs.command("train", FORMS[1]), capture_output=True, text=True)
    assert "s3://[hidden]@bucket" in refused.stderr
    code = "import os, spotfit.console as c; c.start_logging(); raise KeyError(os.environ['HF_TOKEN'])"
    crashed = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | {"HF_TOKEN": MARKER},
        cwd=runs.ROOT,
        capture_output=True,
        text=True,
    )
    assert "KeyError: '[hidden]'" in crashed.stderr
