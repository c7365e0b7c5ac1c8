"""The benchmarks' rules, as data."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from motes.datasets.dataset import Dataset
from motes.utils.errors import unknown


@dataclass(frozen=True)
class SizeRange:
    """Objects whose area lies from `low` to `high` square pixels, both included."""

    name: str
    low: float = 0
    high: float = math.inf

    def holds(self, areas: np.ndarray) -> np.ndarray:
        return (areas >= self.low) & (areas <= self.high)

    @property
    def sides(self) -> str:
        """The range as the sides of squares, such as 8-16."""
        return f"{math.sqrt(self.low):.0f}" + ("+" if math.isinf(self.high) else f"-{math.sqrt(self.high):.0f}")


@dataclass(frozen=True)
class Protocol:
    """How detections are scored. The defaults are COCO's rules without its cap.

    Attributes:
        ious: the overlaps that AP is averaged over.
        recalls: where precision is sampled, or None for the whole area under the curve.
        scope: the sizes that the headline figures cover.
        bands: further sizes that get an AP of their own.
        bands_by_iou: also report each band at each named overlap.
        caps: how many detections count. AP uses the last, and each gets an average recall.
        cap_as_listed: a cap takes an image's first detections as they are listed, not the best of each class.
        matching: a detection takes the `free` object that it overlaps most, or tries only the `best` one, free or not.
        strict: the overlap must exceed the threshold, not just reach it.
        ignored: what an ignored object of a class does. A `crowd` absorbs any detection that lies inside it;
            `difficult` absorbs any that matches it; `cover` is a crowd, and so is every object outside the size band.
        regions: what a region ignored for all classes does. It is a `crowd` of every class; or their joint `mask`
            removes objects and detections that it half covers; or it removes detections strictly `inside` it;
            or `nothing`.
        recall_counts_ignored: ignored objects count among those to be found.
        weigh_by_images: classes are weighted by the number of images that hold them.
        one_class: all classes are scored as one.
        oriented: what is compared when labels and detections both have corners: the `polygon`, its smallest
            `rectangle` (objects under 2 pixels wide are then dropped), or the `horizontal` box around it.
        inclusive: horizontal boxes count their last pixel too, which makes them one wider and taller.
        by_distance: the overlap is 1 minus the distance between the centres, in sides of the object's box.
    """

    name: str
    ious: tuple[float, ...] = tuple(np.linspace(0.5, 0.95, 10).tolist())
    recalls: tuple[float, ...] | None = tuple(np.linspace(0, 1, 101).tolist())
    scope: SizeRange = SizeRange("all")
    bands: tuple[SizeRange, ...] = ()
    bands_by_iou: bool = False
    caps: tuple[int, ...] = ()
    cap_as_listed: bool = False
    matching: Literal["free", "best"] = "free"
    strict: bool = False
    ignored: Literal["crowd", "difficult", "cover"] = "crowd"
    regions: Literal["crowd", "mask", "inside", "nothing"] = "crowd"
    recall_counts_ignored: bool = False
    weigh_by_images: bool = False
    one_class: bool = False
    oriented: Literal["polygon", "rectangle", "horizontal"] = "horizontal"
    inclusive: bool = False
    by_distance: bool = False

    @property
    def named_ious(self) -> dict[str, int]:
        """The overlaps that get a figure of their own, such as AP50, and their positions in `ious`."""
        few = len(self.ious) <= 3
        return {f"AP{100 * iou:.0f}": row for row, iou in enumerate(self.ious) if few or iou in (0.5, 0.75)}

    def figures(self, band: SizeRange) -> dict[str, list[int]]:
        """The names of the APs of the scope or of a band, and the positions in `ious` that each is the mean of."""
        suffix = "" if band is self.scope else band.name
        named = self.named_ious if band is self.scope or self.bands_by_iou else {}
        return {"AP" + suffix: list(range(len(self.ious)))} | {name + suffix: [row] for name, row in named.items()}


def _sides(**bands: tuple[float, float]) -> tuple[SizeRange, ...]:
    return tuple(SizeRange(name, low**2, high**2) for name, (low, high) in bands.items())


_COCO_BANDS = _sides(small=(0, 32), medium=(32, 96), large=(96, math.inf))
_TINY_BANDS = _sides(verytiny=(0, 8), tiny=(8, 16))
_ELEVEN_POINTS = tuple(np.arange(0, 1.1, 0.1).tolist())  # With the devkits' rounding: 0.30000000000000004.
_VOC = Protocol("voc", (0.5,), None, matching="best", strict=True, ignored="difficult")
_SODA = Protocol(
    "soda-d",
    scope=SizeRange("small", 0, 1024),
    bands=(
        SizeRange("eS", 0, 144),
        SizeRange("rS", 144, 400),
        SizeRange("gS", 400, 1024),
        SizeRange("Normal", 1024, 2000),
    ),
    caps=(100,),
    regions="nothing",
)

PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol("dense", bands=_TINY_BANDS + _COCO_BANDS, oriented="polygon"),
        Protocol("points", (0.5,), by_distance=True),
        Protocol("coco", bands=_COCO_BANDS, caps=(1, 10, 100)),
        Protocol(
            "visdrone",
            ious=tuple(0.5 + 0.05 * step for step in range(10)),
            recalls=None,
            caps=(1, 10, 100, 500),
            cap_as_listed=True,
            regions="mask",
            recall_counts_ignored=True,
            weigh_by_images=True,
        ),
        Protocol("uavdt", (0.7,), None, regions="inside", one_class=True),
        Protocol(
            "tinyperson",
            ious=(0.25, 0.5, 0.75),
            scope=SizeRange("all", 1),
            bands=_sides(
                tiny=(1, 20), tiny1=(1, 8), tiny2=(8, 12), tiny3=(12, 20), small=(20, 32), reasonable=(32, math.inf)
            ),
            bands_by_iou=True,
            caps=(200,),
            ignored="cover",
            one_class=True,
        ),
        Protocol("aitod", bands=_TINY_BANDS + _sides(small=(16, 32), medium=(32, math.inf)), caps=(1, 100, 1500)),
        _SODA,
        replace(_SODA, name="soda-a", caps=(20_000,), oriented="rectangle"),
        replace(_VOC, name="dota", recalls=_ELEVEN_POINTS, oriented="polygon", inclusive=True),
        _VOC,
        replace(_VOC, name="voc07", recalls=_ELEVEN_POINTS),
    )
}


def protocol_for(dataset: Dataset) -> Protocol:
    """A benchmark's own rules; for any other dataset, those that suit its labels."""
    return PROTOCOLS[dataset.benchmark or ("points" if dataset.points else "dense")]


def find_protocol(name: str) -> Protocol:
    if name.lower() not in PROTOCOLS:
        raise unknown("protocol", name, PROTOCOLS)
    return PROTOCOLS[name.lower()]
