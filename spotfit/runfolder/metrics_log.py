"""Reads `metrics.jsonl`, in which a script, an editor or a cut copy may have left anything."""

import json
from typing import Any, NamedTuple

# Beyond these, a figure is no measurement, and a chart's arithmetic would overflow.
LARGEST, SMALLEST = 1e100, 1e-100


class MetricsLog(NamedTuple):
    """What can be read of the log."""

    steps: list[dict[str, Any]]
    """Each line's finite numbers. All have a `step`."""
    odd_lines: int
    """How many lines hold no step."""


def read_metrics(content: bytes) -> MetricsLog:
    lines = [_numbers_in(line) for line in content.splitlines() if line.strip()]
    steps = [line for line in lines if isinstance(line.get("step"), int) and line["step"] >= 0]
    return MetricsLog(steps, len(lines) - len(steps))


def _numbers_in(line: bytes) -> dict[str, Any]:
    try:
        figures = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    if not isinstance(figures, dict):
        return {}
    return {name: value for name, value in figures.items() if _is_measurement(value)}


def _is_measurement(value: object) -> bool:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return value == 0 or SMALLEST < abs(value) < LARGEST
