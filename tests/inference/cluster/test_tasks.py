"""Sharing out, with workers in this process in place of Ray's."""

import pickle
import shutil
from dataclasses import replace
from itertools import cycle

import pytest
import torch

import motes
from motes.datasets.synthetic import make_scene
from motes.inference.cluster.api import divide, with_workers
from motes.inference.cluster.tasks import ClusterWorker
from motes.inference.model_bytes import pack, unpack
from tests.inference.cluster.clusters import assert_same_predictions, save_mosaic
from tests.io.pictures import save_video


@pytest.fixture(autouse=True)
def own_thread_count(monkeypatch):
    """Workers set this variable, which must not outlive the test."""
    monkeypatch.setenv("OMP_NUM_THREADS", str(torch.get_num_threads()))


class TakingTurns:
    def __init__(self, detector):
        model = pack(detector.path), detector.card, detector.name, detector.backend.info.name
        self.workers = [ClusterWorker(*model, "cpu", torch.get_num_threads()) for _ in range(2)]
        self.tasks = []

    def smallest(self, seconds):
        first, _ = (worker.prepare(motes.__version__) for worker in self.workers)
        return first

    def map(self, pendings):
        for pending, worker in zip(pendings, cycle(self.workers)):
            self.tasks.append(pickle.loads(pickle.dumps(pending.task)))
            yield pending, pickle.loads(pickle.dumps(worker.run(self.tasks[-1])))


def both(model):
    """A detector, its twin that shares work out, and the twin's workers."""
    detector = motes.load(model, "cpu")
    workers = TakingTurns(detector)
    return detector, with_workers(detector, workers, 0), workers


def test_every_setting_reaches_the_workers(trained, tmp_path):
    (alone, spread, workers), mosaic = both(trained), save_mosaic(tmp_path / "mosaic.tif")
    config = motes.PredictConfig(threshold=0.1, tile=512, tile_overlap=64, nms_iou=0.8, box_voting=False)
    assert_same_predictions(spread.stream(mosaic, config=config), alone.stream(mosaic, config=config))
    assert len(workers.tasks) > 1


def test_photos_frames_arrays_and_bad_files_come_in_order(trained, scenes, tmp_path):
    photos = shutil.copytree(scenes / "val", tmp_path / "photos")
    cut, empty = sorted(photos.iterdir())[1:3]
    cut.write_bytes(cut.read_bytes()[:2000])
    empty.write_bytes(b"")
    video = save_video(tmp_path / "a.mp4", [make_scene(seed)[0] for seed in range(5)])
    sources, (alone, spread, _), errors = [photos, video, make_scene(9)[0]], both(trained), ([], [])
    assert_same_predictions(
        *(x.stream(sources, on_error=log.append) for x, log in zip((spread, alone), errors, strict=True))
    )
    assert [str(error).partition(":")[0] for error in errors[0]] == [str(cut), str(empty)]
    assert list(map(str, errors[0])) == list(map(str, errors[1]))


def test_a_photo_of_many_tiles_is_decoded_by_one_worker(trained, scenes):
    _, spread, workers = both(trained)
    list(spread.stream(sorted((scenes / "val").iterdir())[:2], scale=2, tile=384))
    assert [len(task.images) for task in workers.tasks] == [1, 1]
    assert len(workers.tasks[0].tiles) > 4


@pytest.mark.parametrize(("spoil", "fault"), [("unlink", "No such file"), ("touch", "another file is there")])
def test_a_file_that_a_worker_does_not_share_ends_the_run(trained, scenes, tmp_path, spoil, fault):
    photo = shutil.copyfile(next((scenes / "val").iterdir()), tmp_path / "a.png")
    _, spread, workers = both(trained)
    spread.predict(photo)
    photo.unlink()
    if spoil == "touch":
        photo.touch()
    with pytest.raises(motes.MotesError, match=rf"cannot see .*a\.png \({fault}"):
        workers.workers[0].run(workers.tasks[0])


def test_workers_refuse_another_version_and_another_model(trained):
    detector = motes.load(trained, "cpu")
    worker = ClusterWorker(pack(trained), replace(detector.card, scale=2), "a", "torch", "cpu", torch.get_num_threads())
    with pytest.raises(motes.MotesError, match=r"this machine has 0\.0"):
        worker.prepare("0.0")
    with pytest.raises(motes.MotesError, match="has changed since it was loaded"):
        worker.prepare(motes.__version__)


@pytest.mark.parametrize("name", ["a.onnx", pytest.param("a.xml", marks=pytest.mark.slow)])
def test_an_export_travels_as_bytes(trained, scenes, tmp_path, name):
    motes.export(trained, tmp_path / "out" / name)
    alone, spread, _ = both(tmp_path / "out" / name)
    parcel = pack(alone.path)
    shutil.rmtree(tmp_path / "out")
    assert_same_predictions(spread.stream(scenes / "val"), alone.stream(scenes / "val"))
    assert unpack(parcel, "a", "cpu").card == alone.card


@pytest.mark.parametrize(
    ("nodes", "device", "expected"),
    [
        ([{"CPU": 16}, {"CPU": 10}, {}], None, (6, 0, 4)),
        ([{"CPU": 2}, {"CPU": 8}], None, (5, 0, 2)),
        ([{"CPU": 8}, {"CPU": 8, "GPU": 3}], None, (3, 1, 4)),
        ([{"CPU": 8}, {"CPU": 8, "GPU": 3}], "cpu", (4, 0, 4)),
    ],
)
def test_workers_fill_the_gpus_or_else_the_cpus(nodes, device, expected):
    assert divide(nodes, device) == expected


def test_a_cluster_without_the_device_asked_for_is_refused():
    with pytest.raises(motes.MotesError, match="no GPU"):
        divide([{"CPU": 8}], "cuda")
