"""All that Spotfit has in one cloud account: the base stack, and each launch's stack and group."""

import contextlib
import os
import time
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from pydantic import BaseModel

from spotfit.backends.cloud.provider import Leftover, Provider
from spotfit.backends.cloud.tofu import Stack, TofuFailed
from spotfit.console import log
from spotfit.errors import TransientError
from spotfit.remote.launch_records import Launch, poll_seconds
from spotfit.storage.store import Store, open_store

GONE_SECONDS = 900
LATE_SECONDS = 600  # how long something new can take to spread through a cloud


class Base(BaseModel):
    """The stored record of the base stack, which holds the bucket, registry, network and identity of all runs.

    Its lists only grow, so that one run never takes away what another uses.
    """

    home: str
    """The region of the buckets and the registry: the first that was ever used."""
    regions: list[str] = []
    """Those that have a network."""
    reads: list[str] = []
    """The user's own buckets that VMs may read, and below, those that they may write."""
    writes: list[str] = []
    applied: str | None = None
    """The digest of the stack as it was last applied in full."""
    outputs: dict[str, Any] = {}

    def with_more(self, regions: Iterable[str], reads: Iterable[str], writes: Iterable[str]) -> "Base":
        lists = {"regions": regions, "reads": reads, "writes": writes}
        return self.model_copy(update={key: sorted({*getattr(self, key), *more}) for key, more in lists.items()})

    def stack(self, provider: Provider) -> Stack:
        variables = {
            "account": provider.account,
            "name": provider.bucket,
            "region": self.home,
            "tags": {"spotfit": "base"},
        }
        own = provider.base_variables(self.regions)
        return Stack(provider.name, "base", variables | own | {"reads": self.reads, "writes": self.writes})


class CloudAccount:
    """Spotfit's resources in one account. Their records are in the state bucket, so any machine can take over."""

    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self.bucket = provider.address(provider.bucket)
        """The address of the bucket that holds uploads and results."""
        self.base: Base | None = None
        """None while Spotfit has made nothing in this account."""
        if provider.has_state_bucket() and (stored := self.state.read("base.json")):
            self.base = Base.model_validate_json(stored)

    @cached_property
    def state(self) -> Store:
        """The state bucket."""
        return open_store(self.provider.address(self.provider.state_bucket))

    @property
    def home(self) -> str:
        """The base stack's region. Every launch rests on that stack."""
        assert self.base
        return self.base.home

    @property
    def regions(self) -> list[str]:
        """All in which it may have something."""
        return sorted({*self.provider.regions, *(self.base.regions if self.base else ())})

    def _save_base(self, base: Base) -> None:
        self.state.write("base.json", base.model_dump_json().encode())
        self.base = base

    def ensure_base(self, region: str, reads: Iterable[str], writes: Iterable[str]) -> Base:
        """Makes the base stack, or extends it to this region and these buckets. It does only what is missing."""
        base = (self.base or Base(home=region)).with_more([region], reads, writes)
        stack = base.stack(self.provider)
        if stack.digest != base.applied:
            log.info("Making the bucket, registry, network and identity on %s, in %s.", self.provider.name, base.home)
            self.provider.make_state_bucket(base.home)
            self._save_base(base)
            base.outputs = self._apply_base(stack, base.home)
            base.applied = stack.digest
            self._save_base(base)
        return base

    def _apply_base(self, stack: Stack, home: str) -> dict[str, Any]:
        deadline = time.monotonic() + LATE_SECONDS
        while True:
            try:
                return stack.run(self.provider.state_backend("base", home), "apply")
            except TofuFailed as error:
                if not self.provider.is_late(error.said) or time.monotonic() > deadline:
                    raise
            log.info("%s has not caught up with what was just made. Trying again.", self.provider.name)
            time.sleep(3 * poll_seconds())

    def remove_base(self) -> None:
        """Destroys the base stack, apart from the bucket of results."""
        if self.base and self.base.regions:
            base = self.base.model_copy(update={"applied": None})
            self._save_base(base)
            kept = (f"-exclude={resource}" for resource in self.provider.kept_resources)
            base.stack(self.provider).run(self.provider.state_backend("base", base.home), "destroy", *kept)
            self._save_base(Base(home=base.home))

    def run_stack(self, launch: Launch, *arguments: str) -> None:
        """Runs OpenTofu's `apply` or `destroy` on a launch's own stack."""
        state = self.provider.state_backend(f"runs/{launch.label}", self.home)
        Stack(self.provider.name, "run", launch.variables).run(state, *arguments)

    def tagged_groups(self) -> dict[str, str]:
        """The region of every group of Spotfit's, by its label."""
        return self.provider.labels(self.regions) if self.base else {}

    def leftovers(self) -> list[Leftover]:
        return self.provider.leftovers(self.regions) if self.base else []

    def remove_group(self, label: str, region: str) -> None:
        """Deletes a group with its VM. A cloud refuses or drops that while the group is busy, so it is asked again."""
        provider, refusal = self.provider, ""
        deadline = time.monotonic() + float(os.environ.get("SPOTFIT_GONE_SECONDS", GONE_SECONDS))
        if group := provider.group(label, region):
            log.info("Deleting %s, and waiting for %s to confirm it.", label, provider.name)
        while group:
            try:
                provider.delete_group(label, region)
                refusal = ""
                if not provider.group(label, region):
                    break
            except TransientError as error:
                refusal = f" {str(error).splitlines()[0]}"
            if time.monotonic() > deadline:
                raise TransientError(
                    f"{provider.name} still shows {label} in {region}, with {len(group.vms)} VM that may bill."
                    f"{refusal}\nRun `down` again, or delete it in the cloud's console."
                )
            time.sleep(poll_seconds())
            with contextlib.suppress(TransientError):
                group = provider.group(label, region)
        provider.sweep(label, region)
