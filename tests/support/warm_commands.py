"""Runs commands in real processes that cost few imports: each is forked from one that has made them."""

import atexit
import contextlib
import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from pathlib import Path


class WarmCommands:
    """Runs `python -m MODULE`, one command at a time, in the caller's folder.

    `imported` may name only modules that read no test's variables as they load.
    """

    def __init__(self, module, imported):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}  # and not that of the test that comes first
        self.server = subprocess.Popen([sys.executable, "-P", __file__, module, *imported], env=env, **pipes)
        self.running = None

    def run(self, arguments, env, answer):
        with tempfile.TemporaryDirectory() as folder:
            streams = [Path(folder, name) for name in ("in", "out", "err")]
            for path, text in zip(streams, (answer, "", ""), strict=True):
                path.write_text(text)
            order = {"arguments": arguments, "env": dict(env), "folder": os.getcwd(), "streams": streams}
            print(json.dumps(order, default=os.fspath), file=self.server.stdin, flush=True)
            self.running = int(self.server.stdout.readline())
            try:
                status = int(self.server.stdout.readline())
            except BaseException:  # the test's time is up, and the next test needs the server
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self.running, signal.SIGKILL)
                self.server.stdout.readline()
                raise
            return subprocess.CompletedProcess(arguments, status, streams[1].read_text(), streams[2].read_text())

    def press_ctrl_c(self):
        os.kill(self.running, signal.SIGINT)

    def close(self):
        self.server.communicate()


def serve(module, *imported):
    status = 1

    @atexit.register  # the first to be registered runs last, after the command's own, such as a courier's dismissal
    def leave_the_modules_standing():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)

    gc.disable()
    for name in imported:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    while line := sys.stdin.readline():
        if child := os.fork():
            print(child, flush=True)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
            continue
        _become(**json.loads(line))
        try:
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        except SystemExit as ending:
            status = ending.code if isinstance(ending.code, int) else int(ending.code is not None)
            raise
        break
    status = 0


def _become(arguments, env, folder, streams):
    """Gives a fork what a new interpreter would have started with."""
    for descriptor, path in enumerate(streams):
        os.dup2(opened := os.open(path, os.O_RDWR | os.O_APPEND), descriptor)
        os.close(opened)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = arguments
    sys.path[:0] = [os.path.abspath(each) for each in env.get("PYTHONPATH", "").split(os.pathsep) if each]
    sys.modules.pop("sitecustomize", None)
    with contextlib.suppress(ModuleNotFoundError):
        importlib.import_module("sitecustomize")
    sys.path.insert(0, folder)


if __name__ == "__main__":
    serve(*sys.argv[1:])
