"""Everything that one inspection found."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from torch import Tensor

from motes.inspection.layers import clock, repeated
from motes.inspection.probe import Findings
from motes.inspection.spectra import BAND_EDGES, TRANSFORMS
from motes.inspection.windows import Overview, View

# Of the square root of a box's area, in the image's pixels.
SIZE_EDGES = (0, 8, 16, 32, 64, 128, None)

SIZES = "Energy by object size"
ENERGY = "Energy by layer"
FEATURES = "Features"
FILTERS = "FFT, wavelet and Log-Gabor"
GATES = "WDG gates"
BANDS = "DyFrFPN bands"
DILATIONS = "D2FM dilations"
_NO_BLOCK = "the model has no such blocks"


@dataclass(eq=False)
class Inspection:
    """The result of `inspect`. `as_json()` has its numbers.

    Attributes:
        source: what the images came from, if there were any.
        images, windows: how many were measured.
        views: the windows that are pictured.
        overviews: the image around each of those.
        objects: (N, 3), as `windows.object_energies` gives them.
        transforms: the cost of each on the first view.
    """

    models: list[Findings]
    source: str | None = None
    seed: int = 0
    images: int = 0
    windows: int = 0
    views: list[View] = field(default_factory=list)
    overviews: list[Overview] = field(default_factory=list)
    objects: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))
    transforms: list[dict[str, Any]] = field(default_factory=list)

    def by_size(self) -> list[tuple[int, int | None, np.ndarray, np.ndarray]]:
        """For each range of sizes that has objects: its ends, and their and their patches' high shares in percent."""
        ranges = []
        for low, high in pairwise(SIZE_EDGES):
            assert low is not None
            rows = self.objects[(self.objects[:, 0] >= low) & (self.objects[:, 0] < (high or np.inf))]
            objects, patches = (100 * column[~np.isnan(column)] for column in rows[:, 1:].T)
            if len(objects):
                ranges.append((low, high, objects, patches))
        return ranges

    def energy_by_size(self) -> list[dict[str, Any]]:
        return [
            {
                "from": low,
                "below": high,
                "objects": len(objects),
                "high": float(objects.mean()),
                "high_in_patches": float(patches.mean()) if len(patches) else None,
            }
            for low, high, objects, patches in self.by_size()
        ]

    def left_out(self) -> list[dict[str, Any]]:
        """The sections that do not apply, by model and reason. The model is None for those about the images alone."""
        absent: dict[tuple[str | None, str], list[str]] = defaultdict(list)
        no_images = None if self.views else "no images were given"
        if not self.by_size():
            fault = "the objects are flat" if len(self.objects) else "the images have no labelled objects"
            absent[None, no_images or fault].append(SIZES)
        if no_images:
            absent[None, no_images].append(FILTERS)
        for model in self.models:
            cause = no_images if model.trained else "a preset has no weights"
            for section, found, absence in (
                (ENERGY, model.shares, "its maps are flat or too small"),
                (FEATURES, model.features, ""),
                (GATES, model.blocks.gates, _NO_BLOCK),
                (BANDS, model.blocks.bands, _NO_BLOCK),
                (DILATIONS, model.blocks.dilations, _NO_BLOCK),
            ):
                if not found and section not in (sections := absent[model.name, cause or absence]):
                    sections.append(section)
        return [{"model": model, "reason": reason, "sections": names} for (model, reason), names in absent.items()]

    def as_json(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "seed": self.seed,
            "images": self.images,
            "windows": self.windows,
            "band_edges": list(BAND_EDGES),
            "energy_by_size": self.energy_by_size(),
            "transforms": self.transforms,
            "models": [model.as_json() for model in self.models],
            "left_out": self.left_out(),
        }


def transform_costs(image: Tensor) -> list[dict[str, Any]]:
    """Counted operations and measured time of each transform of (H, W), on its device (Table 12)."""
    now, pixels = clock(image.device), image.numel()

    def milliseconds(name: str) -> float:
        start = now()
        TRANSFORMS[name][0](image)
        return now() - start

    rows = []
    for name, (_, operations) in TRANSFORMS.items():
        milliseconds(name)  # Libraries plan on the first call.
        time = min(repeated(partial(milliseconds, name)))
        gflops = pixels * operations(pixels) / 1e9
        rows.append({"name": name, "input": list(image.shape), "gflops": gflops, "milliseconds": time})
    return rows
