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
_ENVIRONMENT = ("docker/install.sh", "docker/requirements.lock", "patches/*.py", "patches/*.patch")
EXTRAS = "docker/extras.txt"
_CODE = (DOCKERFILE, "docker/extras.*", "docker/layer.sh", "train/**/*.py", "train/**/*.html")


def _bundled(patterns: tuple[str, ...]) -> dict[str, Path]:
    return {path.relative_to(BUNDLE).as_posix(): path for pattern in patterns for path in BUNDLE.glob(pattern)}


def context_files(requirements: Sequence[str] = ()) -> dict[str, bytes]:
    """Listed outright, so that no data, weights or secrets beside them can reach the image."""
    code = (path for kind in ("py", "html", "csv") for path in PACKAGE.rglob(f"*.{kind}"))
    own = {f"spotfit/{path.relative_to(PACKAGE).as_posix()}": path for path in code}
    files = _bundled(_ENVIRONMENT + _CODE) | {name: path for name, path in own.items() if "/_bundle/" not in name}
    contents = {name: files[name].read_bytes() for name in sorted(files) if "/." not in name}
    return contents | {EXTRAS: "".join(f"{line}\n" for line in requirements).encode()}


def _digest(files: dict[str, bytes], settings: dict[str, str]) -> str:
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    return hashlib.sha256(json.dumps([hashes, settings], sort_keys=True).encode()).hexdigest()[:16]


def environment_digest() -> str:
    return _digest({name: path.read_bytes() for name, path in _bundled(_ENVIRONMENT).items()}, {})


def content_tag(files: dict[str, bytes], build_arguments: dict[str, str]) -> str:
    return f"{build_arguments['FLAVOUR']}-{_digest(files, build_arguments)}"


def context_tar(files: dict[str, bytes]) -> io.BytesIO:
    """It holds no times or owners, so every checkout hits the same layer cache."""
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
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
        return self.arguments.get("BASE") or re.findall(r"(?m)^ARG BASE=(.+)$", self.files[DOCKERFILE].decode())[0]
