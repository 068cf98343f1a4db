"""A checkpoint's tensors, in one file or in a part from each process. Any number of processes can read either."""

import json
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from train.engine.checkpoints import OPTIMIZER, STATE, WEIGHTS
from train.engine.model_shards import own_rows
from train.engine.stepper import Stepper


def part_name(file: str, number: int, parts: int) -> str:
    return file if parts == 1 else file.replace(".", f"-{number:05}-of-{parts:05}.")


def load_checkpoint(stepper: Stepper, folder: Path) -> None:
    """Gives the stepper this process's part of a checkpoint's weights and optimizer."""

    def rows_of(key: str) -> slice | None:
        name = key if key in stepper.parameters else key.rpartition("/")[0]
        return own_rows(stepper.parameters[name]) if stepper.is_sharded else None

    rest = json.loads((folder / STATE).read_text())["stepper"]
    stepper.load_state(_read(folder, WEIGHTS, rows_of), _read(folder, OPTIMIZER, rows_of), rest)


def _read(folder: Path, file: str, rows_of: Callable[[str], slice | None]) -> dict[str, torch.Tensor]:
    with ExitStack() as stack:
        parts = [stack.enter_context(safe_open(path, "pt")) for path in sorted(folder.glob(file.replace(".", "*.")))]
        return {key: _joined(parts, key, rows_of(key)) for key in parts[0].keys()}  # noqa: SIM118 (it is no dict)


def _joined(parts: list[Any], key: str, rows: slice | None) -> torch.Tensor:
    """The wanted rows of a tensor whose first axis the parts split. No others are read."""
    if not parts[0].get_slice(key).get_shape() or (len(parts) == 1 and not rows):
        return parts[0].get_tensor(key)
    start, stop = (rows.start, rows.stop) if rows else (0, 1 << 62)
    pieces = [parts[0].get_slice(key)[:1][:0]]
    for part in parts:
        length = (stored := part.get_slice(key)).get_shape()[0]
        if max(start, 0) < min(stop, length):
            pieces.append(stored[max(start, 0) : min(stop, length)])
        start, stop = start - length, stop - length
    return torch.cat(pieces)
