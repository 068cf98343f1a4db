"""Runs the user's script in each process. It needs only the standard library, since the script chooses the rest."""

import faulthandler
import json
import os
import runpy
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

from train.lifeline import on_starter_death

ORDERS = "script.json"


def _signal_on_stop(file: Path) -> None:
    while not file.exists():
        time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGTERM)


def _run(file: str) -> int | str:
    try:
        runpy.run_path(file, run_name="__main__")
    except SystemExit as ending:
        return ending.code or 0
    except BaseException as error:
        traceback.print_exc()
        return f"{type(error).__name__}: {error}"
    return 0


def main() -> None:
    on_starter_death(lambda: os.killpg(0, signal.SIGKILL))
    faulthandler.enable(all_threads=False)  # the launcher tells a crash from a kill by what this prints
    work = Path(os.environ["SPOTFIT_WORK"])
    while not (work / ORDERS).exists():
        time.sleep(0.02)
    orders = json.loads((work / ORDERS).read_text())
    os.environ.update(orders["env"])
    folder = os.path.dirname(orders["file"])
    os.chdir(folder)
    sys.path.insert(0, folder)
    sys.argv = [orders["file"], *orders["args"]]
    threading.Thread(target=_signal_on_stop, args=[Path(os.environ["SPOTFIT_STOP_FILE"])], daemon=True).start()
    # `accelerate launch` would hide the exit status behind a traceback of its own.
    partial = work / f".exit-{os.getpid()}"
    partial.write_text(json.dumps(_run(orders["file"]), default=str))
    partial.replace(work / f"exit-{os.environ.get('LOCAL_RANK', '0')}.json")


if __name__ == "__main__":
    main()
