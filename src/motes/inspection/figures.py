"""The inspection's figures. No text of a user's enters them: the page names the models and images."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from motes.inspection import spectra
from motes.inspection.blocks import BandTally, MapTally
from motes.inspection.layers import LayerCost
from motes.inspection.probe import Features
from motes.inspection.windows import View

_WIDTH = 11.5
_DPI = 130
_BLUE, _ORANGE, _GREY = "#0072b2", "#e69f00", "#c3c8cf"
# The range that a spectrum shows. An image's falls off faster than a feature map's.
FEATURE_DECIBELS, IMAGE_DECIBELS = 50, 70
_SMALL = 9


def encoded(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=kind, dpi=_DPI, pil_kwargs={"quality": 88, "subsampling": 0} if kind == "jpeg" else {})
    return file.getvalue()


def costs(rows: Sequence[LayerCost]) -> Figure:
    figure = Figure((_WIDTH, 0.9 + 0.19 * len(rows)), layout="constrained")
    columns = {
        "Parameters, thousands": [row.parameters / 1000 for row in rows],
        "GFLOPs": [row.gflops for row in rows],
        "Milliseconds": [row.milliseconds for row in rows],
    }
    for axes, (title, values) in zip(figure.subplots(1, 3), columns.items(), strict=True):
        axes.barh(range(len(rows)), values, color=_BLUE)
        _chart(axes, title)
        _name_rows(axes, [row.name for row in rows], shown=axes is figure.axes[0])
    return figure


def energy_by_size(names: Sequence[str], objects: Sequence[np.ndarray], patches: Sequence[np.ndarray]) -> Figure:
    figure = Figure((7.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for shift, groups, colour, label in (
        (-0.18, objects, _BLUE, "Objects"),
        (0.18, patches, _GREY, "Random patches of the same shapes"),
    ):
        style: dict[str, Any] = {"boxprops": {"facecolor": colour}, "medianprops": {"color": "black"}}
        places = np.arange(len(names)) + shift
        drawn = axes.boxplot(groups, positions=places, widths=0.3, whis=(5, 95), sym="", patch_artist=True, **style)
        drawn["boxes"][0].set_label(label)
    axes.set_xticks(range(len(names)), names)
    axes.set(xlabel="Object size, pixels", ylabel="Energy in the high band, %", ylim=(0, None))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    _chart(axes)
    return figure


def energy_by_layer(models: dict[str, list[dict[str, Any]]]) -> Figure:
    """A column for each model, under its key."""
    longest = max(map(len, models.values()))
    figure = Figure((_WIDTH if len(models) > 1 else 8, 1.2 + 0.19 * longest), layout="constrained")
    for axes, (title, rows) in zip(figure.subplots(1, len(models), squeeze=False)[0], models.items(), strict=True):
        left = np.zeros(len(rows))
        for band, colour in (("high", _ORANGE), ("middle", _BLUE), ("low", _GREY)):
            shares = [row[band] for row in rows]
            axes.barh(range(len(rows)), shares, left=left, color=colour, label=f"{band.capitalize()} band")
            left = left + shares
        _chart(axes, title)
        _name_rows(axes, [f"{row['name']}  /{row['stride']}" for row in rows])
        axes.set(xlim=(0, 100), ylim=(longest - 0.4, -0.6), xlabel="Fraction of the energy, %")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure


def features(view: View, models: dict[str, Features]) -> Figure:
    """A row for each model, whose key starts its titles."""
    figure, panels = _panels(view, len(models), 5)
    for (labelled, heat, components, spectrum, found), (model, seen) in zip(panels, models.items(), strict=True):
        _show(labelled, view.picture, "Image" if view.outlines is None else f"{len(view.outlines):,} labelled")
        _outline(labelled, view.outlines, "#39ff14")
        _show(heat, view.grey().numpy(), f"{model}Heat map", cmap="gray", vmin=0, vmax=1)
        brightest = np.percentile(seen.heat, 99.8)
        _lay(heat, seen.heat, f"{model}Heat map", view, seen.reach, cmap="inferno", alpha=0.8, vmin=0, vmax=brightest)
        low, high = np.percentile(seen.components, (0.5, 99.5), axis=(1, 2))
        colours = (np.moveaxis(seen.components, 0, 2) - low) / np.maximum(high - low, 1e-12)
        _lay(components, colours.clip(0, 1), f"{model}Features", view, seen.reach)
        _spectrum(spectrum, seen.spectrum, f"{model}Spectrum", FEATURE_DECIBELS)
        _show(found, view.picture, f"{model}{len(seen.found):,} found")
        _outline(found, seen.found, "#00e5ff")
    return figure


def transforms(view: View) -> Figure:
    figure, (top, bottom) = _panels(view, 2, 4)
    grey = view.grey()
    responses = spectra.log_gabor_responses(grey).numpy()
    strength = np.sqrt(np.square(responses).mean(0))
    _show(top[0], view.picture, "Image")
    _spectrum(top[1], spectra.power_spectrum(grey[None]).numpy(), "FFT", IMAGE_DECIBELS)
    _glow(top[2], strength, "Log-Gabor, all orientations", strength)
    energy = spectra.wavelet_energy(grey).sqrt().numpy()
    _glow(top[3], energy, "Wavelet, high bands", energy)
    for axes, angle, response in zip(bottom, spectra.EDGE_ANGLES, np.abs(responses), strict=True):
        _glow(axes, response, f"Log-Gabor, edges at {angle}\N{DEGREE SIGN}", np.abs(responses))
    return figure


def block_maps(view: View, tallies: Sequence[MapTally]) -> Figure:
    """The view and each block's map of it, on a scale of its own."""
    figure, panels = _panels(view, len(tallies) // 4 + 1, 4, bars=True)
    first, *rest = panels.flat
    _show(first, view.picture, "Image")
    _outline(first, view.outlines, "#39ff14")
    for axes, tally in zip(rest, tallies, strict=False):
        stride, [values], reach = tally.example
        low, high = np.percentile(values, (0.5, 99.5))
        _lay(axes, values.numpy(), f"{tally.name}  /{stride}", view, reach, cmap="viridis", vmin=low, vmax=high)
        bar = figure.colorbar(axes.images[0], axes.inset_axes((0.08, -0.07, 0.84, 0.04)), orientation="horizontal")
        bar.ax.locator_params(nbins=3)
        bar.ax.ticklabel_format(useOffset=False)
        bar.ax.tick_params(labelsize=_SMALL - 1)
    for axes in rest[len(tallies) :]:
        axes.set_visible(False)
    return figure


def bands(tallies: Sequence[BandTally]) -> Figure:
    figure = Figure((_WIDTH, 4), layout="constrained")
    grid = figure.subplots(2, len(tallies), sharey="row", sharex="col", squeeze=False)
    for column, tally in zip(grid.T, tallies, strict=True):
        for axes, edges, colour in zip(column[::-1], np.stack(tally.edges, 1), (_BLUE, _ORANGE), strict=True):
            edges = edges[:, edges.mean(0).argsort()]
            axes.fill_between(range(edges.shape[1]), edges.min(0), edges.max(0), color=colour, alpha=0.3, linewidth=0)
            axes.plot(edges.mean(0), color=colour)
            axes.ticklabel_format(useOffset=False)
            _chart(axes)
        column[0].set_title(f"Stride {tally.stride}", fontsize=_SMALL + 1)
        column[1].set_xlabel("Channels, sorted")
    grid[0, 0].set_ylabel("Upper edge")
    grid[1, 0].set_ylabel("Lower edge")
    return figure


def _spectrum(axes: Axes, power: np.ndarray, title: str, depth: float) -> None:
    """To `depth` decibels below the peak, on axes in cycles per cell, with the edges of the bands."""
    decibels = 10 * np.log10(np.maximum(power / (power.max() or 1), 10 ** (-depth / 10)))
    down, across = (spectra.frequencies(side).numpy()[[0, -1]] + np.array([-0.5, 0.5]) / side for side in power.shape)
    _show(axes, decibels, title, cmap="magma", vmin=-depth, vmax=0, extent=(*across, *down[::-1]))
    for radius in spectra.BAND_EDGES:
        axes.add_patch(Circle((0, 0), radius, fill=False, color="white", linewidth=0.6, linestyle=(0, (4, 4))))


def _panels(view: View, rows: int, columns: int, bars: bool = False) -> tuple[Figure, np.ndarray]:
    """Laid out by hand, since a layout engine would draw every picture twice."""
    height, width = view.picture.shape[:2]
    across, above, below = _WIDTH / columns, 0.3, 0.5 if bars else 0.05
    down = across * float(np.clip(height / width, 0.5, 1))
    figure = Figure((_WIDTH, total := rows * (down + above + below)))
    margins = {"left": 0.005, "right": 0.995, "top": 1 - above / total, "bottom": below / total}
    spacing = {"wspace": 0.03, "hspace": (above + below) / down}
    return figure, figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins | spacing)


def _show(axes: Axes, values: np.ndarray, title: str, **style: Any) -> None:
    style.setdefault("extent", (0, values.shape[1], values.shape[0], 0))
    axes.imshow(values, **style)
    axes.set_title(title, fontsize=_SMALL, y=1)
    axes.set_axis_off()


def _lay(axes: Axes, values: np.ndarray, title: str, view: View, reach: tuple[float, float], **style: Any) -> None:
    """Show a map with each cell over its own pixels of the view."""
    height, width = view.picture.shape[:2]
    _show(axes, values, title, extent=(0, width * reach[1], height * reach[0], 0), **style)
    axes.set(xlim=(0, width), ylim=(height, 0))


def _glow(axes: Axes, values: np.ndarray, title: str, scaled_by: np.ndarray) -> None:
    # The floor keeps rounding errors dark.
    _show(axes, values, title, cmap="inferno", vmin=0, vmax=max(float(np.percentile(scaled_by, 99.5)), 1e-3))


def _outline(axes: Axes, corners: np.ndarray | None, colour: str) -> None:
    if corners is not None:
        axes.add_collection(PolyCollection(list(corners), facecolors="none", edgecolors=colour, linewidths=0.5), False)


def _chart(axes: Axes, title: str = "") -> None:
    axes.set_title(title, fontsize=_SMALL + 1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=_SMALL)


def _name_rows(axes: Axes, names: Sequence[str], shown: bool = True) -> None:
    axes.set_yticks(range(len(names) * shown), names if shown else [])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
