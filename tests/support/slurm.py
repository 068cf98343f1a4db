"""A real Slurm, with two nodes on loopback and keys of its own."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil

from benchmarks.servers import free_port
from tests.support import runs

NODES = ("n1", "n2")


class Cluster:
    """The daemons of one cluster, with their state in a temporary folder."""

    def __init__(self):
        self.home, self.daemons = Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp")), {}  # short socket paths
        home, user, host = self.home, getpass.getuser(), socket.gethostname().partition(".")[0]
        home.chmod(0o755)
        (home / "key").write_bytes(os.urandom(128))
        (home / "key").chmod(0o600)
        (home / "own-disk").write_text('#!/bin/sh\necho "export SPOTFIT_SCRATCH=$SPOTFIT_SCRATCH/$SLURMD_NODENAME"\n')
        (home / "own-disk").chmod(0o755)
        settings = {
            "ClusterName": "tests",
            "SlurmctldHost": f"{host}(127.0.0.1)",
            "SlurmctldPort": free_port(),
            "FirstJobId": 1 + os.getpid() % 700,  # a job's port follows from it, and another test may run a cluster too
            "SlurmUser": user,
            "SlurmdUser": user,
            "AuthInfo": f"socket={home}/munge,cred_expire=10",  # a requeued job waits that long
            "StateSaveLocation": home / "state",
            "SlurmdSpoolDir": home / "%n",
            "SlurmctldPidFile": home / "control.pid",
            "SlurmdPidFile": home / "%n.pid",
            "ProctrackType": "proctrack/linuxproc",
            "TaskProlog": home / "own-disk",
            "TaskPlugin": "task/none",
            "MpiDefault": "none",
            "MailProg": "/bin/true",
            "SlurmdParameters": "config_overrides",
            "SchedulerParameters": "sched_interval=1,batch_sched_delay=0",
            "SlurmdTimeout": 20,
            "MessageTimeout": 10,
            "ReturnToService": 2,
            "KillWait": 20,
        }
        lines = [f"{name}={value}" for name, value in settings.items()]
        lines += [f"NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 Port={free_port()} CPUs=2" for node in NODES]
        (home / "slurm.conf").write_text("\n".join([*lines, "PartitionName=all Nodes=ALL Default=YES State=UP\n"]))
        self.env = {"SLURM_CONF": str(home / "slurm.conf")}

    def _start(self, name, *command):
        with (self.home / f"{name}.log").open("ab") as log:
            self.daemons[name] = psutil.Popen(command, env=os.environ | self.env, stdout=log, stderr=log)

    def start(self):
        files = {"socket": "munge", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
        self._start("munge", "munged", "-F", "-f", *(f"--{kind}={self.home / name}" for kind, name in files.items()))
        runs.wait_for((self.home / "munge").exists, 20)
        (self.home / "state").mkdir()
        self._start("control", "slurmctld", "-D")
        for node in NODES:
            self.boot(node)
        runs.wait_for(lambda: self.ask("sinfo", "-h", "-o", "%D %t") == "2 idle", 60, 0.5)

    def boot(self, node):
        (self.home / node).mkdir(exist_ok=True)
        self._start(node, os.path.realpath(shutil.which("slurmd")), "-D", "-N", node)

    def ask(self, *command):
        return subprocess.run(command, env=os.environ | self.env, capture_output=True, text=True).stdout.strip()

    def processes(self, node=None):
        """The processes of jobs, on one node or on all."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                env = process.environ()
                is_ours = env.get("SLURM_CONF") == self.env["SLURM_CONF"] and "SLURM_JOB_ID" in env
                if is_ours and node in (None, env.get("SLURMD_NODENAME")) and runs.is_alive(process):
                    found.append(process)
        return found

    def power_off(self, node):
        doomed = [self.daemons[node], *self.processes(node)]
        doomed += [parent for each in doomed[1:] for parent in each.parents() if parent.name() == "slurmstepd"]
        for process in reversed(doomed):
            with contextlib.suppress(psutil.Error):
                process.kill()

    def stop(self):
        for node in NODES:
            self.power_off(node)
        for daemon in self.daemons.values():
            with contextlib.suppress(psutil.Error):
                for process in (*daemon.children(recursive=True), daemon):
                    process.kill()
            daemon.wait()
        shutil.rmtree(self.home, ignore_errors=True)
