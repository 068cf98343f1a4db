"""python3 -m vm CONFIG.json"""

import importlib
import json
import os
import sys
from pathlib import Path

from .machine import Machine
from .supervisor import Supervisor


def main() -> None:
    path = Path(sys.argv[1])
    # The variable can set `root` for every path, `gateway` for every address, and `pace` for every wait.
    config = {**json.loads(path.read_text()), **json.loads(os.environ.get("SPOTFIT_VM_SETTINGS", "{}"))}
    machine = Machine(config, path.parent)
    provider = importlib.import_module(f"{__package__}.{config['provider']}").Provider(machine)
    Supervisor(machine, provider).run()


if __name__ == "__main__":
    main()
