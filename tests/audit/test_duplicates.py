import cv2
import numpy as np

from motes.audit import duplicates
from motes.audit.duplicates import describe, near_duplicates


def ground(seed):
    random = np.random.default_rng(seed)
    return sum(cv2.resize(random.random((side, side), np.float32), (240, 240)) for side in (6, 60))[..., None]


def test_moved_copies_are_found_among_more_images_than_a_leaf_holds(monkeypatch):
    monkeypatch.setattr(duplicates, "_LEAF", 32)
    pictures = [*map(ground, range(120)), *(ground(seed)[5:, 3:] * 900 for seed in range(20))]
    found = near_duplicates(list(map(describe, pictures)), np.arange(140) >= 80)
    assert found == {120 + row: row for row in range(20)}


def test_the_same_light_or_the_same_caption_makes_no_duplicate():
    ramp = np.tile(np.linspace(0, 9, 240, dtype=np.float32)[:, None], (240, 1, 1))
    captioned = [ground(seed) + ramp for seed in (1, 2)]
    captioned[1][:50] = captioned[0][:50]
    pictures = [picture for other in captioned for picture in (ramp * 0, ramp, other, ramp[:1, :1])]
    assert near_duplicates(list(map(describe, pictures)), np.arange(8) >= 4) == {}
