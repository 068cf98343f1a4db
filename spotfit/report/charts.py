"""Lines on a chart, as numbers for the page to draw."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MOST_POINTS = 300
Points = Sequence[tuple[float, float]]


class Series(NamedTuple):
    """A line in the units of its metric: a value for each step."""

    name: str
    points: Points
    colour: int
    """The number of one of the page's colours."""
    is_dashed: bool


class Line(NamedTuple):
    """A series as it is drawn."""

    name: str
    points: list[tuple[float, float]]
    """From 0 to 100, with y downwards."""
    colour: int
    is_dashed: bool


class Chart(NamedTuple):
    """Lines with their axes. A tick is its place, from 0 to 100, and its label."""

    title: str
    lines: list[Line]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def chart(title: str, series: Sequence[Series], span: tuple[float, float] | None = None) -> Chart | None:
    """The chart of these series, or None if they have no points. Its y axis covers `span` too."""
    drawn = [(each, _thinned(each.points)) for each in series if each.points]
    if not drawn:
        return None
    steps, values = np.concatenate([points for _, points in drawn]).T
    across = _ticks(0, steps.max(), least_step=1)
    across[-1] = max(across[-1], 1)
    up = _ticks(*_extremes([*values, *(span or ())]), least_step=0)

    def placed(value: float, ticks: list[float]) -> float:
        return round(100 * (value - ticks[0]) / (ticks[-1] - ticks[0]), 2)

    lines = []
    for each, points in drawn:
        places = [(placed(x, across), round(100 - placed(y, up), 2)) for x, y in points.tolist()]
        lines.append(Line(each.name, places, each.colour, each.is_dashed))
    x_ticks = [(placed(tick, across), f"{tick:,.0f}") for tick in across]
    y_ticks = [(100 - placed(tick, up), f"{tick:,.6g}") for tick in up]
    return Chart(title, lines, x_ticks, y_ticks)


def _thinned(points: Points) -> np.ndarray:
    """At most `MOST_POINTS` points, each the mean of its neighbours."""
    groups = np.array_split(np.array(points, float), min(len(points), MOST_POINTS))
    return np.array([group.mean(0) for group in groups])


def _extremes(values: Sequence[float]) -> tuple[float, float]:
    """The range that an axis must cover. A flat line gets one that includes zero."""
    low, high = min(values), max(values)
    if high - low > 1e-9 * abs(high):
        return low, high
    top = 2 * max(abs(high), 1e-9) if high else 1
    return min(0, low), top


def _ticks(low: float, high: float, least_step: float) -> list[float]:
    """About five round numbers, from `low` or below to `high` or above."""
    rough = max((high - low) / 5, least_step)
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    return [number * step for number in range(math.floor(low / step), math.ceil(high / step - 1e-9) + 1)]
