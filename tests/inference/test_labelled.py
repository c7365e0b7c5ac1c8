import numpy as np
import pytest
import torch

from motes.geometry import candidates
from motes.inference.backends.base import Backend, BackendInfo
from motes.inference.detector import Detector
from motes.inference.labelled import predict_samples
from motes.utils.errors import MotesError
from tests.made import painted, plain_card, saved_sample


class Guesser(Backend):
    """Has 100 places in a row. The first holds an object, and in a bright image all score 0.003 for every class."""

    info = BackendInfo(batch_pixels=1)

    def __init__(self, classes):
        self.classes = classes

    def submit(self, images, threshold):
        rectangles = torch.tensor([[[2.0 * place + 1, 8, 2, 2] for place in range(100)]])
        scores = torch.full((1, 100, self.classes), 0.003 * float(images.max()))
        scores[0, 0, 0], scores[0, 1, 0] = 0.9, 0.0015
        return lambda: candidates.candidates_above([rectangles, scores], threshold)


@pytest.fixture
def samples(tmp_path, monkeypatch):
    monkeypatch.setattr(candidates, "MAX_CANDIDATES", 1000)
    boxes = [[], (0, 0, 9, 9), []]
    return [saved_sample(tmp_path / f"{n}.png", painted((224, 32), box), []) for n, box in enumerate(boxes)]


def guesser(classes):
    return Detector(Guesser(classes), plain_card(classes=list(map(str, range(classes)))), "the guesser")


@pytest.mark.parametrize(("classes", "counts", "warnings"), [(40, [2, 1, 1], 1), (16, [2, 1600, 2], 0)])
def test_a_flood_of_guesses_raises_the_lowest_score_with_a_warning(samples, caplog, classes, counts, warnings):
    results = list(predict_samples(guesser(classes), samples, 0.001, pytest.fail))
    assert [(x.name, len(x.detections)) for x in results] == list(zip("012", counts, strict=True))
    assert [message.endswith("down to 0.004") for message in caplog.messages] == [True] * warnings


def test_a_threshold_that_the_user_gave_is_refused_instead(samples):
    assert np.allclose(guesser(40).predict(samples[1].path, threshold=0.004).scores, [0.9])
    with pytest.raises(MotesError, match="40 classes at every position: raise `threshold`"):
        guesser(40).predict(samples[1].path, threshold=0.001)


def test_a_broken_image_is_reported_once_however_often_the_score_is_raised(samples):
    samples[0].path.write_bytes(samples[0].path.read_bytes()[:50])
    errors = []
    results = list(predict_samples(guesser(40), samples, 0.001, errors.append))
    assert [x.name for x in results] == ["1", "2"]
    assert len(errors) == 1
