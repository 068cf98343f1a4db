"""Lines on a chart, as numbers for the page to draw."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MOST_POINTS = 300
Points = Sequence[tuple[float, float]]


class Line(NamedTuple):
    name: str
    points: list[tuple[float, float]]
    """From 0 to 100, with y downwards."""
    colour: int
    is_dashed: bool


class Chart(NamedTuple):
    title: str
    lines: list[Line]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def chart(
    title: str, series: Sequence[tuple[str, Points, int, bool]], span: tuple[float, float] | None = None
) -> Chart | None:
    """Each series has a name, its points, its colour's number, and whether it is dashed. `span` must be in view."""
    drawn = [(name, _thinned(points), colour, dash) for name, points, colour, dash in series if points]
    if not drawn:
        return None
    everything = np.concatenate([points for _, points, _, _ in drawn])
    across, up = _ticks(0, everything[:, 0].max(), 1), _ticks(*_extremes([*everything[:, 1], *(span or ())]), 0)
    across[-1] = max(across[-1], 1)

    def placed(value: float, ticks: list[float]) -> float:
        return round(100 * (value - ticks[0]) / (ticks[-1] - ticks[0]), 2)

    lines = [
        Line(
            name,
            [(placed(x, across), round(100 - placed(y, up), 2)) for x, y in points.tolist()],
            int(colour),
            bool(dash),
        )
        for name, points, colour, dash in drawn
    ]
    x_ticks = [(placed(tick, across), f"{tick:,.0f}") for tick in across]
    return Chart(title, lines, x_ticks, [(100 - placed(tick, up), f"{tick:,.6g}") for tick in up])


def _thinned(points: Points) -> np.ndarray:
    groups = np.array_split(np.array(points, float), min(len(points), MOST_POINTS))
    return np.array([group.mean(0) for group in groups])


def _extremes(values: Sequence[float]) -> tuple[float, float]:
    low, high = min(values), max(values)
    return (low, high) if high - low > 1e-9 * abs(high) else (min(0, low), max(abs(high), 1e-9) * 2 if high else 1)


def _ticks(low: float, high: float, least_step: float) -> list[float]:
    rough = max((high - low) / 5, least_step)
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    return [number * step for number in range(math.floor(low / step), math.ceil(high / step - 1e-9) + 1)]
