"""A machine that is reached by SSH. Its bucket is a folder, and its secrets a file that only its owner can read."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from .provider import Base


class Provider(Base):
    def open(self, name: str) -> Any:
        return Path(self.own["folder"], name).open("rb")

    def write(self, name: str, content: bytes, if_absent: bool = False) -> None:
        path = Path(self.own["folder"], name)
        if if_absent and path.exists():
            raise FileExistsError(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.partial")
        partial.write_bytes(content)
        partial.replace(path)

    def secret(self) -> str:
        return Path(self.own["secret"]).read_text()

    def registry_login(self) -> tuple[str, str] | None:
        return json.loads(self.secret()).get("registry")

    def notice(self) -> None:
        return None

    def end_group(self) -> None:
        """The box's bill cannot be stopped from here. This only keeps the run from starting at the next boot."""
        Path(self.own["secret"]).unlink(missing_ok=True)
        self.machine.tries("sh", str(self.machine.home / "disable"))
