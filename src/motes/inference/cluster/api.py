"""A detector whose network runs on the machines of a Ray cluster."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from motes.inference.backends.exported import exported_file
from motes.inference.backends.pytorch import Backend, CpuRunner, Repayment
from motes.inference.cluster.connect import joined
from motes.inference.cluster.tasks import BackendLimits, Batch, ClusterWorker, allot
from motes.inference.detector import Detector
from motes.inference.model_bytes import pack
from motes.inference.pipeline import Pipeline, TileExecutor, TileJob
from motes.utils.errors import MotesError

if TYPE_CHECKING:
    from motes.inference.cluster.scheduler import Workers

logger = logging.getLogger(__name__)

# A worker for each core would need a gigabyte or so for each core.
_MOST_THREADS = 4
# GPUs of different sizes take different tiles, so the first run waits this long to hear from all.
_GPU_MUSTER_SECONDS = 30


@contextmanager
def on_cluster(detector: Detector, address: str, device: str | None = None) -> Iterator[Detector]:
    """The same detector, but spreading files, frames and the windows of rasters over a Ray cluster.

    Args:
        address: HOST:PORT of the cluster's head, ray://HOST:PORT from outside it, or "auto".
        device: "cuda" or "cpu". By default the cluster's GPUs if it has any. Exported files always run on its CPUs.
    """
    if detector.path is None:
        raise MotesError(f"{detector.name} has no file, which a cluster needs")
    if device not in (None, "cpu", "cuda"):
        raise MotesError(f"on a cluster the device is cpu or cuda, not {device}")
    with joined(address) as ray:
        from motes.inference.cluster.scheduler import Workers

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        count, gpus, threads = divide(nodes, "cpu" if exported_file(detector.path) else device)
        logger.info("cluster: %d workers on %s", count, "a GPU each" if gpus else f"CPUs, {threads} each")
        actor = ray.remote(num_gpus=gpus, num_cpus=0 if gpus else threads)(ClusterWorker)
        model = ray.put(pack(detector.path)), detector.card, detector.name
        with closing(Workers(lambda: actor.remote(*model, "cuda" if gpus else "cpu", threads), count)) as workers:
            runner = ClusterBackend(detector.runner, workers, _GPU_MUSTER_SECONDS * gpus)
            yield Detector(runner, detector.card, detector.name, detector.path)


def divide(nodes: Sequence[Mapping[str, float]], device: str | None) -> tuple[int, int, int]:
    """How many workers fit nodes with these resources, and the GPUs and threads of each."""
    if device != "cpu" and (gpus := sum(int(node.get("GPU", 0)) for node in nodes)):
        return gpus, 1, _MOST_THREADS
    cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    if device == "cuda" or not cores:
        raise MotesError(f"the cluster has no {'GPU' if device == 'cuda' else 'CPU'} to offer")
    threads = min(_MOST_THREADS, *cores)
    return sum(count // threads for count in cores), 0, threads


class ClusterBackend(TileExecutor):
    """Follows what one runner would have done, so that the boxes do not depend on which worker gets which share."""

    def __init__(self, local: Backend, workers: Workers, muster_seconds: float) -> None:
        self.stride, self.uncertain = local.stride, local.uncertain
        self._workers, self._muster_seconds = workers, muster_seconds
        self._limits: BackendLimits | None = None
        self._repayment = Repayment()

    def expect(self, images: int) -> None:
        self._repayment.expected = images

    def scan(self, pipeline: Pipeline, batches: Iterable[list[TileJob]]) -> Iterator[list[TileJob]]:
        self._limits = self._limits or self._workers.limits(self._muster_seconds)
        self.tile, self.batch_pixels, converts = self._limits
        marked = (Batch(pieces, converts and self._converted_by(pipeline, pieces)) for pieces in batches)
        for allotment, results in self._workers.map(allot(pipeline, marked)):
            yield from allotment.settle(results)

    def _converted_by(self, pipeline: Pipeline, pieces: list[TileJob]) -> bool:
        """Whether a `CpuRunner` would have moved to ONNX Runtime by this batch.

        It never sees empty tiles, so until then, which is some twenty photos, they are read here too.
        """
        if not self._repayment.due and (shown := [x.tile for piece in pieces if (x := pipeline.read(piece).loaded)]):
            self._repayment.count(len(shown), math.prod(shown[0].shape), CpuRunner.repaying_pixels)
        return self._repayment.due
