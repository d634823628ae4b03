"""The geometry of a line chart."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

WIDTH, HEIGHT = 360, 170
LEFT, RIGHT, TOP, BOTTOM = 52, 14, 8, 22
MAX_POINTS = 400

Point = tuple[float, float]


@dataclass(frozen=True)
class Line:
    name: str
    colour: int
    points: Sequence[Point]


@dataclass(frozen=True)
class Chart:
    title: str
    lines: list[Line]
    """The lines to draw. Their points, like the ticks, are in the picture's coordinates."""
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    marks: list[float]
    """Where a run changed course."""


def draw(title: str, lines: Sequence[Line], marked_steps: Sequence[int] = ()) -> Chart:
    lines = [Line(line.name, line.colour, _thinned(line.points)) for line in lines]
    steps, values = zip(*(point for line in lines for point in line.points), strict=True)
    xs, ys = _ticks(0, max(*steps, 1), least=1), _ticks(min(values), max(values))

    def x(step: float) -> float:
        return round(LEFT + step / xs[-1] * (WIDTH - LEFT - RIGHT), 1)

    def y(value: float) -> float:
        return round(HEIGHT - BOTTOM - (value - ys[0]) / (ys[-1] - ys[0]) * (HEIGHT - TOP - BOTTOM), 1)

    placed = [Line(line.name, line.colour, [(x(a), y(b)) for a, b in line.points]) for line in lines]
    return Chart(
        title,
        placed,
        [(x(each), f"{each:,.0f}") for each in xs],
        [(y(each), f"{each + 0.0:,.6g}") for each in ys],
        [x(step) for step in marked_steps if step <= xs[-1]],
    )


def _thinned(points: Sequence[Point]) -> list[Point]:
    size = math.ceil(len(points) / MAX_POINTS)
    runs = (points[start : start + size] for start in range(0, len(points), size))
    return [(run[-1][0], statistics.fmean(value for _, value in run)) for run in runs]


def _ticks(low: float, high: float, least: float = 0) -> list[float]:
    """Returns evenly spaced round numbers that cover the range from `low` to `high`."""
    if high - low <= 1e-5 * abs(high):
        low, high = low - abs(low) / 2, high + (abs(high) / 2 or 1)
    unit = 10 ** math.floor(math.log10((high - low) / 4))
    step = max(next(unit * each for each in (1, 2, 5, 10) if (high - low) / (unit * each) <= 4.001), least)
    return [index * step for index in range(math.floor(low / step), math.ceil(high / step) + 1)]
