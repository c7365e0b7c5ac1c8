"""The figures of an inspection, as HTML and SVG. So they follow the page's theme, and rearrange on a narrow screen."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from markupsafe import Markup

from motes.drawing.plots import ticks
from motes.inspection import spectra
from motes.inspection.blocks import BandTally, MapTally
from motes.inspection.probe import Features
from motes.inspection.windows import View
from motes.report.crops import jpeg_url
from motes.report.page import macros

ASSETS = Path(__file__).with_name("assets")
# The range that a spectrum shows. An image's falls off faster than a feature map's.
FEATURE_DECIBELS, IMAGE_DECIBELS = 50, 70
_LABELLED, _FOUND = "#39ff14", "#00e5ff"
_HEAT_OPACITY = 0.8


class Scale(NamedTuple):
    """The values at the two ends of an OpenCV colour map."""

    low: float
    high: float
    colours: int = cv2.COLORMAP_INFERNO
    unit: str = ""

    def paint(self, values: np.ndarray) -> np.ndarray:
        """(H, W) values as (H, W, 3) uint8 RGB."""
        levels = (255 * (values - self.low) / (self.high - self.low or 1)).clip(0, 255).round().astype(np.uint8)
        return cv2.cvtColor(cv2.applyColorMap(levels, self.colours), cv2.COLOR_BGR2RGB)

    def gradient(self) -> str:
        """The colours from low to high, for CSS."""
        (colours,) = self._replace(low=0, high=1).paint(np.linspace(0, 1, 9)[None])
        return ",".join(f"#{colour.tobytes().hex()}" for colour in colours)


class Panel(NamedTuple):
    """One picture of a figure.

    Attributes:
        pixels: (H, W, 3) uint8 RGB.
        outlines: (N, 4, 2) corners in those pixels, drawn in `colour`.
        is_spectrum: whether it spans -0.5 to 0.5 cycles per cell each way, and gets rings at the bands' edges.
    """

    title: str
    pixels: np.ndarray
    scale: Scale | None = None
    outlines: np.ndarray | None = None
    colour: str = _LABELLED
    is_spectrum: bool = False

    @property
    def url(self) -> str:
        return jpeg_url(self.pixels)

    @property
    def path(self) -> str:
        """The outlines, for SVG."""
        outlines = [] if self.outlines is None else self.outlines.reshape(-1, 8).round(1).tolist()
        return "".join(f"M{' '.join(f'{value:g}' for value in outline)}Z" for outline in outlines)


def draw(name: str, *values: Any) -> Markup:
    """Call a macro of figures.html."""
    return Markup(getattr(macros(ASSETS / "figures.html"), name)(*values))


def panels(figure: Sequence[Panel], caption: str) -> Markup:
    return draw("panels", figure, caption, spectra.BAND_EDGES)


def features(view: View, seen: Features) -> list[Panel]:
    heat = Scale(0, float(np.percentile(seen.heat, 99.8)))
    ground = cv2.cvtColor(cv2.cvtColor(view.picture, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    glow = cv2.addWeighted(
        _over_view(heat.paint(seen.heat), view, seen.reach), _HEAT_OPACITY, ground, 1 - _HEAT_OPACITY, 0
    )
    low, high = np.percentile(seen.components, (0.5, 99.5), axis=(1, 2))
    colours = (255 * (np.moveaxis(seen.components, 0, 2) - low) / np.maximum(high - low, 1e-12)).clip(0, 255)
    return [
        _labelled(view),
        Panel(f"{len(seen.found):,} found", view.picture, outlines=seen.found, colour=_FOUND),
        Panel("Heat map", glow, heat),
        Panel("Features", _over_view(colours.astype(np.uint8), view, seen.reach)),
        _spectrum("Spectrum", seen.spectrum, FEATURE_DECIBELS),
    ]


def transforms(view: View) -> list[Panel]:
    grey = view.grey()
    responses = np.abs(spectra.log_gabor_responses(grey).numpy())
    strength, energy = np.sqrt(np.square(responses).mean(0)), spectra.wavelet_energy(grey).sqrt().numpy()

    def glow(title: str, values: np.ndarray, scaled_by: np.ndarray) -> Panel:
        # The floor keeps rounding errors dark.
        scale = Scale(0, max(float(np.percentile(scaled_by, 99.5)), 1e-3))
        return Panel(title, scale.paint(values), scale)

    angles = zip(spectra.EDGE_ANGLES, responses, strict=True)
    return [
        Panel("Image", view.picture),
        _spectrum("FFT", spectra.power_spectrum(grey[None]).numpy(), IMAGE_DECIBELS),
        glow("Wavelet, high bands", energy, energy),
        glow("Log-Gabor, all orientations", strength, strength),
        *(glow(f"Log-Gabor, edges at {angle}\N{DEGREE SIGN}", response, responses) for angle, response in angles),
    ]


def block_maps(view: View, tallies: Sequence[MapTally]) -> list[Panel]:
    """The view and each block's map of it, on a scale of its own."""
    figure = [_labelled(view)]
    for tally in tallies:
        stride, [values], reach = tally.example
        low, high = np.percentile(values, (0.5, 99.5)).tolist()
        scale = Scale(low, high, cv2.COLORMAP_VIRIDIS)
        figure.append(
            Panel(f"{tally.name}, stride {stride}", _over_view(scale.paint(values.numpy()), view, reach), scale)
        )
    return figure


def energy_by_size(names: Sequence[str], objects: Sequence[np.ndarray], patches: Sequence[np.ndarray]) -> Markup:
    """Box plots in percent: the 5th, 25th, 50th, 75th and 95th percentiles."""
    rows = [
        (name, [np.percentile(group, (5, 25, 50, 75, 95)).round(1).tolist() for group in groups if len(group)])
        for name, *groups in zip(names, objects, patches, strict=True)
    ]
    return draw("box_plots", rows, ticks(0, max(1, *(box[-1] for _, boxes in rows for box in boxes))))


def bands(tallies: Sequence[BandTally]) -> Markup:
    """For each level and edge, each channel's mean and range over the windows, with the channels sorted by mean."""
    charts = []
    for tally in tallies:
        for name, edges in zip(("lower", "upper"), np.stack(tally.edges, 1).astype(float), strict=True):
            edges = edges[:, edges.mean(0).argsort()]
            axis = ticks(edges.min(), edges.max())
            heights = 100 * (np.array([edges.min(0), edges.mean(0), edges.max(0)]) - axis[0]) / (axis[-1] - axis[0])
            xs = np.linspace(0, 100, edges.shape[1])
            lines = [[f"{x:.1f},{-y:.1f}" for x, y in zip(xs, line, strict=True)] for line in heights]
            charts.append((f"Stride {tally.stride}, {name} edge", axis, lines))
    return draw("ranges", charts)


def _labelled(view: View) -> Panel:
    title = "Image" if view.outlines is None else f"{len(view.outlines):,} labelled"
    return Panel(title, view.picture, outlines=view.outlines)


def _spectrum(title: str, power: np.ndarray, depth: float) -> Panel:
    """Down to `depth` decibels below the peak."""
    scale = Scale(-depth, 0, cv2.COLORMAP_MAGMA, " dB")
    decibels = 10 * np.log10(np.maximum(power / (power.max() or 1), 10 ** (-depth / 10)))
    return Panel(title, scale.paint(decibels), scale, is_spectrum=True)


def _over_view(cells: np.ndarray, view: View, reach: tuple[float, float]) -> np.ndarray:
    """A map at the size of the view, with each cell over its own pixels."""
    height, width = view.picture.shape[:2]
    size = max(width, round(width * reach[1])), max(height, round(height * reach[0]))
    return cv2.resize(cells, size, interpolation=cv2.INTER_NEAREST_EXACT)[:height, :width]
