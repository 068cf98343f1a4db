"""Builds backend.cpp, which must be loaded before torch is."""

import ctypes
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import xxhash

from spotfit.paths import cache_folder
from spotfit.storage.locks import locked
from spotfit.storage.store import replacing

SOURCE = Path(__file__).with_suffix(".cpp")
TORCH = Path(find_spec("torch").origin).parent


def why_not() -> str | None:
    """What this machine lacks for the data-less GPU, if anything."""
    if not shutil.which("g++"):
        return "The data-less GPU needs g++.\nInstall it."
    if not (TORCH / "lib/libtorch_cpu.so").exists() or (TORCH / "lib/libtorch_cuda.so").exists():
        return "The data-less GPU needs Linux, and torch's CPU build.\nRun `make setup FLAVOUR=cpu` in another clone."
    return None


def library() -> Path:
    key = xxhash.xxh3_64_hexdigest(SOURCE.read_bytes() + f"{TORCH} {version('torch')}".encode())
    built = cache_folder() / f"dataless-gpu-{key}.so"
    with locked(built.with_suffix(".lock")):
        if not built.exists():
            with replacing(built) as partial:
                linking = [f"-L{TORCH}/lib", f"-Wl,-rpath,{TORCH}/lib", "-lc10", "-ltorch_cpu"]
                compiling = ["g++", "-std=c++20", "-shared", "-fPIC", f"-I{TORCH}/include", SOURCE]
                subprocess.run([*compiling, *linking, "-o", partial], check=True)
    return built


def restart_with_backend() -> None:
    """Starts this program again with the backend loaded, unless it has it. Call it before anything slow."""
    if problem := why_not():
        sys.exit(problem)
    if not hasattr(ctypes.CDLL(None), "dataless_live"):
        variables = {"LD_PRELOAD": str(library()), "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | variables)
    os.environ.pop("LD_PRELOAD", None)  # other programs have no use for it
