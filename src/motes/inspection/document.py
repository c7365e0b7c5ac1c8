"""An inspection as one HTML page."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from motes.inspection import figures
from motes.inspection.blocks import MapTally
from motes.inspection.inspection import BANDS, DILATIONS, ENERGY, FEATURES, FILTERS, GATES, SIZES, Inspection
from motes.inspection.probe import Findings
from motes.inspection.spectra import BAND_EDGES
from motes.inspection.windows import Overview, View
from motes.report.crops import jpeg_url
from motes.report.page import VIEWER, Section, page, table

Parts = Iterator[Markup | str]

_PURPOSE = (
    "This page looks inside a model: where its time goes, what its layers respond to, and how much fine detail they "
    "keep. Use it to compare two architectures, or to find out why small objects get lost. To see how accurate a model "
    "is and which errors it makes, use the report of motes eval."
)
_BANDS_ARE = (
    f"The low band ends at {BAND_EDGES[0]:.3f} cycles per cell, and the high band starts at {BAND_EDGES[1]:.3f}. "
    "The mean is left out."
)
# What each section shows, and how to read it.
_EXPLANATIONS: dict[str, tuple[str, str]] = {
    FEATURES: (
        "What the model makes of each window, at the layer that its head reads or the one that you chose (DERNet, "
        "Figure 8).",
        "The heat map is bright where the features differ most from their average, so objects should stand out. If a "
        "missed object is dark, it was lost before this layer. In the features, places of like colour look alike to "
        "the model. The spectrum has broad shapes at its centre and fine detail outside the outer ring.",
    ),
    "Layers": (
        "The cost of one forward pass, layer by layer. FLOPs count two for each multiply-add of convolutions and "
        "matrix products, and times are measured in PyTorch. A row marked (rest) is work outside the layers.",
        "Each bar is relative to the costliest layer. The longest bars under ms are where a faster model would gain "
        "most. A layer with a long time and few FLOPs is limited by memory.",
    ),
    SIZES: (
        f"The percentage of fine detail in the image itself, inside each object's box (DERNet, Figure 1). {_BANDS_ARE}",
        "A box spans the middle half of the values, with a line at the median and whiskers to the 5th and 95th "
        "percentiles. Any small patch is mostly fine detail, so compare the two boxes of a size. Where the objects' "
        "box lies further right, fine detail sets them apart from the background.",
    ),
    ENERGY: (
        f"The spectrum of each layer's output, averaged over the windows (DERNet, Figure 7). {_BANDS_ARE}",
        "Layers run from top to bottom. Where the orange part shrinks, fine detail is smoothed away, and small objects "
        "depend on it. Compare only layers of one stride, since halving a map doubles its frequencies.",
    ),
    FILTERS: (
        "Three ways to find fine detail in the first window, and their costs (DERNet, Figures 9 and 10, Table 12).",
        "The FFT says which frequencies the window has, with the low ones at its centre. The wavelet and the Log-Gabor "
        "filters say where they are: bright means a strong edge. They can help if the objects are brighter here than "
        "their background.",
    ),
    GATES: (
        "WDG multiplies its low band by 1 plus a gate from 0 to 1, here averaged over the channels.",
        "Yellow places are amplified most. A useful gate is higher on objects than on background: see the table. "
        "Each map has its own scale, so a pattern means little where the two ends are close.",
    ),
    BANDS: (
        "DyFrFPN damps the frequencies outside a band, whose two edges it sets for each channel and image.",
        "A line is each channel's mean edge, and the shade its range over the windows. A sloping line means that "
        "channels keep different frequencies, and a wide shade that the edge adapts to the image.",
    ),
    DILATIONS: (
        "The distance in cells from each cell to the taps of a D2FM block. Each level's first block is pictured.",
        "Training starts at 2 everywhere. Yellow places look further away, purple ones nearer, and a negative distance "
        "mirrors the taps. A flat map means that the block has not learnt to adapt.",
    ),
}


def document(inspection: Inspection) -> str:
    models = {
        f"Model {letter}" if len(inspection.models) > 1 else "Model": model
        for letter, model in zip("AB", inspection.models, strict=False)
    }
    facts: dict[str, object] = {label: model.name for label, model in models.items()}
    if inspection.source:
        facts["Images"] = inspection.source
        facts["Sample"] = f"windows: {inspection.windows}, images: {inspection.images}, seed: {inspection.seed}"
    views = inspection.views
    contents: dict[str, Sequence[Markup | str]] = {
        FEATURES: list(_features(views, models)),
        "Layers": [_costs(label, model) for label, model in models.items()],
        SIZES: list(_sizes(inspection)),
        ENERGY: list(_energy(models)),
        FILTERS: list(_transforms(inspection)),
        GATES: [part for x, model in models.items() for part in _maps(x, views, [*model.blocks.gates.values()])],
        BANDS: [part for label, model in models.items() for part in _bands(label, model)],
        DILATIONS: [part for label, model in models.items() for part in _dilations(label, views, model)],
    }
    sections = [Section("Overview", [_PURPOSE, *_overviews(views, inspection.overviews)])]
    for title, parts in contents.items():
        if parts:
            sections.append(Section(title, [figures.draw("explanation", *_EXPLANATIONS[title]), *parts]))
    if absent := inspection.left_out():
        sections.append(Section("Left out", [_absence(**row) for row in absent]))
    scripts = [VIEWER, figures.ASSETS / "overview.js"] if views else []
    return page("Inside the model", sections, facts, ["scores.css", figures.ASSETS / "figures.css", *scripts])


def _overviews(views: Sequence[View], overviews: Sequence[Overview]) -> Parts:
    images = []
    for view, (window, pixels, is_whole) in zip(views, overviews, strict=True):
        caption = _where(view) + ("" if is_whole else " The image is larger than the part that is shown.")
        bounds, frame = ([x, y, x + width, y + height] for x, y, width, height in (window, view.window))
        images.append({"url": jpeg_url(pixels), "layout": {"bounds": bounds, "window": frame, "caption": caption}})
    if images:
        yield "The model is run on windows of the images. The white frame marks one that the figures below show."
        yield figures.draw("whole_images", images)


def _costs(label: str, model: Findings) -> Markup:
    header, (*rows, total) = model.cost_table()
    values = np.array([(row.parameters, row.gflops, row.milliseconds) for row in model.costs])
    fractions = (values / values.max(0).clip(1e-12)).tolist()
    # The costs come first, since a narrow screen shows only the first columns.
    header, total = ([row[0], *row[:2:-1], *row[1:3]] for row in (header, total))
    cells = [
        [row[0], *[figures.draw("meter", *pair) for pair in zip(row[3:], each, strict=True)][::-1], *row[1:3]]
        for row, each in zip(rows, fractions, strict=True)
    ]
    return table(
        header, [*cells, total], f"{label}, on an input of {'x'.join(map(str, model.input))}, on {model.device}"
    )


def _sizes(inspection: Inspection) -> Parts:
    if not (ranges := inspection.by_size()):
        return
    names = [f"{low}-{high}" if high else f"{low}+" for low, high, _, _ in ranges]
    yield figures.energy_by_size(names, [x[2] for x in ranges], [x[3] for x in ranges])
    rows = zip(names, inspection.energy_by_size(), strict=True)
    header = "pixels", "objects", "mean high band, %", "in random patches, %"
    yield table(header, [(name, row["objects"], row["high"], row["high_in_patches"]) for name, row in rows])


def _energy(models: dict[str, Findings]) -> Parts:
    if columns := {label: model.energy_by_layer() for label, model in models.items() if model.shares}:
        yield figures.draw("energy_by_layer", columns)


def _features(views: Sequence[View], models: dict[str, Findings]) -> Parts:
    for number, view in enumerate(views):
        for label, model in models.items():
            if model.features:
                seen = model.features[number]
                caption = f"Window {number + 1}, {label}: {seen.layer} at stride {seen.stride}"
                yield figures.panels(figures.features(view, seen), caption)


def _transforms(inspection: Inspection) -> Parts:
    if rows := inspection.transforms:
        yield figures.panels(figures.transforms(inspection.views[0]), "Window 1")
        height, width = rows[0]["input"]
        caption = f"On {width}x{height} grey pixels, on {inspection.models[0].device}"
        cells = [(row["name"], 1000 * row["gflops"], f"{row['milliseconds']:.2f}") for row in rows]
        yield table(("transform", "MFLOPs", "ms"), cells, caption)


def _maps(label: str, views: Sequence[View], tallies: list[MapTally], shown: list[MapTally] | None = None) -> Parts:
    if tallies:
        yield figures.panels(figures.block_maps(views[0], shown or tallies), f"Window 1, {label}")
        rows = [_precise(*tally.as_json().values()) for tally in tallies]
        yield table(("block", "stride", "mean", "on objects", "on background"), rows, f"{label}, over all windows")


def _dilations(label: str, views: Sequence[View], model: Findings) -> Parts:
    tallies = list(model.blocks.dilations.values())
    return _maps(label, views, tallies, [tally for tally in tallies if tally.name == tallies[0].name])


def _bands(label: str, model: Findings) -> Parts:
    if not (tallies := list(model.blocks.bands.values())):
        return
    if not all(tally.active for tally in tallies):
        yield f"{label} was saved before its suppression began, so its bands change nothing."
    if predicted := [tally for tally in tallies if tally.predicted]:
        yield figures.bands(predicted)
    rows = [tally.as_json() for tally in tallies]
    cells = [_precise(row["name"], row["stride"], *row["lower"].values(), *row["upper"].values()) for row in rows]
    header = "block", "stride", "lower edge", "least", "most", "upper edge", "least", "most"
    yield table(header, cells, f"{label}, {'predicted' if predicted else 'fixed'} edges")


def _absence(model: str | None, reason: str, sections: list[str]) -> str:
    return f"{f'For {model}, as' if model else 'As'} {reason}: {'; '.join(sections)}."


def _precise(*values: Any) -> list[object]:
    return [f"{value:.3f}" if isinstance(value, float) else value for value in values]


def _where(view: View) -> str:
    left, top, width, height = view.window
    return f"{view.name}: the window is {width}x{height} pixels, from x = {left}, y = {top}."
