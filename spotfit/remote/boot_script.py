"""The one script that puts the supervisor on a machine: a VM's user data, or what is sent to a box over SSH."""

import ast
import io
import json
import shlex
import tokenize
from typing import Any

from spotfit.paths import BUNDLE
from spotfit.recipe.schema import Recipe
from spotfit.remote.launch_records import Launch

CLOUD_SCRATCH = "/mnt/resource_nvme"
PROVIDERS = ("aws", "azure", "gcp", "box")
RESERVE_SECONDS = 1200  # a full fine-tune's checkpoint and export are about 40 GB


def vm_config(provider: str, launch: Launch, recipe: Recipe, image: str, own: dict[str, str]) -> dict[str, Any]:
    """It holds no secret: anyone who can describe the VM can read it."""
    lifetime = launch.deadline - launch.created if launch.deadline else float("inf")
    return {
        "provider": provider,
        "name": launch.name,
        "launch": launch.number,
        "label": launch.label,
        "prefix": f"control/{launch.name}",
        "job": launch.job,
        "status": f"runs/{launch.name}/status.json",
        "image": image,
        "is_private": not recipe.image.name,
        "gpus": not recipe.compute.wants_cpu,
        "scratch": CLOUD_SCRATCH,
        "volumes": [],
        "format_disks": [],
        "price_per_hour": launch.price_per_hour,
        "budget_usd": launch.budget_usd,
        "deadline": launch.deadline,
        "deadline_cause": "deadline",
        "reserve_seconds": round(min(RESERVE_SECONDS, lifetime / 4)),
        "stall_seconds": recipe.compute.stall_minutes * 60,
        "own": own,
    }


def without_remarks(source: str) -> str:
    """Python source less its comments, docstrings and blank lines. It has no string of several lines."""
    lines = source.splitlines()
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            row, column = token.start
            lines[row - 1] = lines[row - 1][:column].rstrip()
    # By lines, since ast.unparse may write syntax that the machine's older Python lacks.
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str):
            rows = range(node.lineno - 1, node.end_lineno or node.lineno)
            for row in rows:
                lines[row] = ""
            lines[rows[0]] = " " * node.col_offset + "..." if node.col_offset else ""  # it may be a whole body
    return "".join(f"{line}\n" for line in lines if line)


def boot_script(config: dict[str, Any], home: str, public_key: str = "") -> str:
    others = set(PROVIDERS) - {config["provider"]}  # AWS allows 16 KB
    paths = [path for path in sorted(BUNDLE.glob("infra/vm/*.py")) if path.stem not in others]
    sources = {f"vm/{path.name}": without_remarks(path.read_text()) for path in paths}
    # JSON is one line of ASCII, and a quoted here-document expands nothing, so users' text stays text.
    files = sources | {"config.json": json.dumps(config) + "\n", "key.pub": public_key + "\n"}
    settings = f"label={shlex.quote(config['label'])} provider={config['provider']} root=${{SPOTFIT_VM_ROOT:-}}"
    written = "".join(f"cat >\"$home/{name}\" <<'END_OF_FILE'\n{text}END_OF_FILE\n" for name, text in files.items())
    install = (BUNDLE / "infra/vm/install.sh").read_text()
    return f'#!/bin/sh\nset -eu\n{settings}\nhome="$root"{shlex.quote(home)}\nmkdir -p "$home/vm"\n{written}{install}'
