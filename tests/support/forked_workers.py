"""Real worker processes that cost no imports: each is forked from one server, which has made them."""

import gc
import multiprocessing
import os
from multiprocessing.connection import wait

from train.launch.processes import _free_port, worker_environment

FORKS = multiprocessing.get_context("forkserver")


class Forked:
    """The workers of one start, with the variables that `accelerate launch` would give them."""

    def __init__(self, recipe, hardware, work):
        self.environment, self.processes = worker_environment(hardware, work), []

    def begin(self, session):
        count = str(session.processes)
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(_free_port()), "WORLD_SIZE": count}
        for rank in range(session.processes):
            own = {"RANK": str(rank), "LOCAL_RANK": str(rank), "LOCAL_WORLD_SIZE": count}
            self.processes.append(FORKS.Process(target=_work, args=(session, self.environment | group | own)))
            self.processes[-1].start()

    def wait(self, seconds):
        if alive := [process.sentinel for process in self.processes if process.is_alive()]:
            wait(alive, seconds)
        return not alive

    def kill(self):
        for process in self.processes:
            process.kill()
            process.join()


def _work(session, environment):
    from train.engine.worker import work

    gc.disable()  # a collection would copy every page that the server's objects are on
    os.environ.clear()
    os.environ.update(environment)
    work(session).write(session.work / f"outcome-{environment['RANK']}.json")
    os._exit(0)  # as a worker does: the interpreter's shutdown can wait on a collective
