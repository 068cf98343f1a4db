"""What a launch needs from a cloud. Resources are made by OpenTofu; the API is for asking, starting and stopping."""

import hashlib
import re
from abc import ABC, abstractmethod
from datetime import UTC, datetime
from enum import Enum
from typing import Any, ClassVar, NamedTuple, Self

from spotfit.backends.machines import Machine
from spotfit.errors import SpotfitError
from spotfit.remote.launch_records import Group, Launch

DISK_GB = {True: 128, False: 512}  # by whether the machine has scratch NVMe


class NotLoggedIn(SpotfitError):
    pass


class Quota(NamedTuple):
    name: str
    limit: float
    used: float
    each: int
    """What one VM takes."""
    is_binding: bool = True
    """A shortage of one that is not binding is only warned of."""


class Failure(Enum):
    """Why no VM came, which decides what is tried next."""

    QUOTA = "quota"
    """Another region or machine may have some, and waiting is of no use."""
    CAPACITY = "capacity"
    """It may come with time, or in another place."""
    LASTING = "lasting"
    """A policy, a right or an image, which would fail anywhere."""


class Lack(NamedTuple):
    """A prerequisite that the account is missing."""

    name: str
    message: str
    """The cause, and on a second line the fix."""
    is_binding: bool = True
    """False if `train` mends it by itself, or if it could not be checked."""


class Leftover(NamedTuple):
    """Something of a launch's that bills, and that its group does not take with it."""

    label: str
    region: str
    what: str


class Rental(NamedTuple):
    """What a run stack is filled from. The launch has the region, the price and the deadline."""

    launch: Launch
    machine: Machine
    zones: list[str]
    spot: bool
    public_key: str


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
    writable_prefix: ClassVar[str] = ""
    """Where in that bucket a VM may put results with no further grant."""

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

    def needs(self, machine: Machine, spot: bool) -> list[str]:
        """What the account must have to rent this, a line each. It asks the cloud nothing."""
        return []

    def missing(self) -> list[Lack]:
        """All that the account lacks, apart from quota. It changes nothing."""
        return []

    def prepare(self) -> None:  # noqa: B027
        """Turns on the services that a launch uses, which costs nothing. It is safe to repeat."""

    def classify(self, error: str) -> Failure | None:
        """For a group's error, or that of an apply or a start. None if it is not known."""
        return Failure.QUOTA if re.search("quota", error, re.I) else None

    def is_late(self, error: str) -> bool:
        """Whether the base stack failed only because something new has not yet spread through the cloud."""
        return False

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

    def base_variables(self, regions: list[str]) -> dict[str, Any]:
        """Those of its own that the base stack takes."""
        return {"regions": regions}

    def disk_gb(self, machine: Machine) -> int:
        return DISK_GB[machine.has_nvme]

    def secret_name(self, label: str) -> str:
        """It is asked once for each launch, whose record keeps the answer."""
        return label

    @abstractmethod
    def run_variables(self, rental: Rental, base: dict[str, Any]) -> dict[str, Any]:
        """Those of its own that the run stack takes. `base` is the base stack's outputs."""

    @abstractmethod
    def vm_settings(self, launch: Launch, home: str, base: dict[str, Any]) -> dict[str, str]: ...

    def container_env(self, home: str, base: dict[str, Any]) -> dict[str, str]:
        """It pins the stores' SDKs to the VM's identity, and makes them patient with the metadata service."""
        return {}

    @abstractmethod
    def quotas(self, machine: Machine, region: str, spot: bool) -> list[Quota]: ...

    @abstractmethod
    def zones(self, machine: Machine, region: str, spot: bool) -> list[str]:
        """Those that offer the machine to this account, on these terms."""

    def highest_price(self, machine: Machine, region: str, zones: list[str], spot: bool) -> float | None:
        """The most that an hour can cost in these zones, where the cloud knows better than the catalogue."""
        return None

    @abstractmethod
    def registry(self, home: str) -> str: ...

    @abstractmethod
    def registry_login(self, home: str) -> tuple[str, str]: ...

    @abstractmethod
    def put_secret(self, name: str, home: str, value: str) -> None: ...

    @abstractmethod
    def delete_secret(self, name: str, home: str) -> None: ...

    @abstractmethod
    def group(self, label: str, region: str) -> Group | None:
        """None only if the cloud says that neither it nor a VM of it exists."""

    @abstractmethod
    def start(self, label: str, region: str) -> None: ...

    def repair(self, label: str, region: str) -> str | None:
        """Clears what keeps a live group from getting its VM, and says what it did."""
        return None

    def boot_log(self, label: str, region: str) -> str:
        """The console of the group's VM, or empty text."""
        return ""

    @abstractmethod
    def delete_group(self, label: str, region: str) -> None:
        """With its VM. It needs no state, so it also takes what a cancelled apply has left.

        It is called at every poll until the group is gone. A refusal that may pass is a TransientError.
        """

    def sweep(self, label: str, region: str) -> None:  # noqa: B027
        """Deletes the launch's leftovers, once its group is gone. It is safe to repeat."""

    def leftovers(self, regions: list[str]) -> list[Leftover]:
        return []

    @abstractmethod
    def labels(self, regions: list[str]) -> dict[str, str]:
        """The region of every group that is tagged as Spotfit's."""


def utc_text(seconds: float) -> str:
    """A time as the stacks take it."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def missing_library(cloud: str) -> NotLoggedIn:
    return NotLoggedIn(
        f"{cloud} needs libraries that are not installed.\nIn Spotfit's folder, run: pip install '.[{cloud}]'"
    )
