"""A machine and its folders, through the `ssh` command, so that the user's own config, keys and known hosts apply."""

import os
import re
import shlex
import shutil
import subprocess
from functools import cache
from pathlib import Path
from typing import IO, Any

from spotfit.errors import SpotfitError
from spotfit.storage.retry import with_retries

AS_USER = "ssh+user"  # never as root, even where sudo would allow it
SCHEMES = ("ssh", AS_USER)
_ADDRESS = re.compile(r"ssh(?:\+user)?://(?P<login>(?:\w[\w.-]*@)?\w[\w.-]*)(?::(?P<port>\d{1,5}))?(?P<path>/.*)?")
ABSENT, TAKEN, SSH_FAILED = 44, 45, 255


class SshHost:
    def __init__(self, address: str) -> None:
        if not (parts := _ADDRESS.fullmatch(address)):
            raise SpotfitError(f"{address} is no SSH address.\nWrite it as ssh://user@host, or ssh://user@host:port.")
        self.login, self.port, self.path = parts["login"], parts["port"], (parts["path"] or "").rstrip("/")
        self.may_sudo = not address.startswith(AS_USER)
        self.address = f"ssh://{self.login}" + f":{self.port}" * bool(self.port)

    def command(self, *options: str) -> list[str]:
        if not shutil.which("ssh"):
            raise SpotfitError("There is no `ssh` command.\nInstall OpenSSH's client.")
        config = os.environ.get("SPOTFIT_SSH_CONFIG")
        shared = ("-oControlMaster=auto", "-oControlPersist=60", "-oControlPath=~/.ssh/spotfit-%C")
        checks = ("-oStrictHostKeyChecking=yes", "-oConnectTimeout=15", "-oServerAliveInterval=10")
        port = ("-p", self.port) if self.port else ()
        return ["ssh", *(("-F", config) if config else shared), *checks, *port, *options, self.login]

    def run(
        self, script: str, *, stdin: bytes | Path = b"", stdout: IO[bytes] | None = None, as_root: bool = True
    ) -> bytes:
        """As root where sudo asks for no password. A dropped connection is tried again: scripts must allow that."""
        line = f"{'sudo -n ' * (as_root and self.may_sudo and _has_sudo(self.address))}sh -c {shlex.quote(script)}"

        def attempt() -> bytes:
            command = [*self.command("-oBatchMode=yes", "-T"), line]
            if stdout:
                stdout.truncate(stdout.seek(0))
            with stdin.open("rb") if isinstance(stdin, Path) else open(os.devnull, "rb") as file:
                given: dict[str, Any] = {"input": stdin} if stdin and isinstance(stdin, bytes) else {"stdin": file}
                done = subprocess.run(command, stdout=stdout or subprocess.PIPE, stderr=subprocess.PIPE, **given)
            self._check(done.returncode, done.stderr.decode(errors="replace").strip())
            return done.stdout or b""

        return with_retries(self.address, attempt)

    def _check(self, status: int, said: str) -> None:
        plain = f"ssh {f'-p {self.port} ' * bool(self.port)}{self.login}"
        if status == SSH_FAILED and "HAS CHANGED" in said:
            raise SpotfitError(
                f"{self.address} has another host key than the one known here.\n"
                "If you know why, remove the old one with `ssh-keygen -R`. Otherwise do not trust this machine."
            )
        if status == SSH_FAILED and "Host key verification failed" in said:
            raise SpotfitError(
                f"The host key of {self.address} is not known here.\nRun `{plain}` once, and check its fingerprint."
            )
        if status == SSH_FAILED and re.search("Permission denied|Could not resolve", said):
            raise SpotfitError(
                f"{self.address}: {said.splitlines()[-1]}\nMake `{plain}` work with a key, as by ssh-copy-id."
            )
        faults = {SSH_FAILED: ConnectionError, ABSENT: FileNotFoundError, TAKEN: FileExistsError}
        if status in faults:
            raise faults[status](said)
        if status:
            raise SpotfitError(f"A command failed on {self.address}: {said[-600:]}\nMend that, then run this again.")


@cache
def _has_sudo(address: str) -> bool:
    return bool(
        SshHost(address).run('[ "$(id -u)" != 0 ] && sudo -n true 2>/dev/null && echo yes; true', as_root=False)
    )


class BoxFolder:
    def __init__(self, location: str) -> None:
        self.location, self.box = location, SshHost(location)

    def _at(self, name: str) -> str:
        return f"f={shlex.quote(f'{self.box.path}/{name}')}; "

    def _put(self, name: str, content: bytes | Path, finish: str) -> None:
        """The size is checked, because a dropped connection looks like the end of the input."""
        size = content.stat().st_size if isinstance(content, Path) else len(content)
        write = 'umask 077; mkdir -p "${f%/*}" && p="$f.$$.partial" && cat >"$p"'
        self.box.run(
            f'{self._at(name)}{write} && [ "$(wc -c <"$p")" -eq {size} ] && {finish}; s=$?; rm -f "$p"; exit $s',
            stdin=content,
        )

    def read(self, name: str) -> bytes | None:
        try:
            return self.box.run(f'{self._at(name)}[ -f "$f" ] || exit {ABSENT}; cat "$f"')
        except FileNotFoundError:
            return None

    def write(self, name: str, content: bytes) -> None:
        self._put(name, content, 'mv "$p" "$f"')

    def create(self, name: str, content: bytes) -> bool:
        try:
            self._put(name, content, f'{{ ln "$p" "$f" 2>/dev/null || (exit {TAKEN}); }}')
        except FileExistsError:
            return self.read(name) == content
        return True

    def upload(self, file: Path, name: str, *, may_link: bool = False) -> None:
        self._put(name, file, 'mv "$p" "$f"')

    def download(self, name: str, file: Path) -> None:
        from spotfit.storage.store import replacing

        with replacing(file) as partial, partial.open("wb") as stream:
            self.box.run(f'{self._at(name)}[ -f "$f" ] || exit {ABSENT}; cat "$f"', stdout=stream)

    def names(self, prefix: str = "") -> list[str]:
        found = self.box.run(
            f'{self._at(prefix)}[ ! -d "$f" ] || {{ cd "$f" && find . -type f ! -name "*.partial" -print0; }}'
        )
        return sorted(os.fsdecode(name[2:]) for name in found.split(b"\0") if name)

    def remove(self, name: str) -> None:
        self.box.run(f'{self._at(name)}rm -rf "$f"')
