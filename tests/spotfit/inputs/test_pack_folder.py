"""A `pack` that is stopped leaves nothing, or nothing that is read as data or outlasts the next one."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from spotfit.errors import SpotfitError
from spotfit.inputs.packer import pack
from spotfit.recipe.schema import Source
from spotfit.specs.data_specs import PictureFiles
from tests.support import data, runs

# The real command, which waits for its stdin before the third time that Python raises an audit event for a path.
PAUSING = """
import sys
from spotfit.cli import main
seen = []
def pause(event, arguments):
    if event == sys.argv[1] and str(arguments[0]).endswith(".partial") and seen.append(1) is None and len(seen) == 3:
        print(flush=True)
        sys.stdin.read()
sys.addaudithook(pause)
main("pack --source photos --out new/shards --shard-samples 1".split())
"""
WRITING, MOVING = "open", "os.rename"
OUT = Path("new/shards")


@contextmanager
def paused_pack(moment):
    data.files("photos", data.pairs("abcd"))
    command, env = [sys.executable, "-c", PAUSING, moment], os.environ | {"PYTHONPATH": str(runs.ROOT)}
    hangup = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # nohup would pass on its own
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        signal.signal(signal.SIGHUP, hangup)
        assert process.stdout.readline()
        yield process


@pytest.mark.parametrize(
    ("stop", "moment"), [(signal.SIGTERM, WRITING), (signal.SIGHUP, MOVING), (signal.SIGINT, WRITING)]
)
def test_a_stopped_pack_leaves_nothing(stop, moment):
    with paused_pack(moment) as process:
        process.send_signal(stop)
        assert process.wait() in (-stop, 128 + stop)
    assert os.listdir() == ["photos"]


@pytest.mark.parametrize("moment", [WRITING, MOVING])
def test_what_a_killed_pack_leaves_is_never_data_and_goes_with_the_next(moment):
    data.files(OUT, {"notes.partial": "mine", ".mine/0.partial": "mine"})
    with paused_pack(moment) as process:
        process.kill()
    for source in (str(OUT), f"{OUT}/*.tar", f"{OUT}/.*/*"):
        with pytest.raises(SpotfitError, match=r"holds no pictures|does not exist|`pack` did not end"):
            PictureFiles().shards([Source(path=os.path.abspath(source))])
    pack(Path("photos"), OUT)
    assert sorted(os.listdir(OUT)) == [".mine", "000000.tar", "notes.partial"]
    assert runs.inspected(f"data.source={OUT}").usable == 4


def test_a_live_pack_keeps_its_folder_to_itself():
    with paused_pack(WRITING) as process, pytest.raises(SpotfitError, match="another `pack` is writing"):
        pack(Path("photos"), OUT)
    assert process.returncode == 0
    assert sorted(os.listdir(OUT)) == [f"00000{number}.tar" for number in range(4)]
