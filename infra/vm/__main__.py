"""The supervisor's entry point: python3 -m vm CONFIG.json"""

import fcntl
import importlib
import json
import os
import sys
import time
from pathlib import Path
from typing import TextIO

from spotfit.remote.protocol import SupervisorConfig

from .machine import Machine, Simulation
from .supervisor import Supervisor


def main() -> None:
    path = Path(sys.argv[1])
    settings = {**json.loads(path.read_text()), **json.loads(os.environ.get("SPOTFIT_VM_SETTINGS", "{}"))}
    config = SupervisorConfig.from_dict(settings)
    with path.with_name("lock").open("a") as lock:
        _take(lock)
        machine = Machine(config, path.parent, Simulation.from_dict(settings))
        provider = importlib.import_module(f"{__package__}.{config.provider_module}").Provider(machine)
        Supervisor(machine, provider).run()
        os._exit(0)  # without waiting for a download or a command that hangs


def _take(lock: TextIO) -> None:
    """Locks the file and writes this process's id into it. It fails if the launch has a supervisor already."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        time.sleep(1)  # the user's side takes it for a moment, to see whether anyone holds it
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    lock.truncate(0)
    print(os.getpid(), file=lock, flush=True)


if __name__ == "__main__":
    main()
