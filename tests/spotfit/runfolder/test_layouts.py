import json
import os
import shutil
import stat
from pathlib import Path

import pytest

from spotfit.errors import SpotfitError
from spotfit.recipe import load_recipe
from spotfit.runfolder.export import export_snapshot
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.layouts import Layout, contents, layout_of
from spotfit.runfolder.manifests import Entry, Manifest
from spotfit.runfolder.pull import pull_run
from spotfit.runfolder.serving import serve
from tests.support import data
from tests.support.sshd import sshd
from tests.support.trees import LINKS, described, write_odd_tree

TREE = Path("tree")


def commit(run, guard=lambda: None):
    found = contents(TREE)
    files = {name: TREE / name for name, status in found.items() if stat.S_ISREG(status.st_mode)}
    run.commit("model", files, 0, {"is_whole": True}, guard, layout=layout_of(TREE, found))


def new_run(location):
    run = RunFolder(location)
    run.claim_attempt()
    return run


def assert_is_the_tree(model):
    found = described(model)
    assert found == {"manifest.json": found["manifest.json"]} | described(TREE)  # ours, unless it has its own


def assert_comes_back_twice(run):
    """The second time, files, folders and links have changed places."""
    write_odd_tree(TREE)
    (outside := Path("outside").absolute()).mkdir()
    (TREE / "away").symlink_to(outside)
    for number in range(2):
        commit(run)
        for _ in range(2):
            assert_is_the_tree(pull_run(run, Path("pulled"), everything=True) / "model")
            assert described(export_snapshot(run, "latest", f"export-{number}")) == described(TREE)
        assert RunFolder("pulled").read_manifest("model") == run.read_manifest("model")
        if run.path:
            assert_is_the_tree(run.path / "model")
        shutil.rmtree(TREE)
        data.files(TREE, {"away/file": "a", "nothing/file": "b", "step-100": "c", "run.sh": "true"})
        (TREE / ".hidden").symlink_to(outside)
    assert not list(outside.iterdir())


def test_a_folder_comes_back_as_it_was_written():
    assert_comes_back_twice(new_run("run"))


@pytest.mark.slow
def test_a_folder_comes_back_from_a_bucket_as_it_was_written(bucket):
    assert_comes_back_twice(new_run(f"{bucket}/run"))


@pytest.mark.slow
def test_a_folder_comes_back_over_ssh_as_it_was_written(monkeypatch):
    server, login = sshd("host", {"A": "b"}, monkeypatch)
    write_odd_tree(TREE)
    with server:
        commit(run := new_run(f"ssh+user://{login}{Path.cwd()}/run"))
        assert described(export_snapshot(run, "latest", "export")) == described(TREE)
    on_the_host = described("run/model")
    assert on_the_host.keys() == described(TREE).keys()
    assert on_the_host.items() >= LINKS.items()
    assert os.access("run/model/run.sh", os.X_OK)


def test_a_manifest_that_a_script_copied_is_never_taken_for_ours():
    data.files(TREE, {"manifest.json": Manifest(step=7, files={}).encoded(), "weights": "w"})
    run, seen = new_run("run"), []
    commit(run, guard=lambda: seen.append(run.read_manifest("model")))
    assert seen == [None] * 3
    assert run.read_manifest("model").step == 0
    run.remove_manifest("model")
    assert not run.has_manifest("model")
    assert described("run/model") == described(TREE)


@pytest.mark.parametrize(
    "layout",
    [
        Layout(links={"a": "/tmp"}),
        Layout(links={"b": "/tmp", "b/c": "x"}),
        Layout(links={"../b": "x"}),
        Layout(links={".": "/tmp"}),
        Layout(folders=["/b"]),
        Layout(links={"b": "/tmp"}, executables=["b"]),
        Layout(times={"../b": 0}),
    ],
)
def test_a_manifest_cannot_reach_outside_its_folder(layout):
    with pytest.raises(ValueError, match=r"outside|behind a link|does not list"):
        Manifest(step=0, files={"a/file": Entry(size=0, xxh3="")}, layout=layout)


def test_a_manifest_without_a_layout_is_written_as_before():
    assert list(json.loads(Manifest(step=0, files={}).encoded())) == ["format", "step", "files", "details", "digest"]


def test_export_leaves_a_link_of_the_users_alone():
    data.files(".", {"tree/part/file": "a", "mine/file": "b", "out/.keep.partial": ""})
    commit(run := new_run("run"))
    Path("out/part").symlink_to("../mine")
    with pytest.raises(SpotfitError, match="other files, such as part"):
        export_snapshot(run, "latest", "out")


def test_each_model_of_a_script_is_served_as_it_was_written():
    data.files(".", {"spotfit.yaml": "{task: script, name: run, script: {file: a.py}}", "a.py": ""})
    recipe, run = load_recipe(None, [f"compute.serving={Path.cwd()}/served"]), new_run("run")
    write_odd_tree(TREE)
    for pattern in ("run-step-0", "run-step-0-*/"):
        (TREE / "version").unlink(missing_ok=True)
        (TREE / "version").write_text(pattern)
        commit(run)
        serve(run, recipe, Path("scratch"))
        (served,) = Path("served").glob(pattern)
        assert described(served) == described(TREE)
