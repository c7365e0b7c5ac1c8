"""The one path from pixels to boxes, which validation, prediction, tracking and serving all use.

Threads decode tiles ahead of the network. Tiles of one shape, from one image or several, form a batch. NMS runs on
each tile on the device, and again on the whole image once its last tile is done.
"""

import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from motes.checkpoint.card import ModelCard
from motes.datasets.names import choose_classes
from motes.geometry.arrays import Array
from motes.geometry.detections import Detections
from motes.geometry.nms import nms
from motes.inference.backends.base import Backend, Loaded
from motes.inference.config import FIXED_TILINGS, MAX_SCALE, PredictConfig
from motes.inference.normalize import Levels, check_bands, check_levels, conform
from motes.inference.postprocess import Postprocessor, owned_in_source
from motes.inference.tiling import Grid, Tile, plan_fixed_tiles, plan_tiles
from motes.io.area import extent, open_within
from motes.io.prediction import Prediction
from motes.io.reader import ImageReader, Window
from motes.io.sources import OnError, Source
from motes.utils.device_errors import explaining_device_errors, unless_out_of_memory
from motes.utils.errors import ImageError, MotesError
from motes.utils.ledger import Ledger
from motes.utils.prefetch import prefetch

logger = logging.getLogger(__name__)

# The IoU of class-agnostic NMS. It is high enough that a rider and a bicycle stay two objects.
SAME_OBJECT_IOU = 0.7
_MAX_BATCH = 32
_MIN_TILE = 128
# A smaller `tile` makes batches smaller too, but not below this many pixels, which keep a GPU busy.
_MIN_BATCH_PIXELS = 2**21
_TYPICAL_TILE_BYTES = 2**25
_MAX_PIXELS_ON_DEVICE = 10**8


@dataclass(eq=False)
class ImageJob:
    """One image in the pipeline. `on_device` holds its pixels if the GPU decoded them."""

    source: Source
    image: ImageReader | None = None
    error: ImageError | None = None
    tiles_left: int = 1
    parts: list[Detections] = field(default_factory=list)
    levels: list[Levels] = field(default_factory=list)
    decode_on_device: bool = False
    on_device: Array | None = None


class TileJob(NamedTuple):
    """One tile of an image, or None if the image did not open. `loaded` stays None if it is unreadable or empty."""

    job: ImageJob
    tile: Tile | None
    loaded: Loaded | None = None

    def weight(self) -> float:
        """The memory that it holds while it waits, in typical tiles."""
        if not (self.tile and (image := self.job.image)):
            return 1
        if self.job.on_device is not None:
            return 0
        pixels = min(math.prod(self.tile.size), math.prod(self.tile.window[2:]))
        return max(1, pixels * image.bands * (1 if image.dtype == np.uint8 else 4) / _TYPICAL_TILE_BYTES)


type _Ready = list[tuple[ImageJob, Loaded]]
# Reads tiles, runs the network and adds the detections to their images' jobs. It yields the batches in order, as they
# finish. `Pipeline.execute` does this in one process, and a cluster does it in many.
type TileExecutor = Callable[[Pipeline, Iterable[TileJob]], Iterator[list[TileJob]]]


@dataclass(frozen=True)
class Pipeline:
    """A network together with the settings of one run."""

    backend: Backend
    card: ModelCard
    config: PredictConfig
    ledger: Ledger = field(default_factory=Ledger)

    @cached_property
    def thresholds(self) -> np.ndarray:
        """The lowest calibrated score to keep, for each class. It is infinite for a class that is left out."""
        thresholds, given = np.full(len(self.card.classes), np.inf), self.config.threshold
        for label in choose_classes(self.card.classes, self.config.classes):
            thresholds[label] = self.card.thresholds[label] if given is None else given
        return thresholds

    def run(self, sources: Iterable[Source], on_error: OnError, executor: TileExecutor) -> Iterator[Prediction]:
        """A prediction for each source, in order. Sources that fail go to `on_error`."""
        for batch in executor(self, chain.from_iterable(map(self._cut, sources))):
            for job, _, _ in batch:
                job.tiles_left -= 1
                if job.tiles_left:
                    continue
                try:
                    prediction = self._merge(job)
                except ImageError as error:
                    on_error(error)
                else:
                    yield prediction

    def execute(self, tiles: Iterable[TileJob]) -> Iterator[list[TileJob]]:
        """The `TileExecutor` of a single process."""
        info, workers = self.backend.info, min(os.process_cpu_count() or 1, 16)
        ahead = workers + (0 if info.device == "cpu" else 8)
        if info.accelerated:
            tiles = chain.from_iterable(prefetch(self._decode_together, self.batches(tiles), 1, 2))
        running: list[Callable[[], list[TileJob]]] = []
        with explaining_device_errors(info.device):
            for batch in self.batches(prefetch(self._read, tiles, workers, ahead, TileJob.weight)):
                # A GPU works on each batch while the CPU merges the previous one and cuts the next.
                done = [running.pop()()] if running else []
                running.append(self._submit(batch))
                yield from done if info.accelerated else [running.pop()()]
            if running:
                yield running.pop()()

    def batches(self, tiles: Iterable[TileJob]) -> Iterator[list[TileJob]]:
        """Group consecutive tiles of one shape."""
        batch: list[TileJob] = []
        side, pixels = self.config.tile, self.backend.info.batch_pixels
        pixels = min(pixels, max(side**2, _MIN_BATCH_PIXELS)) if isinstance(side, int) else pixels
        for item in tiles:
            shape = item.tile.shape if item.tile else (1, 1)
            if batch and (batch[0].tile is None or batch[0].tile.shape != shape):
                yield batch
                batch = []
            batch.append(item)
            if len(batch) >= min(_MAX_BATCH, min(pixels, self.backend.max_pixels) // (shape[0] * shape[1])):
                yield batch
                batch = []
        if batch:
            yield batch

    def _cut(self, source: Source) -> Iterator[TileJob]:
        job, card = ImageJob(source), self.card
        try:
            job.image = image = open_within(source.content, source.area, source.page)
            check_bands(image, card.bands)
            size = image.width, image.height
            scale = self.config.scale or card.scale_for(size, image.resolution(self.config.gsd))
            if scale > MAX_SCALE and not card.imgsz:
                raise ImageError(f"{image.name} is too coarse for this model: it would be enlarged {scale:.0f} times")
        except ImageError as error:
            job.error = error
            yield TileJob(job, None)
            return
        if source.path:
            self.ledger.use(source.path)
        if image.alpha_is_data and image.bands > card.bands:
            self.ledger.leave_out(
                image.name,
                "the last of 4 bands is tagged as alpha but holds data, which this model does not take",
                "band",
            )
        else:
            image.account(self.ledger)
        tiles = [tile for grid in self._passes(extent(source.area, size), scale) for tile in grid.tiles()]
        job.tiles_left = len(tiles)
        job.decode_on_device = scale >= 1 and image.bands == card.bands and math.prod(size) <= _MAX_PIXELS_ON_DEVICE
        yield from (TileJob(job, tile) for tile in tiles)

    def _passes(self, region: Window, scale: float) -> list[Grid]:
        info, tile, overlap = self.backend.info, self.config.tile, self.config.tile_overlap
        if isinstance(tile, str):
            return plan_fixed_tiles(region, scale, FIXED_TILINGS[tile], info.stride, overlap)
        side = tile or self.card.tile or info.tile
        return plan_tiles(region, scale, side, info.stride, self.card.largest, side == self.card.tile, overlap)

    def _decode_together(self, batch: list[TileJob]) -> list[TileJob]:
        """Decode a batch's JPEGs on the GPU, which works on several files at once only if they come in one call."""
        images = {job: job.image for job, _, _ in batch if job.decode_on_device and job.image}
        for job, pixels in zip(images, self.backend.decode(list(images.values())), strict=True):
            job.decode_on_device, job.on_device = False, pixels
        return batch

    def _read(self, item: TileJob) -> TileJob:
        job, tile, _ = item
        if job.error or job.image is None or tile is None:
            return item
        full_scale = job.image.full_scale
        if job.on_device is not None:
            return TileJob(job, tile, Loaded(tile, job.on_device[:, *tile.window.slices], full_scale))
        try:
            pixels = job.image.read(tile.window, tile.size if tile.grid.scale < 1 else None)
        except ImageError as error:
            job.error = error
            return item
        if pixels.valid is not None and not pixels.valid.any():
            return item
        job.levels.append(Levels.of(pixels, full_scale))
        values = conform(pixels, full_scale, self.card)
        values = np.require(values, np.uint8 if values.dtype == np.uint8 else np.float32, ["C", "W"])
        return TileJob(job, tile, Loaded(tile, self.backend.upload(values), full_scale))

    def _submit(self, batch: list[TileJob]) -> Callable[[], list[TileJob]]:
        """Start one batch. Calling the result waits for it, adds the detections to the jobs, and returns the batch."""
        if not (ready := [(item.job, item.loaded) for item in batch if item.loaded]):
            return lambda: batch
        results = self._detect(ready)

        def finish() -> list[TileJob]:
            for (job, _), found in zip(ready, results(), strict=True):
                job.parts.append(found)
            return batch

        return finish

    def _detect(self, ready: _Ready) -> Callable[[], list[Detections]]:
        """Start on tiles of one shape. Calling the result gives the detections that each owns, in source pixels."""
        tiles = [loaded for _, loaded in ready]
        fits = len(tiles) * math.prod(tiles[0].tile.shape) <= self.backend.max_pixels
        started = unless_out_of_memory(partial(self._start, tiles)) if fits else None

        def finish() -> list[Detections]:
            nonlocal started
            results, started = started and unless_out_of_memory(started), None
            if results is None:
                return self._detect_in_parts(ready)
            return [owned_in_source(found, loaded.tile) for found, loaded in zip(results, tiles, strict=True)]

        return finish

    def _start(self, tiles: list[Loaded]) -> Callable[[], list[Detections]]:
        images = self.backend.make_batch(tiles, self.card, self.config.precision)
        lowest = self.card.raw_scores(self.thresholds * (1 - 1e-6)).min()  # Calibrated scores are rounded to float32.
        postprocessor = Postprocessor(self.backend, self.card, float(lowest), self.config)
        return postprocessor.submit(images, [loaded.tile.size for loaded in tiles])

    def _detect_in_parts(self, ready: _Ready) -> list[Detections]:
        """For tiles that memory cannot hold: halve the batch or, if it is one tile, tile that at half the side."""
        backend, (job, (tile, _, _)) = self.backend, ready[0]
        pixels, info = len(ready) * math.prod(tile.shape), backend.info
        side = max(tile.shape) // 2 // info.stride * info.stride
        if len(ready) == 1 and (self.card.tile or side < _MIN_TILE):
            backend.max_pixels = math.inf  # A server starts afresh, since other programs may free some memory.
            size = f"a tile of {tile.shape[0]}x{tile.shape[1]} pixels"
            raise MotesError(f"{info.device} has too little memory for {size}: free some, or choose another `device`")
        if pixels <= backend.max_pixels:
            backend.max_pixels = pixels // 2
            smaller = f"batches of {len(ready) // 2}" if len(ready) > 1 else f"tiles of {side} pixels"
            logger.warning("%s ran out of memory: continuing with %s", info.device, smaller)
        if half := len(ready) // 2:
            return self._detect(ready[:half])() + self._detect(ready[half:])()
        overlap = self.config.tile_overlap and min(self.config.tile_overlap, side // 2)
        grids = plan_tiles(tile.window, tile.grid.scale, side, info.stride, self.card.largest, overlap=overlap)
        parts = (self._read(TileJob(job, part)).loaded for grid in grids for part in grid.tiles())
        found = self._joined([self._detect([(job, part)])()[0] for part in parts if part], self.config.nms_iou)
        return [found[tile.owns(found.boxes)]]

    def _joined(self, parts: list[Detections], iou: float) -> Detections:
        """The detections of overlapping tiles, without duplicates."""
        none = Detections.empty(self.card.classes, self.card.oriented, self.backend.info.uncertain)
        found = Detections.concatenate([none, *parts])
        return found[nms(found.boxes, found.scores, found.labels, iou, found.corners)] if len(parts) > 1 else found

    def _merge(self, job: ImageJob) -> Prediction:
        """Join an image's tiles with NMS, then apply class-agnostic NMS, then each class's threshold."""
        if job.image:
            job.image.close()
        if job.error:
            raise job.error
        assert job.image
        check_levels(job.image, job.levels, self.card)
        size, config, source = (job.image.width, job.image.height), self.config, job.source
        iou = FIXED_TILINGS[config.tile].merge_iou if isinstance(config.tile, str) else config.nms_iou
        found = _clipped(self._joined(job.parts, iou), size)
        if len(self.card.classes) > 1:
            # A lower IoU than `nms_iou` would also remove boxes of one class, and so override that setting.
            runner_up, iou = np.ones(len(found), bool), max(SAME_OBJECT_IOU, config.nms_iou)
            runner_up[nms(found.boxes, found.scores, 0 * found.labels, iou, found.corners)] = False
            found = replace(found, runner_up=runner_up) if config.multi_label else found[~runner_up]
        if calibration := self.card.calibration:
            found = replace(found, scores=calibration.apply(found.scores, found.labels))
            found = found[np.argsort(-found.scores, stable=True)]
        found = found[found.scores >= self.thresholds.astype(np.float32)[found.labels]]
        return Prediction(source.name, size, found, source.path, job.image.georeference, source.frame, page=source.page)


def _clipped(found: Detections, size: tuple[int, int]) -> Detections:
    """Drop boxes that lie in the padding, and clip horizontal boxes to the image. Oriented ones stay rectangles."""
    clipped = found.boxes.clip(0, np.array(size * 2, np.float32))
    visible = np.flatnonzero((clipped[:, 2:] > clipped[:, :2]).all(1))
    return (replace(found, boxes=clipped) if found.corners is None else found)[visible]
