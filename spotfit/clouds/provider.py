"""What a launch needs from a cloud. Resources are made by OpenTofu; the API is for asking, starting and stopping."""

import hashlib
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

from spotfit.clouds.machines import Machine
from spotfit.errors import SpotfitError

_QUOTA_ERROR = re.compile(r"quota|MaxSpotInstanceCountExceeded|VcpuLimitExceeded|max spot instance|vcpu limit", re.I)


class NotLoggedIn(SpotfitError):
    pass


class Quota(NamedTuple):
    name: str
    limit: float
    used: float
    each: int
    """What one VM takes."""


@dataclass
class Group:
    """A launch's group, as the cloud sees it."""

    wanted: int
    vms: list[str] = field(default_factory=list)
    """The public address of each VM that bills; empty text while it has none."""
    error: str | None = None
    """Why the last try to get a VM failed."""

    @property
    def lacks_quota(self) -> bool:
        return bool(_QUOTA_ERROR.search(self.error or ""))


class Provider(ABC):
    name: ClassVar[str]
    scheme: ClassVar[str]
    regions: ClassVar[tuple[str, ...]]
    """The default, then those that are tried when it has no capacity."""
    region_pattern: ClassVar[str]
    quota_page: ClassVar[str]
    example_account: ClassVar[str]
    kept_resources: ClassVar[tuple[str, ...]]
    """The results' bucket, which no destroy takes."""

    def __init__(self, account: str) -> None:
        self.account = account
        # Names follow from the account, so any machine with the login finds them.
        digest = hashlib.sha256(f"{self.name} {account}".encode()).hexdigest()[:12]
        self.bucket, self.state_bucket = f"spotfit{digest}", f"spotfitstate{digest}"

    @classmethod
    @abstractmethod
    def logged_in(cls) -> Self: ...

    def address(self, bucket: str) -> str:
        return f"{self.scheme}://{bucket}"

    @abstractmethod
    def has_state_bucket(self) -> bool: ...

    @abstractmethod
    def make_state_bucket(self, region: str) -> None:
        """Private and versioned. It is safe to repeat."""

    @abstractmethod
    def backend(self, key: str, home: str) -> dict[str, Any]: ...

    @abstractmethod
    def grant_for(self, location: str) -> str | None:
        """What the base stack must name for VMs to reach this address of the same cloud, if it can grant that."""

    @abstractmethod
    def example_outputs(self, region: str) -> dict[str, Any]:
        """In place of the base stack's, for a dry run."""

    @abstractmethod
    def run_variables(self, machine: Machine, region: str, zones: list[str], base: dict[str, Any]) -> dict[str, Any]:
        """Those of its own that the run stack takes. `base` is the base stack's outputs."""

    @abstractmethod
    def vm_settings(self, label: str, region: str, home: str, base: dict[str, Any]) -> dict[str, str]: ...

    def container_env(self, home: str, base: dict[str, Any]) -> dict[str, str]:
        return {}

    @abstractmethod
    def quotas(self, machine: Machine, region: str, spot: bool) -> list[Quota]: ...

    @abstractmethod
    def zones(self, machine: Machine, region: str) -> list[str]:
        """Those that offer the machine."""

    @abstractmethod
    def registry(self, home: str) -> str: ...

    @abstractmethod
    def registry_login(self, home: str) -> tuple[str, str]: ...

    @abstractmethod
    def put_secret(self, label: str, home: str, value: str) -> None: ...

    @abstractmethod
    def delete_secret(self, label: str, home: str) -> None: ...

    @abstractmethod
    def group(self, label: str, region: str) -> Group | None:
        """None only if the cloud says that neither it nor a VM of it exists."""

    @abstractmethod
    def start(self, label: str, region: str) -> None: ...

    @abstractmethod
    def delete_group(self, label: str, region: str) -> None:
        """With its VM. It needs no state, so it also takes what a cancelled apply has left."""

    @abstractmethod
    def labels(self, regions: list[str]) -> dict[str, str]:
        """The region of every group that is tagged as Spotfit's."""


def missing_library(cloud: str) -> NotLoggedIn:
    return NotLoggedIn(
        f"{cloud} needs libraries that are not installed.\nIn Spotfit's folder, run: pip install '.[{cloud}]'"
    )
