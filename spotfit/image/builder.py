"""The image as this machine's Docker engine builds, pushes and pulls it."""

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
from spotfit.image.public_images import amd64_only
from spotfit.recipe.schema import Flavour, Recipe

PLATFORM = "linux/amd64"
LINES_SHOWN_ON_FAILURE = 15
MOST_LOGINS = 4  # for one push


class Image(ImageSource):
    """One image in an engine and a registry. Each step compares what is wanted with what is there."""

    def __init__(self, engine: APIClient, recipe: Recipe, flavour: Flavour) -> None:
        super().__init__(recipe, flavour)
        self.engine = engine
        self.pushed: str | None = None
        """Its digest, once `push` has seen it in the registry."""
        self.registry = recipe.image.registry
        self.log_in: Callable[[], tuple[str, str]] | None = None

    @property
    def repository(self) -> str:
        return f"{self.registry}/spotfit" if self.registry else "spotfit"

    @property
    def name(self) -> str:
        return f"{self.repository}:{self.tag}"

    def use_registry(self, registry: str | None, log_in: Callable[[], tuple[str, str]] | None = None) -> None:
        """Changes the registry. `log_in` gives a user and a password; without it, that of `docker login` is used."""
        self.registry, self.log_in = registry, log_in

    def _login(self) -> dict[str, str] | None:
        """A new login for each use: a cloud's may last only an hour, which a build or a push can outlast."""
        if not self.log_in:
            return None
        user, password = self.log_in()
        return {"username": user, "password": password}

    def _found(self, name: str) -> dict[str, Any] | None:
        """What the engine knows of the image of this name, if it has it."""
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
        """The build's arguments. On an ARM machine they name the base's amd64 variant by its digest.

        With the containerd image store, the classic builder takes a base's native variant whatever it is told.
        """
        if self.engine.version()["Arch"] == "amd64":
            return dict(self.arguments)
        log.info("This machine builds for amd64 by emulation. For a remote run, image.build: remote is faster.")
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
        """Pushes, and returns the digest. If the login expires, a new one goes on from the layers that are there."""
        stream = self.engine.push(self.repository, self.tag, stream=True, decode=True, auth_config=self._login())
        try:
            return _show_transfer("Pushing", stream)
        except StreamFailure as failure:
            if not logins_left or not is_refusal(str(failure)):
                raise
        return self._send_layers(logins_left - 1)

    def runnable(self) -> str:
        """A name that cannot come to mean another image: the pushed digest if there is one, else the image's id."""
        if self.registry:
            digest = self.pushed or pushed_digest(self.engine, self.name, self._login()) or self._known_digest()
            if digest:
                return f"{self.repository}@{digest}"
        if not self._found(self.local_name):
            self.build()
        return self.engine.inspect_image(self.local_name)["Id"]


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
    """Shows the build's latest line. Its failure is an error that holds the last lines."""
    recent: deque[str] = deque(maxlen=LINES_SHOWN_ON_FAILURE)
    step = ""
    try:
        with live_line() as show:
            for event in events(stream):
                for line in filter(None, map(str.strip, without_colours(event.get("stream", "")).splitlines())):
                    recent.append(line)
                    if line.startswith("Step "):
                        step = line.partition(" :")[0]
                        show(line[:110])
                    else:
                        show(f"{step}: {line}"[:110])
                if "status" in event:
                    show(f"{step}: {event['status']} {event.get('progress', '')}")
    except StreamFailure as failure:
        is_full = any("no space left" in line.lower() for line in (*recent, str(failure)))
        fix = "Free some of Docker's disk, as with `docker system prune`" if is_full else "Mend the fault shown"
        shown = "".join(f"\n  {line}" for line in recent)
        raise SpotfitError(f"The build failed: {failure}{shown}\n{fix}, then run this again.") from None


def _show_transfer(verb: str, stream: Iterable[dict[str, Any]]) -> str | None:
    """Shows the progress of a push or a pull. Returns the digest that the engine reports."""
    layers: dict[str, tuple[int, int]] = {}
    digest = None
    with live_line() as show:
        for event in events(stream):
            detail = event.get("progressDetail") or {}
            if detail.get("total"):
                layers[event.get("id", "")] = (min(detail.get("current", 0), detail["total"]), detail["total"])
                done = sum(sent for sent, _ in layers.values())
                total = sum(size for _, size in layers.values())
                show(f"{verb}: {size_text(done)} of {size_text(total)}")
            # The containerd image store sends no `aux`, only the line "TAG: digest: sha256:… size: N".
            said = event.get("status", "").partition("digest: ")[2].partition(" ")[0]
            digest = (event.get("aux") or {}).get("Digest") or said or digest
    return digest
