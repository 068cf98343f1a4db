"""Four CPU processes as two nodes of two, with every collective that they make written down."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from spotfit import paths

PROGRAM = """
import json, os, re
import torch, torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils._python_dispatch import TorchDispatchMode
from train.engine.connections import connect_mesh, connect_replicas

class Collectives(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()
    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator.namespace == "c10d":
            group = next(each for each in arguments if isinstance(each, torch.ScriptObject))
            members = dist.get_process_group_ranks(dist.ProcessGroup.unbox(group))
            self.seen.add(f"{re.sub('_|base', '', operator.name().split('::')[1])} {members}")
        return operator(*arguments, **(options or {}))

def work(rank):
    dist.init_process_group("gloo", f"file://{os.path.abspath('store')}", rank=rank, world_size=4)
    mesh, place = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard")), torch.device("cpu")
    with Collectives() as early:
        connect_replicas(place)
        connect_mesh(mesh, place)
    with Collectives() as late:
        replica = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
        for model in (replica, fully_shard(torch.nn.Linear(4, 4), mesh=mesh)):
            model(torch.ones(4)).sum().backward()
    dist.barrier()
    if rank == 0:
        print(json.dumps([sorted(early.seen), sorted(late.seen)]))

torch.multiprocessing.start_processes(work, nprocs=4, start_method="fork")
"""


@pytest.mark.slow
def test_no_collective_of_a_replica_or_a_sharded_model_is_the_first_of_its_kind(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(paths.__file__).parents[1]))
    done = subprocess.run([sys.executable, "-c", PROGRAM], stdout=subprocess.PIPE, check=True)
    early, late = map(set, json.loads(done.stdout))
    assert {"reducescatter [0, 1]", "allreduce [0, 2]", "broadcast [0, 1, 2, 3]"} <= late <= early
