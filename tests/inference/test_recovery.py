"""Prediction goes on after an overflow, a wrong fast path or a full memory."""

import math
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import motes
from motes.datasets.synthetic import make_scene
from motes.geometry.candidates import candidates_above
from motes.inference.backends import pytorch
from motes.inference.backends.pytorch import TorchBackend
from motes.io import jpeg
from motes.io.images import open_image
from motes.models.one_stage.network import OneStage
from motes.models.serialization import load_model
from motes.utils.fast_paths import CAPTURE_LOCK, GPU_DECODING
from tests.made import BlobFinder, assert_same_boxes, painted, stand_in

CPU = torch.device("cpu")
SCENE = make_scene(1, (320, 288))[0]


def spoil(monkeypatch, change):
    """Pass the network's first output through `change`, along with the images."""
    scan = OneStage.scan

    def spoilt(self, images):
        first, *rest = scan(self, images)
        return [change(first, images), *rest]

    monkeypatch.setattr(OneStage, "scan", spoilt)


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_half_precision_can_be_chosen(trained, monkeypatch, caplog, precision):
    detector, seen = motes.load(trained, "cpu"), []
    expected = detector.predict(SCENE, 0.3)
    spoil(monkeypatch, lambda x, _: seen.append(x.dtype) or x)
    found = motes.load(trained, "cpu").predict(SCENE, 0.25, precision=precision)
    assert (seen[-1], caplog.messages) == (getattr(torch, precision), [])
    assert len(expected) and np.abs(found.boxes[None] - expected.boxes[:, None]).max(2).min(1).max() < 1


FAULTS = {
    "differ from the plain path's": lambda x, _: x / 2,
    "results are not finite": lambda x, _: x * math.nan,
    "no kernel": lambda x, _: exec("raise RuntimeError('no kernel')"),
    "repeated in float32": lambda x, images: x - math.inf if images.shape[3] > 256 else x,  # Beyond the trial.
}


@pytest.mark.parametrize("reason", FAULTS)
def test_bad_half_precision_gives_one_warning_and_the_boxes_of_float32(trained, monkeypatch, caplog, reason):
    expected = motes.load(trained, "cpu").predict(SCENE)
    spoil(monkeypatch, lambda x, images: FAULTS[reason](x, images) if x.dtype == torch.float16 else x)
    for prediction in motes.load(trained, "cpu").stream([SCENE] * 3, precision="float16"):
        assert_same_boxes(prediction.detections.boxes, expected.boxes, within=0.05)
    assert len(expected) and [reason in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("precision", [None, "float16"])
def test_outputs_that_are_never_finite_are_an_error(trained, monkeypatch, caplog, precision):
    spoil(monkeypatch, lambda x, _: x * math.nan)
    with pytest.raises(motes.MotesError, match="not finite"):
        motes.load(trained, "cpu").predict(SCENE, precision=precision)
    assert not caplog.messages


def test_an_export_that_gives_nan_is_an_error():
    with pytest.raises(motes.MotesError, match="not finite"):
        candidates_above([np.ones((1, 2, 4), np.float32), np.full((1, 2, 3), np.nan, np.float32)], 0.5)


def test_an_unfolded_norm_keeps_a_variance_beyond_float16():
    norm = torch.nn.BatchNorm2d(1).eval()
    norm.running_var.fill_(1e6)
    assert pytorch._placed(norm, CPU, torch.float16)(torch.full((1, 1, 1, 1), 500.0).half()).item() == 0.5


def test_other_backends_refuse_half_precision():
    with pytest.raises(motes.MotesError, match="torch backend"):
        stand_in().predict(np.zeros((64, 64), np.uint8), precision="float16")


class SmallMemory(BlobFinder):
    """Runs out of memory above `most` pixels, at the start of a batch or when its result is read."""

    def __init__(self, most, late, accelerated):
        super().__init__()
        self.most, self.late, self.failures = most, late, 0
        self.info = replace(self.info, batch_pixels=2**24, accelerated=accelerated)

    def submit(self, batch, threshold):
        def fail():
            self.failures += 1
            raise torch.OutOfMemoryError("CUDA out of memory")

        if batch.size <= self.most:
            return super().submit(batch, threshold)
        return fail if self.late else fail()


@pytest.mark.parametrize("accelerated", [False, True])
@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize(("most", "last"), [(2 * 10**6, "batches of 2"), (300_000, "tiles of 512 pixels")])
def test_a_full_memory_halves_the_batch_and_then_the_tile(caplog, most, last, late, accelerated):
    small = [(x, y, x + 9, y + 9) for x in range(4, 1000, 47) for y in range(4, 300, 53)]
    boxes = [*small, (200, 340, 800, 700)]  # No smaller tile holds the last one.
    detector = replace(stand_in(), backend=(backend := SmallMemory(most, late, accelerated)))
    for prediction in detector.stream([painted((1024, 768), boxes).astype(np.uint8)] * 8):
        assert_same_boxes(prediction.detections.boxes, boxes, within=4)
    assert len(caplog.messages) == backend.failures <= 4
    assert last in caplog.messages[-1]


def test_a_memory_that_holds_no_tile_gets_one_line_and_can_be_tried_again():
    detector, image = replace(stand_in(), backend=SmallMemory(100, False, True)), np.zeros((512, 512), np.uint8)
    with pytest.raises(motes.MotesError, match="too little memory for a tile"):
        detector.predict(image)
    detector.backend.most = math.inf
    detector.predict(image)
    assert detector.backend.shapes == [(512, 512)]


def test_a_smaller_tile_makes_smaller_batches(caplog):
    detector = replace(stand_in(), backend=SmallMemory(2**21, False, True))
    detector.predict(np.zeros((2000, 2000), np.uint8), tile=512)
    assert not caplog.messages


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(SCENE).save(tmp_path / "a.jpg")
    return open_image(tmp_path / "a.jpg")


def test_decoding_waits_for_a_capture(trained, photo):
    backend, decoded = TorchBackend(load_model(trained)[0], CPU), []
    assert backend.decode([photo])[0] is not None
    with CAPTURE_LOCK:
        (thread := threading.Thread(target=lambda: decoded.extend(backend.decode([photo])))).start()
        thread.join(0.3)
        assert not decoded
    thread.join()
    assert decoded[0].shape == (3, 288, 320)


@pytest.mark.parametrize("fault", ["swaps red and blue", "missing", "breaks later"])
def test_a_bad_decoder_gives_one_warning_and_leaves_files_to_the_cpu(monkeypatch, caplog, photo, fault):
    decode, files = jpeg._decode_with_torchcodec, [photo.whole_jpeg()]
    if fault == "breaks later":
        assert jpeg.decode_on_device(files, 3, CPU)

    def bad(*arguments):
        if fault == "swaps red and blue":
            return [values.flip(0) for values in decode(*arguments)]
        raise (ImportError if fault == "missing" else RuntimeError)("no nvJPEG")

    monkeypatch.setattr(jpeg, "_decode_with_torchcodec", bad)
    assert [jpeg.decode_on_device(files, 3, CPU) for _ in range(2)] == [None, None]
    assert ["without GPU decoding" in message for message in caplog.messages] == [True]


def test_a_bad_file_leaves_the_decoder_on_and_the_switch_turns_it_off(monkeypatch, photo):
    assert jpeg.decode_on_device([b"\xff\xd8 nonsense"], 3, CPU) is None
    assert GPU_DECODING.is_on(CPU)
    monkeypatch.setenv("MOTES_PLAIN", "1")
    assert jpeg.decode_on_device([photo.whole_jpeg()], 3, CPU) is None
