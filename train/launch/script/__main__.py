"""Runs the user's script in each process. It needs only the standard library, since the script chooses the rest."""

import contextlib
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
CLEAN = (0, 75)  # the second asks for another start
Ending = int | str | None  # an exit status, or last words; None if a signal ended the script


def _run(file: str) -> int | str:
    try:
        runpy.run_path(file, run_name="__main__")
    except SystemExit as ending:
        if ending.code is None or isinstance(ending.code, int):
            return int(ending.code or 0)
        print(words := str(ending.code), file=sys.stderr)
    except BaseException as error:
        traceback.print_exc()
        words = f"{type(error).__name__}: {error}"
    else:
        return 0
    return words[:2000].encode(errors="backslashreplace").decode() or 1


def _record(ending: Ending, file: Path) -> None:
    partial = file.with_name(f".exit-{os.getpid()}")
    partial.write_text(json.dumps(ending))
    partial.replace(file)


def _be_the_script(file: str, record: Path) -> None:
    faulthandler.enable(all_threads=False)  # the launcher tells a crash from a kill by what this prints
    own_id = os.getpid()
    for name in [name for name in sys.modules if name.partition(".")[0] == "train"]:
        del sys.modules[name]  # else the script's `import train` would get this package, and not its own train.py
    ending = _run(file)
    if os.getpid() == own_id:  # and not a fork that the script made
        _record(ending, record)  # now, since after an error Python may wait for the script's threads for ever
    sys.exit(ending if isinstance(ending, int) else 1)


def _wait_for_script(script: int, record: Path) -> None:
    """Passes on the request to stop, and records how the script really ended."""

    def ask_to_stop(*_: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(script, signal.SIGTERM)

    def watch_stop_file() -> None:
        while not stop.exists():
            time.sleep(0.1)
        ask_to_stop()

    stop = Path(os.environ["SPOTFIT_STOP_FILE"])
    signal.signal(signal.SIGTERM, ask_to_stop)
    threading.Thread(target=watch_stop_file, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(script, 0)[1])
    # Some libraries crash while Python shuts down, when the script's work is done.
    if record.exists() and (json.loads(record.read_text()) not in CLEAN or -status in (signal.SIGSEGV, signal.SIGABRT)):
        return
    _record(status if status >= 0 else None, record)
    if status < 0 and stop.exists() and os.environ.get("WORLD_SIZE", "1") != "1":
        sys.exit(1)  # `accelerate launch` then ends the others, which may be waiting for this one


def main() -> None:
    script = os.fork()  # `accelerate launch` hides the exit status, and after `os._exit` only a parent can learn it
    on_starter_death(lambda: os.killpg(0, signal.SIGKILL))
    work = Path(os.environ["SPOTFIT_WORK"])
    while not (work / ORDERS).exists():
        time.sleep(0.02)
    orders = json.loads((work / ORDERS).read_text())
    os.environ.update(orders["env"])
    folder = os.path.dirname(orders["file"])
    os.chdir(folder)
    sys.path.insert(0, folder)
    sys.argv = [orders["file"], *orders["args"]]
    record = work / f"exit-{os.environ.get('LOCAL_RANK', '0')}.json"
    if script:
        _wait_for_script(script, record)
    else:
        _be_the_script(orders["file"], record)


if __name__ == "__main__":
    main()
