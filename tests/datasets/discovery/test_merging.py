"""Several sets of labels, results among them, and images that have none."""

import json
import unicodedata

import pytest

from motes.datasets.discovery.loading import open_dataset
from motes.utils.errors import MotesError, NoLabels
from tests.datasets.layouts import BOX, IMAGE, YOLO_ROW, coco, contents, voc, write
from tests.made import stand_in

PERSON, FLY = ("person", BOX, False), ("fly", [100, 50, 110, 60], False)
IMAGES = {"a.png": IMAGE, "b.png": IMAGE}
NAMES = {"classes.txt": "car\nperson"}
HEADER = "image,label,x1,y1,x2,y2\n"
PERSON_ROW, FLY_ROW = "{},person,20,10,60,40\n".format, "{},fly,100,50,110,60\n".format


def read(root, files, **options):
    return contents(open_dataset(write(root, files), **options))["train"]


@pytest.mark.parametrize(
    "labels",
    [
        {"one/a.txt": YOLO_ROW, "two/b.txt": YOLO_ROW} | NAMES,
        {"a.xml": voc(), "stray.csv": HEADER + PERSON_ROW("b.png")},
        {"a.txt": YOLO_ROW, "stray.json": coco(["b.png"])} | NAMES,
        {"x.json": coco(["a.png"]), "y.json": json.dumps(coco(["b.png"])).encode("utf-16")},
        {"labels/a.txt": YOLO_ROW, "labels/b.txt": YOLO_ROW, "labels copy/a.txt": YOLO_ROW} | NAMES,
        {"a.txt": YOLO_ROW, "all.csv": HEADER + PERSON_ROW("b.png") + PERSON_ROW("a.png")},
        {"a.xml": voc(), "b.xml": voc(), "captions/a.txt": "A person, seen from above."},
    ],
)
def test_sets_that_complement_or_repeat_each_other_are_merged(tmp_path, labels):
    assert read(tmp_path, IMAGES | labels) == {"a.png": [PERSON], "b.png": [PERSON]}


def test_a_file_for_each_class(tmp_path):
    files = {
        "people.csv": HEADER + PERSON_ROW("a.png") + "b.png\n",
        "flies.csv": HEADER + FLY_ROW("a.png") + FLY_ROW("b.png"),
    }
    assert read(tmp_path, IMAGES | files) == {"a.png": [FLY, PERSON], "b.png": [FLY]}


@pytest.mark.parametrize(
    ("labels", "chosen"),
    [
        ({"x.json": coco(["a.png"]), "x backup.json": coco(["a.png"], [{}, {}])}, "x.json"),
        ({"x.json": coco(["a.png"]), "old.csv": HEADER + PERSON_ROW("a.png").replace("person", "man")}, "x.json"),
        ({"hand/a.txt": YOLO_ROW, "model/a.txt": "1 0.5 0.5 0.1 0.1"} | NAMES, "hand"),
        ({"a.xml": voc(), "a.txt": "1 0.5 0.5 0.1 0.1"} | NAMES, "a.xml"),
        ({"x.json": coco(["a.png"]), "b.txt": YOLO_ROW}, "x.json"),
    ],
)
def test_sets_that_disagree_need_a_choice(tmp_path, labels, chosen):
    with pytest.raises(MotesError, match="pass `labels`"):
        read(tmp_path, IMAGES | labels)
    assert read(tmp_path, {}, labels=chosen, unlabelled="skip") == {"a.png": [PERSON]}


def test_classes_that_lie_on_each_other_are_merged_if_both_files_are_named(tmp_path):
    files = {"people.csv": HEADER + PERSON_ROW("a.png"), "hats.csv": HEADER + "a.png,hat,30,10,40,20\n"}
    with pytest.raises(MotesError, match="in the same places"):
        read(tmp_path, IMAGES | files)
    assert len(read(tmp_path, {}, labels=list(files))["a.png"]) == 2


def test_one_label_file_is_found_among_hundreds_of_other_tools_files(tmp_path):
    files = {f"{number}.{suffix}": b"{}" for number in range(120) for suffix in ("png", "json")}
    assert read(tmp_path, files | {"a.png": IMAGE, "x.json": coco(["a.png"])}) == {"a.png": [PERSON]}


def test_labels_that_name_no_split_follow_those_that_do(tmp_path):
    files = {"people.csv": HEADER + PERSON_ROW("a.png") + PERSON_ROW("b.png"), "val.csv": HEADER + FLY_ROW("b.png")}
    dataset = open_dataset(write(tmp_path, IMAGES | files))
    assert contents(dataset) == {"train": {"a.png": [PERSON]}, "val": {"b.png": [PERSON, FLY]}}


def test_labels_that_data_yaml_does_not_name_are_reported(tmp_path, caplog):
    files = {"images/a.png": IMAGE, "labels/a.txt": YOLO_ROW, "more.json": coco(["a.png"], [{}, {}])}
    assert read(tmp_path, files | {"data.yaml": "train: images\nnames: [car, person]"}) == {"a.png": [PERSON]}
    assert "other labels than those of data.yaml" in caplog.text


RESULTS = {
    "found.csv": {"found.csv": "image,label,Confidence,x1,y1,x2,y2\nb.png,fly,0.4,100,50,110,60\n"},
    "found.json": {"found.json": coco(["b.png"], [{"score": 0.4, "bbox": [100, 50, 10, 10]}], [(1, "fly")])},
    "run": {"run/b.txt": "0 0.525 0.55 0.05 0.1 0.4", "run/a.txt": "", "run/classes.txt": "fly"},
}


@pytest.mark.parametrize(("name", "results"), RESULTS.items())
def test_results_are_labels_only_on_request(tmp_path, name, results):
    with pytest.raises(NoLabels, match="predictions"):
        read(tmp_path, IMAGES | results)
    assert read(tmp_path, {}, labels=name)["b.png"] == [FLY]
    dataset = open_dataset(write(tmp_path, {"truth.json": coco(["a.png"])}))
    assert (contents(dataset), dataset.classes) == ({"train": {"a.png": [PERSON]}}, ("car", "person"))


def test_pre_labels_count_once_someone_has_corrected_them(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("motes.inference.detector.load", lambda *_, **__: stand_in(classes=("car", "person")))
    write(tmp_path, IMAGES)
    assert not cli("predict", tmp_path, "--out", tmp_path / "pre", "--format", "yolo", "--threshold", "1").code
    with pytest.raises(NoLabels, match="predictions"):
        open_dataset(tmp_path)
    assert open_dataset(write(tmp_path, {"a.txt": YOLO_ROW})).classes == ("1",)
    (tmp_path / "a.txt").unlink()
    assert read(tmp_path, {"pre/a.txt": YOLO_ROW}) == {"a.png": [PERSON]}


@pytest.mark.parametrize("config", [{}, {"data.yaml": "train: ."}])
def test_many_missing_label_files_need_a_choice_and_a_few_are_background(tmp_path, config):
    write(tmp_path, {f"{number}.png": IMAGE for number in range(10)} | {"0.txt": YOLO_ROW} | config)
    with pytest.raises(MotesError, match=r"9 of 10 train images have no label file.*skip.*background"):
        open_dataset(tmp_path)
    assert [len(read(tmp_path, {}, unlabelled=choice)) for choice in ("skip", "background")] == [1, 10]
    dataset = open_dataset(write(tmp_path, {f"{number}.txt": YOLO_ROW for number in range(8)}))
    listed = [entry.file for entry in dataset.ledger.entries if entry.status == "assumed"]
    assert (len(dataset.samples), listed) == (10, [str(tmp_path / "8.png"), str(tmp_path / "9.png")])


def test_images_that_a_table_omits_are_background_only_on_request(tmp_path):
    assert read(tmp_path, IMAGES | {"x.csv": HEADER + PERSON_ROW("a.png")}) == {"a.png": [PERSON]}
    assert read(tmp_path, {}, unlabelled="background") == {"a.png": [PERSON], "b.png": []}


@pytest.mark.parametrize("config", [NAMES, {"data.yaml": "train: images\nnames: [car, person]"}])
def test_pairing_survives_case_accents_and_double_suffixes(tmp_path, config):
    accented = [unicodedata.normalize(form, "pi\u00e8ge") for form in ("NFD", "NFC")]
    pairs = {
        "IMG_3.PNG": "img_3",
        f"{accented[0]}.png": accented[1],
        "c.png": "c.png",
        "d.png.png": "d",
        "e.png": "e.txt",
    }
    files = {f"images/{image}": IMAGE for image in pairs} | {f"labels/{x}.txt": YOLO_ROW for x in pairs.values()}
    assert read(tmp_path, files | config) == {image: [PERSON] for image in pairs}


def test_images_that_differ_only_in_suffix_keep_their_own_labels(tmp_path):
    files = {"a.png": IMAGE, "a.jpg": IMAGE, "a.png.txt": "", "a.txt": YOLO_ROW} | NAMES
    assert read(tmp_path, files) == {"a.png": [], "a.jpg": [PERSON]}


@pytest.mark.parametrize(
    "labels",
    [
        {"labels/north/1.txt": YOLO_ROW, "labels/south/2.txt": ""},
        {"labels/north/1.txt": YOLO_ROW, "labels/south/2.txt": "", "images/north/3.png": IMAGE},
        {"x.json": coco(["north/1.png", "south/2.png"]), "images/north/3.png": IMAGE},
    ],
)
def test_a_missing_images_boxes_never_go_to_its_namesake(tmp_path, labels):
    dataset = open_dataset(write(tmp_path, {"images/south/1.png": IMAGE, "images/south/2.png": IMAGE} | labels))
    assert not any(len(sample.annotations.boxes) for sample in dataset.samples if sample.readable)


def test_the_labelling_pages_file_supersedes_others_and_holds_only_finished_parts(tmp_path):
    saved = coco(["a.png", "b.png", "c.png"], [{}, {"bbox": [150, 10, 9, 9]}, {"iscrowd": 1, "any_class": True}])
    for record, area in zip(saved["images"], ([[0, 0, 100, 100]], [], [[0, 0, 200, 100]]), strict=True):
        record["labelled_area"] = area
    saved["images"][2]["split"], saved["info"] = "val", {"points": True}
    files = IMAGES | {"c.png": IMAGE, "d.png": IMAGE, "d.xml": voc(), "motes-labels.json": saved}
    dataset = open_dataset(write(tmp_path, files))
    assert contents(dataset) == {"train": {"a.png": [PERSON, (None, BOX, True)]}, "val": {"c.png": []}}
    assert [sample.area and sample.area.bounds for sample in dataset.samples] == [(0, 0, 100, 100), None]
    assert dataset.points
