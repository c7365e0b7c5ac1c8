"""The one path from pixels to boxes: validation, prediction and tracking all come through here.

Threads decode tiles ahead of the network. Tiles of one shape, from one image or several, form a batch. Each tile's
candidates are suppressed on the device, and an image is complete once its last tile has been through. On a
cluster the same batches are scanned in other processes, and images are still cut and concluded here.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from motes.checkpoint.card import ModelCard
from motes.geometry.candidates import Candidates
from motes.geometry.detections import Detections
from motes.geometry.nms import nms
from motes.inference.backends.pytorch import Backend
from motes.inference.batching import Loaded, assemble
from motes.inference.normalize import Levels, check_bands, check_levels, conform
from motes.inference.postprocess import NMS_IOU, Postprocessor, owned_in_source
from motes.inference.tiling import FixedTiling, Grid, Tile, plan_fixed_tiles, plan_tiles
from motes.io.area import extent, open_within
from motes.io.photo import read_together
from motes.io.prediction import Prediction
from motes.io.reader import ImageReader, Window
from motes.io.sources import OnError, Source
from motes.nn.devices import upload, usable_cores
from motes.utils.errors import ImageError
from motes.utils.prefetch import prefetch

# Boxes of different classes that overlap more than this are guesses at one object. A rider and a bicycle stay two.
SAME_OBJECT_IOU = 0.7
LARGEST_SCALE = 16.0
_LARGEST_BATCH = 32
_ORDINARY_BYTES = 2**25
_MOST_PIXELS_ON_DEVICE = 10**8


@dataclass(eq=False)
class ImageJob:
    """One picture on its way through. `on_device` holds its pixels where the GPU decoded them."""

    source: Source
    picture: ImageReader | None = None
    error: ImageError | None = None
    tiles_left: int = 1
    parts: list[Detections] = field(default_factory=list)
    levels: list[Levels] = field(default_factory=list)
    decode_on_device: bool = False
    on_device: Tensor | None = None


class TileJob(NamedTuple):
    """A tile of a job, or None for a job that failed at once. It stays unloaded if it is unreadable or empty."""

    job: ImageJob
    tile: Tile | None
    loaded: Loaded | None = None

    def weight(self) -> float:
        """As how many ordinary tiles it counts while it waits."""
        if not (self.tile and (picture := self.job.picture)):
            return 1
        if self.job.on_device is not None:
            return 0
        pixels = min(math.prod(self.tile.size), math.prod(self.tile.window[2:]))
        return max(1, pixels * picture.bands * (1 if picture.dtype == np.uint8 else 4) / _ORDINARY_BYTES)


class TileExecutor(Backend):
    """Stands for runners in other processes, which read their own pixels."""

    @abstractmethod
    def scan(self, pipeline: Pipeline, batches: Iterable[list[TileJob]]) -> Iterator[list[TileJob]]:
        """What `pipeline.scan` would do, for pieces that are already in batches."""

    def __call__(self, images: Tensor, threshold: float) -> Candidates:
        raise TypeError("the network is in other processes, which take pictures and not tensors")


@dataclass(frozen=True)
class Pipeline:
    """One run's settings.

    Attributes:
        thresholds: the lowest score to keep, for each class. Infinity leaves a class out.
        scale: replaces the card's.
        tile: replaces the runner's tile side, or names a benchmark's fixed tiling.
        gsd: metres a pixel in images that have no georeference.
    """

    runner: Backend
    card: ModelCard
    thresholds: Sequence[float]
    scale: float | None = None
    tile: int | FixedTiling | None = None
    gsd: float | None = None

    def run(self, sources: Iterable[Source], on_error: OnError) -> Iterator[Prediction]:
        """A prediction for each source, in order. Those that fail go to `on_error`."""
        pieces = (piece for source in sources for piece in self._cut(source))
        runner = self.runner
        for batch in (
            runner.scan(self, self._batches(pieces)) if isinstance(runner, TileExecutor) else self.scan(pieces)
        ):
            for job, _, _ in batch:
                job.tiles_left -= 1
                if job.tiles_left:
                    continue
                try:
                    prediction = self._conclude(job)
                except ImageError as error:
                    on_error(error)
                else:
                    yield prediction

    def scan(self, pieces: Iterable[TileJob]) -> Iterator[list[TileJob]]:
        """The pieces in batches, each once its tiles have been read and their detections added to their jobs."""
        workers = min(usable_cores(), 16)
        ahead = workers + (0 if self.runner.device.type == "cpu" else 8)
        if accelerated := self.runner.accelerated:
            pieces = chain.from_iterable(prefetch(self._decode_together, self._batches(pieces), 1, 2))
        running: list[Callable[[], list[TileJob]]] = []
        for batch in self._batches(prefetch(self.read, pieces, workers, ahead, TileJob.weight)):
            # A GPU works on each batch while the host concludes the one before, and cuts the one after.
            done = [running.pop()()] if running else []
            running.append(self._begin(batch))
            yield from done if accelerated else [running.pop()()]
        if running:
            yield running.pop()()

    def _cut(self, source: Source) -> Iterator[TileJob]:
        job = ImageJob(source)
        try:
            job.picture = picture = open_within(source.content, source.area)
            check_bands(picture, self.card.bands)
            size, place = (picture.width, picture.height), picture.georeference
            scale = self.scale or self.card.scale_for(size, place.resolution if place else self.gsd)
            if scale > LARGEST_SCALE and not self.card.imgsz:
                raise ImageError(f"{picture.name} is too coarse for this model: it would be enlarged {scale:.0f} times")
        except ImageError as error:
            job.error = error
            yield TileJob(job, None)
            return
        tiles = [tile for grid in self._passes(extent(source.area, size), scale) for tile in grid.tiles()]
        job.tiles_left = len(tiles)
        job.decode_on_device = (
            scale >= 1 and picture.bands == self.card.bands and math.prod(size) <= _MOST_PIXELS_ON_DEVICE
        )
        yield from (TileJob(job, tile) for tile in tiles)

    def _passes(self, region: Window, scale: float) -> list[Grid]:
        stride, view = self.runner.stride, self.card.tile
        if isinstance(self.tile, FixedTiling):
            return plan_fixed_tiles(region, scale, self.tile, stride)
        side = self.tile or view or self.runner.tile
        return plan_tiles(region, scale, side, stride, self.card.largest, square=side == view)

    def _decode_together(self, pieces: list[TileJob]) -> list[TileJob]:
        """Put the pieces' JPEGs on the GPU, whose decoders work on several files only if they come in one call."""
        pictures = {job: job.picture for job, _, _ in pieces if job.decode_on_device and job.picture}
        for job, values in zip(pictures, read_together(list(pictures.values()), self.runner.device), strict=True):
            job.decode_on_device, job.on_device = False, values
        return pieces

    def read(self, piece: TileJob) -> TileJob:
        """The piece with its pixels, if it has any."""
        job, tile, _ = piece
        if job.error or job.picture is None or tile is None:
            return piece
        if job.on_device is not None:
            return TileJob(job, tile, Loaded(tile, job.on_device[:, *tile.window.slices], job.picture.full_scale))
        try:
            pixels = job.picture.read(tile.window, tile.size if tile.grid.scale < 1 else None)
        except ImageError as error:
            job.error = error
            return piece
        if pixels.valid is not None and not pixels.valid.any():
            return piece
        job.levels.append(Levels.of(pixels, job.picture.full_scale))
        values = conform(pixels, job.picture.full_scale, self.card)
        values = np.require(values, np.uint8 if values.dtype == np.uint8 else np.float32, ["C", "W"])
        tensor = torch.from_numpy(values)
        if self.runner.device.type == "cuda":  # MPS may be used from one thread only.
            tensor = upload(tensor, self.runner.device)
        return TileJob(job, tile, Loaded(tile, tensor.permute(2, 0, 1), job.picture.full_scale))

    def _batches(self, pieces: Iterable[TileJob]) -> Iterator[list[TileJob]]:
        batch: list[TileJob] = []
        for piece in pieces:
            shape = piece.tile.shape if piece.tile else (1, 1)
            if batch and (batch[0].tile is None or batch[0].tile.shape != shape):
                yield batch
                batch = []
            batch.append(piece)
            if len(batch) >= min(_LARGEST_BATCH, self.runner.batch_pixels // (shape[0] * shape[1])):
                yield batch
                batch = []
        if batch:
            yield batch

    def _begin(self, pieces: list[TileJob]) -> Callable[[], list[TileJob]]:
        """Start one batch. The result waits for it, hands each tile's share to its job, and gives the pieces back."""
        if not (ready := [(piece.job, piece.loaded) for piece in pieces if piece.loaded]):
            return lambda: pieces
        batch = assemble([loaded for _, loaded in ready], self.card, self.runner)
        results = Postprocessor(self.runner, self.card, min(self.thresholds)).begin(
            batch, [x.tile.size for _, x in ready]
        )

        def finish() -> list[TileJob]:
            for (job, (tile, _, _)), found in zip(ready, results(), strict=True):
                job.parts.append(owned_in_source(found, tile))
            return pieces

        return finish

    def _conclude(self, job: ImageJob) -> Prediction:
        if job.picture:
            job.picture.close()
        if job.error:
            raise job.error
        assert job.picture
        check_levels(job.picture, job.levels, self.card)
        size = job.picture.width, job.picture.height
        none = Detections.empty(self.card.classes, self.card.oriented, self.runner.uncertain)
        found = Detections.concatenate([none, *job.parts])
        if len(job.parts) > 1:
            iou = self.tile.merge_iou if isinstance(self.tile, FixedTiling) else NMS_IOU
            found = found[nms(found.boxes, found.scores, found.labels, iou, found.corners)]
        found = _inside(found, size)
        if len(self.card.classes) > 1:
            runner_up = np.ones(len(found), bool)
            runner_up[nms(found.boxes, found.scores, 0 * found.labels, SAME_OBJECT_IOU, found.corners)] = False
            found = replace(found, runner_up=runner_up)
        found, source = found[found.scores >= np.array(self.thresholds, np.float32)[found.labels]], job.source
        return Prediction(source.name, size, found, source.path, job.picture.georeference, source.frame)


def _inside(found: Detections, size: tuple[int, int]) -> Detections:
    """Drop what lies in the padding, and trim horizontal boxes to the image. Oriented ones stay rectangles."""
    trimmed = found.boxes.clip(0, np.array(size * 2, np.float32))
    shown = np.flatnonzero((trimmed[:, 2:] > trimmed[:, :2]).all(1))
    return (replace(found, boxes=trimmed) if found.corners is None else found)[shown]
