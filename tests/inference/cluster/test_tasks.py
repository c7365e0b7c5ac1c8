"""Sharing out, with workers in this process in place of Ray's."""

import pickle
import shutil
from dataclasses import replace
from itertools import cycle

import pytest
import torch

import motes
from motes.datasets.synthetic import make_scene
from motes.inference.backends.pytorch import CpuRunner
from motes.inference.cluster.api import ClusterBackend, divide
from motes.inference.cluster.tasks import ClusterWorker
from motes.inference.detector import Detector
from motes.inference.model_bytes import pack, unpack
from tests.inference.cluster.clusters import assert_same_predictions, save_mosaic
from tests.io.pictures import save_video


class TakingTurns:
    def __init__(self, detector):
        model = pack(detector.path), detector.card, detector.name
        self.workers = [ClusterWorker(*model, "cpu", torch.get_num_threads()) for _ in range(2)]
        self.shares = []

    def limits(self, seconds):
        return self.workers[0].prepare(motes.__version__)

    def map(self, allotments):
        for allotment, worker in zip(allotments, cycle(self.workers)):
            self.shares.append(pickle.loads(pickle.dumps(allotment.share)))
            yield allotment, pickle.loads(pickle.dumps(worker.scan(self.shares[-1])))


def both(model):
    """A detector, its twin that shares work out, and the twin's workers."""
    detector = motes.load(model, "cpu")
    workers = TakingTurns(detector)
    return detector, Detector(ClusterBackend(detector.runner, workers, 0), detector.card, "the twin"), workers


def test_workers_move_to_onnx_runtime_at_the_batch_where_one_process_does(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(CpuRunner, "repaying_pixels", 2**20)
    alone, spread, workers = both(trained)
    mosaic = save_mosaic(tmp_path / "mosaic.tif")
    assert_same_predictions(spread.stream(mosaic, tile=512), alone.stream(mosaic, tile=512))
    assert len(workers.shares) > 2
    assert {converted for share in workers.shares for _, _, converted in share.tiles} == {False, True}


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
    assert [len(share.errands) for share in workers.shares] == [1, 1]
    assert len(workers.shares[0].tiles) > 4


@pytest.mark.parametrize(("spoil", "fault"), [("unlink", "No such file"), ("touch", "another file is there")])
def test_a_file_that_a_worker_does_not_share_ends_the_run(trained, scenes, tmp_path, spoil, fault):
    photo = shutil.copyfile(next((scenes / "val").iterdir()), tmp_path / "a.png")
    _, spread, workers = both(trained)
    spread.predict(photo)
    photo.unlink()
    if spoil == "touch":
        photo.touch()
    with pytest.raises(motes.MotesError, match=rf"cannot see .*a\.png \({fault}"):
        workers.workers[0].scan(workers.shares[0])


def test_workers_refuse_another_version_and_another_model(trained):
    detector = motes.load(trained, "cpu")
    worker = ClusterWorker(pack(trained), replace(detector.card, scale=2), "a", "cpu", torch.get_num_threads())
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
