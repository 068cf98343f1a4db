"""A short all-reduce before the first step, which shows a slow network while it has cost only seconds."""

import contextlib
import time
from pathlib import Path

import torch

from spotfit.console import log
from train.engine.ranks import Ranks

ELEMENTS = {"cuda": 1 << 26, "cpu": 1 << 20}
ROUNDS = 3
RDMA_DEVICES = Path("/sys/class/infiniband")


def rdma_bytes_sent() -> int:
    """The bytes that the RDMA adapters say they have sent. Settings can ask for RDMA and still not get it."""
    sent = 0
    for counter in RDMA_DEVICES.glob("*/ports/*/counters/port_xmit_data"):
        with contextlib.suppress(OSError, ValueError):
            sent += 4 * int(counter.read_text())  # they count in fours
    return sent


def check_network(ranks: Ranks, nodes: int) -> None:
    numbers = torch.zeros(ELEMENTS[ranks.device.type], device=ranks.device)
    ranks.accelerator.reduce(numbers)
    ranks.total([0])  # connections are made, and all are here
    before, started = rdma_bytes_sent(), time.perf_counter()
    for _ in range(ROUNDS):
        numbers = ranks.accelerator.reduce(numbers)
    numbers[0].item()
    seconds = ranks.most(time.perf_counter() - started) / ROUNDS
    uses_rdma = ranks.all_agree(rdma_bytes_sent() - before >= numbers.nbytes)
    speed = 2 * (1 - 1 / ranks.count) * numbers.nbytes / seconds / 1e9
    route = ", over RDMA" if uses_rdma else ""
    log.info("All-reduce between %d nodes: %.2f GB/s of bus bandwidth%s.", nodes, speed, route)
    if ranks.is_first and not uses_rdma:
        log.warning("RDMA is not in use, so the nodes talk over TCP. If they have it, NCCL_DEBUG=INFO shows why.")
