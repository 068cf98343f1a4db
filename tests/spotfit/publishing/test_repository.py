"""Who sees a repository, what a second publish replaces, and each way in which the Hub can fail."""

import io
import itertools
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants

from spotfit.cli import main
from spotfit.errors import SpotfitError, TransientError
from tests.support import runs
from tests.support.hub.publisher import NAME, card_of, publish, stored_run
from tests.support.hub.stand_in import READ_TOKEN, WRITE_TOKEN, Refusal

SCRIPT = ("task=script", "model=none")
MODEL = {"config.json": b"{}", "model.safetensors": b"\0weights"}
OURS = {".gitattributes", ".spotfit-published.json", "README.md"}


@pytest.fixture(autouse=True)
def run():
    return stored_run(MODEL, *SCRIPT)


def refuse(status, message):
    def fault():
        raise Refusal(status, message)

    return fault


def test_the_command_needs_no_torch_and_its_dry_run_no_token(hub, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    command = [sys.executable, "-X", "importtime", *runs.command("publish", "--dry-run")[1:]]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "huggingface_hub" in done.stderr and " torch\n" not in done.stderr
    assert "The private repository YOUR-NAME/run would get" in done.stdout
    assert "model.safetensors" in done.stdout and "## How to load it" in done.stdout
    assert hub.calls == []


def test_a_dry_run_shows_the_real_card_and_what_would_go(hub, capsys):
    repo = hub.add(NAME, {"adapter_config.json": b"{}"}, is_private=True)
    publish(dry_run=True)
    shown = capsys.readouterr().out
    assert repo.commits == 1 and set(hub.calls) <= {"whoami", "info"}
    assert ["adapter_config.json", "removed"] in map(str.split, shown.splitlines())
    publish(yes=True)
    assert shown.endswith(card_of(hub))


@pytest.mark.parametrize(("uses_xet", "routes"), [(True, {"xet_shard"}), (False, {"lfs_whole", "lfs_join"})])
def test_large_files_arrive_whole(hub, monkeypatch, uses_xet, routes):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", not uses_xet)
    floats = np.random.default_rng(0).normal(size=200_000).astype(np.float32).tobytes()
    files = {"a.pt": random.Random(0).randbytes(700_000), "b.bin": floats + bytes(300_000), "c/d é.pt": b"\0small"}
    stored_run(files, *SCRIPT)
    publish()
    assert {name: hub.repos[NAME].files[name] for name in files} == files
    assert routes <= set(hub.calls)


@pytest.mark.servers
def test_a_run_in_a_bucket_is_published_without_its_address(hub, s3_bucket):
    address = f"{s3_bucket}/runs"
    stored_run(MODEL | {"run.log": b"left out"}, *SCRIPT, f"output={address}")
    publish(f"{address}/run")
    assert hub.repos[NAME].files.keys() == OURS | MODEL.keys()
    assert s3_bucket.encode() not in b"".join(hub.repos[NAME].files.values())


def test_visibility_is_never_other_than_the_user_said(hub):
    public, private = hub.add(NAME, {}), hub.add("ada/hidden", {}, is_private=True)
    with pytest.raises(SpotfitError, match=r"ada/run is public(.|\n)*--public"):
        publish(yes=True)
    with pytest.raises(SpotfitError, match="ada/hidden is private"):
        publish(repo="hidden", public=True)
    hub.faults["create"] = lambda: hub.add("ada/raced", {})
    with pytest.raises(SpotfitError, match="ada/raced is public"):
        publish(repo="raced")
    assert "preupload" not in hub.calls and private.is_private
    publish(public=True)
    assert public.commits == 2


def test_a_second_publish_removes_the_first_ones_files_and_keeps_the_users(hub, caplog):
    stored_run(MODEL | {"extra/state.pt": b"\0"}, *SCRIPT)
    publish()
    repo = hub.add(NAME, {"LICENSE": b"Mine.", "old.gguf": b"\0"})
    stored_run(sharded := {"config.json": b"{ }", "model-00001-of-00001.safetensors": b"\0new"}, *SCRIPT)
    publish()
    assert repo.files.keys() == {*OURS, *sharded, "LICENSE", "old.gguf"}
    assert "may be an earlier model's: old.gguf" in caplog.text
    publish()
    assert repo.commits == 3, "the same model makes no commit"


def test_another_model_in_the_repository_goes_only_after_a_yes(hub, monkeypatch, caplog):
    theirs = {"adapter_config.json": b"{}", "pytorch_model.bin": b"\0", "config.json": b"[]", "v1/config.json": b"{}"}
    repo = hub.add(NAME, theirs, is_private=True)
    monkeypatch.setattr(sys, "stdin", io.StringIO("n\ny\n"))
    with pytest.raises(SpotfitError, match="Nothing was changed"):
        publish()
    assert repo.commits == 1 and "adapter_config.json, config.json, pytorch_model.bin." in caplog.text
    publish()
    assert repo.files.keys() == {*OURS, *MODEL, "v1/config.json"}


def test_an_edited_card_is_kept_or_replaced_as_the_user_says(hub):
    publish()
    repo = hub.add(NAME, {"README.md": (edited := card_of(hub) + "My words.\n").encode()})
    stored_run(MODEL | {"model.safetensors": b"\0newer"}, *SCRIPT, step=5)
    for _ in range(2):  # a card that was kept is still the user's
        with pytest.raises(SpotfitError, match=r"edited by hand(.|\n)*--card keep"):
            publish(yes=True)
        publish(card="keep")
        assert (card_of(hub), repo.files["model.safetensors"]) == (edited, b"\0newer")
    publish(card="replace")
    assert "My words" not in card_of(hub) and "5 steps" in card_of(hub)


def test_an_edit_during_the_upload_is_not_overwritten(hub):
    hub.faults["lfs_whole"] = lambda: hub.add(NAME, {"README.md": b"Mine."})
    with pytest.raises(TransientError, match="changed during the upload"):
        publish()
    assert card_of(hub) == "Mine."


def test_a_file_that_the_hub_ignores_is_an_error(hub):
    hub.add(NAME, {".gitignore": b"*.safetensors"}, is_private=True)
    with pytest.raises(SpotfitError, match=r"did not take model\.safetensors"):
        publish()


@pytest.mark.parametrize(
    ("token", "flags", "message"),
    [
        ("", {}, "needs a token"),
        (READ_TOKEN, {}, "may only read"),
        ("an-expired-1", {}, "does not accept the token"),
        (None, {"repo": "others/run"}, "refuses to create others/run: You don't have the rights"),
        *((None, {"repo": name}, "is no name on the Hub") for name in ("a b", "a/b/c", "a--b", "é", "", "ada/")),
        (None, {"previews": "al"}, "Did you mean all"),
        (None, {"card": "yes"}, "Use keep or replace"),
        (None, {"step": "9"}, "has no snapshot 9"),
        (None, {"leave_out": ["*.txt"]}, "matches no file"),
        (None, {"leave_out": ["*"]}, "no file to publish"),
    ],
)
def test_a_fault_is_named_and_leaves_no_repository(hub, monkeypatch, token, flags, message):
    if token is not None:
        monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(SpotfitError, match=message) as raised:
        publish(**flags)
    assert raised.value.exit_status == 1 and hub.repos == {}


def test_a_runs_name_that_the_hub_cannot_take_asks_for_another(hub):
    stored_run(MODEL, *SCRIPT, "name=run-lr=0.1")
    with pytest.raises(SpotfitError, match="Pass --repo NAME"):
        publish("runs/run-lr=0.1")


def test_a_damaged_model_is_not_sent(hub):
    Path("runs/run/model/model.safetensors").write_bytes(b"\0weighty")
    with pytest.raises(SpotfitError, match=r"model\.safetensors"):
        publish()
    assert hub.repos == {}


@pytest.mark.parametrize("route", ["lfs_batch", "lfs_whole", "commit", "xet_token", "xet_xorb"])
def test_a_refusal_during_the_upload_is_told_and_not_tried_again(hub, monkeypatch, route):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", "xet" not in route)
    hub.faults[route] = refuse(403, "Private repository storage limit reached")
    with pytest.raises(SpotfitError, match=r"refuses to write to ada/run: .*(storage limit|403)") as raised:
        publish()
    assert raised.value.exit_status == 1 and hub.calls.count("validate") == 1


def test_a_lost_connection_commits_nothing_and_the_next_try_sends_only_the_rest(hub, monkeypatch):
    monkeypatch.setenv("SPOTFIT_PATIENCE", "0.1")
    hub.faults["commit"] = lambda: "hang up"
    with pytest.raises(TransientError, match=r"does not answer(.|\n)*run this again"):
        publish()
    assert hub.repos[NAME].commits == 1
    hub.faults.clear()
    publish()
    assert hub.repos[NAME].files.keys() == OURS | MODEL.keys() and hub.calls.count("lfs_whole") == 1


def test_a_commit_whose_reply_is_lost_is_made_once(hub):
    faults = itertools.chain(["lose reply"], itertools.repeat(None))
    hub.faults["commit"] = lambda: next(faults)
    publish()
    assert hub.calls.count("commit") == 1 and hub.repos[NAME].commits == 2


def test_a_hub_that_only_takes_uploads_is_enough(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    hub.faults |= dict.fromkeys(["info", "validate", "xet_token"], refuse(404, "Not found"))
    publish()
    assert hub.repos[NAME].is_private and hub.repos[NAME].files.keys() == OURS | MODEL.keys()
    with pytest.raises(SpotfitError, match="who can see it is unknown"):
        publish()


@pytest.mark.parametrize(
    ("token", "line", "message"),
    [
        (READ_TOKEN, "train publish", "may only read"),
        (WRITE_TOKEN, "train publish --repo open", "ada/open is public"),
        (WRITE_TOKEN, "train publish --base no/such", "the Hub shows no model no/such"),
        (WRITE_TOKEN, "train --sweep train.lr=0.1,0.2 publish", "`train --sweep` does not leave"),
        (WRITE_TOKEN, "train publish", "It trains"),
    ],
)
def test_a_chain_learns_of_a_refusal_before_it_trains(hub, monkeypatch, capsys, token, line, message):
    def train(_):
        raise SpotfitError("It trains.")

    monkeypatch.setattr("spotfit.targets.native.Native.check", lambda _: None)
    monkeypatch.setattr("spotfit.targets.native.Native.train", train)
    monkeypatch.setenv("HF_TOKEN", token)
    hub.add("ada/open", {})
    with pytest.raises(SystemExit):
        main([*line.split(), "--on", "native"])
    assert message in capsys.readouterr().err and "create" not in hub.calls


def test_a_second_trainings_model_is_not_passed_over_in_silence(hub, caplog):
    stored_run(MODEL | {f"training-2/{name}": content for name, content in MODEL.items()}, *SCRIPT)
    publish(dry_run=True)
    assert "and not the one in training-2" in caplog.text
