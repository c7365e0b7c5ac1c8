import numpy as np
import pytest

from motes.datasets.discovery.loading import open_dataset
from motes.io.images import open_image
from tests.datasets.layouts import BOX, DIAMOND, IMAGE, coco, contents, write

FORMATS = ["coco", "yolo", "voc", "dota", "visdrone"]
CLASSES = ((3, "no"), (7, "Rice <Leaf> Roller"), (90, "../小"))


@pytest.fixture
def source(tmp_path):
    boxes = [{"category_id": 7, "bbox": [0, 0.25, 0.5, 9.125]}, {"image_id": 1}, {"image_id": 2, "category_id": 3}]
    train = ["a.png", "a.jpg", "x/a.png", "classes.png"]
    files = {f"train/{name}": IMAGE for name in train} | {"train.json": coco(train, boxes, CLASSES)}
    return write(tmp_path / "set", files | {"val/a.png": IMAGE, "val.json": coco(["a.png"], categories=CLASSES)})


def by_picture(dataset):
    labels = contents(dataset)
    return {(split, s.path.read_bytes()): labels[split][s.name] for split in labels for s in dataset.split(split)}


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_round_trips(cli, source, tmp_path, format):
    assert cli("convert", source, tmp_path / "out", "--format", format).code == 0
    before, after = open_dataset(source), open_dataset(tmp_path / "out")
    assert (after.format, after.classes) == (format, before.classes)
    assert by_picture(after) == by_picture(before)
    assert format != "coco" or after.class_ids == (3, 7, 90)


@pytest.mark.parametrize("format", FORMATS)
def test_oriented_boxes_are_kept_or_their_loss_is_told(cli, tmp_path, format):
    source = write(tmp_path / "set", {"a.png": IMAGE, "a.txt": "40 10 60 30 40 50 20 30 moth 0"})
    told = "cannot hold oriented boxes" in cli("convert", source, tmp_path / "out", "--format", format).err
    labels = open_dataset(tmp_path / "out").samples[0].annotations
    assert told == (labels.corners is None) == (format in ("voc", "visdrone"))
    np.testing.assert_allclose(labels.boxes, [[20, 10, 60, 50]])
    assert told or np.allclose(labels.corners, [DIAMOND])


@pytest.mark.parametrize(
    ("format", "ignored", "losses"),
    [
        ("visdrone", [None, "car"], []),
        ("coco", ["car", "bus", "car"], ["ignored regions"]),
        ("voc", ["car"], ["ignored regions", "class ids"]),
        ("yolo", [], ["ignored regions", "crowds or difficult objects", "class ids"]),
    ],
)
def test_ignored_labels_never_become_objects(cli, tmp_path, format, ignored, losses):
    rows = "20,10,40,30,0,0,0,0\n20,10,40,30,0,1,0,0\n20,10,40,30,1,2,0,0\n"
    source = write(tmp_path / "set", {"a.png": IMAGE, "a.txt": rows, "classes.txt": "car\nbus"})
    told = cli("convert", source, tmp_path / "out", "--format", format).err
    assert [line.partition("cannot hold ")[2].partition(":")[0] for line in told.splitlines()] == losses
    expected = [*((name, BOX, True) for name in ignored), ("bus", BOX, False)]
    assert contents(open_dataset(tmp_path / "out"))["train"]["a.png"] == expected


def test_only_an_earlier_conversion_is_replaced_and_only_when_asked(cli, source, tmp_path):
    out = tmp_path / "out"
    cli("convert", source, out, "--format", "yolo")
    assert "--overwrite" in cli("convert", source, out, "--format", "voc").err
    assert cli("convert", source, out, "--format", "voc", "--overwrite").code == 0
    assert open_dataset(out).format == "voc"
    write(out, {"thesis.tex": "mine"})
    for target in (source, tmp_path, source / "x"):
        assert "overlaps" in cli("convert", source, target, "--format", "coco", "--overwrite").err
    assert cli("convert", source, out, "--format", "coco", "--overwrite").code == 0
    assert not (out / "JPEGImages").exists()
    assert (out / "thesis.tex").exists()
    assert open_dataset(source).format == "coco"


def test_a_georeference_in_sidecars_is_copied_with_its_image(cli, tmp_path):
    files = {"x/a.png": IMAGE, "x/a.txt": "0 0.5 0.5 0.1 0.1", "x/a.pgw": "0.1\n0\n0\n-0.1\n400000\n3280000\n"}
    files |= {"x/a.png.aux.xml": "<PAMDataset><SRS>EPSG:32617</SRS></PAMDataset>", "b.png": IMAGE, "b.txt": ""}
    source = write(tmp_path / "set", files)
    assert "left out" not in cli("convert", source, tmp_path / "out", "--format", "voc").err
    with open_image(source / "x/a.png") as before, open_image(tmp_path / "out/JPEGImages/x_a.png") as after:
        assert before.georeference and after.georeference == before.georeference
