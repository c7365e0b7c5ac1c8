import cv2
import numpy as np

from motes.data import likeness


def test_copies_are_found_among_more_images_than_a_leaf_holds(monkeypatch):
    monkeypatch.setattr(likeness, "_LEAF", 64)
    random = np.random.default_rng(0)
    pictures = [cv2.GaussianBlur(x, (0, 0), 2) for x in random.random((600, 48, 48), np.float32)]
    pictures += [picture + random.normal(0, 0.004, picture.shape) for picture in pictures[:50]]
    thumbnails = np.array([likeness.thumbnail(picture[..., None]) for picture in pictures])
    assert likeness.near_duplicates(thumbnails, np.arange(650) >= 400) == {600 + row: row for row in range(50)}


def test_blank_and_evenly_lit_images_are_not_alike():
    ramp = np.tile(np.arange(200.0)[:, None], (100, 1, 1))
    thumbnails = np.array([likeness.thumbnail(picture) for picture in (ramp * 0, ramp) * 2])
    assert likeness.near_duplicates(thumbnails, np.array([0, 0, 1, 1])) == {}
