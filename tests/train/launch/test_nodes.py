"""Several nodes with no scheduler: their links, their shared indexes and their network."""

import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from benchmarks.servers import free_port
from spotfit.runfolder.job import Job
from tests.support import data, runs
from tests.support.texts import LANGUAGE, chats, jsonl
from train.data.batch_loader import Loader
from train.data.batch_plan import Position
from train.data.pictures.picture_index import PictureIndexer
from train.data.pictures.picture_samples import PictureReader
from train.data.shared_indexes import SharedIndexes
from train.engine import network_check as network
from train.gpu.preflight import Hardware
from train.launch import nodes, processes


@pytest.mark.parametrize("kind", ["w", "w:gz"])
def test_each_shard_is_indexed_once_and_a_node_reads_only_its_own_samples(kind, web, monkeypatch):
    for number in range(8):
        members = data.pairs([f"{number}-{at}" for at in range(8)], ((600, 600),), seed=8 * number)
        data.tar(f"shards/{number}.tar", members, kind)
    web.serve("shards")
    recipe = runs.recipe(f"data.source={web.url}/{{0..7}}.tar", "data.window=4")
    indexed, index = [], PictureIndexer.index
    monkeypatch.setattr(
        PictureIndexer, "index", lambda self, shard, *rest: indexed.append(shard.name) or index(self, shard, *rest)
    )

    def epoch(node, count=4):
        dataset = runs.dataset(recipe, f"disk-{node}-of-{count}")
        dataset.stager.shared = SharedIndexes(recipe.run_location, node, count) if count > 1 else None
        with closing(Loader(dataset, PictureReader(recipe.data), node, count).batches(Position(), 1)) as batches:
            seen = [(sample.id.key, sample.picture_id) for batch in batches for sample in batch.samples]
        own = sum(shard.file.size for shard in dataset.shards if count == 1 or dataset.stager.shared.is_mine(shard))
        return seen, dataset.stager.traffic.total - own

    shares = list(ThreadPoolExecutor(4).map(epoch, range(4)))
    assert len(indexed) == len(set(indexed)) == 8
    assert sorted(sample for seen, _ in shares for sample in seen) == sorted(epoch(0, 1)[0])
    whole = sum(len(content) for name, content in members.items()) * 8
    assert all(0 < beyond_its_own < 0.35 * whole for _, beyond_its_own in shares)


def test_a_node_with_another_token_is_not_admitted_and_a_silent_one_is_lost(monkeypatch):
    monkeypatch.setattr(nodes, "SILENT_SECONDS", 0.5)
    followers = nodes.Followers(Job(recipe=runs.recipe(), token="ours"), nodes.Place(0, 2, port=(port := free_port())))
    gathered = ThreadPoolExecutor(1).submit(followers.gather)

    def greeted(token):
        connection = socket.socket()
        runs.wait_for(lambda: not connection.connect_ex(("127.0.0.1", port)), 10)
        connection.sendall(b'["%s", 1]\n' % token)
        return connection, connection.recv(1)

    assert greeted(b"theirs")[1] == b""
    _kept_open, answer = greeted(b"ours")
    assert (answer, gathered.result(10)) == (b"+", None)
    runs.wait_for(lambda: followers.fault(0), 10)
    assert "Node 1 was lost" in followers.fault(0).reason


def test_nccl_gets_the_gib_plugin_where_the_machine_has_it(monkeypatch):
    assert "NCCL_NET" not in processes.worker_environment(Hardware([], 1), Path())
    gib = data.files("gib", {"scripts/set_nccl_env.sh": "echo Hello; export NCCL_NET=gIB OTHER=1"}).absolute()
    monkeypatch.setattr(processes, "GIB", gib)
    env = processes.worker_environment(Hardware([], 1), Path())
    assert (env["NCCL_NET"], env["LD_LIBRARY_PATH"].split(":")[0], "OTHER" in env) == ("gIB", f"{gib}/lib64", False)


@pytest.mark.parametrize("has_rdma", [True, False])
def test_rdma_counts_as_used_only_if_its_counters_move(has_rdma, monkeypatch, caplog):
    from train.engine.ranks import Ranks

    counter = (
        data.files("ib", {"mlx5_0/ports/1/counters/port_xmit_data": "7"}) / "mlx5_0/ports/1/counters/port_xmit_data"
    )
    monkeypatch.setattr(network, "RDMA_DEVICES", Path("ib"))
    ranks = Ranks(runs.new_accelerator())

    def send(numbers, *_):
        counter.write_text(str(int(counter.read_text()) + has_rdma * numbers.numel()))
        return numbers

    monkeypatch.setattr(ranks.accelerator, "reduce", send)
    network.check_network(ranks, 2)
    assert ("RDMA is not in use" in caplog.text) != has_rdma


@pytest.mark.slow
def test_a_model_is_sharded_within_each_node_and_replicated_across_them():
    runs.write_recipe()
    jsonl(chats())
    settings = [*LANGUAGE, "data.validation=rows.jsonl"]
    own = ["compute.nodes=2", "compute.processes=2", "train.sharding=node"]
    env = os.environ | {"SPOTFIT_LEADER": f"127.0.0.1:{20000 + free_port() % 5000 * 2}"}
    launchers = [
        subprocess.Popen(
            runs.command("train", "--on=native", sets=settings + own),
            env=env | {"SPOTFIT_NODE": str(node), "SPOTFIT_SCRATCH": os.path.abspath(f"disk-{node}")},
        )
        for node in (0, 1)
    ]
    assert [launcher.wait(400) for launcher in launchers] == [0, 0]
    assert runs.status("runs/run")["processes"] == 4
    parts = sorted(path.name for path in max(Path("runs/run/checkpoints").iterdir()).glob("weights*"))
    assert parts == ["weights-00000-of-00002.safetensors", "weights-00001-of-00002.safetensors"]
    runs.assert_close(Path("runs/run"), runs.train(*settings, "name=one"))
