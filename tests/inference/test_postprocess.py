import numpy as np
import pytest

from motes.geometry.candidates import Candidates
from motes.inference.backends.base import BackendInfo
from motes.inference.detector import Detector
from tests.made import BlobFinder, assert_same_boxes, painted, plain_card

CROWD = [(x, y, x + 5, y + 4) for x in range(3, 590, 12) for y in range(5, 480, 12)]


class Forgetful(BlobFinder):
    """Like a network with 300 queries."""

    info = BackendInfo(capacity=300)

    def __call__(self, images, threshold):
        found = super().__call__(images, threshold)
        kept = np.concatenate([np.flatnonzero(found.images == at)[: self.info.capacity] for at in range(len(images))])
        return Candidates(*(column[kept] for column in found[:4]))


@pytest.mark.parametrize("view", [None, 256])
@pytest.mark.parametrize("threshold", [None, 0.5])
def test_a_saturated_tile_is_split_until_every_object_is_found(view, threshold):
    backend = Forgetful()
    found = Detector(backend, plain_card(tile=view, largest=5), "").predict(painted((600, 490), CROWD), threshold)
    assert len(CROWD) > 6 * backend.info.capacity
    assert_same_boxes(found.boxes, CROWD, 0.01)
    assert view is None or set(backend.shapes) == {(view, view)}


def test_a_large_object_among_a_crowd_survives_the_split():
    boxes = [(20, 0, 580, 3), *CROWD[::3]]
    assert_same_boxes(Detector(Forgetful(), plain_card(), "").predict(painted((600, 490), boxes)).boxes, boxes, 0.01)


def test_a_sparse_tile_is_seen_once():
    backend = Forgetful()
    Detector(backend, plain_card(), "").predict(painted((600, 490), CROWD[:100]))
    assert len(backend.shapes) == 1


@pytest.mark.parametrize(("needed", "count"), [(True, 1), (False, 2)])
def test_overlapping_boxes_stay_where_the_network_needs_no_suppression(needed, count):
    class Twice(BlobFinder):
        info = BackendInfo(needs_nms=needed)

        def __call__(self, images, threshold):
            return Candidates(*(column[[0, 0]] for column in super().__call__(images, threshold)[:4]))

    assert len(Detector(Twice(), plain_card(), "").predict(painted((64, 64), CROWD[:1]))) == count
