"""A remote run's log. Each VM writes its own into the control folder, in numbered parts."""

from spotfit.console import masked_bytes
from spotfit.remote.launch_records import Control
from spotfit.remote.protocol import Heartbeat
from spotfit.terminal import terminal

TAIL_BYTES = 2000


class LogFollower:
    """Copies that log to the file descriptor `out`, and remembers how far it has got."""

    def __init__(self, control: Control, out: int) -> None:
        self.control, self.out = control, out
        self.vm, self.part, self.offset = 1, 0, 0

    def skip_to_tail(self, launch: int) -> None:
        """Skips all but this launch's last lines."""
        vms = self.control.vms()
        if not vms or vms[-1].launch != launch:
            self.vm = len(vms) + 1
            return
        self.vm, self.part = vms[-1].number, vms[-1].log_part
        text = self.control.log_part(self.vm, self.part)
        if len(text) > TAIL_BYTES:
            self.offset = text.find(b"\n", len(text) - TAIL_BYTES) + 1

    def print_new(self, vms: list[Heartbeat]) -> None:
        """Prints what has come since the last call. `vms` are all of the run's."""
        for vm in vms[self.vm - 1 :]:
            first_part = self.part if vm.number == self.vm else 0
            for part in range(first_part, vm.log_part + 1):
                shown = self.offset if (vm.number, part) == (self.vm, self.part) else 0
                text = self.control.log_part(vm.number, part)
                terminal.relay(masked_bytes(text[shown:]), self.out)
                self.vm, self.part, self.offset = vm.number, part, max(shown, len(text))
