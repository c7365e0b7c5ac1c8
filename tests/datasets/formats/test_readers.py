"""What each format means, and label files as people save them."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motes.datasets.discovery.loading import open_dataset
from motes.utils.errors import MotesError
from tests.datasets.layouts import BOX, DIAMOND, DOTA_ROW, IMAGE, YOLO_ROW, coco, contents, voc, write

HEADER = "image,label,x1,y1,x2,y2\n"
DIAMOND_ROW = "1 0.2 0.1 0.3 0.3 0.2 0.5 0.1 0.3\n"
FLAT_DIAMOND = np.ravel(DIAMOND).tolist()


@pytest.fixture
def read(tmp_path):
    """Open a dataset of the image a.png and one label file."""
    return lambda name, content: open_dataset(
        write(tmp_path, {"a.png": IMAGE, "classes.txt": "car\nperson", name: content})
    )


def rows(dataset):
    return contents(dataset)["train"]["a.png"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeff\r\n1 0.2 0.25 0.2 0.3\r\n\r\n"),
        ("a.txt", "# exported\r  1.0\t2e-1   .25 0.2\u00a00.3 "),
        ("a.txt", "1,0.2,0.25,0.2,0.3,"),
        ("a.txt", "1, 0.2, 0.25, 0.2, 0.3"),
        ("a.txt", "1;0,2;0,25;0,2;0,3;"),
        ("a.txt", "1 0,2 0,25 0,2 0,3"),
        ("a.txt", "1 0.2 0.25 0.2 0.3 1.0"),
        ("a.txt", "1 0.1 0.1 0.3 0.1 0.3 0.3 0.2 0.4 0.1 0.3"),
        ("a.txt", "20,10,40,30,1,2,0,0,\r\n"),
        ("a.txt", "20; 10; 40; 30; 1; 2; 0; 0\n;;;\n"),
        ("a.txt", "imagesource:x\r\ngsd:0,1\r\n" + DOTA_ROW[:-3]),
        ("a.txt", DOTA_ROW.replace(" ", ",").replace("person", "Person")),
        ("a.xml", '\ufeff\n<?xml version="1.0" encoding="utf-8"?>' + voc().replace("21", " 21,0\n")),
        ("a.xml", voc("<part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part>")),
        ("x.csv", '\ufeff"Y2";"X2";Label;Y1;X1;Image\r\n"40";60,0; person ;10;20;"C:\\x\\a.png"\r\n;;;;;\r\n'),
        (
            "x.csv",
            "Survey 7\n\nsep=\t\nImage Path\tClass\tX min (px)\tY min\tX max\tY max\na.png\tperson\t20\t10\t60\t40\t",
        ),
        ("x.csv", "filename,width,height,class,xmin,ymin,xmax,ymax\na.png,200,100,person,20,10,60,40"),
        ("x.csv", "image,label,x_centre,y_centre,width,height\na.png,person,40,25,40,30"),
        ("x.csv", "image,labels,x (%),y (%),width (%),height (%)\na.png,person,10,10,20,30"),
        ("x.csv", "image,label,cx,cy,w,h\na.png,person,0.2,0.25,0.2,0.3"),
        ("x.csv", HEADER[:-1] + ',confidence,note\na.png,person,20 px,10,60,40,high,"two\nlines"'),
        ("x.json", json.dumps(coco(["a.png"], [{"score": 1.0}])).encode("utf-16")),
        ("x.csv", HEADER + HEADER + "A.PNG, person, 20, 10, 60, 40,"),
        (
            "x.json",
            coco(["a.png"], [{"image_id": "0", "category_id": 2.0, "bbox": ["20", 10, 40, 30], "iscrowd": "0"}]),
        ),
    ],
)
def test_any_spelling_gives_the_same_box(read, name, content):
    assert rows(read(name, content)) == [("person", BOX, False)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", YOLO_ROW + "\n1 0.5 O.5 0.1 0.1", "a.txt, line 3: 'O.5' is not a number"),
        ("a.txt", YOLO_ROW + "2 0.5 0.5 0.1 0.1", "line 2: class 2 is not among the classes 0 to 1"),
        ("a.txt", YOLO_ROW + "0.5 0.5 0.1 0.1 1", "line 2: the class must be a whole number"),
        ("a.txt", YOLO_ROW + "1 0.5 0.5 0.1", "line 2: expected `class x y w h`"),
        ("a.txt", "1 40 25 40 30", "line 1: .* looks like pixels"),
        ("a.txt", "1 0.5 0.5 0.1 0.1 -0.7", "line 1: .* is no score"),
        ("a.txt", "1 0.5 nan 0.1 0.1", "line 1: coordinates must be finite"),
        ("a.txt", YOLO_ROW.encode("utf-16"), "line 1: this is not UTF-8"),
        ("a.txt", "20,10,40,30,1,2,0,0\n20,10,-4,30,1,2,0,0", "line 2: the box has a negative width"),
        ("a.txt", DOTA_ROW + "20 10 60 10 60 40 person 0", "line 2: expected `x1 y1"),
        ("a.xml", voc("", "").replace("<ymax>40</ymax>", "", 1), "a.xml, line 2: <bndbox> has no <ymax>"),
        ("a.xml", voc()[:-6], "line 3: not valid XML"),
        ("x.csv", HEADER + "a.png,car,1,2,3,4\na.png,car,1,5,2,3,4", "x.csv, line 3: the row has 7 cells"),
        ("x.csv", HEADER + 'a.png,car,1,2,"1,234",4', "line 2: '1,234' could be two different numbers"),
        ("x.csv", HEADER + "a.png,,1,2,3,4", "line 2: the box has no label"),
        ("x.csv", HEADER.replace(",", "\t") + "a.png\tcar\t1\t2\t1,234\t4", "line 2: '1,234' could be two"),
        ("x.csv", HEADER.replace(",", ";") + "a.png;car;1;2;1.234;4", "line 2: '1.234' could be two"),
        ("x.csv", "image,label,x1 (ft),y1,x2,y2\na.png,car,1,2,3,4", "line 1: the coordinates are in ft"),
        ("x.csv", "image,label,x1 (mm),y1,x2,y2\na.png,car,1,2,3,4", "in mm: pass `gsd`"),
        ("x.csv", HEADER[:-1] + ',note\na.png,car,1,2,3,4,"big\na.png,car,5,6,7,8,', "line 2: a quote is left open"),
        ("x.csv", HEADER[:-1] + ",split\na.png,car,1,2,3,4,fold 2", "line 2: the split 'fold 2' is none of"),
        ("x.csv", HEADER.encode() + b"a.png,K\xe4fer,1,2,3,4", "line 2: this is not UTF-8"),
        ("x.csv", (HEADER + "a.png,car,1,2,3,4").encode("utf-16"), "line 1: this is not UTF-8"),
        ("x.json", coco(["a.png"], [{}, {"category_id": 9}]), "entry 2 of `annotations`: category 9 is not among"),
        ("x.json", coco(["a.png"], [{"bbox": None}]), "entry 1 of `annotations`"),
        ("x.json", '{"images": [\n{"id": 1', "x.json, line 2: not valid JSON"),
    ],
)
def test_a_malformed_label_is_named_with_its_line(read, name, content, message):
    with pytest.raises(MotesError, match=message):
        read(name, content)


@given(st.lists(st.tuples(st.integers(0, 1), *[st.floats(0, 1)] * 4), min_size=1, max_size=5))
def test_plain_yolo_rows_read_the_same_in_bulk_as_one_by_one(tmp_path_factory, table):
    text = "".join("{} {} {} {} {}\n".format(*row) for row in table)
    root = write(tmp_path_factory.mktemp("set"), {"a.png": IMAGE, "a.txt": YOLO_ROW, "b.png": IMAGE})
    bulk, single = (open_dataset(write(root, {"b.txt": text + end})).samples[1].annotations for end in ("", "# end"))
    for column in ("boxes", "labels", "ignored", "lines"):
        np.testing.assert_array_equal(getattr(bulk, column), getattr(single, column))


def test_class_names_that_differ_stay_different(read, caplog):
    names = ["CAR", "Sea\u00a0lion", "Sea lion", "sea lion", "CD4-", "CD4", "pie\u0300ge", "pi\u00e8ge"]
    dataset = read("x.csv", HEADER + "".join(f"a.png,{name},1,2,3,4\n" for name in names))
    expected = ["car", "Sea lion", "Sea lion", "sea lion", "CD4-", "CD4", "pi\u00e8ge", "pi\u00e8ge"]
    assert [row[0] for row in rows(dataset)] == expected
    assert "'Sea lion' and 'sea lion' are two classes" in caplog.text
    assert [row[0] for row in rows(read("x.csv", HEADER + "a.png,Car,1,2,3,4\na.png,car,1,2,3,4"))] == ["Car", "car"]


@pytest.mark.parametrize("text", ["# pests\ncar\nperson # on foot", "car,\r\nperson,\r\n", '"car"\n\n"person"'])
def test_a_list_of_classes_as_people_type_it(tmp_path, text):
    assert open_dataset(write(tmp_path, {"a.png": IMAGE, "a.txt": YOLO_ROW, "classes.txt": text})).classes == (
        "car",
        "person",
    )


@pytest.mark.parametrize(
    ("delimiter", "cells"),
    [("\t", "1,200\t10.5"), (";", "1.200;10,5"), (";", "1 200;10,5"), (",", '"1,200.0",10.5'), (";", "1200,0;10,500")],
)
def test_thousands_are_read_if_the_table_shows_its_decimal_mark(read, delimiter, cells):
    table = delimiter.join(["image", "label", "x", "y", "w", "h\na.png", "car", cells, "5", "5"])
    assert rows(read("x.csv", table)) == [("car", [1200, 10.5, 1205, 15.5], False)]


def test_lengths_become_pixels_through_gsd(tmp_path):
    write(tmp_path, {"a.png": IMAGE, "x.csv": "image,label,X [\u00b5m],Y [\u00b5m],w,h\na.png,person,10,5,20,15"})
    assert rows(open_dataset(tmp_path, gsd=5e-7)) == [("person", BOX, False)]


def test_a_column_that_may_hold_the_classes_is_never_passed_over(tmp_path):
    write(tmp_path, {"a.png": IMAGE, "x.csv": "image,Art,x1,y1,x2,y2\na.png,moth,1,2,3,4\na.png,fly,5,6,7,8"})
    with pytest.raises(MotesError, match='Art may hold the classes: pass `label_field="Art"`'):
        open_dataset(tmp_path)
    assert [open_dataset(tmp_path, label_field=x).classes for x in ("Art", "none")] == [("fly", "moth"), ("object",)]


@pytest.mark.parametrize("encoding", ["GBK", "Shift_JIS", "UTF-16"])
def test_xml_follows_its_declared_encoding(read, encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?>' + voc(name="\u866b")
    assert rows(read("a.xml", text.encode(encoding))) == [("\u866b", BOX, False)]


def test_visdrone_keeps_what_its_rules_need(tmp_path):
    text = "".join(f"20,10,40,30,{score},{class_id},0,0\n" for score, class_id in ((0, 0), (0, 4), (1, 11), (1, 10)))
    dataset = open_dataset(write(tmp_path, {"a.png": IMAGE, "a.txt": text}))
    assert rows(dataset) == [(None, BOX, True), ("car", BOX, True), ("motor", BOX, False)]
    assert (dataset.benchmark, dataset.class_ids) == ("visdrone", tuple(range(1, 11)))


@pytest.mark.parametrize("ids", [(0, 1), (1, 2), (3, 7, 90)])
def test_coco_keeps_its_category_ids(read, ids):
    dataset = read("x.json", coco(["a.png"], categories=[(i, f"class {i}") for i in reversed(ids)]))
    assert dataset.class_ids == ids
    assert rows(dataset) == [(f"class {ids[0]}", BOX, False)]


def test_coco_flags_and_areas(read):
    flags = [{"area": 7.5}, {"iscrowd": 1}, {"ignore": True}, {"uncertain": True}, {"ignore": False}]
    labels = read("x.json", coco(["a.png"], flags)).samples[0].annotations
    assert labels.ignored.tolist() == [False, True, True, True, False]
    assert labels.areas.tolist() == [7.5, 1200, 1200, 1200, 1200]


def test_roboflow_parent_category_is_no_class(read):
    content = coco(["a.png"], categories=((0, "pests"), (1, "moth")))
    content["categories"][0]["supercategory"], content["categories"][1]["supercategory"] = "none", "pests"
    assert read("x.json", content).classes == ("moth",)


def test_soda_d_and_aitod_are_known_by_their_classes(read):
    names = "people rider bicycle motor vehicle traffic-sign traffic-light traffic-camera warning-cone ignore"
    soda = read("x.json", coco(["a.png"], categories=list(enumerate(names.split(), 1))))
    assert (soda.benchmark, len(soda.classes), rows(soda)) == ("soda-d", 9, [(None, BOX, True)])
    names = "airplane bridge storage-tank ship swimming-pool vehicle person wind-mill"
    aitod = read("x.json", coco(["a.png"], [{"segmentation": [FLAT_DIAMOND]}], list(enumerate(names.split()))))
    assert (aitod.benchmark, aitod.oriented, rows(aitod)) == ("aitod", False, [("wind-mill", BOX, False)])


def test_tinyperson_as_downloaded(tmp_path):
    train = coco(["labeled_images/a.png"], [{"uncertain": False}], ((1, "sea_person"), (2, "earth_person")))
    files = {
        f"{copy}{name}": content
        for copy in ("", "erase_with_uncertain_dataset/")
        for name, content in (("train/labeled_images/a.png", IMAGE), ("annotations/tiny_set_train.json", train))
    }
    files["test/labeled_images/b.png"] = IMAGE
    files["annotations/task/tiny_set_test_all.json"] = coco(
        ["labeled_images/b.png"], [{"uncertain": 1}], ((1, "person"),)
    )
    dataset = open_dataset(write(tmp_path, files))
    assert dataset.benchmark == "tinyperson"
    assert contents(dataset) == {
        "train": {"a.png": [("person", BOX, False)]},
        "test": {"b.png": [("person", BOX, True)]},
    }
    assert dataset.samples[0].path == tmp_path / "train/labeled_images/a.png"


def test_soda_a(tmp_path):
    polygons = [(FLAT_DIAMOND, 4), ([20, 10, 60, 10, 60, 40], 9), ([20, 10, 60, 10, 60, 40, 30, 40, 20, 30], 4)]
    content = {"annotations": [{"poly": points, "category_id": class_id} for points, class_id in polygons]}
    dataset = open_dataset(write(tmp_path, {"Images/train/a.png": IMAGE, "Annotations/train/a.json": content}))
    assert (dataset.benchmark, dataset.oriented) == ("soda-a", True)
    assert rows(dataset) == [("ship", [20, 10, 60, 50], False), (None, BOX, True), (None, BOX, True)]


def test_uavdt(tmp_path):
    files = {f"UAV-benchmark-M/{name}/img00000{frame}.png": IMAGE for name in ("M0101", "M0701") for frame in (1, 2)}
    files |= {f"MOTD/GT/{name}_gt_whole.txt": "2,7,20,10,40,30,1,1,3\r\n" for name in ("M0101", "M0701")}
    files |= {
        "MOTD/GT/M0101_gt_ignore.txt": "1,9,20,10,40,30,1,-1,-1",
        "MOTD/GT/M0101_gt.txt": "2,7,20,10,40,30,1,1,-1",
    }
    files |= {"M_attr/train/M0101_attr.txt": "1,0", "M_attr/test/M0701 _attr.txt": "1,0"}
    dataset = open_dataset(write(tmp_path, files))
    assert dataset.benchmark == "uavdt"
    assert contents(dataset) == {
        "train": {"img000001.png": [(None, BOX, True)], "img000002.png": [("bus", BOX, False)]},
        "test": {"img000001.png": [], "img000002.png": [("bus", BOX, False)]},
    }


def test_difficult_objects_are_ignored(read, tmp_path):
    assert rows(read("a.txt", DOTA_ROW + DOTA_ROW.replace("n 0", "n 2"))) == [("person", BOX, flag) for flag in (0, 1)]
    assert rows(read("a.xml", voc("", "<difficult>1</difficult>"))) == [("person", BOX, flag) for flag in (0, 1)]


TURNED = f"<robndbox><cx>40</cx><cy>30</cy><w>{800**0.5}</w><h>{800**0.5}</h><angle>{math.pi / 4}</angle></robndbox>"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", DIAMOND_ROW),
        ("a.txt", "40 10 60 30 40 50 20 30 person 0"),
        ("a.xml", voc(TURNED)),
        ("x.json", coco(["a.png"], [{"segmentation": [FLAT_DIAMOND]}])),
        ("x.csv", "image,label,x1,y1,x2,y2,x3,y3,x4,y4\na.png,person,40,10,60,30,40,50,20,30"),
    ],
)
def test_quadrilaterals_are_oriented(read, name, content):
    dataset = read(name, content)
    assert dataset.oriented
    assert rows(dataset) == [("person", [20, 10, 60, 50], False)]
    np.testing.assert_allclose(dataset.samples[0].annotations.corners, [DIAMOND])


@pytest.mark.parametrize("table", [HEADER + "a.png,car,1,2,3,4", "label,image,x1,y1,x2,y2\ncar,a.png,1,2,3,4"])
def test_a_table_pasted_with_its_markdown_fence_gains_no_image(read, table):
    assert contents(read("x.csv", f"```csv\n{table}\n```\n")) == {"train": {"a.png": [("car", [1, 2, 3, 4], False)]}}


def test_outlines_of_which_some_have_four_corners_are_horizontal(read):
    dataset = read("a.txt", DIAMOND_ROW + "1 0.1 0.1 0.3 0.1 0.3 0.4")
    assert (dataset.oriented, dataset.samples[0].annotations.corners) == (False, None)


def test_yaml_runs_nothing_and_keeps_names_as_typed(read, tmp_path):
    marker = tmp_path / "ran"
    code = f"download: |\n  open({str(marker)!r}, 'w')\nx: !!python/object/apply:os.mkdir [{marker}]\n"
    write(tmp_path, {"a.txt": YOLO_ROW})
    assert read("data.yaml", f"train: .\nnames: [no, 010]\n{code}").classes == ("no", "010")
    assert not marker.exists()


def test_xml_entities_are_never_expanded(read):
    with pytest.raises(MotesError, match="line 2: XML entities are not allowed"):
        read("a.xml", '<!DOCTYPE annotation [\n<!ENTITY a "person">]>' + voc(name="&a;"))
