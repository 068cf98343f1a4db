"""Runs one side of a comparison, and measures the memory of all its processes together."""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from spotfit.paths import BUNDLE


def peak_bytes(command: Sequence[str | Path], folder: Path, *, is_measured: bool = True) -> int:
    """The highest sum of proportional set sizes, read five times a second. With a GPU, of its memory in use.

    Reading them takes a share of a core, so a turn that times short steps goes unmeasured, and gives 0.
    """
    peak, on_gpu = 0, _gpu_bytes()
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen(list(map(str, command)), cwd=folder, stdout=log, stderr=log)
        while is_measured and process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                now = sum(map(_proportional, family)) if on_gpu is None else (_gpu_bytes() or 0) - on_gpu
                peak = max(peak, now)
            time.sleep(0.2)
        if process.wait():
            log.seek(0)
            sys.exit(f"{command[:3]} failed:\n{log.read().decode(errors='replace')[-4000:]}")
    return peak


def _proportional(process: psutil.Process) -> int:
    return process.memory_full_info().pss


def _gpu_bytes() -> int | None:
    import pynvml

    try:
        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)).used
    except pynvml.NVMLError:
        return None


def python_with(name: str, requirements: Sequence[str], environment: Mapping[str, str] | None = None) -> Path:
    """An interpreter that has this one's packages and a peer's, so that both sides run the same torch."""
    folder = BUNDLE / ".cache/peers" / name
    if not (folder / "ready").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "requirements.txt").write_text("\n".join(requirements))
        install = ["bash", BUNDLE / "docker/extras.sh", sys.executable, folder, folder / "requirements.txt"]
        subprocess.run(list(map(str, install)), check=True, stdout=sys.stderr, env=environment)
        (folder / "ready").touch()
    return folder / "bin/python"
