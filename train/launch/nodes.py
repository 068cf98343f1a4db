"""The launchers of one job, joined by TCP. The first leads: it alone claims the run, and tells the others what to do.

A closed or silent link ends the start on every node, so no process waits in a collective for one that is gone.
"""

import contextlib
import hmac
import json
import os
import socket
import threading
import time
from queue import SimpleQueue
from typing import NamedTuple

from spotfit.errors import SpotfitError, TransientError
from spotfit.runfolder.job import Job
from train.launch.node_messages import End, Heartbeat, NodeMessage, StopRequest, from_line, to_line
from train.session import Outcome

BEAT_SECONDS, SILENT_SECONDS, JOIN_SECONDS = 2, 60, 1800
MOST_GREETING_BYTES = 4096


class Place(NamedTuple):
    """This launcher's place in its job, and where the first one listens. The workers meet at the next port."""

    node: int = 0
    nodes: int = 1
    host: str = "127.0.0.1"
    port: int = 0


def own_place(nodes: int) -> Place:
    """This launcher's place, as Slurm or the SSH target has put it in the environment."""
    if nodes == 1:
        return Place()
    host, _, port = os.environ.get("SPOTFIT_LEADER", "").rpartition(":")
    node = os.environ.get("SPOTFIT_NODE") or os.environ.get("SLURM_NODEID", "")
    if not (port.isdigit() and node.isdigit()):
        raise SpotfitError(
            f"compute.nodes is {nodes}, but this target is one machine.\nUse --on slurm, or --on ssh://one,ssh://other."
        )
    return Place(int(node), nodes, host, int(port))


class Link:
    """The connection to one other node. It keeps itself alive with heartbeats."""

    def __init__(self, connection: socket.socket, peer: int) -> None:
        connection.settimeout(SILENT_SECONDS)
        self.connection, self.peer, self.lock = connection, peer, threading.Lock()
        self.inbox: SimpleQueue[NodeMessage] = SimpleQueue()
        self.closed = threading.Event()
        self.own_beat, self.last_beat = Heartbeat(), Heartbeat()
        for work in (self._read, self._keep_beating):
            threading.Thread(target=work, daemon=True).start()

    def _read(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            for message in map(from_line, self.connection.makefile("rb")):
                if isinstance(message, Heartbeat):
                    self.last_beat = message
                else:
                    self.inbox.put(message)
        self.closed.set()

    def _keep_beating(self) -> None:
        while not self.closed.wait(BEAT_SECONDS):
            self.send(self.own_beat)

    def send(self, message: NodeMessage) -> None:
        with self.lock, contextlib.suppress(OSError):  # the reader notices
            self.connection.sendall(to_line(message))

    def receive(self) -> NodeMessage | None:
        """The next message, if one has come. A lost node counts as an `End`."""
        was_closed = self.closed.is_set()
        if not self.inbox.empty():
            return self.inbox.get()
        if was_closed:
            reason = f"Node {self.peer} was lost.\nRun the same command again to resume."
            return End(outcome=Outcome(state="interrupted", reason=reason))
        return None

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
        self.connection.close()


def join_leader(job: Job, place: Place) -> Link:
    """Connects to the first node, and waits until it admits this one."""
    deadline = time.monotonic() + JOIN_SECONDS
    while True:
        try:
            connection = socket.create_connection((place.host, place.port), timeout=10)
            connection.sendall(json.dumps([job.token, place.node]).encode() + b"\n")
            if connection.recv(1) == b"+":
                return Link(connection, 0)
        except OSError as error:
            if time.monotonic() > deadline:
                raise TransientError(
                    f"The first node, {place.host}:{place.port}, cannot be reached ({error}).\nCheck the firewall."
                ) from None
        time.sleep(0.25)


class Followers:
    """The first node's links to the others. A job of one node has none."""

    def __init__(self, job: Job, place: Place) -> None:
        self.job, self.place, self.links = job, place, dict[int, Link]()
        self.attempt: int | None = None
        self.stop_reason: str | None = None

    def gather(self) -> None:
        """Waits until every other node has joined."""
        if len(self.links) == self.place.nodes - 1:
            return
        address = self.place.host if self.place.host.startswith("127.") else ""
        try:
            server = socket.create_server((address, self.place.port), backlog=self.place.nodes)
        except OSError as error:
            raise TransientError(
                f"Port {self.place.port} cannot be opened ({error}).\nThe next start tries another."
            ) from None
        with server:
            server.settimeout(1)
            deadline = time.monotonic() + JOIN_SECONDS
            while missing := sorted(set(range(1, self.place.nodes)) - self.links.keys()):
                if time.monotonic() > deadline:
                    raise TransientError(
                        f"Nodes {missing} did not join within {JOIN_SECONDS // 60} minutes.\nSee their logs."
                    )
                with contextlib.suppress(OSError, ValueError, TypeError):
                    self._admit(server.accept()[0], missing)

    def _admit(self, connection: socket.socket, missing: list[int]) -> None:
        connection.settimeout(5)
        token, node = json.loads(connection.makefile("rb").readline(MOST_GREETING_BYTES))
        if hmac.compare_digest(token, self.job.token) and node in missing:
            connection.sendall(b"+")
            self.links[node] = Link(connection, node)

    def tell(self, message: NodeMessage) -> None:
        for link in self.links.values():
            link.send(message)

    def fault(self, step: int) -> Outcome | None:
        """The first fault that another node reports, in this attempt."""
        for link in self.links.values():
            link.own_beat = Heartbeat(step=step)
            while message := link.receive():
                if isinstance(message, StopRequest):
                    self.stop_reason = self.stop_reason or message.reason
                elif isinstance(message, End) and message.attempt in (self.attempt, None):
                    return message.outcome
        return None

    def end(self, outcome: Outcome) -> None:
        """Tells them how the job ended, and waits for them to go: a scheduler kills the rest once one has failed."""
        self.tell(End(outcome=outcome))
        deadline = time.monotonic() + 10
        for link in self.links.values():
            link.closed.wait(max(0, deadline - time.monotonic()))
            link.close()
