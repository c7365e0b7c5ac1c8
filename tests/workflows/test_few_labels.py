"""One orthomosaic, a part of one, and rasters of several resolutions."""

from dataclasses import replace

import numpy as np
import pytest
import shapely

import motes
from motes.datasets.dataset import Dataset
from motes.datasets.discovery.area import restrict
from motes.datasets.synthetic import CLASSES, make_scene
from motes.training.data.patches import cut_patches
from tests.made import SMALL, painted, saved_sample, write_raster

SIZE = (1152, 576)


def train(samples, out, epochs, classes=("thing",), **facts):
    dataset = Dataset(out, "made", classes, tuple(range(len(classes))), {"train": samples}, **facts)
    return motes.train(dataset, out=out, epochs=epochs, settings=SMALL | {"lr": 0.01, "holdout": True}, device="cpu")


def mosaic(path, seed):
    pixels, boxes, labels = make_scene(seed, SIZE)
    return saved_sample(path, pixels[..., ::-1], boxes, labels)


@pytest.mark.learning
def test_half_labelled_with_its_area_keeps_the_recall_of_fully_labelled(tmp_path):
    """The mosaic's last third is for scoring. Of the rest, the first half is labelled."""
    whole = mosaic(tmp_path / "a.png", 1)
    third = SIZE[0] // 3
    full, unseen = (
        restrict(whole, shapely.box(left, 0, right, SIZE[1])) for left, right in ((0, 2 * third), (2 * third, SIZE[0]))
    )
    unmarked = replace(full, annotations=full.annotations[full.annotations.boxes[:, 2] <= third])
    marked = restrict(unmarked, shapely.box(0, 0, third, SIZE[1]))
    test = Dataset(tmp_path, "made", CLASSES, (0, 1, 2), {"val": [unseen]})
    # Twice the epochs over half the pixels are as many steps.
    runs = {"full": (full, 12), "marked": (marked, 24)}
    recalls = {
        name: motes.evaluate(train([sample], tmp_path / name, epochs, CLASSES), test).summary["recall"]
        for name, (sample, epochs) in runs.items()
    }
    print(recalls)
    assert recalls["marked"] >= recalls["full"] - 3 > 85


def test_one_image_trains_and_is_scored_on_its_block(tmp_path):
    sample = mosaic(tmp_path / "a.png", 1)
    assert "AP50" in train([sample], tmp_path / "run", 0.2, CLASSES).card.scores


def test_with_too_few_objects_to_hold_out_training_goes_on_and_says_so(tmp_path, caplog):
    sample = saved_sample(tmp_path / "a.png", painted((64, 64), [(9, 9, 29, 29)]), [(9, 9, 29, 29)])
    assert train([sample], tmp_path / "run", 1).card.scores == {}
    assert "gets no score" in caplog.text


def test_images_of_several_resolutions_meet_at_one(tmp_path):
    """Each shows one object of 2 m: three rasters, and a photo whose resolution is stated."""
    samples = []
    for resolution in (0.05, 0.1, 0.1, 0.2):
        box = np.array([2, 2, 4, 4]) / resolution
        pixels = painted((round(12 / resolution),) * 2, [box])
        samples.append(saved_sample(tmp_path / f"{len(samples)}.png", pixels, [box]))
        if resolution < 0.2:
            samples[-1] = replace(samples[-1], path=write_raster(tmp_path / f"{len(samples)}.tif", pixels, resolution))
    dataset = Dataset(tmp_path, "made", ("thing",), (0,), {"train": samples, "val": samples[3:]}, gsd=0.2)
    card = motes.train(dataset, out=tmp_path / "run", epochs=1, settings=SMALL, device="cpu").card
    assert (card.resolution, card.scale) == (pytest.approx(0.1, rel=1e-3), 1)
    sides = [patch.objects(False)[0][0, 2] * patch.zoom for patch in cut_patches(samples, card, 0.2)]
    assert sides == pytest.approx([20] * 4, rel=0.01)
