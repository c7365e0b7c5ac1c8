"""From a batch of tiles to each tile's detections: the network, NMS and box voting."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from motes.checkpoint.card import ModelCard
from motes.geometry.arrays import Array, library, nonzero, to_numpy
from motes.geometry.candidates import Candidates
from motes.geometry.detections import Detections
from motes.geometry.nms import nms
from motes.geometry.oriented import enclosing, rectangle_to_corners
from motes.geometry.voting import box_voting, lowest_voter
from motes.inference.backends.base import Backend
from motes.inference.config import PredictConfig
from motes.inference.tiling import Tile, split_tile

# A network with a capacity starts to miss objects well before it is full, because each object takes several slots.
_CROWDED_FRACTION = 0.5
# A poor model's thresholds are tuned down into its noise, which is no sign of a crowd.
_MIN_CONFIDENT_SCORE = 0.1


@dataclass(frozen=True)
class Postprocessor:
    """Runs the network and keeps the boxes whose raw score reaches `threshold`. A crowded tile is rerun in parts."""

    backend: Backend
    card: ModelCard
    threshold: float
    config: PredictConfig

    def submit(self, batch: Array, sizes: Sequence[tuple[int, int]]) -> Callable[[], list[Detections]]:
        """Start on (B, bands, H, W) tiles. Calling the result waits for each tile's detections, in its own pixels.

        `sizes` are the tiles' widths and heights without the padding.
        """
        capacity = self.backend.info.capacity
        confident = self.card.raw_scores(self.card.thresholds).clip(min=_MIN_CONFIDENT_SCORE)
        lowest = self.threshold if capacity is None else min(self.threshold, float(confident.min()))
        candidates = self.backend.submit(batch, lowest_voter(lowest) if self._votes else lowest)

        def finish() -> list[Detections]:
            images, everything = self._suppress(candidates(), lowest)
            results = []
            for index, size in enumerate(sizes):
                found = everything[images == index]
                if capacity and (found.scores >= confident[found.labels]).sum() >= _CROWDED_FRACTION * capacity:
                    found = self._in_parts(batch[index], size, found)
                results.append(found)
            return results

        return finish

    def _in_parts(self, image: Array, size: tuple[int, int], whole: Detections) -> Detections:
        if not (grid := split_tile(size, self.backend.info.stride, self.card.tile)):
            return whole
        tiles = list(grid.tiles())
        shape = len(tiles), len(image), *tiles[0].shape[::-1]
        batch = library(image).zeros(shape, dtype=image.dtype, device=image.device)
        for slot, tile in zip(batch, tiles, strict=True):
            slot[:, : tile.size[1], : tile.size[0]] = image[:, *tile.window.slices]
        parts = map(owned_in_source, self.submit(batch, [tile.size for tile in tiles])(), tiles, strict=True)
        found = Detections.concatenate([*parts, whole[grid.may_miss(whole.boxes)]])
        return found[nms(found.boxes, found.scores, found.labels, self.config.nms_iou, found.corners)]

    @property
    def _votes(self) -> bool:
        """Oriented boxes do not vote, because boxes that nearly coincide can have very different angles."""
        return self.config.box_voting and self.backend.info.needs_nms and not self.card.oriented

    def _suppress(self, candidates: Candidates, lowest: float) -> tuple[np.ndarray, Detections]:
        """The candidates that score `lowest` and survive NMS, as NumPy arrays, with the index of each one's tile."""
        images, rectangles, scores, labels, uncertainty = candidates
        xp, iou = library(scores), self.config.nms_iou
        corners = rectangle_to_corners(rectangles) if self.card.oriented else None
        centres, half = rectangles[:, :2], rectangles[:, 2:4] / 2
        boxes = xp.concatenate([centres - half, centres + half], 1) if corners is None else enclosing(corners)
        groups, kept = images * len(self.card.classes) + labels, nonzero(scores >= lowest)
        if self.backend.info.needs_nms:
            kept = kept[nms(boxes[kept], scores[kept], groups[kept], iou, None if corners is None else corners[kept])]
        else:
            kept = kept[xp.argsort(-scores[kept], stable=True)]

        def take(column: Array) -> Array:
            return None if column is None else to_numpy(column[kept])

        found = Detections(
            take(boxes), take(scores), take(labels), self.card.classes, take(corners), uncertainty=take(uncertainty)
        )
        if not self._votes:
            return take(images), found
        all_boxes, all_scores, all_groups, rows = map(to_numpy, (boxes, scores, groups, kept))
        found = replace(found, boxes=box_voting(all_boxes, all_scores, all_groups, rows, iou))
        apart = nms(found.boxes, found.scores, all_groups[rows], iou)  # Voting can move two boxes together.
        return take(images)[apart], found[apart]


def owned_in_source(found: Detections, tile: Tile) -> Detections:
    """The detections that belong to this tile and not to a neighbour, in the pixels of the source image."""
    factor, origin = np.divide(tile.window[2:], tile.size), np.array(tile.window[:2])

    def moved(points: np.ndarray) -> np.ndarray:
        return (points.reshape(-1, 2) * factor + origin).reshape(points.shape).astype(np.float32)

    found = replace(found, boxes=moved(found.boxes), corners=None if found.corners is None else moved(found.corners))
    return found[tile.owns(found.boxes)]
