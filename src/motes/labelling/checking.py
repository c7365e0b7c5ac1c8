"""Checking the patches of `motes sample`: the marks in a finished patch become its row of the sample's table."""

import zlib
from collections import Counter
from dataclasses import asdict, replace
from functools import reduce
from typing import Any

import numpy as np
import shapely

from motes.labelling.labels import DEFAULT_POINT_SIZE, Box, Changes, ImageLabels, LabelClass, Labels, boxes_of
from motes.labelling.project import Place, Project, describe_suggestions
from motes.labelling.review import unreviewed
from motes.labelling.store import LabelStore
from motes.survey import MIN_PATCHES, Patch, SampleFolder
from motes.survey.checked import read_checked
from motes.survey.estimates import estimate_counts
from motes.survey.folder import PLAN

_CHART_POINTS = 12
_PRECISION = 10.0  # The page says how many more patches would narrow the interval to this many percent either way.


class SampleProject(Project):
    """Each patch is one image: its clean picture. A class's id is its position in the sample's classes."""

    def __init__(self, sample: SampleFolder) -> None:
        self._sample, self._patches = sample, _by_name(sample)
        self._fewest = min(MIN_PATCHES, len(sample.plan.order))
        boxes = np.vstack([np.zeros((0, 4)), *(patch.detections.boxes for patch in self._patches.values())])
        side = float(np.median(boxes[:, 2:] - boxes[:, :2]).round().clip(2)) if len(boxes) else DEFAULT_POINT_SIZE
        labels = Labels({key: LabelClass(name, side) for key, name in enumerate(sample.classes)})
        # A new sample in the same folder has pictures of the same names, which must not get these marks.
        file = sample.path / f"marks-{zlib.crc32((sample.path / PLAN).read_bytes()):08x}.json"
        super().__init__(sample.path, {name: x.clean for name, x in self._patches.items()}, LabelStore(file, labels))

    def next_place(self, skip: Place | None = None) -> Place | None:
        """Always the first unchecked patch, since skipping the hard ones would bias the estimate."""
        rows = zip(self._patches, self._sample.counts(), strict=False)
        return next((Place(name, self._box(name)) for name, counts in rows if counts is None), None)

    def suggestions(self, place: Place) -> list[dict[str, Any]]:
        labels, patch = self.labels_of(place.image), self._patches[place.image]
        if labels.finished_fraction:
            return []
        found = patch.detections
        corners = None if found.corners is None else found.corners - patch.origin
        found = unreviewed(replace(found, boxes=found.boxes - np.tile(patch.origin, 2), corners=corners), labels)
        return describe_suggestions(found, [0.0] * len(found))

    def state(self, name: str) -> dict[str, Any]:
        with self.store.locked():
            if len(counts := self._sample.counts()) != len(self._patches):
                self._patches = _by_name(self._sample)
                self.paths = {name: patch.clean for name, patch in self._patches.items()}
        return super().state(name) | {"sample": {"counts": counts, "needed": self._fewest}}

    def describe(self, name: str) -> dict[str, Any]:
        image, patch, (x1, y1, x2, y2) = super().describe(name), self._patches[name], self._box(name)
        return image | {"grid": ([x1, x2], [y1, y2]), "source": patch.image, "outline": self._rings(name)}

    def extend(self, patches: int) -> None:
        with self.store.locked():
            self._sample.extend(patches)

    def estimates(self) -> dict[str, Any] | None:
        """The estimate from all the checked patches, with the total's `history` from ever more of the first ones."""
        checked = [number for number, counts in enumerate(self._sample.counts(), 1) if counts]
        if len(checked) < self._fewest:
            return None
        history = []
        for count in np.unique(np.linspace(self._fewest, len(checked), _CHART_POINTS).round().astype(int)).tolist():
            latest = estimate_counts(
                self._sample.plan, read_checked(self._sample, "skip", checked[count - 1]), _PRECISION
            )
            history.append({"patches": count, **asdict(latest.total)})
        return latest.as_json() | {"history": history}

    def _save(self, name: str, labels: ImageLabels, changes: Changes) -> None:
        """The table is written first. If the server dies in between, the page sends the edit again."""
        box, edited = self._box(name), labels.changed(changes)
        index = list(self._patches).index(name)
        if edited.is_finished(box):
            counts = self._count(name, edited)
            self._sample.fill(index, [counts[key] for key in range(len(self._sample.classes))])
        elif labels.is_finished(box):
            self._sample.fill(index, None)
        super()._save(name, labels, changes)

    def _count(self, name: str, labels: ImageLabels) -> Counter[int]:
        """An object belongs to the patch that holds its centre. The right and bottom edges belong to the next one."""
        box, boxes = self._box(name), boxes_of(labels.objects)
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        inside = ((centres >= box[:2]) & (centres < box[2:])).all(1)
        if rings := self._rings(name):
            inside &= shapely.intersects_xy(reduce(shapely.symmetric_difference, map(shapely.Polygon, rings)), centres)
        return Counter(mark.label for mark, counted in zip(labels.objects, inside, strict=True) if counted)

    def _box(self, name: str) -> Box:
        patch = self._patches[name]
        return tuple((patch.box - np.tile(patch.origin, 2)).tolist())

    def _rings(self, name: str) -> list[Any] | None:
        patch = self._patches[name]
        return patch.outline and [np.subtract(ring, patch.origin).tolist() for ring in patch.outline]


def _by_name(sample: SampleFolder) -> dict[str, Patch]:
    return {patch.clean.relative_to(sample.path).as_posix(): patch for patch in sample.patches}
