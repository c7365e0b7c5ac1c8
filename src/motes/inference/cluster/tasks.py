"""Dividing a run's batches into tasks for other processes, which compute them exactly as this one would.

A task is a few whole batches. It names files, which the worker reads, and carries only pixels that have no file.
"""

import math
import os
import socket
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from motes.checkpoint.card import ModelCard
from motes.geometry.detections import Detections
from motes.inference.backends.base import BackendInfo
from motes.inference.config import BackendName, PredictConfig
from motes.inference.model_bytes import ModelBytes, unpack
from motes.inference.normalize import Levels
from motes.inference.pipeline import ImageJob, Pipeline, TileJob
from motes.inference.tiling import Tile
from motes.io.area import open_within
from motes.io.photo import Photo
from motes.io.reader import ImageReader
from motes.io.sources import Source
from motes.utils.errors import ImageError, MotesError
from motes.utils.fast_paths import SWITCH

# Enough that decoding overlaps with the network, and that sending the task costs little in comparison.
_BATCHES_PER_TASK = 4
_MAX_BATCHES = 256


class TaskResult(NamedTuple):
    """What a task found in its tiles of one image."""

    parts: list[Detections]
    levels: list[Levels]
    error: ImageError | None


class _TaskImage(NamedTuple):
    """`stamp` is the file's size and modification time, as the sender saw them."""

    source: Source
    stamp: tuple[int, int] | None
    error: ImageError | None
    decode_on_device: bool


class ClusterTask(NamedTuple):
    """What a worker is sent. Each of `tiles` comes with the index of its image in `images`."""

    images: list[_TaskImage]
    tiles: list[tuple[int, Tile | None]]
    config: PredictConfig
    info: BackendInfo


class PendingTask:
    """The sender's side of a task. `bytes` is the size of the pixels that it carries."""

    def __init__(self, pipeline: Pipeline, batches: list[list[TileJob]]) -> None:
        self._batches = batches
        jobs = dict.fromkeys(item.job for batch in batches for item in batch)
        self._indices = {job: index for index, job in enumerate(jobs)}
        tiles = [(self._indices[job], tile) for batch in batches for job, tile, _ in batch]
        self.task = ClusterTask(list(map(_task_image, jobs)), tiles, pipeline.config, pipeline.backend.info)
        in_memory = [job.image for job in jobs if job.image and not _is_file(job.source)]
        self.bytes = sum(x.width * x.height * x.bands * x.dtype.itemsize for x in in_memory)

    def __str__(self) -> str:
        return ", ".join(dict.fromkeys(job.source.name for job in self._indices))

    def complete(self, results: list[TaskResult]) -> list[list[TileJob]]:
        """Add a worker's results to the jobs, and return the batches that are now done."""
        for job, found in zip(self._indices, results, strict=True):
            job.parts += found.parts
            job.levels += found.levels
            job.error = job.error or found.error
        return self._batches


def group_into_tasks(pipeline: Pipeline, batches: Iterable[list[TileJob]]) -> Iterator[PendingTask]:
    """A raster is divided by its windows. A photo decodes only as a whole, so it stays together unless vast."""
    group: list[list[TileJob]] = []
    pixels, enough = 0, _BATCHES_PER_TASK * pipeline.backend.info.batch_pixels
    for batch in batches:
        if group:
            last = group[-1][-1].job
            inseparable = last is batch[0].job and not _has_windows(last)
            full = pixels >= enough or len(group) >= _BATCHES_PER_TASK or not _is_file(last.source)
            if (full and not inseparable) or len(group) >= _MAX_BATCHES:
                yield PendingTask(pipeline, group)
                group, pixels = [], 0
        group.append(batch)
        pixels += sum(math.prod(item.tile.shape) for item in batch if item.tile)
    if group:
        yield PendingTask(pipeline, group)


def _is_file(source: Source) -> bool:
    return isinstance(source.content, str | os.PathLike)


def _has_windows(job: ImageJob) -> bool:
    """Whether a part of the image can be read without the rest."""
    return _is_file(job.source) and not isinstance(job.image, Photo)


def _task_image(job: ImageJob) -> _TaskImage:
    source = job.source
    if job.error:
        return _TaskImage(Source(source.name, None), None, job.error, False)
    if not _is_file(source):
        return _TaskImage(source, None, None, job.decode_on_device)
    path = Path(source.content).absolute()
    try:
        status = path.stat()
    except OSError as error:
        return _TaskImage(source, None, ImageError(f"{source.content}: {error.strerror}"), False)
    return _TaskImage(replace(source, content=path), (status.st_size, status.st_mtime_ns), None, job.decode_on_device)


class ClusterWorker:
    """Holds the model on one device, and runs tasks."""

    def __init__(
        self,
        files: ModelBytes,
        card: ModelCard,
        name: str,
        backend: BackendName,
        device: str,
        threads: int,
        plain: str = "",
    ) -> None:
        os.environ["OMP_NUM_THREADS"] = str(threads)  # No backend has been imported yet.
        if plain:
            os.environ[SWITCH] = plain
        self._card, self._model = card, (files, name, device, backend)
        self._open_raster: dict[object, ImageReader] = {}

    def prepare(self, version: str) -> BackendInfo:
        """Load the model."""
        if version != (own := metadata.version("motes")):
            raise MotesError(f"{socket.gethostname()} has Motes {own}, and this machine has {version}")
        if not hasattr(self, "_backend"):
            detector = unpack(*self._model)
            if detector.card != self._card:
                raise MotesError(f"the file of {detector.name} has changed since it was loaded: load it again")
            self._backend = detector.backend
        return self._backend.info

    def run(self, task: ClusterTask) -> list[TaskResult]:
        jobs, self._backend.info = [self._open(image) for image in task.images], task.info
        for index, count in Counter(index for index, _ in task.tiles).items():
            jobs[index].tiles_left = count
        # The next task often continues the last raster, and a striped one holds rows that were costly to decode.
        kept = jobs[-1] if _has_windows(jobs[-1]) else None
        tiles = (TileJob(jobs[index], tile) for index, tile in task.tiles)
        for batch in Pipeline(self._backend, self._card, task.config).execute(tiles):
            for job, _, _ in batch:
                job.tiles_left -= 1
                if not job.tiles_left and job is not kept and job.image:
                    job.on_device = None
                    job.image.close()
        for stale in self._open_raster.values():
            stale.close()
        self._open_raster = {_identity(task.images[-1]): kept.image} if kept and kept.image else {}
        return [TaskResult(job.parts, job.levels, job.error) for job in jobs]

    def _open(self, image: _TaskImage) -> ImageJob:
        source, stamp, error, decode_on_device = image
        job = ImageJob(source, error=error, decode_on_device=decode_on_device)
        if stamp:
            _check_visible(source.content, stamp[0])
        if not error:
            try:
                job.image = self._open_raster.pop(_identity(image), None) or open_within(
                    source.content, source.area, source.page
                )
            except ImageError as failure:
                job.error = failure
        return job


def _identity(image: _TaskImage) -> object:
    return image.stamp and (image.source.content, image.stamp, image.source.area, image.source.page)


def _check_visible(path: Path, size: int) -> None:
    """This ends the run, because skipping the file would make the results depend on which machine was given it."""
    try:
        fault = None if path.stat().st_size == size else "another file is there"
    except OSError as error:
        fault = error.strerror
    if fault:
        advice = "every machine of the cluster needs the inputs at the same path"
        raise MotesError(f"the worker on {socket.gethostname()} cannot see {path} ({fault}): {advice}")
