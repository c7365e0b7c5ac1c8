import json
import subprocess
import sys

import pytest

from motes.datasets.discovery.loading import open_dataset
from motes.utils.errors import MotesError
from tests.datasets.layouts import BOX, DOTA_ROW, IMAGE, YAML, YOLO_ROW, coco, contents, voc, write

PERSON = [("person", BOX, False)]
NAMES = "car\nperson\n"
CSV = "image,label,x1,y1,x2,y2\n{},person,20,10,60,40\n"
YOLO = {
    "images/train/a.png": IMAGE,
    "images/val/b.png": IMAGE,
    "labels/train/a.txt": YOLO_ROW,
    "labels/val/b.txt": YOLO_ROW,
}
ROBOFLOW = {"train/images/a.png": IMAGE, "valid/images/b.png": IMAGE}
ROBOFLOW |= {"train/labels/a.txt": YOLO_ROW, "valid/labels/b.txt": YOLO_ROW}

BOTH = coco(["a.png", "b.png"], [{}, {"image_id": 1}])

LAYOUTS = {
    "yolo": YOLO | {"data.yaml": YAML},
    "yolo, another computer's paths": YOLO
    | {"pests.yml": "path: C:\\ann\ntrain: D:\\x\\images\\train\nval: /content/images/val\nnames: [car, person]"},
    "yolo, lists of images": YOLO
    | {"data.yaml": "train: [t.txt]\nval: v.txt\nnames: {0: car, 1: person}"}
    | {"t.txt": ".\\images\\train\\a.png\r\n\r\n", "v.txt": "/home/ann/set/images/val/b.png"},
    "yolo, one folder down": {f"export/{name}": file for name, file in (YOLO | {"data.yaml": YAML}).items()},
    "yolo, names alone in the yaml": YOLO | {"data.yaml": "names: [car, person]"},
    "yolo, no yaml": YOLO | {"obj.names": NAMES, "README.txt": "Hello"},
    "roboflow yolo": ROBOFLOW
    | {"data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [car, person]"},
    "darknet": {"obj/a.png": IMAGE, "obj/b.png": IMAGE, "obj/a.txt": YOLO_ROW, "obj/b.txt": YOLO_ROW}
    | {"obj.names": NAMES, "train.txt": "data/obj/a.png\n", "valid.txt": "data/obj/b.png\n"},
    "class lists that differ by folder": {"train/a.png": IMAGE, "train/a.txt": YOLO_ROW, "train/classes.txt": NAMES}
    | {"val/b.png": IMAGE, "val/b.txt": "0" + YOLO_ROW[1:], "val/classes.txt": "person\ncar"},
    "coco": {"train2017/a.png": IMAGE, "val2017/b.png": IMAGE, "test2017/c.png": IMAGE}
    | {f"annotations/{task}_train2017.json": coco(["a.png"]) for task in ("instances", "person_keypoints")}
    | {"annotations/instances_val2017.json": coco(["b.png"]), "annotations/image_info_test2017.json": coco(["c.png"])},
    "coco, whole and split": {"images/a.png": IMAGE, "images/b.png": IMAGE, "all.json": BOTH}
    | {"train.json": coco(["C:\\photos\\a.png"]), "val.json": coco(["/mnt/x/b.png"])},
    "coco, trainval copies": {f"images/{name}.png": IMAGE for name in ("train/a", "val/b", "trainval/a", "trainval/b")}
    | {"annotations/x_train.json": coco(["a.png"]), "annotations/x_val.json": coco(["b.png"])}
    | {"annotations/x_trainval.json": coco(["a.png", "b.png"])},
    "roboflow coco": {"train/a.png": IMAGE, "train/_annotations.coco.json": coco(["a.png"])}
    | {"valid/b.png": IMAGE, "valid/_annotations.coco.json": coco(["b.png"])},
    "voc": {"VOC2007/JPEGImages/a.png": IMAGE, "VOC2007/JPEGImages/b.png": IMAGE}
    | {"VOC2007/Annotations/a.xml": voc(), "VOC2007/Annotations/b.xml": voc(), "VOC2007/SegmentationClass/a.png": IMAGE}
    | {"VOC2007/ImageSets/Main/trainval.txt": "a\nb\n", "VOC2007/ImageSets/Main/val.txt": "b\n"}
    | {"VOC2007/ImageSets/Main/person_val.txt": "b -1\n"},
    "pest24": {"images/a.png": IMAGE, "images/b.png": IMAGE, "Annotations/a.xml": voc(), "Annotations/b.xml": voc()}
    | {"labels/a.txt": YOLO_ROW, "ImageSets/train.txt": "a\n", "ImageSets/val.txt": "b\n"},
    "dota": {"train/images/part1/images/a.png": IMAGE, "val/images/b.png": IMAGE, "test/images/c.png": IMAGE}
    | {"train/labelTxt-v1.0/labelTxt/a.txt": "gsd:null\n" + DOTA_ROW, "val/labelTxt/b.txt": DOTA_ROW}
    | {"train/labelTxt-v1.5/DOTA-v1.5_train/a.txt": DOTA_ROW * 2},
    "labels in a folder of any name": {"train/photos/a.png": IMAGE, "train/boxes/a.xml": voc()}
    | {"val/photos/b.png": IMAGE, "val/boxes/b.xml": voc()},
    "csv": {
        "a.png": IMAGE,
        "x/b.png": IMAGE,
        "train_labels.csv": CSV.format("a.png"),
        "val.csv": CSV.format("x\\b.png"),
    },
    "csv with a split column": {"a.png": IMAGE, "b.png": IMAGE}
    | {"x.csv": "file,class,x,y,w,h,split\na.png,person,20,10,40,30,train\nb,person,20,10,40,30,Validation\n"},
}


@pytest.mark.parametrize("files", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_gives_the_same_labels(tmp_path, files):
    dataset = open_dataset(write(tmp_path, files))
    assert contents(dataset) == {"train": {"a.png": PERSON}, "val": {"b.png": PERSON}}
    assert all(sample.readable and sample.size == (200, 100) for sample in dataset.samples)
    assert dataset.benchmark is None


@pytest.mark.parametrize(
    ("layout", "file", "splits"),
    [
        ("yolo", "data.yaml", ["train", "val"]),
        ("coco", "annotations/instances_val2017.json", ["val"]),
        ("csv", "train_labels.csv", ["train"]),
    ],
)
def test_a_label_file_opens_from_any_working_folder(tmp_path, monkeypatch, layout, file, splits):
    path = write(tmp_path, LAYOUTS[layout]) / file
    monkeypatch.chdir(path.parent)
    for dataset in (open_dataset(path), open_dataset(path.name)):
        assert list(dataset.splits) == splits
        assert all(sample.readable for sample in dataset.samples)


@pytest.mark.parametrize(("folder", "split"), [("VisDrone2019-DET-val", "val"), ("my_test", "train"), ("x", "train")])
def test_a_lone_folder_is_one_split(tmp_path, folder, split):
    dataset = open_dataset(write(tmp_path / folder, {"images/a.png": IMAGE, "annotations/a.txt": "1,2,3,4,1,1,0,0"}))
    assert list(dataset.splits) == [split]
    with pytest.raises(MotesError, match=f"no 'test' split, only: {split}"):
        dataset.split("test")


def test_namesakes_in_nested_folders_keep_their_own_labels(tmp_path):
    files = {
        "north/1.png": IMAGE,
        "north/1.txt": YOLO_ROW,
        "south/1.png": IMAGE,
        "south/1.txt": "",
        "classes.txt": NAMES,
    }
    assert contents(open_dataset(write(tmp_path, files))) == {"train": {"north/1.png": PERSON, "south/1.png": []}}


def test_an_image_with_no_label_file_is_background_only_among_labelled_ones(tmp_path, caplog):
    files = {"a.png": IMAGE, "a.txt": YOLO_ROW, "b.png": IMAGE, "unsorted/c.png": IMAGE, "classes.txt": NAMES}
    assert contents(open_dataset(write(tmp_path, files))) == {"train": {"a.png": PERSON, "b.png": []}}
    assert "c.png" in caplog.text


def test_bad_images_are_named_and_the_rest_goes_on(tmp_path, caplog):
    files = {"a.png": IMAGE, "empty.png": b"", "labels.json": coco(["gone.png", "empty.png", "a.png"])}
    samples = open_dataset(write(tmp_path, files)).split("train")
    assert [(sample.readable, sample.size) for sample in samples] == [(readable, (200, 100)) for readable in (0, 0, 1)]
    assert samples[0].annotations.boxes.tolist() == [BOX]
    assert "gone.png: the image is missing" in caplog.text
    assert "empty.png: the file is empty" in caplog.text


def test_a_missing_image_is_not_replaced_by_its_namesake_in_another_split(tmp_path):
    files = {
        "train/1.png": IMAGE,
        "val/2.png": IMAGE,
        "train.json": coco(["1.png"]),
        "val.json": coco(["1.png", "2.png"]),
    }
    assert [sample.readable for sample in open_dataset(write(tmp_path, files)).split("val")] == [False, True]


def test_the_same_labels_twice_count_once(tmp_path, caplog):
    caplog.set_level("INFO", "motes")
    files = {"a.png": IMAGE, "a.xml": voc(), "a.csv": CSV.format("a.png")}
    assert contents(open_dataset(write(tmp_path, files))) == {"train": {"a.png": PERSON}}
    assert "did not need 1 object: labelled the same in another file" in caplog.text


def test_saved_predictions_beside_the_labels_are_not_labels(tmp_path):
    found = coco(["a.png", "b.png"], [{"score": 0.5}] * 3)
    files = {"a.png": IMAGE, "b.png": IMAGE, "found.json": found, "a.xml": voc(), "b.xml": voc()}
    assert contents(open_dataset(write(tmp_path, files))) == {"train": {"a.png": PERSON, "b.png": PERSON}}


def test_a_link_in_a_circle_is_not_followed(tmp_path):
    root = write(tmp_path / "set", {"a.png": IMAGE, "a.xml": voc()})
    (root / "up").symlink_to(tmp_path)
    (root / "self").symlink_to(root / "self")
    assert contents(open_dataset(root)) == {"train": {"a.png": PERSON}}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.png": IMAGE}, "1 images, but no labels"),
        ({"a.png": IMAGE, "x.csv": "a.png,1,2,3,4,car"}, "x.csv, line 1: expected a header"),
        (LAYOUTS["coco"] | {"annotations/instances_val2017.json": ""}, "val2017.json, line 1: not valid JSON"),
        (LAYOUTS["csv"] | {"val.csv": "b.png,1,2,3,4"}, "val.csv, line 1: expected a header"),
        (YOLO | {"data.yaml": ""}, "data.yaml has no `train`"),
        ({"a.png": IMAGE, "a.xml": voc(), "b.png": IMAGE, "b.xml": ""}, "b.xml, line 1: not valid XML"),
        ({"data.yaml": YAML}, "cannot find the train images"),
        ({"data.yaml": YAML, "images/train/a.png": IMAGE}, "none of the 1 train images has a label file"),
        (YOLO | {"data.yaml": YAML + "nc: 3"}, "`nc` does not match"),
        ({"y/a.png": IMAGE, "labels.json": coco(["x/a.png", "y/a.png"])}, "one of them is missing"),
        ({"one/data.yaml": YAML, "two/data.yaml": YAML}, "several datasets"),
        ({"x/a.png": IMAGE, "y/a.png": IMAGE, "labels.json": coco(["a.png"])}, "could be .*x/a.png or .*y/a.png"),
    ],
)
def test_what_cannot_be_opened_says_why(tmp_path, files, message):
    with pytest.raises(MotesError, match=message):
        open_dataset(write(tmp_path, files))


def test_opening_photos_loads_no_heavy_library(tmp_path):
    code = "import sys, motes.workflows.check as c; c.check(sys.argv[1]); print(*sys.modules)"
    run = subprocess.run(
        [sys.executable, "-c", code, write(tmp_path, LAYOUTS["yolo"])], capture_output=True, check=True
    )
    assert not {"torch", "rasterio", "shapely", "pyogrio"} & set(run.stdout.decode().split())


def test_awkward_datasets(cli, real_data):
    cases = json.loads((real_data / "cases/cases.json").read_text())
    assert {"dataset", "bad-dataset"} <= {case["kind"] for case in cases}
    for case in cases:
        path = real_data / "cases" / case["path"]
        if case["kind"] == "dataset":
            summary = json.loads(cli("check", path, "--json").out)
            assert summary["problems"] == []
            assert all(summary[count] == case[count] for count in ("images", "objects", "classes")), case["name"]
        elif case["kind"] == "bad-dataset":
            outcome = cli("check", path, "--json")
            assert outcome.code == 1
            assert case["mention"] in outcome.err
            with pytest.raises(MotesError, match=case["mention"]):
                open_dataset(path)


@pytest.mark.parametrize(
    ("name", "benchmark", "images", "objects"),
    [
        ("visdrone/VisDrone2019-DET-val", "visdrone", 137, 10_122),
        ("hituav/annotations/instances_val.json", None, 290, 2453),
        ("hituav-obb/val", None, 290, 2453),
        ("samples/dota", "dota", 3, 215),
        ("samples/dota-task1", "dota", 4, 332),
        ("samples/geotiff", None, 1, 61),
        ("samples/geotiff/OSBS_029.csv", None, 1, 61),
        ("samples/pest24", None, 1, 1),
        ("samples/tinyperson", "tinyperson", 4, 5),
        ("samples/uavdt", "uavdt", 1417, 15_829),
    ],
)
def test_real_samples(real_data, name, benchmark, images, objects):
    dataset = open_dataset(real_data / name)
    assert (dataset.benchmark, len(dataset.samples)) == (benchmark, images)
    assert sum((~sample.annotations.ignored).sum() for sample in dataset.samples) == objects
