"""The formats of labs and field teams give the right boxes, and say what they leave out."""

import base64
import io
import json
import math
import pickle
import random

import numpy as np
import pytest
import tifffile
from PIL import Image
from roifile import ImagejRoi

from motes.datasets.discovery.loading import open_dataset, read_dataset
from motes.datasets.problems import Problems
from motes.utils.errors import MotesError
from tests.datasets.formats.test_tasks import CAR, RECTANGLE, answer, task
from tests.datasets.lab_files import (
    BOXES,
    POINTS,
    RECT,
    cell_counter,
    encoded,
    labelme,
    mask,
    qupath,
    roi,
    roi_set,
    via,
)
from tests.datasets.layouts import BOX, IMAGE, YOLO_ROW, contents, write

OTHER = [100, 50, 110, 60]
AT_POINT = [48.5, 28.5, 52.5, 32.5]


@pytest.fixture
def read(tmp_path):
    """The class and box of each label on a.png. `read.reasons` then has the ledger's reasons."""

    def read(files, image="a.png", **options):
        read.dataset = open_dataset(write(tmp_path, {image: IMAGE} | files), **options)
        read.reasons = " ".join(entry.reason for entry in read.dataset.ledger.entries)
        return [(name, box) for name, box, _ in contents(read.dataset)["train"][image]]

    return read


@pytest.mark.parametrize("kind", BOXES)
def test_boxes(read, kind):
    assert read(dict([BOXES[kind]])) == [("object" if kind.startswith(("imagej", "napari")) else "seed", BOX)]
    assert kind.startswith(read.dataset.format) and not read.dataset.oriented


@pytest.mark.parametrize("kind", POINTS)
@pytest.mark.parametrize(("tag", "expected"), [(1, AT_POINT), (3, [147.5, 67.5, 151.5, 71.5])])
def test_points_are_in_stored_pixels(read, kind, tag, expected):
    (exif := Image.Exif())[274] = tag
    photo = encoded(mask(dtype=np.uint8), "JPEG", exif=exif)
    name, text = POINTS[kind]
    assert read({"a.jpg": photo, name: text.replace("a.png", "a.jpg")}, "a.jpg", point_size=4) == [("seed", expected)]


def test_labelme_shapes(read):
    shapes = labelme(
        ("a", "circle", [[100, 50], [103, 54]]),
        ("b", "mask", [[20, 10], [59, 39]]),
        ("c", "point", [[50.5, 30.5]]),
        ("__ignore__", "rectangle", [[0, 0], [5, 5]]),
        ("d", None, [[20, 10], [30, 10], [25, 20]], {"group_id": 0}),
        ("d", "polygon", [[50, 30], [60, 40], [50, 40]], {"group_id": 0}),
    )
    expected = [("a", [95, 45, 105, 55]), ("b", BOX), ("c", AT_POINT), (None, [0, 0, 5, 5]), ("d", BOX)]
    assert read({"a.json": shapes}, point_size=4) == expected


def test_via_project_with_checkboxes_and_an_image_that_was_only_loaded(read):
    turned = {"name": "ellipse", "cx": 40, "cy": 25, "rx": 15, "ry": 20, "theta": math.pi / 2}
    images = via({"a.png": [(turned, {"class": {"egg": True, "ant": False}})], "b.png": []})
    assert read({"b.png": IMAGE, "x.json": {"_via_img_metadata": images}}, unlabelled="skip") == [("egg", BOX)]
    assert len(read.dataset.samples) == 1


def test_shapes_with_no_class_among_others_need_a_choice(read):
    files = {"x.json": via({"a.png": [(RECT, {"class": "egg"}), (RECT | {"x": 100}, {})]})}
    with pytest.raises(MotesError, match="has no 'class', though others have"):
        read(files)
    assert read(files, classes=["egg"]) == [("egg", BOX)]
    assert [name for name, _ in read(files, rename={"object": "ant"})] == ["egg", "ant"]
    assert [name for name, _ in read(files, label_field="none")] == ["object", "object"]


def test_qupath_classes_parts_and_the_labelled_area(read):
    parts = {"type": "MultiPolygon", "coordinates": [qupath(x)["geometry"]["coordinates"] for x in (BOX, OTHER)]}
    features = [
        qupath([0, 0, 150, 90], None),
        qupath(geometry=parts, classification={"names": ["Tumor", "Positive"]}) | {"id": "5e"},
        qupath([70, 70, 80, 80], "Immune", "cell"),
        qupath([0, 0, 50, 50], None, "tile"),
    ]
    features[2]["properties"]["name"] = "look again"
    found = read({"a.png - Series 1.geojson": {"type": "FeatureCollection", "features": features}})
    assert found == [("Tumor: Positive", BOX), ("Tumor: Positive", OTHER), ("Immune", [70, 70, 80, 80])]
    assert read.dataset.samples[0].area.bounds == (0, 0, 150, 90)
    assert "a tile" in read.reasons


def test_cell_counter_types_and_slices(read):
    tifffile.imwrite(stack := io.BytesIO(), np.zeros((2, 100, 200), np.uint8), imagej=True, metadata={"axes": "TYX"})
    markers = cell_counter((None, 50, 30, 1), (None, 9, 9, 2), image="Counter Window - a.tif")
    assert read({"a.tif": stack.getvalue(), "x.xml": markers}, "a.tif", point_size=4) == [("Type 1", AT_POINT)]
    assert "later image of a stack" in read.reasons


def test_roi_sets(read):
    def ring(x1, y1, x2, y2):
        return [0, x1, y1, 1, x2, y1, 1, x2, y2, 1, x1, y2, 4]

    path = np.array(ring(*BOX) + ring(30, 20, 35, 25) + ring(*OTHER), np.float32)
    rois = {
        "live-1": roi(),
        "live-2": ImagejRoi.frompoints([[100.0, 50.0], [110.0, 55.0], [105.0, 60.0]]),
        "dead": roi("RECT", shape_roi_size=len(path), multi_coordinates=path),
        "0001-0002": roi("LINE", x2=9.0),
    }
    assert read({"RoiSet.zip": roi_set(rois)}) == [("live", BOX), ("live", OTHER), ("dead", BOX), ("dead", OTHER)]
    assert "line makes no box" in read.reasons


def test_multi_point_counters_are_classes(read):
    counted = {"counters": np.array([0, 1], np.uint8), "counter_positions": np.zeros(2, np.uint32)}
    points = roi("POINT", [50, 30, 61, 31], n_coordinates=2, integer_coordinates=np.array([[0, 0], [10, 0]]), **counted)
    found = read({"a.roi": points.tobytes()}, point_size=4)
    assert found == [("Counter 0", AT_POINT), ("Counter 1", [58.5, 28.5, 62.5, 32.5])]


def test_damaged_roi_sets_and_masks_never_crash(tmp_path):
    rng, polygon = random.Random(0), ImagejRoi.frompoints([[1.0, 5.0], [9.0, 5.0], [5.0, 9.0]])
    files = {"a.roi": polygon.tobytes(), "a.zip": roi_set({"x": polygon}), "a_masks.png": encoded(mask((1, BOX)))}
    for name, content in files.items():
        for _ in range(40):
            damaged = bytearray(content)
            damaged[rng.randrange(len(content))] = rng.randrange(256)
            try:
                root = write(tmp_path / name, {"a.png": IMAGE, name: bytes(damaged)})
                dataset = read_dataset(root, Problems(strict=False))
            except MotesError:
                continue
            assert all(np.isfinite(sample.annotations.boxes).all() for sample in dataset.samples)


def test_results_in_calibrated_units(read):
    options = {"imagej": True, "resolution": (3, 3), "metadata": {"unit": "micron"}}
    tifffile.imwrite(image := io.BytesIO(), mask(), **options)
    table = " \tArea\tBX\tBY\tWidth\tHeight\n1\t9\t6.667\t3.333\t13.333\t10\nMean\t9\t1\t1\t1\t1\n"
    assert read({"a.tif": image.getvalue(), "a.xls": table}, "a.tif") == [("object", BOX)]
    with pytest.raises(MotesError, match="not in pixels"):
        read({"a.tif": encoded(mask(), "TIFF")}, "a.tif")


def test_by_products_give_way_to_other_labels(read):
    files = dict([BOXES["imagej-results"]]) | {"a.txt": YOLO_ROW, "masks/a.png": encoded(mask((1, OTHER)))}
    assert read(files) == [("1", BOX)]
    assert "only if `labels` names it" in read.reasons
    assert read(files, labels="masks") == [("object", OTHER)]


def test_napari_layers_of_one_image_are_classes(read):
    files = {f"a_{name}.csv": f"index,axis-0,axis-1,axis-2\n0,0,30,{x}\n" for name, x in [("dead", 50), ("live", 60)]}
    assert read(files, point_size=4) == [("dead", AT_POINT), ("live", [58.5, 28.5, 62.5, 32.5])]


def test_a_file_is_not_given_to_an_image_with_a_shorter_name(tmp_path):
    files = {"well_1.png": IMAGE, "well_2.png": IMAGE, "well_1_2.zip": roi_set({"1": roi()})}
    with pytest.raises(MotesError, match="put the name of its image"):
        open_dataset(write(tmp_path, files))


def test_dotdotgoose_counts_are_no_points(read):
    counts = "survey id,image,seed,x,y\nS1,a.png,1,12.5,48.1\n"
    files = dict([POINTS["dotdotgoose"], POINTS["dotdotgoose-csv"]]) | {"counts.csv": counts}
    assert read(files, point_size=4) == [("seed", AT_POINT)]


TOUCHING = mask((300, BOX), (60_000, [60, 10, 70, 20]))


@pytest.mark.parametrize(
    "files",
    [
        {"a_masks.png": encoded(TOUCHING)},
        {"masks/a.tif": encoded(TOUCHING.astype(np.int32) * 999, "TIFF")},
        {"a_label.png": encoded(Image.fromarray((TOUCHING % 7).astype(np.uint8)).convert("P"))},
        {"a_mask.png": encoded(np.dstack([TOUCHING == 60_000, TOUCHING == 300, TOUCHING < 0]).astype(np.uint8))},
    ],
    ids=["16 bits", "32 bits", "palette", "colour"],
)
def test_instance_masks(read, files):
    assert sorted(read(files, unlabelled="background")) == [("object", BOX), ("object", [60, 10, 70, 20])]
    assert len(read.dataset.samples) == 1


def test_binary_and_semantic_masks(read):
    assert read({"a_mask.png": encoded(mask((255, BOX), (255, OTHER)))}) == [("object", BOX), ("object", OTHER)]
    files = {"a_mask.png": encoded(mask((1, BOX), (1, OTHER), (2, [0, 0, 5, 5]), (2, [0, 9, 5, 12])))}
    with pytest.raises(MotesError, match="4 patches but 2 values"):
        read(files)
    assert [name for name, _ in read(files, label_field="value")] == ["1", "1", "2", "2"]
    with pytest.raises(MotesError, match="background must be 0"):
        read({"a_mask.png": encoded(255 - mask((255, BOX)))})


def test_cellpose_predictions_and_pickles_are_not_read(read):
    with pytest.raises(MotesError, match="is a pickle, which can run code: save its masks as PNG"):
        read({"a_seg.npy": pickle.dumps({})})
    files = {"b.png": IMAGE} | dict.fromkeys(["a_cp_masks.png", "b_cp_masks.png"], encoded(mask((1, BOX))))
    with pytest.raises(MotesError, match="predictions, which are read as labels only if"):
        read(files)
    assert read(files, labels="b_cp_masks.png") == [("object", BOX)]


def brush(values):
    """Label Studio's code for a mask, with a run for each stretch of equal values."""
    flat = np.repeat(values.ravel(), 4)
    bits = f"{len(flat):032b}{7:05b}" + "".join(f"{size - 1:04b}" for size in (3, 4, 8, 16))
    bits += "".join(f"111{len(x) - 1:016b}{x[0]:08b}" for x in np.split(flat, np.flatnonzero(np.diff(flat)) + 1))
    return [int(bits[at : at + 8].ljust(8, "0"), 2) for at in range(0, len(bits), 8)]


def test_label_studio_shapes(read):
    painted = mask((255, BOX), (255, OTHER), dtype=np.uint8)
    bitmask = base64.b64encode(encoded(np.dstack([painted * 0] * 3 + [painted]))).decode()
    corners = [{"x": 10, "y": 10}, {"x": 30, "y": 10}, {"x": 20, "y": 40}]
    # A cubic curve whose two control points are 40 below its ends reaches three quarters of the way.
    curve = [
        {"x": 10, "y": 10, "isBezier": True, "controlPoint2": {"x": 10, "y": 50}},
        {"x": 30, "y": 10, "isBezier": True, "controlPoint1": {"x": 30, "y": 50}},
    ]
    shapes = answer(
        {"x": 20, "y": 25, "radiusX": 7.5, "radiusY": 20, "rotation": 90, "ellipselabels": ["a"]},
        {"vertices": corners, "closed": True, "vectorlabels": ["b"]},
        {"vertices": curve, "closed": True, "vectorlabels": ["c"]},
        {"format": "rle", "rle": brush(painted), "brushlabels": ["d"]},
        {"imageDataURL": f"data:image/png;base64,{bitmask}", "bitmasklabels": ["e"]},
    )
    expected = [("a", BOX), ("b", BOX), ("c", BOX), ("d", BOX), ("d", OTHER), ("e", BOX), ("e", OTHER)]
    assert read({"x.json": [task(shapes)]}) == expected


def described(*values):
    shared = {"id": "r", "original_width": 200, "original_height": 100}
    return {"x.json": [task({"result": [shared | {"from_name": name, "value": x} for name, x in values]})]}


@pytest.mark.parametrize("choice", [{"choices": ["moth"]}, {"taxonomy": [["insect", "moth"]]}, {"labels": ["moth"]}])
def test_label_studio_choices(read, choice):
    assert read(described(("box", RECTANGLE), ("species", RECTANGLE | choice))) == [("moth", BOX)]
    both = described(("box", CAR), ("species", RECTANGLE | choice))
    assert read(both) == [("car", BOX)] and "'species' gives the classes only if" in read.reasons
    assert read(both, label_field="species") == [("moth", BOX)]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.json": labelme(("root", "linestrip", [[1, 1], [9, 9]]))}, "a linestrip makes no box"),
        ({"a.json": labelme(("x", "rectangle", [[1, 1], [9, 9]], {"score": 0.8}))}, "predictions"),
        ({"a.json": json.dumps(labelme(("x", "circle", [[1, 1]])))}, "shape 1: a circle needs two points"),
        ({"x.json": via({"a.png": [(RECT, {"name": x, "type": x}) for x in "ab"]})}, "name or type may hold"),
        ({"x.json": via({"a.png": [(RECT, {"stage": x}) for x in "ab"]})}, 'label_field="stage"'),
        (described(("v", {"vertices": [{"x": 1, "y": 1}] * 2, "vectorlabels": ["x"]})), "vector that is open"),
        (described(("v", {"sequence": [], "labels": ["x"]})), "type v is not read"),
    ],
)
def test_what_cannot_be_read_is_named(read, files, message):
    with pytest.raises(MotesError, match=message):
        read(files)


def test_label_studio_choice_for_the_whole_image(read):
    files = described(("box", RECTANGLE), ("species", {"choices": ["moth"]}))
    files["x.json"][0]["annotations"][0]["result"][1]["id"] = "other"
    with pytest.raises(MotesError, match='its image has a choice: pass `label_field="species"`'):
        read(files)
    assert read(files, label_field="species") == [("moth", BOX)]


def test_rows_of_a_missing_image_go_to_no_other(read):
    _, table = BOXES["imagej-results"]
    assert read({"a.csv": table + "2,b.png:1,900,100,50,10,10\n"}) == [("object", BOX)]
    assert "orphan label" in read.reasons


def test_an_unpacked_roi_set_keeps_its_names(read):
    files = {"b.png": IMAGE, "a/cell-1.roi": roi().tobytes(), "a/debris-1.roi": roi(box=OTHER).tobytes()}
    assert read(files) == [("cell", BOX), ("debris", OTHER)]


def test_napari_axes_go_by_name(read):
    assert read({"a.csv": "axis-1,axis-0\n50,30\n"}, point_size=4) == [("object", AT_POINT)]
