import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from spotfit.storage.store import clear_partials
from spotfit.storage.temporary import temporary_folder
from tests.support import data, runs

WRITER = """
import sys
from pathlib import Path
from spotfit.storage.store import replacing
from spotfit.storage.temporary import temporary_folder
with temporary_folder(Path("cache")) as folder, replacing(Path("out/model/weights")) as partial:
    (folder / "shard").touch()
    partial.touch()
    print(folder, flush=True)
    sys.stdin.read()
"""


@contextmanager
def writer():
    env = os.environ | {"PYTHONPATH": str(runs.ROOT)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER], env=env, text=True, **pipes) as process:
        yield process, Path(process.stdout.readline().strip())


def test_a_signal_removes_temporary_files_and_still_ends_the_process():
    with writer() as (process, _):
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    assert os.listdir("cache") == os.listdir("out/model") == []


def test_only_what_a_killed_process_left_is_cleared():
    data.files(".", {"cache/mine.lock": "", "out/model/.mine.00000100.partial": ""})
    with writer() as (process, theirs):
        with temporary_folder(Path("cache")):
            assert (theirs / "shard").exists()
        process.kill()
    assert len(os.listdir("out/model")) == 2
    with temporary_folder(Path("cache")):
        clear_partials(Path("out"))
    assert (os.listdir("cache"), os.listdir("out/model")) == (["mine.lock"], [".mine.00000100.partial"])
