"""From a batch of tiles to each tile's detections."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from motes.checkpoint.card import ModelCard
from motes.geometry.arrays import nonzero
from motes.geometry.candidates import Candidates
from motes.geometry.detections import Detections
from motes.geometry.nms import nms
from motes.geometry.oriented import enclosing, rectangle_to_corners
from motes.geometry.voting import box_voting, lowest_voter
from motes.inference.backends.pytorch import Backend
from motes.inference.tiling import Tile, split_tile

NMS_IOU = 0.5
# A network with a capacity starts to miss objects well before they number that many, as it spends some on each.
_CROWDED_SHARE = 0.5
# A poor model's thresholds are tuned down into its noise, which is no sign of a crowd.
_LEAST_CONFIDENT = 0.1


@dataclass(frozen=True)
class Postprocessor:
    """Runs the network, keeps what scores `threshold`, and looks again in parts wherever a tile is saturated."""

    runner: Backend
    card: ModelCard
    threshold: float

    def __call__(self, batch: Tensor, sizes: Sequence[tuple[int, int]]) -> list[Detections]:
        """For each of (B, bands, H, W) tiles, in its own pixels. `sizes` are widths and heights without the padding."""
        return self.begin(batch, sizes)()

    def begin(self, batch: Tensor, sizes: Sequence[tuple[int, int]]) -> Callable[[], list[Detections]]:
        """A call in two halves, between which a GPU works on its own."""
        capacity, confident = self.runner.capacity, np.maximum(self.card.thresholds, _LEAST_CONFIDENT)
        lowest = self.threshold if capacity is None else min(self.threshold, float(confident.min()))
        candidates = self.runner.begin(batch, lowest_voter(lowest) if self._votes else lowest)

        def finish() -> list[Detections]:
            images, everything = self._survivors(candidates(), lowest)
            results = []
            for position, size in enumerate(sizes):
                found = everything[images == position]
                if capacity and (found.scores >= confident[found.labels]).sum() >= _CROWDED_SHARE * capacity:
                    found = self._in_parts(batch[position], size, found)
                results.append(found)
            return results

        return finish

    def _in_parts(self, image: Tensor, size: tuple[int, int], whole: Detections) -> Detections:
        if not (grid := split_tile(size, self.runner.stride, self.card.tile)):
            return whole
        tiles = list(grid.tiles())
        batch = image.new_zeros(len(tiles), len(image), *tiles[0].shape[::-1])
        for slot, tile in zip(batch, tiles, strict=True):
            slot[:, : tile.size[1], : tile.size[0]] = image[:, *tile.window.slices]
        parts = map(owned_in_source, self(batch, [tile.size for tile in tiles]), tiles, strict=True)
        found = Detections.concatenate([*parts, whole[grid.may_miss(whole.boxes)]])
        return found[nms(found.boxes, found.scores, found.labels, NMS_IOU, found.corners)]

    @property
    def _votes(self) -> bool:
        """Oriented boxes do not, since the angles of near copies need not be near."""
        return self.runner.needs_nms and not self.card.oriented

    def _survivors(self, candidates: Candidates, lowest: float) -> tuple[np.ndarray, Detections]:
        """Those that score `lowest` and survive suppression in their tile, on the host, with their tiles' positions."""
        images, rectangles, scores, labels, uncertainty = candidates
        corners = rectangle_to_corners(rectangles) if self.card.oriented else None
        centres, half = rectangles[:, :2], rectangles[:, 2:4] / 2
        boxes = torch.cat([centres - half, centres + half], 1) if corners is None else enclosing(corners)
        groups, kept = images * len(self.card.classes) + labels, nonzero(scores >= lowest)
        if self.runner.needs_nms:
            turned = None if corners is None else corners[kept]
            kept = kept[nms(boxes[kept], scores[kept], groups[kept], NMS_IOU, turned)]
        else:
            kept = kept[scores[kept].argsort(descending=True, stable=True)]

        def host(column: Tensor) -> np.ndarray:
            return column[kept].cpu().numpy()

        outlines, doubts = (None if column is None else host(column) for column in (corners, uncertainty))
        found = Detections(host(boxes), host(scores), host(labels), self.card.classes, outlines, uncertainty=doubts)
        if not self._votes:
            return host(images), found
        every_box, every_score, every_group, rows = (x.cpu().numpy() for x in (boxes, scores, groups, kept))
        found = replace(found, boxes=box_voting(every_box, every_score, every_group, rows, NMS_IOU))
        apart = nms(found.boxes, found.scores, every_group[rows], NMS_IOU)  # Voting can join two.
        return host(images)[apart], found[apart]


def owned_in_source(found: Detections, tile: Tile) -> Detections:
    """Those of a tile's detections that it answers for, in the pixels of its source."""
    factor, origin = np.divide(tile.window[2:], tile.size), np.array(tile.window[:2])

    def moved(points: np.ndarray) -> np.ndarray:
        return (points.reshape(-1, 2) * factor + origin).reshape(points.shape).astype(np.float32)

    found = replace(found, boxes=moved(found.boxes), corners=None if found.corners is None else moved(found.corners))
    return found[tile.owns(found.boxes)]
