"""The plan of a survey: its patches and the order in which they are drawn. It never changes once it is written."""

import json
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from motes.geometry.detections import Detections
from motes.survey.design import sampling_order, size_measures
from motes.survey.frame import Frame, Region, on_whole_pixels
from motes.utils.errors import MotesError
from motes.utils.files import atomic

FORMAT_VERSION = 1
MAX_PATCHES = 10_000


class Ground(NamedTuple):
    """What is kept of a `Region`. `area` is well-known text."""

    image: str
    path: str
    size: tuple[int, int]
    area: str | None
    zone: str | None
    resolution: float | None


@dataclass(frozen=True, eq=False)
class Plan:
    """All that is needed to estimate counts from a checked sample, and to draw more patches.

    Attributes:
        grounds: one for each region of the frame.
        sizes: (N,) what each patch's chance is proportional to.
        order: the first MAX_PATCHES patches to be drawn.
    """

    frame: Frame
    grounds: list[Ground]
    classes: tuple[str, ...]
    sizes: np.ndarray
    order: np.ndarray
    seed: int

    @classmethod
    def over(cls, regions: Sequence[Region], classes: Sequence[str], seed: int, side: int | None, patches: int) -> Self:
        if not (regions := on_whole_pixels(regions)):
            raise MotesError("the images show no ground to sample")
        frame = Frame.over(regions, side, patches)
        grounds = [
            Ground(image.name, str(image.path and image.path.resolve()), image.size, area and area.wkt, zone, gsd)
            for image, area, zone, gsd in regions
        ]
        sizes = size_measures(frame.detected(), frame.areas)
        return cls(frame, grounds, tuple(classes), sizes, sampling_order(sizes, seed)[:MAX_PATCHES], seed)

    def save(self, path: Path) -> None:
        frame, found = self.frame, self.frame.detections
        facts = {"format": FORMAT_VERSION, "classes": self.classes, "seed": self.seed, "side": frame.side}
        with atomic(path) as scratch:
            np.savez_compressed(
                scratch,
                facts=np.array(json.dumps(facts | {"grounds": self.grounds}).encode()),
                boxes=frame.boxes,
                regions=frame.regions,
                areas=frame.areas,
                sizes=self.sizes,
                order=self.order,
                homes=frame.homes,
                detections=found.boxes,
                scores=found.scores,
                labels=found.labels,
            )

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file, np.load(file) as saved:
                facts = json.loads(saved["facts"].item())
                if facts["format"] > FORMAT_VERSION:
                    raise MotesError(f"{path} has format {facts['format']}: upgrade Motes to open it")
                classes = tuple(facts["classes"])
                found = Detections(saved["detections"], saved["scores"], saved["labels"], classes)
                frame = Frame(saved["boxes"], saved["regions"], saved["areas"], found, saved["homes"], facts["side"])
                grounds = [Ground(*ground) for ground in facts["grounds"]]
                return cls(frame, grounds, classes, saved["sizes"], saved["order"], facts["seed"])
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise MotesError(
                f"{path} is damaged: the same `motes sample` command in a new folder remakes it"
            ) from error
