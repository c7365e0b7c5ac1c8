"""A detector whose network runs on the machines of a Ray cluster."""

import copy
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from motes.inference.cluster.connect import joined
from motes.inference.cluster.tasks import ClusterWorker, group_into_tasks
from motes.inference.detector import Detector
from motes.inference.model_bytes import pack
from motes.inference.pipeline import Pipeline, TileJob
from motes.utils.errors import MotesError
from motes.utils.fast_paths import switched_off

if TYPE_CHECKING:
    from motes.inference.cluster.scheduler import Workers

logger = logging.getLogger(__name__)

# One worker for each core would need about a gigabyte of memory for each core.
_MAX_THREADS = 4
# GPUs of different sizes take different tiles, so the first worker waits this long for the others.
_GPU_START_SECONDS = 30


@contextmanager
def on_cluster(detector: Detector, address: str, device: str | None = None) -> Iterator[Detector]:
    """Use in a `with` statement, to get a copy of `detector` that spreads images and tiles over a Ray cluster.

    Args:
        address: HOST:PORT of the cluster's head, ray://HOST:PORT from outside it, or "auto".
        device: "cpu" or "cuda". By default torch uses any GPUs of the cluster, and other backends use its CPUs.
    """
    if detector.path is None:
        raise MotesError(f"{detector.name} has no file, which a cluster needs")
    if device not in (None, "cpu", "cuda"):
        raise MotesError(f"on a cluster, `device` is cpu or cuda, not {device}")
    with joined(address) as ray:
        from motes.inference.cluster.scheduler import Workers

        nodes, backend = [node["Resources"] for node in ray.nodes() if node["Alive"]], detector.backend.info.name
        count, gpus, threads = divide(nodes, device or (None if backend == "torch" else "cpu"))
        logger.info("cluster: %d workers on %s", count, "a GPU each" if gpus else f"CPUs, {threads} each")
        actor = ray.remote(num_gpus=gpus, num_cpus=0 if gpus else threads)(ClusterWorker)
        model = ray.put(pack(detector.path)), detector.card, detector.name, backend
        machine = "cuda" if gpus else "cpu", threads, ",".join(switched_off())
        with closing(Workers(lambda: actor.remote(*model, *machine), count)) as workers:
            yield with_workers(detector, workers, _GPU_START_SECONDS * gpus)


def divide(nodes: Sequence[Mapping[str, float]], device: str | None) -> tuple[int, int, int]:
    """How many workers fit on nodes with these resources, and the GPUs and threads of each."""
    if device != "cpu" and (gpus := sum(int(node.get("GPU", 0)) for node in nodes)):
        return gpus, 1, _MAX_THREADS
    cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    if device == "cuda" or not cores:
        raise MotesError(f"the cluster has no {'GPU' if device == 'cuda' else 'CPU'} to offer")
    threads = min(_MAX_THREADS, *cores)
    return sum(count // threads for count in cores), 0, threads


def with_workers(detector: Detector, workers: Workers, start_seconds: float) -> Detector:
    """Tiles and batches are planned here, for the smallest worker, so boxes do not depend on which worker runs them."""

    def execute(pipeline: Pipeline, tiles: Iterable[TileJob]) -> Iterator[list[TileJob]]:
        for pending, results in workers.map(group_into_tasks(pipeline, pipeline.batches(tiles))):
            yield from pending.complete(results)

    backend = copy.copy(detector.backend)
    backend.info = workers.smallest(start_seconds)
    return replace(detector, backend=backend, executor=execute)
