"""What goes into the image, and what changes its tag."""

import configparser
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from docker.utils.build import exclude_paths

from spotfit.image import context
from tests.support import data, runs
from tests.support.engine import instructions


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A copy of the code, from which the image is now built."""
    for name in ("spotfit", "train", "docker", "patches", "infra"):
        shutil.copytree(runs.ROOT / name, tmp_path / "copy" / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    monkeypatch.setattr(context, "BUNDLE", tmp_path / "copy")
    monkeypatch.setattr(context, "PACKAGE", tmp_path / "copy/spotfit")
    return tmp_path / "copy"


def tag_after_changing(folder, pattern):
    paths = list(folder.glob(pattern))
    assert paths, pattern
    for path in paths:
        path.write_text(path.read_text() + "\n")
    return context.ImageSource(runs.recipe(), "cpu").tag


def test_a_change_to_a_cloud_the_planner_or_a_command_leaves_the_tag_alone(checkout):
    tag = context.ImageSource(runs.recipe(), "cpu").tag
    for package in ("backends", "planning", "commands", "targets", "remote", "image"):
        assert tag_after_changing(checkout, f"spotfit/{package}/**/*.py") == tag, package
    assert tag_after_changing(checkout, "spotfit/backends/**/*.csv") == tag
    assert tag_after_changing(checkout, "infra/vm/*.py") == tag


def test_a_change_to_shared_code_or_the_trainer_changes_the_tag(checkout):
    patterns = (
        "spotfit/errors.py",
        "spotfit/specs/families/*.py",
        "spotfit/**/*.html",
        "train/**/*.html",
        "train/*.py",
    )
    tags = [context.ImageSource(runs.recipe(), "cpu").tag, *(tag_after_changing(checkout, each) for each in patterns)]
    assert len(set(tags)) == len(tags)


def test_each_part_of_spotfit_is_either_in_the_image_or_forbidden_to_the_trainer():
    """A new one goes into SHARED_PART and .dockerignore, or into the contract `shared-part` of .importlinter."""
    (contracts := configparser.ConfigParser()).read(runs.ROOT / ".importlinter")
    forbidden = contracts["importlinter:contract:shared-part"]["forbidden_modules"].split()
    shared = [f"spotfit.{Path(name).stem}" for name in context.SHARED_PART]
    parts = [path for path in context.PACKAGE.iterdir() if path.suffix == ".py" or (path / "__init__.py").exists()]
    assert sorted(shared + forbidden) == sorted(f"spotfit.{path.stem}" for path in parts)


def test_every_shared_module_imports_without_the_rest():
    files = {name: content for name, content in context.context_files().items() if name.startswith("spotfit/")}
    data.files("image", files)
    modules = [name.removesuffix(".py").replace("/", ".") for name in files if name.endswith(".py")]
    script = (
        f"import importlib.util, {', '.join(name.removesuffix('.__init__') for name in modules)}\n"
        "assert not importlib.util.find_spec('spotfit.backends')"
    )
    subprocess.run([sys.executable, "-c", script], cwd="image", check=True)


def test_a_wheel_holds_all_that_the_image_and_the_supervisor_are_made_from(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={tmp_path}"]
    subprocess.run(build, cwd=runs.ROOT, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    held = {name.removeprefix("spotfit/_bundle/") for name in zipfile.ZipFile(wheel).namelist()}
    assert held >= {*context.context_files(), "infra/vm/supervisor.py", "infra/vm/install.sh"}


def test_docker_build_by_hand_gets_the_same_files():
    patterns = [line for line in (runs.ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    sent = {name for name in exclude_paths(runs.ROOT, patterns, context.DOCKERFILE) if (runs.ROOT / name).is_file()}
    assert sent - {".dockerignore"} == set(context.context_files())


def test_code_is_the_last_layer_and_the_classic_builder_knows_every_instruction():
    steps = instructions((runs.ROOT / context.DOCKERFILE).read_text())
    assert steps[-1] == ("COPY", ". /opt/spotfit")
    earlier = [source for verb, rest in steps[:-1] if verb == "COPY" for source in rest.split()[:-1]]
    assert all(source.startswith(("docker/", "patches")) for source in earlier)
    assert not [rest for verb, rest in steps if "<<" in rest or (verb != "FROM" and rest.startswith("--"))]


def test_nvidia_and_torch_lie_below_the_lock_file_and_the_patch():
    steps = [" ".join(step) for step in instructions((runs.ROOT / context.DOCKERFILE).read_text())]
    layers = {step.split()[-1]: at for at, step in enumerate(steps) if step.startswith("RUN") and "layer.sh" in step}
    lock, patch = (
        next(at for at, step in enumerate(steps) if name in step) for name in ("requirements.lock", "patches")
    )
    assert [part for part, at in layers.items() if lock < at < patch] == ["libraries"]
    assert [part for part, at in layers.items() if at > patch] == ["patch"]
    assert list(layers) == re.findall(r"(?m)^  (\w+)\)", (runs.ROOT / "docker/install.sh").read_text())[1:]
