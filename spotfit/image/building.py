"""Builds, pushes and finds one image. Each step compares what is wanted with what is there."""

from collections import deque
from collections.abc import Iterable
from typing import Any

from docker import APIClient
from docker.errors import NotFound

from spotfit.console import live_line, log, size_text
from spotfit.errors import SpotfitError
from spotfit.image.context import DOCKERFILE, content_tag, context_files, context_tar
from spotfit.image.engine import StreamFailure, engine_errors, events, without_colours
from spotfit.image.registry import is_refusal, login_fix, pushed_digest
from spotfit.inputs.scripts import extra_requirements
from spotfit.recipe.schema import Flavour, Recipe

PLATFORM = "linux/amd64"
LINES_SHOWN_ON_FAILURE = 15


class Image:
    def __init__(self, engine: APIClient, recipe: Recipe, flavour: Flavour) -> None:
        self.engine = engine
        self.arguments: dict[str, str] = {"FLAVOUR": flavour}
        if recipe.image.base:
            self.arguments["BASE"] = recipe.image.base
        if recipe.train.compile or recipe.train.trial_minutes or recipe.task == "script":
            self.arguments["COMPILER"] = "g++"
        if recipe.compute.nodes > 1:
            self.arguments["RDMA"] = "libibverbs1 ibverbs-providers"
        self.files = context_files(extra_requirements(recipe))
        self.tag = content_tag(self.files, self.arguments)
        self.local_name = f"spotfit:{self.tag}"
        self.pushed: str | None = None
        self.use_registry(recipe.image.registry)

    def use_registry(self, registry: str | None, login: tuple[str, str] | None = None) -> None:
        """Without `login`, the one that `docker login` saved is used."""
        self.registry, self.repository = registry, f"{registry}/spotfit" if registry else "spotfit"
        self.name = f"{self.repository}:{self.tag}"
        self.login = {"username": login[0], "password": login[1]} if login else None

    def _found(self, name: str) -> dict[str, Any] | None:
        try:
            return self.engine.inspect_image(name)
        except NotFound:
            return None

    def _known_digest(self) -> str | None:
        """The digest under which the engine last pushed or pulled this tag."""
        references = (self._found(self.name) or {}).get("RepoDigests") or ()
        short = self.repository.removeprefix("docker.io/")
        return next((each.partition("@")[2] for each in references if each.partition("@")[0].endswith(short)), None)

    def build(self) -> None:
        with engine_errors():
            if self._found(self.local_name):
                log.info("The image %s is up to date.", self.local_name)
                return
            log.info("Building %s.", self.local_name)
            stream = self.engine.build(
                fileobj=context_tar(self.files),
                custom_context=True,
                dockerfile=DOCKERFILE,
                tag=self.local_name,
                buildargs=dict(self.arguments),
                platform=PLATFORM,
                rm=True,
                forcerm=True,
                decode=True,
            )
            _show_build(stream)
            if not (built := self._found(self.local_name)):
                raise SpotfitError("The build broke off without an image.\nSee Docker's own log, then run this again.")
            log.info("Built %s (%s).", self.local_name, size_text(built.get("Size", 0)))

    def push(self) -> None:
        with engine_errors():
            if digest := pushed_digest(self.engine, self.name, self.login):
                log.info("%s is already in the registry.", self.name)
                self.pushed = digest
                return
            if not self._found(self.local_name):
                self.build()
            self.engine.tag(self.local_name, self.repository, self.tag)
            try:
                digest = _show_transfer(
                    "Pushing",
                    self.engine.push(self.repository, self.tag, stream=True, decode=True, auth_config=self.login),
                )
            except StreamFailure as failure:
                fix = login_fix(self.name) if is_refusal(str(failure)) else "Check the network and image.registry."
                raise SpotfitError(f"The push of {self.name} failed: {failure}\n{fix}") from None
            if not digest:
                raise SpotfitError(f"The push of {self.name} broke off.\nRun this again.")
            self.pushed = digest
            log.info("Pushed %s (%s).", self.name, digest)

    def runnable(self) -> str:
        """A name that cannot come to mean another image: the pushed digest if there is one, else the image's id."""
        digest = self.registry and (
            self.pushed or pushed_digest(self.engine, self.name, self.login) or self._known_digest()
        )
        if not digest:
            if not self._found(self.local_name):
                self.build()
            return self.engine.inspect_image(self.local_name)["Id"]
        return f"{self.repository}@{digest}"


def pull_if_absent(engine: APIClient, reference: str) -> None:
    try:
        engine.inspect_image(reference)
    except NotFound:
        try:
            _show_transfer("Pulling", engine.pull(reference, stream=True, decode=True, platform=PLATFORM))
        except StreamFailure as failure:
            raise SpotfitError(
                f"{reference} cannot be pulled: {failure}\nCheck the network and `docker login`."
            ) from None


def _show_build(stream: Iterable[dict[str, Any]]) -> None:
    recent: deque[str] = deque(maxlen=LINES_SHOWN_ON_FAILURE)
    step = ""
    try:
        with live_line() as show:
            for event in events(stream):
                for line in filter(None, map(str.strip, without_colours(event.get("stream", "")).splitlines())):
                    step = line.partition(" :")[0] if line.startswith("Step ") else step
                    recent.append(line)
                    show((line if line.startswith("Step ") else f"{step}: {line}")[:110])
                if "status" in event:
                    show(f"{step}: {event['status']} {event.get('progress', '')}")
    except StreamFailure as failure:
        is_full = any("no space left" in line.lower() for line in (*recent, str(failure)))
        fix = "Free some of Docker's disk, as with `docker system prune`" if is_full else "Mend the fault shown"
        shown = "".join(f"\n  {line}" for line in recent)
        raise SpotfitError(f"The build failed: {failure}{shown}\n{fix}, then run this again.") from None


def _show_transfer(verb: str, stream: Iterable[dict[str, Any]]) -> str | None:
    """Returns the digest that the engine reports."""
    layers: dict[str, tuple[int, int]] = {}
    digest = None
    with live_line() as show:
        for event in events(stream):
            if (detail := event.get("progressDetail") or {}).get("total"):
                layers[event.get("id", "")] = (min(detail.get("current", 0), detail["total"]), detail["total"])
                done, total = map(sum, zip(*layers.values(), strict=True))
                show(f"{verb}: {size_text(done)} of {size_text(total)}")
            # The containerd image store sends no `aux`, only the line "TAG: digest: sha256:… size: N".
            said = event.get("status", "").partition("digest: ")[2].partition(" ")[0]
            digest = (event.get("aux") or {}).get("Digest") or said or digest
    return digest
