"""A real sshd on loopback, whose sessions get a given environment."""

import getpass
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from benchmarks.servers import Server, free_port
from tests.support import data
from tests.support.stores import require


def sshd(name, env, monkeypatch):
    """The server, not yet started, and its `user@host:port`. All of a test's servers take one key."""
    require("sshd")
    port, here = free_port(), Path.cwd()
    for key in ("host", "user"):
        if not Path(key).exists():
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    exported = " ".join(f"{key}={shlex.quote(value)}" for key, value in env.items())
    files = {
        f"{name}-session": f'export {exported}\nexec /bin/sh -c "$SSH_ORIGINAL_COMMAND"\n',
        f"{name}-config": f"ListenAddress 127.0.0.1:{port}\nHostKey {here}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {here}/user.pub\nForceCommand /bin/sh {here}/{name}-session\n"
        # With the developer's home, each session would first run their .bashrc, which can take most of its time.
        f"PasswordAuthentication no\nUsePAM yes\nSetEnv HOME={os.environ['HOME']}\n",
        "config": f"IdentityFile {here}/user\nIdentitiesOnly yes\nUserKnownHostsFile {here}/known\n"
        "KexAlgorithms curve25519-sha256\n",
    }
    data.files(".", files)
    with open("known", "a") as known:
        known.write(f"[127.0.0.1]:{port} {Path('host.pub').read_text()}")
    if not os.getuid():
        os.makedirs("/run/sshd", exist_ok=True)
    monkeypatch.setenv("SPOTFIT_SSH_CONFIG", str(here / "config"))
    monkeypatch.setenv("SPOTFIT_POLL_SECONDS", "2")
    monkeypatch.setenv("SPOTFIT_PATIENCE", "20")
    command = [os.path.realpath(shutil.which("sshd")), "-D", "-e", "-f", str(here / f"{name}-config")]
    return Server(command, port, here / f"{name}-sshd"), f"{getpass.getuser()}@127.0.0.1:{port}"
