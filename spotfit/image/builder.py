"""Builds, pushes and finds one image. Each step compares what is wanted with what is there."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from docker import APIClient
from docker.errors import NotFound

from spotfit.console import live_line, log, size_text
from spotfit.errors import SpotfitError
from spotfit.image.container_registry import is_refusal, login_fix, pushed_digest
from spotfit.image.context import DOCKERFILE, ImageSource, context_tar
from spotfit.image.engine import StreamFailure, engine_errors, events, without_colours
from spotfit.image.published import amd64_only
from spotfit.recipe.schema import Flavour, Recipe

PLATFORM = "linux/amd64"
LINES_SHOWN_ON_FAILURE = 15
MOST_LOGINS = 4  # for one push


class Image(ImageSource):
    def __init__(self, engine: APIClient, recipe: Recipe, flavour: Flavour) -> None:
        super().__init__(recipe, flavour)
        self.engine = engine
        self.pushed: str | None = None
        self.use_registry(recipe.image.registry)

    def use_registry(self, registry: str | None, log_in: Callable[[], tuple[str, str]] | None = None) -> None:
        """`log_in` gives a user and a password. Without it, the login that `docker login` saved is used."""
        self.registry, self.repository = registry, f"{registry}/spotfit" if registry else "spotfit"
        self.name = f"{self.repository}:{self.tag}"
        self.log_in = log_in

    def _login(self) -> dict[str, str] | None:
        """A new one for each use: a cloud's may last only an hour, which a build or a push can outlast."""
        return dict(zip(("username", "password"), self.log_in(), strict=True)) if self.log_in else None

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
                buildargs=self._build_arguments(),
                platform=PLATFORM,
                rm=True,
                forcerm=True,
                decode=True,
            )
            _show_build(stream)
            if not (built := self._found(self.local_name)):
                raise SpotfitError("The build broke off without an image.\nSee Docker's own log, then run this again.")
            if built["Architecture"] != "amd64":
                self.engine.remove_image(self.local_name)
                raise SpotfitError(
                    f"Docker built the image for {built['Architecture']}, which no rented machine runs.\n"
                    "Set image.build to remote, or image.base to the digest of an amd64 image."
                )
            log.info("Built %s (%s).", self.local_name, size_text(built.get("Size", 0)))

    def _build_arguments(self) -> dict[str, str]:
        """With the containerd image store, the classic builder takes a base's native variant whatever it is told."""
        if self.engine.version()["Arch"] == "amd64":
            return dict(self.arguments)
        log.info("This machine builds for amd64 by emulation. For a cloud or a box, image.build: remote is faster.")
        try:
            return self.arguments | {"BASE": amd64_only(self.base, "image.base")}
        except SpotfitError:  # a private or local base, which only the engine can read
            return dict(self.arguments)

    def push(self) -> None:
        with engine_errors():
            if digest := pushed_digest(self.engine, self.name, self._login()):
                log.info("%s is already in the registry.", self.name)
                self.pushed = digest
                return
            if not self._found(self.local_name):
                self.build()
            self.engine.tag(self.local_name, self.repository, self.tag)
            try:
                digest = self._send_layers()
            except StreamFailure as failure:
                fix = login_fix(self.name) if is_refusal(str(failure)) else "Check the network and image.registry."
                raise SpotfitError(f"The push of {self.name} failed: {failure}\n{fix}") from None
            if not digest:
                raise SpotfitError(f"The push of {self.name} broke off.\nRun this again.")
            self.pushed = digest
            log.info("Pushed %s (%s).", self.name, digest)

    def _send_layers(self, logins_left: int = MOST_LOGINS - 1) -> str | None:
        """If the login expires on the way, a new one goes on from the layers that have arrived."""
        stream = self.engine.push(self.repository, self.tag, stream=True, decode=True, auth_config=self._login())
        try:
            return _show_transfer("Pushing", stream)
        except StreamFailure as failure:
            if not logins_left or not is_refusal(str(failure)):
                raise
        return self._send_layers(logins_left - 1)

    def runnable(self) -> str:
        """A name that cannot come to mean another image: the pushed digest if there is one, else the image's id."""
        digest = self.registry and (
            self.pushed or pushed_digest(self.engine, self.name, self._login()) or self._known_digest()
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
