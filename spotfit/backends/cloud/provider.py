"""What differs between the three big clouds, behind the `CloudBackend` that they share."""

import hashlib
from abc import ABC, abstractmethod
from datetime import UTC, datetime
from typing import Any, ClassVar, NamedTuple, Self

from spotfit.backends.backend_records import Failure, Lack, NotLoggedIn, Quota
from spotfit.backends.machine_kinds import Machine
from spotfit.remote.launch_records import Group, Launch

BOOT_DISK_GB = 128
BOOT_AND_SCRATCH_DISK_GB = 512  # for a machine with no NVMe of its own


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
    """One cloud's names and API, for one account.

    OpenTofu makes the resources, from `infra/NAME`. The API is for asking, starting and stopping. A launch's `label`
    is the name of its group, and `home` is the region of the base stack.
    """

    name: ClassVar[str]
    scheme: ClassVar[str]
    """Of its object store, such as `s3`."""
    regions: ClassVar[tuple[str, ...]]
    """The default, then those that are tried when it has no capacity."""
    region_pattern: ClassVar[str]
    quota_page: ClassVar[str]
    example_account: ClassVar[str]
    """What a dry run has in place of a real account's id."""
    ssh_rule: ClassVar[str]
    """The address of the firewall rule for SSH in the run stack."""
    kept_resources: ClassVar[tuple[str, ...]]
    """The results' bucket, which no destroy takes."""
    writable_prefix: ClassVar[str] = ""
    """Where in that bucket a VM may put results with no further grant."""
    reaches_ungranted_buckets: ClassVar[bool] = False
    """Whether a VM tries its own identity on a bucket that it cannot be granted, in place of the user's login."""

    def __init__(self, account: str) -> None:
        self.account = account
        # Names follow from the account, so any machine with the login finds them.
        digest = hashlib.sha256(f"{self.name} {account}".encode()).hexdigest()[:12]
        self.bucket, self.state_bucket = f"spotfit{digest}", f"spotfitstate{digest}"

    @classmethod
    @abstractmethod
    def logged_in(cls) -> Self:
        """The account of the cloud's usual login on this machine. If there is none, it raises `NotLoggedIn`."""

    @classmethod
    def example(cls) -> Self:
        """An account that does not exist, for what needs no login."""
        return cls(cls.example_account)

    def address(self, bucket: str) -> str:
        return f"{self.scheme}://{bucket}"

    @abstractmethod
    def needs(self, machine: Machine, spot: bool) -> list[str]:
        """What the account must have to rent this, a line each. It asks the cloud nothing."""

    @abstractmethod
    def missing(self) -> list[Lack]:
        """All that the account lacks, apart from quota. It changes nothing."""

    def prepare(self) -> None:  # noqa: B027
        """Turns on the services that a launch uses, which costs nothing. It is safe to repeat."""

    @abstractmethod
    def classify(self, error: str) -> Failure | None:
        """What a group's error means, or that of an apply or a start. None if it is not known."""

    def is_late(self, error: str) -> bool:
        """Whether the base stack failed only because something new has not yet spread through the cloud."""
        return False

    @abstractmethod
    def has_state_bucket(self) -> bool: ...

    @abstractmethod
    def make_state_bucket(self, region: str) -> None:
        """Makes the private, versioned bucket that OpenTofu needs before it can make anything. It is safe to repeat."""

    @abstractmethod
    def state_backend(self, key: str, home: str) -> dict[str, Any]:
        """OpenTofu's `backend` block for the state that is stored under this key."""

    @abstractmethod
    def grant_for(self, location: str) -> str | None:
        """What the base stack must name for VMs to reach this address of the same cloud, if it can grant that."""

    @abstractmethod
    def example_outputs(self, region: str) -> dict[str, Any]:
        """What a dry run has in place of the base stack's outputs."""

    def base_variables(self, regions: list[str]) -> dict[str, Any]:
        """The variables that only this cloud's base stack takes."""
        return {"regions": regions}

    def disk_gb(self, machine: Machine) -> int:
        """The size of the VM's boot disk."""
        return BOOT_DISK_GB if machine.has_nvme else BOOT_AND_SCRATCH_DISK_GB

    def secret_name(self, label: str) -> str:
        """A name for a launch's secret. It is asked for once, and the launch's record keeps it."""
        return label

    @abstractmethod
    def run_variables(self, rental: Rental, base: dict[str, Any]) -> dict[str, Any]:
        """The variables that only this cloud's run stack takes. `base` is the base stack's outputs."""

    @abstractmethod
    def vm_settings(self, launch: Launch, home: str, base: dict[str, Any]) -> dict[str, str]:
        """The names by which the supervisor finds its bucket, group and secret in this cloud."""

    def container_env(self, home: str, base: dict[str, Any]) -> dict[str, str]:
        """Variables that pin the stores' SDKs to the VM's identity, and make them retry the metadata service."""
        return {}

    @abstractmethod
    def quotas(self, machine: Machine, region: str, spot: bool) -> list[Quota]: ...

    @abstractmethod
    def zones(self, machine: Machine, region: str, spot: bool) -> list[str]:
        """The zones that offer the machine to this account, on these terms."""

    def highest_price(self, machine: Machine, region: str, zones: list[str], spot: bool) -> float | None:
        """The most that an hour can cost in these zones, where the cloud knows better than the catalogue."""
        return None

    @abstractmethod
    def registry(self, home: str) -> str:
        """The address of the base stack's registry of images."""

    @abstractmethod
    def registry_login(self, home: str) -> tuple[str, str]:
        """A user name and a short-lived password for it."""

    @abstractmethod
    def put_secret(self, name: str, home: str, value: str) -> None: ...

    @abstractmethod
    def delete_secret(self, name: str, home: str) -> None: ...

    @abstractmethod
    def group(self, label: str, region: str) -> Group | None:
        """A launch's group. None only if the cloud says that neither it nor a VM of it exists."""

    @abstractmethod
    def start(self, label: str, region: str) -> None:
        """Asks the group, which the run stack has just made, for its one VM."""

    def repair(self, label: str, region: str) -> str | None:
        """Clears what keeps a live group from getting its VM, and says what it did."""
        return None

    def boot_log(self, label: str, region: str) -> str:
        """The console of the group's VM, or empty text."""
        return ""

    @abstractmethod
    def delete_group(self, label: str, region: str) -> None:
        """Deletes a group with its VM. It needs no state, so it also takes what a cancelled apply has left.

        It is called at every poll until the group is gone. A refusal that may pass is a TransientError.
        """

    def sweep(self, label: str, region: str) -> None:  # noqa: B027
        """Deletes the launch's leftovers, once its group is gone. It is safe to repeat."""

    def leftovers(self, regions: list[str]) -> list[Leftover]:
        """What bills beside the groups, for every launch."""
        return []

    @abstractmethod
    def labels(self, regions: list[str]) -> dict[str, str]:
        """The region of every group that is tagged as Spotfit's."""


def utc_text(seconds: float) -> str:
    """A time as the stacks take it."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def missing_library(cloud: str) -> NotLoggedIn:
    """The error for a cloud whose extra is not installed."""
    return NotLoggedIn(
        f"{cloud} needs libraries that are not installed.\nIn Spotfit's folder, run: pip install '.[{cloud}]'"
    )
