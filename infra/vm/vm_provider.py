"""What the supervisor needs from a cloud, or from an SSH host."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Callable

from .machine import Machine, has_status


class VmProvider(ABC):
    """The machine's bucket, secrets, eviction notice and group. Each provider's module has a subclass, `Provider`."""

    scratch_model = ""
    """A pattern for the whole model string of this cloud's scratch disks."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self.own = machine, machine.config.own

    @abstractmethod
    def open(self, name: str) -> Any:
        """A file of the bucket, as a stream."""

    @abstractmethod
    def write(self, name: str, content: bytes, if_absent: bool = False) -> None:
        """Writes a file of the bucket. With `if_absent`, one that exists is an error."""

    @abstractmethod
    def secret(self) -> str:
        """The launch's `Secrets`, as JSON."""

    @abstractmethod
    def registry_login(self) -> tuple[str, str] | None:
        """The user name and password for the image's registry."""

    @abstractmethod
    def notice(self) -> str | None:
        """Why this VM is about to stop, if it is."""

    @abstractmethod
    def end_group(self) -> None:
        """Makes the group want no VM, which ends this one too."""

    def ways_to_end(self) -> list[Callable[[], None]]:
        """They are tried in turn until one returns. Each must leave the group wanting no VM."""
        return [self.end_group]

    def prove_right(self) -> None:  # noqa: B027
        """A write that changes nothing, and is refused with 401 or 403 if this VM may not end its group."""

    def read(self, name: str) -> bytes | None:
        """A file of the bucket, or None if there is no such file."""
        try:
            with self.open(name) as stream:
                return stream.read()
        except OSError as error:
            if isinstance(error, FileNotFoundError) or has_status(error, 404):
                return None
            raise

    def create(self, name: str, content: bytes) -> bool:
        """Writes a file unless it exists. Returns whether it did."""
        try:
            self.write(name, content, if_absent=True)
        except OSError as error:
            if isinstance(error, FileExistsError) or has_status(error, 409, 412):
                return False
            raise
        return True
