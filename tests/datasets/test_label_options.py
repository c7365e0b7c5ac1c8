"""Choosing, renaming and reshaping labels as they are read."""

import json
import shutil

import numpy as np
import pytest
import shapely

import motes
from motes.datasets.discovery.loading import open_dataset
from motes.utils.errors import MotesError
from tests.datasets.layouts import BOX, DIAMOND, DOTA_ROW, IMAGE, YAML, YOLO_ROW, coco, contents, voc, write
from tests.datasets.maps import UTM, place, save_zones
from tests.io.pictures import save_raster
from tests.made import painted, saved_sample, stand_in

VEHICLES = ((3, "car"), (5, "Van"), (9, "person"))
RECORDS = [{"category_id": own, "bbox": [10 * own, 10, 8, 8]} for own, _ in VEHICLES]
TREES = {"1": shapely.box(*BOX), "2": shapely.box(120, 10, 140, 40)}
HALF = {"A": shapely.box(0, 0, 100, 100)}


def names(dataset):
    return [dataset.classes[label] for sample in dataset.samples for label in sample.annotations.labels]


@pytest.fixture
def street(tmp_path):
    return write(tmp_path / "street", {"a.png": IMAGE, "labels.json": coco(["a.png"], RECORDS, VEHICLES)})


@pytest.fixture
def survey(tmp_path):
    save_raster(tmp_path / "ortho.tif", np.ones((100, 200, 3), np.uint8), crs=UTM, transform=place())
    return tmp_path


@pytest.mark.parametrize(
    ("options", "classes", "objects"),
    [
        ({"classes": ["person", "van"]}, {"Van": 5, "person": 9}, ["Van", "person"]),
        ({"rename": {"car": "van"}}, {"Van": 5, "person": 9}, ["Van", "Van", "person"]),
        ({"rename": {"car": "x y", "van": "x y"}, "classes": ["x y"]}, {"x y": 3}, ["x y", "x y"]),
        ({"rename": {"car": "Van", "Van": "car"}}, {"Van": 3, "car": 5, "person": 9}, ["Van", "car", "person"]),
        ({"rename": {"car": "Car"}}, {"Car": 3, "Van": 5, "person": 9}, ["Car", "Van", "person"]),
    ],
)
def test_classes_are_renamed_then_chosen(street, options, classes, objects):
    dataset = open_dataset(street, **options)
    assert (list(zip(dataset.classes, dataset.class_ids, strict=True)), names(dataset)) == ([*classes.items()], objects)


def test_regions_stay_and_the_benchmark_goes(cli, tmp_path):
    write(tmp_path, {"a.png": IMAGE, "a.txt": "0,0,9,9,0,0,0,0\n20,10,40,30,1,4,0,0\n9,9,8,8,1,9,0,0\n"})
    dataset = open_dataset(tmp_path, classes=["car"])
    assert contents(dataset)["train"]["a.png"] == [(None, [0, 0, 9, 9], True), ("car", BOX, False)]
    assert (open_dataset(tmp_path, rename={"car": "car"}).benchmark, dataset.benchmark) == ("visdrone", None)
    found = write(tmp_path / ".out", {"a.txt": "20,10,40,30,0.5,4,-1,-1\n9,9,8,8,0.9,9,-1,-1\n9,9,8,8,0.9,11,-1,-1\n"})
    assert json.loads(cli("eval", tmp_path, "--predictions", found, "--classes", "car", "--json").out)["AP"] == 100


@pytest.mark.parametrize("options", [["--classes", "car"], ["--rename", "van=car", "--rename", "person=walker"]])
@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_saved_predictions_follow(cli, street, tmp_path, options, suffix):
    rows = "".join(f"a.png,{name},0.9,{10 * own},10,{10 * own + 8},18\n" for own, name in VEHICLES)
    listed = [record | {"image_id": 0, "score": 0.9} for record in RECORDS]
    write(tmp_path, {"found.csv": "image,label,score,x1,y1,x2,y2\n" + rows, "found.json": listed})
    outcome = cli("eval", street, "--predictions", tmp_path / f"found.{suffix}", "--json", *options)
    assert json.loads(outcome.out)["AP"] == 100 and "warning" not in outcome.err


@pytest.mark.parametrize(
    ("known", "rename"), [(("van", "car"), {"van": "auto"}), (("car",), {"van": "car", "car": "auto"})]
)
def test_a_model_may_know_the_old_names_or_the_new(tmp_path, known, rename):
    saved_sample(tmp_path / "a.png", painted((200, 100), [BOX]), [])
    write(tmp_path, {"labels.json": coco(["a.png"], categories=((1, "car"), (2, "van")))})
    dataset = open_dataset(tmp_path, rename=rename, classes=[rename["van"]])
    assert motes.evaluate(stand_in(classes=known), dataset).summary["AP"] == pytest.approx(100)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--classes", "car,bus"], "unknown class 'bus'; choose from: car, Van, person"),
        (["--rename", "cat=dog"], "choose from: car, Van, person"),
        (["--rename", "van=car", "--classes", "van"], "choose from: car, person"),
        (["--rename", "car"], "takes OLD=NEW"),
        (["--rename", "car="], "no name"),
        (["--rename", "car=a,car=b"], "two names"),
        (["--labels", "label.json"], "holds coco (labels.json)"),
        (["--label-field", "kind"], "have no fields"),
        (["--area", "done.gpkg"], "no such file"),
        (["--oriented"], "no outlines"),
        (["--point-size", "12"], "hold no points"),
        *((["--point-size", size], "a width above 0") for size in ("0", "-3", "nan", "2ft")),
        *((["--gsd", gsd], "side in metres") for gsd in ("0", "-1", "nan", "inf")),
    ],
)
def test_mistakes_get_one_line(cli, street, options, message):
    for command in ("check", "eval", "train"):
        outcome = cli(command, street, *options)
        assert outcome.code == 1 and message in outcome.err and outcome.err.count("\n") == 1


def test_convert_writes_what_was_chosen(cli, street, tmp_path):
    assert not cli("convert", street, tmp_path / "out", "--format=yolo", "--rename=van=car", "--classes=car").code
    assert names(open_dataset(tmp_path / "out")) == ["car", "car"]


def test_label_field_picks_a_column_and_its_table(tmp_path):
    table = "image,label,Growth Stage,x1,y1,x2,y2\na.png,oak,young,20,10,60,40\n"
    write(tmp_path, {"a.png": IMAGE, "a.xml": voc(), "trees.csv": table})
    assert names(open_dataset(tmp_path, label_field="growth_stage")) == ["young"]
    with pytest.raises(MotesError, match="choose from: label, Growth Stage"):
        open_dataset(tmp_path, label_field="age")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        *((name, ["new"] * 2) for name in ("v2", "v2/train", "v2/val/b.xml")),
        ("v1/train/a.xml", ["old"] * 2),
        ("labels", ["person"] * 2),
        ("data.yaml", ["person"] * 2),
        ("boxes.csv", ["oak"]),
        ("../apart/boxes.csv", ["elm"]),
        ("../apart/xml", ["far"] * 2),
    ],
)
def test_labels_chooses_a_set(tmp_path, labels, expected):
    table = "image,label,x1,y1,x2,y2\na.png,{},20,10,60,40\n"
    files = {"data.yaml": YAML, "boxes.csv": table.format("oak"), "../apart/boxes.csv": table.format("elm")}
    for name in ("train/a", "val/b"):
        files |= {f"images/{name}.png": IMAGE, f"labels/{name}.txt": YOLO_ROW}
        files |= {
            f"{home}/{name}.xml": voc(name=x) for home, x in (("v1", "old"), ("v2", "new"), ("../apart/xml", "far"))
        }
    assert names(open_dataset(write(tmp_path / "set", files), labels=labels)) == expected


@pytest.mark.parametrize("labels", [None, "OSBS_029.csv", "OSBS_029.xml"])
def test_the_real_tile_has_its_trees_once(real_data, labels):
    dataset = open_dataset(real_data / "samples/geotiff", labels=labels)
    assert (len(names(dataset)), dataset.format) == (61, "csv" if labels == "OSBS_029.csv" else "voc")


@pytest.mark.parametrize("format", ["yolo", "coco", "gis"])
def test_outlines_are_horizontal_unless_their_smallest_rectangles_are_asked_for(survey, format):
    outline = np.array([*DIAMOND[:2], (55, 35), *DIAMOND[2:]])
    if format == "gis":
        save_zones(survey / "trees.gpkg", {"1": shapely.Polygon(outline)})
    elif format == "yolo":
        write(survey, {"ortho.txt": " ".join(map(str, [0, *(outline / (200, 100)).ravel()]))})
    else:
        record = {"bbox": [20, 10, 40, 40], "segmentation": [outline.ravel().tolist()]}
        write(survey, {"labels.json": coco(["ortho.tif"], [record])})
    flat, turned = (open_dataset(survey, oriented=oriented).samples[0].annotations for oriented in (None, True))
    assert flat.corners is None and flat.boxes.round(3).tolist() == [[20, 10, 60, 50]]
    assert sorted(turned.corners[0].round(3).tolist()) == sorted(DIAMOND)


def test_horizontal_flattens(cli, tmp_path):
    write(tmp_path, {"a.png": IMAGE, "a.txt": DOTA_ROW})
    assert [json.loads(cli("check", tmp_path, "--json", *x).out)["oriented"] for x in ([], ["--horizontal"])] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    "table",
    [
        "image,label,x,y\na.png,cell,2,30\n",
        "File;Class;Centroid X px;Centroid Y px\na.png;cell;2,0;30\n",
        "image,label,row,col\na.png,cell,30,2\n",
        "filename,width,height,class,x,y\na.png,200,100,cell,2,30\n",
        "filename,width,height,class,cx,cy\na.png,200,100,cell,2,30\n",
    ],
)
def test_points_become_squares(cli, tmp_path, table):
    write(tmp_path, {"a.png": IMAGE, "cells.csv": table})
    for options in ({"point_size": 12}, {"point_size": "12 px"}, {"point_size": "6cm", "gsd": 0.005}):
        dataset = open_dataset(tmp_path, **options)
        assert contents(dataset)["train"] == {"a.png": [("cell", [-4, 24, 8, 36], False)]}
        assert (dataset.points, dataset.gsd) == (True, options.get("gsd"))
    assert "No problems" in cli("check", tmp_path, "--point-size", "12").out
    for size, message in ((None, "pass `point_size`"), ("1.5m", "pass `gsd`"), (0.5, "write 0.5m"), (999, "no object")):
        with pytest.raises(MotesError, match=message):
            open_dataset(tmp_path, point_size=size)


def test_boxes_and_camera_positions_are_no_points(tmp_path):
    boxes, cameras = "image,x,y,width,height\na.png,20,10,40,30\n", "image,x,y,z\na.png,500000,6650000,80\n"
    write(tmp_path, {"a.png": IMAGE, "boxes.csv": boxes, "cameras.csv": cameras})
    assert contents(open_dataset(tmp_path))["train"] == {"a.png": [("object", BOX, False)]}
    for labels, message in (
        ("boxes.csv", "hold no points"),
        ("cameras.csv", r"line 2: the point .* is outside a\.png"),
    ):
        with pytest.raises(MotesError, match=message):
            open_dataset(tmp_path, labels=labels, point_size=12)


def test_points_on_a_map_take_a_size_in_metres(survey):
    save_zones(
        survey / "a.gpkg", {"1": shapely.Point(40, 30), "2": shapely.MultiPoint([(90, 50), (900, 0)])}, "EPSG:4326"
    )
    save_zones(survey / "stands.gpkg", HALF)
    with pytest.raises(MotesError, match=r"one of a\.gpkg, stands\.gpkg"):
        open_dataset(survey)
    boxes = open_dataset(survey, point_size="5m").samples[0].annotations.boxes
    np.testing.assert_allclose(boxes, [[35, 25, 45, 35], [85, 45, 95, 55]], atol=0.01)


@pytest.mark.parametrize("suffix", ["shp", "geojson"])
def test_plots_and_the_area_beside_the_labels_are_not_objects(survey, suffix):
    save_zones(survey / f"trees.{suffix}", TREES)
    save_zones(survey / "Field plots 2.gpkg", HALF)
    assert len(names(open_dataset(survey))) == 2
    save_zones(survey / "done.gpkg", HALF)
    with pytest.raises(MotesError, match=f"`labels` with one of done.gpkg, trees.{suffix}"):
        open_dataset(survey)
    assert contents(open_dataset(survey, area=survey / "done.gpkg"))["train"] == {"ortho.tif": [("oak", BOX, False)]}
    with pytest.raises(MotesError, match="is the labelled area"):
        open_dataset(survey, area="done.gpkg", labels="done.gpkg")


def test_layers_of_one_geopackage(survey):
    for layer, shapes in (("trees", TREES), ("done", HALF), ("stands", HALF)):
        save_zones(survey / "all.gpkg", shapes, layer=layer)
    for options, message in (
        ({}, "one of all.gpkg:trees, all.gpkg:done, all.gpkg:stands"),
        ({"labels": "all.gpkg:tree"}, "choose from: trees, done, stands"),
        ({"area": "all.gpkg"}, "LAYER` with one of trees, done, stands"),
        ({"area": "all.gpkg:done"}, "one of all.gpkg:trees, all.gpkg:stands"),
        ({"labels": "all.gpkg:trees", "label_field": "kind"}, "choose from: species, Parcel_No"),
    ):
        with pytest.raises(MotesError, match=message):
            open_dataset(survey, **options)
    assert names(open_dataset(survey, labels="all.gpkg:trees", area="all.gpkg:done", label_field="parcel no")) == ["1"]


@pytest.mark.parametrize(
    ("other", "files"),
    [
        ("later.tif", ["ortho.gpkg", "later.shp"]),
        ("later.tif", ["trees_ortho.gpkg", "later-trees.gpkg"]),
        ("val/later.tif", ["train/trees_train.gpkg", "val/trees_val.gpkg"]),
        ("june/later.tif", ["may/trees.gpkg", "june/trees.gpkg"]),
    ],
)
def test_parts_of_one_set_are_read_together(survey, other, files):
    for file in files:
        (survey / file).parent.mkdir(exist_ok=True)
        save_zones(survey / file, TREES)
    shutil.copy(survey / "ortho.tif", survey / other)
    (survey / "ortho.tif").rename((survey / files[0]).with_name("ortho.tif"))
    assert [len(sample.annotations.boxes) for sample in open_dataset(survey).samples] == [2, 2]
