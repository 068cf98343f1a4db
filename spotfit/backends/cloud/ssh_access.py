"""The user's SSH key and address, which are all that may reach a VM."""

import ipaddress
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import requests

from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.storage.rest import routed

EXAMPLE_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
EXAMPLE_RANGE = "192.0.2.1/32"


def find_key() -> Path | None:
    """The user's usual key. None if there is none, but one can be made."""
    folder = Path.home() / ".ssh"
    for name in ("spotfit_ed25519", "id_ed25519", "id_rsa"):
        if (folder / name).exists() and (folder / f"{name}.pub").exists():
            return folder / name
    if not shutil.which("ssh-keygen"):
        raise SpotfitError("There is no SSH key, and no ssh-keygen to make one.\nInstall OpenSSH's client.")
    return None


def private_key() -> Path:
    """The user's usual key, else one that is made for Spotfit."""
    if found := find_key():
        return found
    key = Path.home() / ".ssh" / "spotfit_ed25519"
    key.parent.mkdir(0o700, exist_ok=True)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", str(key)], check=True)
    log.info("Made the SSH key %s.", key)
    return key


def public_key() -> str:
    """The key's type and content, without its comment."""
    return " ".join(Path(f"{private_key()}.pub").read_text().split()[:2])


def own_ranges(named: str | None) -> list[str]:
    """The address ranges that may reach SSH: the named one, else this machine's public address if it can be found."""
    if named:
        return [named]
    try:
        url = os.environ.get("SPOTFIT_ADDRESS_URL") or routed("https://checkip.amazonaws.com/")
        return [f"{ipaddress.IPv4Address(requests.get(url, timeout=10).text.strip())}/32"]
    except (requests.RequestException, ValueError):
        log.warning("This machine's public address is unknown, so SSH stays closed. compute.ssh_from can name it.")
        return []


def open_shell(login: str, host_key: str) -> int:
    """Runs `ssh` to `user@address`, trusting only this host key, and returns its exit status."""
    with tempfile.NamedTemporaryFile("w") as known_hosts:
        print(login.partition("@")[2], host_key, file=known_hosts, flush=True)
        options = [f"-oUserKnownHostsFile={known_hosts.name}", "-oStrictHostKeyChecking=yes", "-i", str(private_key())]
        return subprocess.run(["ssh", *options, login]).returncode
