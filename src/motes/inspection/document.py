"""An inspection as one HTML page."""

from collections.abc import Iterator, Sequence
from typing import Any

from markupsafe import Markup
from matplotlib import style
from matplotlib.figure import Figure

from motes.inspection import figures
from motes.inspection.blocks import MapTally
from motes.inspection.inspection import BANDS, DILATIONS, ENERGY, FEATURES, FILTERS, GATES, SIZES, Inspection
from motes.inspection.probe import Findings
from motes.inspection.spectra import BAND_EDGES
from motes.inspection.windows import View
from motes.report.page import Section, figure, page, table

Parts = Iterator[Markup | str]

_BANDS_ARE = (
    f"The low band ends at {BAND_EDGES[0]:.3f} cycles per cell and the high band starts at {BAND_EDGES[1]:.3f}, "
    "a third of the spectrum's largest radius. The mean is left out."
)
_EXPLANATIONS = {
    "Layers": "One forward pass of the folded network. FLOPs count two for each multiply-add of convolutions and "
    "matrix products. Times are measured in PyTorch. A row called rest holds what no layer does, such as decoding.",
    SIZES: f"The share of fine detail in each object's box (DERNet, Figure 1). {_BANDS_ARE} A small "
    "patch has few low frequencies whatever it shows, so compare the objects with the random patches.",
    ENERGY: f"The spectrum of each layer's output, averaged over the windows (DERNet, Figure 7). {_BANDS_ARE} "
    "A cell is as many pixels as the stride after the slash, so compare layers of one stride.",
    FEATURES: "The heat map is each cell's distance from the mean cell, and the colours are the features' three "
    f"principal components (DERNet, Figure 8). The spectrum spans {figures.FEATURE_DECIBELS} dB below its peak, "
    "with zero frequency at the centre and rings at the edges of the bands.",
    FILTERS: "The FFT says which frequencies there are. The Haar wavelet and LGE's 3x3 Log-Gabor filters say where "
    f"(DERNet, Figures 9 and 10, Table 12). The spectrum spans {figures.IMAGE_DECIBELS} dB.",
    GATES: "WDG multiplies its low band by 1 plus a gate from 0 to 1, here averaged over the channels.",
    BANDS: "DyFrFPN damps what lies outside the band between two edges, which it sets for each channel and image.",
    DILATIONS: "The distance in cells from each cell to the taps of a D2FM block. It starts training at 2, and a "
    "negative one mirrors the taps. Each level's first block is pictured.",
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
    with style.context("default"):  # Whatever the user's matplotlibrc says.
        contents = {
            "Layers": [part for label, model in models.items() for part in _costs(label, model)],
            SIZES: list(_sizes(inspection)),
            ENERGY: list(_energy(models)),
            FEATURES: list(_features(views, models)),
            FILTERS: list(_transforms(inspection)),
            GATES: [part for x, model in models.items() for part in _maps(x, views, [*model.blocks.gates.values()])],
            BANDS: [part for label, model in models.items() for part in _bands(label, model)],
            DILATIONS: [part for label, model in models.items() for part in _dilations(label, views, model)],
        }
    sections = [Section(title, [_EXPLANATIONS[title], *parts]) for title, parts in contents.items() if parts]
    if absent := inspection.left_out():
        sections.append(Section("Left out", [_absence(**row) for row in absent]))
    return page("Motes inspection", sections, facts)


def _costs(label: str, model: Findings) -> Parts:
    caption = f"{label}, on an input of {'x'.join(map(str, model.input))}, on {model.device}"
    yield _figure(figures.costs(model.costs), f"{caption}.", "png")
    yield table(*model.cost_table(), caption)


def _sizes(inspection: Inspection) -> Parts:
    if not (ranges := inspection.by_size()):
        return
    names = [f"{low}-{high}" if high else f"{low}+" for low, high, _, _ in ranges]
    chart = figures.energy_by_size(names, [x[2] for x in ranges], [x[3] for x in ranges])
    yield _figure(chart, "Medians, quartiles, and the 5th and 95th percentiles.", "png")
    rows = zip(names, inspection.energy_by_size(), strict=True)
    header = "pixels", "objects", "mean high band, %", "in random patches, %"
    yield table(header, [(name, row["objects"], row["high"], row["high_in_patches"]) for name, row in rows])


def _energy(models: dict[str, Findings]) -> Parts:
    if columns := {label: model.energy_by_layer() for label, model in models.items() if model.shares}:
        yield _figure(figures.energy_by_layer(columns), "Layers in the order in which they run.", "png")


def _features(views: Sequence[View], models: dict[str, Findings]) -> Parts:
    for number, view in enumerate(views):
        seen = {label: model.features[number] for label, model in models.items() if model.features}
        if seen:
            layers = " ".join(f"{label}: {x.layer} at stride {x.stride}." for label, x in seen.items())
            rows = {f"{label}: " * (len(models) > 1): x for label, x in seen.items()}
            yield _figure(figures.features(view, rows), f"{_where(view)} {layers}")


def _transforms(inspection: Inspection) -> Parts:
    if rows := inspection.transforms:
        yield _figure(figures.transforms(inspection.views[0]), _where(inspection.views[0]))
        height, width = rows[0]["input"]
        caption = f"On {width}x{height} grey pixels, on {inspection.models[0].device}"
        cells = [(row["name"], 1000 * row["gflops"], f"{row['milliseconds']:.2f}") for row in rows]
        yield table(("transform", "MFLOPs", "ms"), cells, caption)


def _maps(label: str, views: Sequence[View], tallies: list[MapTally], shown: list[MapTally] | None = None) -> Parts:
    if tallies:
        yield _figure(figures.block_maps(views[0], shown or tallies), f"{label}. {_where(views[0])}")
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
        yield _figure(figures.bands(predicted), f"{label}: each channel's mean and range over the windows.", "png")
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
    return f"{view.name}, {width}x{height} pixels from x = {left}, y = {top}."


def _figure(drawn: Figure, caption: str, kind: str = "jpeg") -> Markup:
    return figure(figures.encoded(drawn, kind), caption, kind)
