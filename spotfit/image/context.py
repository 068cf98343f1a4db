"""The files that the image is built from, and the tag that follows from them."""

import hashlib
import io
import json
import re
import tarfile
from collections.abc import Sequence
from pathlib import Path

from spotfit.paths import BUNDLE, PACKAGE
from spotfit.recipe.schema import Flavour, Recipe
from spotfit.specs.task_spec import spec_of

DOCKERFILE = "docker/Dockerfile"
EXTRAS = "docker/extras.txt"
SHARED_PART = (
    "__init__.py",
    "callback.py",
    "cgroups.py",
    "console.py",
    "errors.py",
    "gpus.py",
    "inputs",
    "masking.py",
    "paths.py",
    "recipe",
    "report",
    "runfolder",
    "specs",
    "storage",
    "terminal.py",
)
"""All of `spotfit` that the trainer may import. The image holds no more, so other changes leave its tag alone."""

_ENVIRONMENT = ("docker/install.sh", "docker/requirements.lock", "patches/*.py", "patches/*.patch")
_BUILD_STEPS = (DOCKERFILE, "docker/extras.*", "docker/layer.sh")
_CODE_SUFFIXES = (".py", ".html")


def _bundled(patterns: tuple[str, ...]) -> dict[str, Path]:
    return {path.relative_to(BUNDLE).as_posix(): path for pattern in patterns for path in BUNDLE.glob(pattern)}


def _code_in(top: Path, name: str) -> dict[str, Path]:
    """The code of a module or a package, by its place in the image, where `top` is called `name`."""
    paths = top.rglob("*") if top.is_dir() else [top]
    return {Path(name, path.relative_to(top)).as_posix(): path for path in paths if path.suffix in _CODE_SUFFIXES}


def context_files(requirements: Sequence[str] = ()) -> dict[str, bytes]:
    """The build context. It is listed outright, so that no data, weights or secrets can reach the image."""
    files = _bundled(_ENVIRONMENT + _BUILD_STEPS) | _code_in(BUNDLE / "train", "train")
    for name in SHARED_PART:
        files |= _code_in(PACKAGE / name, f"spotfit/{name}")
    contents = {name: files[name].read_bytes() for name in sorted(files) if "/." not in name}
    return contents | {EXTRAS: "".join(f"{line}\n" for line in requirements).encode()}


def _digest(files: dict[str, bytes], settings: dict[str, str]) -> str:
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    return hashlib.sha256(json.dumps([hashes, settings], sort_keys=True).encode()).hexdigest()[:16]


def environment_digest() -> str:
    """Changes with the trainer's libraries and their patches, but not with its code."""
    return _digest({name: path.read_bytes() for name, path in _bundled(_ENVIRONMENT).items()}, {})


def content_tag(files: dict[str, bytes], build_arguments: dict[str, str]) -> str:
    """The tag of an image that is built from these, such as `cuda-0123456789abcdef`."""
    return f"{build_arguments['FLAVOUR']}-{_digest(files, build_arguments)}"


def context_tar(files: dict[str, bytes]) -> io.BytesIO:
    """The files as an archive. It holds no times or owners, so every checkout hits the same layer cache."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    content.seek(0)
    return content


class ImageSource:
    """All that decides an image, wherever it is built."""

    def __init__(self, recipe: Recipe, flavour: Flavour) -> None:
        self.arguments: dict[str, str] = {"FLAVOUR": flavour}
        if recipe.image.base:
            self.arguments["BASE"] = recipe.image.base
        if recipe.train.compile or recipe.train.trial_minutes or spec_of(recipe).has_own_loop:
            self.arguments["COMPILER"] = "g++"
        if recipe.compute.nodes > 1:
            self.arguments["RDMA"] = "libibverbs1 ibverbs-providers"
        self.files = context_files(spec_of(recipe).requirements(recipe))
        self.tag = content_tag(self.files, self.arguments)
        self.local_name = f"spotfit:{self.tag}"

    @property
    def base(self) -> str:
        """The image that this one is built on."""
        return self.arguments.get("BASE") or re.findall(r"(?m)^ARG BASE=(.+)$", self.files[DOCKERFILE].decode())[0]
