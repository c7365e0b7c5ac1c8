import numpy as np
import pytest
import shapely

from motes.datasets.dataset import Annotations, Dataset, Sample
from motes.labelling import coco


@pytest.mark.parametrize(
    ("area", "least"),
    [
        (shapely.box(10.5, 20, 300, 200) | shapely.box(400, 400, 500, 450), 1),
        (shapely.Point(300, 300).buffer(200) - shapely.Point(300, 300).buffer(50), 0.95),
    ],
)
def test_only_the_labelled_area_of_an_imported_image_is_finished(tmp_path, area, least):
    labels = Annotations(np.array([[150.0, 170, 160, 180]]), np.zeros(1, int), np.zeros(1, bool))
    sample = Sample(tmp_path / "a.png", "a.png", (640, 640), labels, area=area)
    dataset = Dataset(tmp_path, "qupath", ("cell",), (1,), {"train": [sample]})
    (file := tmp_path / "saved.json").write_text(coco.to_text(coco.from_dataset(dataset, {sample.path: "a.png"})))
    image = coco.read(file).images["a.png"]
    assert area.buffer(0.01).covers(image.finished)
    assert image.finished.area >= least * area.area
    assert len(image.finished_objects) == 1
