"""A real guest under QEMU, on an overlay of the disk that `make.sh` keeps. It reaches nothing but this loopback."""

import contextlib
import json
import os
import shlex
import subprocess
from pathlib import Path

from benchmarks.servers import Server, free_port
from tests.support import data, runs

KEPT = runs.ROOT / ".cache/vm"
ACCELERATOR = os.environ.get("TEST_VM_ACCEL") or "tcg"
HOST = "10.0.2.2"  # this machine's loopback, as a guest sees it
PROCESSORS = {
    "tcg": ["-accel", "tcg,thread=multi", "-cpu", "Haswell-v4,check=off"],  # bitsandbytes needs its AVX2
    "kvm": ["-accel", "kvm", "-cpu", "host"],
}


def overlay(path):
    if not path.exists():
        backing = ["-b", KEPT / "guest.img", "-F", "raw"]
        subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", *backing, path], check=True)
    return path


def blank_disk(path, size=8 << 30):
    with open(path, "wb") as file:
        file.truncate(size)
    return Path(path).absolute()


class Guest:
    """`nvme` maps serial numbers to disks. `environment` is what systemd gives every unit."""

    def __init__(self, folder, disk=None, user_data=b"", nvme=(), environment=()):
        self.folder, self.port = Path(folder).absolute(), free_port()
        settings = [["systemctl", "set-environment", f"{name}={value}"] for name, value in dict(environment).items()]
        seed = {
            "meta-data": f"instance-id: {self.folder.name}\nlocal-hostname: guest\n",
            "user-data": user_data,
            "vendor-data": "#cloud-config\n" + json.dumps({"bootcmd": [["true"], *settings]}),
        }
        command = ["qemu-system-x86_64", *PROCESSORS[ACCELERATOR], "-smp", "2", "-m", "6G"]
        command += ["-nographic", "-no-reboot", "-kernel", KEPT / "kernel", "-initrd", KEPT / "initrd"]
        command += ["-append", "root=/dev/vda rw console=ttyS0 quiet mitigations=off", "-device", "virtio-rng-pci"]
        data.files(self.folder / "seed", seed)
        command += ["-drive", f"file={overlay(disk or self.folder / 'disk.qcow2')},if=virtio,cache=unsafe"]
        command += ["-drive", f"file=fat:{self.folder}/seed,file.label=cidata,format=raw,if=virtio,readonly=on"]
        for serial, path in dict(nvme).items():
            command += ["-drive", f"file={path},format=raw,if=none,id={serial},cache=unsafe"]
            command += ["-device", f"nvme,drive={serial},serial={serial}"]
        command += ["-nic", f"user,model=virtio-net-pci,hostfwd=tcp:127.0.0.1:{self.port}-:22"]
        self.ssh_config = self.folder / "ssh_config"
        # The first login records the host key, since Spotfit refuses a host whose key is not known.
        self.ssh_config.write_text(
            f"Host guest\n HostName 127.0.0.1\n Port {self.port}\n IdentityFile {KEPT}/key\n BatchMode yes\n"
            f" UserKnownHostsFile {self.folder}/known_hosts\n StrictHostKeyChecking accept-new\n LogLevel ERROR\n"
        )
        with (self.folder / "console.log").open("wb") as console:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=console, stderr=console)

    def ssh(self, user="root"):
        return ["ssh", "-F", str(self.ssh_config), f"{user}@guest"]

    def run(self, command, user="root", stdin=b"", ok=True):
        """What a shell command prints, its errors included."""
        line = command if isinstance(command, str) else shlex.join(command)
        done = subprocess.run([*self.ssh(user), line], input=stdin, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        said = done.stdout.decode(errors="replace")
        assert (done.returncode == 0) == ok, said
        return said

    def wait_until_up(self):
        def answers():
            assert self.process.poll() is None, (self.folder / "console.log").read_text(errors="replace")
            return subprocess.run([*self.ssh(), "true"], stdin=subprocess.DEVNULL, capture_output=True).returncode == 0

        runs.wait_for(answers, 900, pause=5)
        self.run("systemctl is-system-running --wait || true")
        return self

    def send(self, folder, names, to):
        archive = subprocess.run(
            ["tar", "-cC", folder, "--exclude=__pycache__", *names], capture_output=True, check=True
        )
        self.run(f"mkdir -p {to} && tar -xC {to}", "user", archive.stdout)

    def receive(self, folder, to):
        archive = subprocess.run([*self.ssh("user"), f"tar -cC {folder} ."], capture_output=True, check=True)
        Path(to).mkdir()
        subprocess.run(["tar", "-xC", to], input=archive.stdout, check=True)
        return Path(to)

    @contextlib.contextmanager
    def forwarded_engine(self):
        """Its Docker engine, as a value for DOCKER_HOST."""
        port = free_port()
        with Server([*self.ssh(), "-N", "-L", f"{port}:/run/docker.sock"], port, self.folder):
            yield f"tcp://127.0.0.1:{port}"

    def cut_power(self):
        self.process.kill()
        self.process.wait()

    def shut_down(self):
        subprocess.run([*self.ssh(), "systemctl poweroff"], stdin=subprocess.DEVNULL, capture_output=True)
        try:
            self.process.wait(300)
        finally:
            self.cut_power()
