"""Sharing a run's batches out among other processes, so that each is computed as it would have been here.

A share is a few whole batches. It names files, which the worker reads, and carries only pixels that have no file.
"""

import math
import os
import socket
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from importlib import metadata
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import torch

from motes.checkpoint.card import ModelCard
from motes.geometry.detections import Detections
from motes.inference.backends.pytorch import Backend, CpuRunner
from motes.inference.model_bytes import Parcel, unpack
from motes.inference.normalize import Levels
from motes.inference.pipeline import ImageJob, Pipeline, TileJob
from motes.inference.tiling import Tile
from motes.io.area import open_within
from motes.io.photo import Photo
from motes.io.reader import ImageReader
from motes.io.sources import Source
from motes.utils.errors import ImageError, MotesError

# Enough that decoding overlaps with the network, and that sending the share costs little beside it.
_BATCHES_A_SHARE = 4
_MOST_BATCHES = 256


class Batch(NamedTuple):
    """`converted` says whether a CPU runs it on ONNX Runtime, whose last digits differ from torch's."""

    pieces: list[TileJob]
    converted: bool


class BackendLimits(NamedTuple):
    """What a runner's device decides about tiles and batches, and whether it moves to ONNX Runtime."""

    tile: int
    batch_pixels: int
    converts: bool


class TaskResult(NamedTuple):
    """What a share's tiles of one picture held."""

    parts: list[Detections]
    levels: list[Levels]
    error: ImageError | None


class _Errand(NamedTuple):
    """A picture of a share. `stamp` is its file's length and time of change, as the sender saw them."""

    source: Source
    stamp: tuple[int, int] | None
    error: ImageError | None
    decode_on_device: bool


@dataclass(frozen=True)
class ClusterTask:
    """`tiles` holds the position of a picture in `errands`, a tile of it, and `Batch.converted`."""

    errands: list[_Errand]
    tiles: list[tuple[int, Tile | None, bool]]
    thresholds: list[float]
    batch_pixels: int


class Allotment:
    """The sender's side of a share."""

    def __init__(self, pipeline: Pipeline, batches: list[Batch]) -> None:
        self._batches = batches
        jobs = dict.fromkeys(piece.job for batch in batches for piece in batch.pieces)
        self._places = {job: place for place, job in enumerate(jobs)}
        tiles = [(self._places[job], tile, converted) for pieces, converted in batches for job, tile, _ in pieces]
        self.share = ClusterTask(
            list(map(_errand, jobs)), tiles, list(pipeline.thresholds), pipeline.runner.batch_pixels
        )
        held = [job.picture for job in jobs if job.picture and not _is_file(job.source)]
        self.bytes = sum(x.width * x.height * x.bands * x.dtype.itemsize for x in held)

    def __str__(self) -> str:
        return ", ".join(dict.fromkeys(job.source.name for job in self._places))

    def settle(self, results: list[TaskResult]) -> Iterator[list[TileJob]]:
        """Hand a worker's results to the jobs, and give the batches that are now done."""
        for job, found in zip(self._places, results, strict=True):
            job.parts += found.parts
            job.levels += found.levels
            job.error = job.error or found.error
        return (batch.pieces for batch in self._batches)


def allot(pipeline: Pipeline, batches: Iterable[Batch]) -> Iterator[Allotment]:
    """A raster is shared out by its windows. What decodes only as a whole stays together, unless it is vast."""
    gathered: list[Batch] = []
    pixels, enough = 0, _BATCHES_A_SHARE * pipeline.runner.batch_pixels
    for batch in batches:
        if gathered:
            last = gathered[-1].pieces[-1].job
            joined = last is batch.pieces[0].job and not _has_windows(last)
            full = pixels >= enough or len(gathered) >= _BATCHES_A_SHARE or not _is_file(last.source)
            if (full and not joined) or len(gathered) >= _MOST_BATCHES:
                yield Allotment(pipeline, gathered)
                gathered, pixels = [], 0
        gathered.append(batch)
        pixels += sum(math.prod(piece.tile.shape) for piece in batch.pieces if piece.tile)
    if gathered:
        yield Allotment(pipeline, gathered)


def _is_file(source: Source) -> bool:
    return isinstance(source.content, str | os.PathLike)


def _has_windows(job: ImageJob) -> bool:
    """Whether a part of the picture can be read without the rest."""
    return _is_file(job.source) and not isinstance(job.picture, Photo)


def _errand(job: ImageJob) -> _Errand:
    source = job.source
    if job.error:
        return _Errand(Source(source.name, None), None, job.error, False)
    if not _is_file(source):
        return _Errand(source, None, None, job.decode_on_device)
    path = Path(source.content).absolute()
    try:
        status = path.stat()
    except OSError as error:
        return _Errand(source, None, ImageError(f"{source.content}: {error.strerror}"), False)
    return _Errand(replace(source, content=path), (status.st_size, status.st_mtime_ns), None, job.decode_on_device)


class ClusterWorker:
    """Holds the model on one device, and scans shares."""

    def __init__(self, parcel: Parcel, card: ModelCard, name: str, device: str, threads: int) -> None:
        self._parcel, self._card, self._name, self._device = parcel, card, name, device
        self._runners: dict[bool, Backend] = {}
        self._kept: dict[Any, ImageReader] = {}
        torch.set_num_threads(threads)

    def prepare(self, version: str) -> BackendLimits:
        if version != (own := metadata.version("motes")):
            raise MotesError(f"{socket.gethostname()} has Motes {own}, and this machine has {version}")
        runner = self._runner(False)
        return BackendLimits(runner.tile, runner.batch_pixels, isinstance(runner, CpuRunner))

    def scan(self, share: ClusterTask) -> list[TaskResult]:
        jobs = [self._open(errand) for errand in share.errands]
        for place, count in Counter(place for place, _, _ in share.tiles).items():
            jobs[place].tiles_left = count
        # The next share often goes on with the last raster, and a striped one holds rows that were costly to decode.
        kept = jobs[-1] if _has_windows(jobs[-1]) else None
        for converted, tiles in groupby(share.tiles, lambda entry: entry[2]):
            runner = self._runner(converted)
            runner.batch_pixels = share.batch_pixels
            pieces = (TileJob(jobs[place], tile) for place, tile, _ in tiles)
            for batch in Pipeline(runner, self._card, share.thresholds).scan(pieces):
                for job, _, _ in batch:
                    job.tiles_left -= 1
                    if not job.tiles_left and job is not kept:
                        _release(job)
        for stale in self._kept.values():
            stale.close()
        self._kept = {_identity(share.errands[-1]): kept.picture} if kept and kept.picture else {}
        return [TaskResult(job.parts, job.levels, job.error) for job in jobs]

    def _runner(self, converted: bool) -> Backend:
        if converted not in self._runners:
            detector = unpack(self._parcel, self._name, self._device)
            if detector.card != self._card:
                raise MotesError(f"the file of {self._name} has changed since it was loaded: load it again")
            if isinstance(detector.runner, CpuRunner):
                detector.runner.repaying_pixels = 0 if converted else 2**100
            self._runners[converted] = detector.runner
        return self._runners[converted]

    def _open(self, errand: _Errand) -> ImageJob:
        source, stamp, error, decode_on_device = errand
        job = ImageJob(source, error=error, decode_on_device=decode_on_device)
        if stamp:
            _check_visible(source.content, stamp[0])
        if not error:
            try:
                job.picture = self._kept.pop(_identity(errand), None) or open_within(source.content, source.area)
            except ImageError as failure:
                job.error = failure
        return job


def _identity(errand: _Errand) -> object:
    return errand.stamp and (errand.source.content, errand.stamp, errand.source.area)


def _release(job: ImageJob) -> None:
    job.on_device = None
    if job.picture:
        job.picture.close()


def _check_visible(path: Path, length: int) -> None:
    """This ends the run, since to skip the file would make the results depend on which machine was given it."""
    try:
        fault = None if path.stat().st_size == length else "another file is there"
    except OSError as error:
        fault = error.strerror
    if fault:
        advice = "every machine of the cluster needs the inputs at the same path"
        raise MotesError(f"the worker on {socket.gethostname()} cannot see {path} ({fault}): {advice}")
