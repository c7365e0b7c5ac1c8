"""Curves of a training run. Drawn by hand, since importing matplotlib takes longer than a short run can spare."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from motes.drawing.images import save_pixels
from motes.drawing.text import Colour, render_text, write

_WIDTH, _HEIGHT, _COLUMNS, _TEXT = 520, 340, 3, 17
_LEFT, _TOP, _RIGHT, _BOTTOM = 76, 52, 34, 52
_INK, _FAINT, _RULE, _LINE = (27, 31, 36), (89, 98, 110), (221, 224, 229), (0, 103, 165)
_CLOCKS = ("step", "epoch", "seconds")
_MOST_DOTS = 30
_SUBPIXEL_BITS = 4


def save_curves(history: Sequence[Mapping[str, float]], out: Path) -> None:
    """One panel for each column of the rows against their `step`, as a .png. With nothing to plot, write nothing."""
    series: dict[str, list[tuple[float, float]]] = {}
    for row in history:
        for name, value in row.items():
            if name not in _CLOCKS and math.isfinite(value):
                series.setdefault(name, []).append((row["step"], value))
    if not series:
        return
    columns, steps = min(len(series), _COLUMNS), ticks(0, max(row["step"] for row in history), whole=True)
    sheet = np.full((math.ceil(len(series) / columns) * _HEIGHT, columns * _WIDTH, 3), 255, np.uint8)
    for at, name in enumerate(sorted(series, key=lambda name: not name.startswith("validation"))):
        top, left = at // columns * _HEIGHT, at % columns * _WIDTH
        _panel(sheet[top : top + _HEIGHT, left : left + _WIDTH], name, np.array(series[name]), steps)
    save_pixels(sheet, out)


def ticks(low: float, high: float, whole: bool = False) -> list[float]:
    """A few round numbers, evenly spaced, from `low` or below to `high` or above."""
    if high - low <= 1e-4 * abs(high):
        low, high = (low - abs(low) / 10, high + abs(high) / 10) if high else (0, 1)
    least = max((high - low) / 5, whole)
    power = 10.0 ** math.floor(math.log10(least))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
    return [count * step for count in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _panel(canvas: np.ndarray, name: str, points: np.ndarray, steps: Sequence[float]) -> None:
    # A loss may start far above its later values, which would flatten the rest, so its start may leave the panel.
    settled = points[len(points) // 20 * name.startswith("loss") :, 1]
    levels = ticks(points[:, 1].min(), settled.max())
    plot = canvas[_TOP:-_BOTTOM, _LEFT:-_RIGHT]
    height, width = plot.shape[0] - 1, plot.shape[1] - 1

    def text(words: str, x: int, y: int, anchor: float, colour: Colour = _FAINT, size: int = _TEXT) -> None:
        ink = render_text(words, size)
        write(canvas, ink, max(0, round(_LEFT + x - anchor * ink.shape[1])), _TOP + y - size // 2, colour)

    text(name.replace("/", " "), -3, -24, 0, _INK, 22)
    text(f"last {points[-1, 1]:.3g}", width, -22, 1)
    text("step", width // 2, height + 36, 0.5)
    for level, y in zip(levels, np.linspace(height, 0, len(levels)).round().astype(int).tolist(), strict=True):
        plot[y] = _RULE
        text(f"{level:g}", -6, y, 1)
    for step, x in zip(steps, np.linspace(0, width, len(steps)).round().astype(int).tolist(), strict=True):
        plot[:, x] = _RULE
        text(f"{step:,.0f}", x, height + 16, 0.5)

    fractions = (points - (0, levels[0])) / (steps[-1], levels[-1] - levels[0])
    spots = (_LEFT, _TOP + height) + fractions.clip(max=100) * (width, -height)
    above = _TOP - 6
    spots = ((spots - (0, above)) * 2**_SUBPIXEL_BITS).round().astype(np.int32)
    cv2.polylines(canvas[above:], [spots], False, _LINE, 2, cv2.LINE_AA, _SUBPIXEL_BITS)
    for spot in spots.tolist() if len(spots) <= _MOST_DOTS else ():
        cv2.circle(canvas[above:], spot, 4 << _SUBPIXEL_BITS, _LINE, cv2.FILLED, cv2.LINE_AA, _SUBPIXEL_BITS)
