"""python3 -m vm CONFIG.json"""

import fcntl
import importlib
import json
import os
import sys
import time
from pathlib import Path

from .machine import Machine
from .supervisor import Supervisor


def main() -> None:
    path = Path(sys.argv[1])
    # The variable can set `root` for every path, `gateway` for every address, and `pace` for every wait.
    config = {**json.loads(path.read_text()), **json.loads(os.environ.get("SPOTFIT_VM_SETTINGS", "{}"))}
    lock = open(path.with_name("lock"), "a")  # noqa: SIM115 (held until the process ends)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        time.sleep(1)  # the user's side takes it for a moment, to see whether anyone holds it
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    lock.truncate(0)
    print(os.getpid(), file=lock, flush=True)
    machine = Machine(config, path.parent)
    provider = importlib.import_module(f"{__package__}.{config['provider']}").Provider(machine)
    Supervisor(machine, provider).run()
    os._exit(0)  # without waiting for a download or a command that hangs


if __name__ == "__main__":
    main()
