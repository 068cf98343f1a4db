"""The watch for a silent VM. A VM bills from the moment that it exists, but only a heartbeat shows that it works."""

import os
import time

from spotfit.remote.launch_records import Group
from spotfit.remote.protocol import Heartbeat

SILENT_SECONDS = 900  # a boot, and the ten minutes that a new role can take


class Silence:
    """How long a group has had a VM and no new heartbeat. It goes by this machine's clock, never by the VM's."""

    def __init__(self) -> None:
        self.limit = float(os.environ.get("SPOTFIT_SILENT_SECONDS", SILENT_SECONDS))
        self.since: float | None = None
        self.beats: list[float] = []

    def is_too_long(self, group: Group | None, vms: list[Heartbeat]) -> bool:
        """Whether the limit has passed. It must be asked at every poll, since that is how it sees new heartbeats."""
        now, beats = time.monotonic(), [vm.beat for vm in vms]
        if not (group and group.vms):
            self.since = None
        elif self.since is None or beats != self.beats:
            self.since = now
        self.beats = beats
        return self.since is not None and now - self.since > self.limit
