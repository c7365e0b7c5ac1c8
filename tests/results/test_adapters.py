import io
from dataclasses import replace

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
import supervision as sv
from hypothesis import given
from hypothesis import strategies as st

import motes
from motes.geometry.oriented import enclosing, rectangle_to_corners
from motes.io.prediction import Prediction
from motes.results.files import write_predictions
from tests.made import painted, stand_in, write_raster

CLASSES = ("moth", "007", "NA", "fly")
OPTIONAL = ("corners", "tracks", "uncertainty", "runner_up")


def made(count, columns=OPTIONAL):
    random = np.random.default_rng(count)
    corners = rectangle_to_corners(random.uniform(1, 60, (count, 5))).astype(np.float32)
    scores, doubts = random.random((2, count), np.float32)
    extra = {"corners": corners, "tracks": np.arange(count) + 7, "uncertainty": doubts, "runner_up": doubts > 0.5}
    labels = random.integers(0, len(CLASSES), count)
    return motes.Detections(enclosing(corners), scores, labels, CLASSES, **{name: extra[name] for name in columns})


@given(st.integers(0, 6), st.sets(st.sampled_from(OPTIONAL)))
def test_everything_survives_the_way_to_supervision_and_back(count, columns):
    found = made(count, columns)
    back = motes.from_supervision(motes.to_supervision(found), CLASSES)
    assert back.classes == CLASSES
    assert back.columns().keys() == found.columns().keys()
    for name, column in found.columns().items():
        np.testing.assert_array_equal(back.columns()[name], column, strict=True)
    guessed = motes.from_supervision(motes.to_supervision(found))
    assert (list(guessed.names), list(guessed.labels)) == (list(found.names), list(found.labels))


def test_supervision_finds_names_tracks_and_corners_where_it_looks_for_them():
    diamond = np.array([[(50, 10), (90, 50), (50, 90), (10, 50)]], np.float32)
    found = motes.Detections(enclosing(diamond), np.ones(1), np.array([3]), CLASSES, diamond, np.array([12]))
    theirs = motes.to_supervision(Prediction("a.jpg", (100, 100), found))
    drawn = sv.OrientedBoxAnnotator().annotate(np.zeros((100, 100, 3), np.uint8), theirs).any(2)
    assert (drawn[30, 30], drawn[10, 10]) == (True, False)
    assert (list(theirs[sv.config.CLASS_NAME_DATA_FIELD]), list(theirs.tracker_id)) == (["fly"], [12])
    theirs.xyxy[:] = 0
    assert found.boxes.tolist() == [[10, 10, 90, 90]]


def test_an_empty_result_merges_with_others_and_comes_back():
    assert len(sv.Detections.merge([motes.to_supervision(made(count)) for count in (2, 0, 3)])) == 5
    assert motes.from_supervision(sv.Detections.empty(), CLASSES).boxes.shape == (0, 4)
    assert len(motes.from_supervision(sv.Detections.empty()).names) == 0


def boxes(ids=None, names=None):
    data = {} if names is None else {"class_name": np.array(names)}
    return sv.Detections(np.array([[0, 0, 4, 4], [5, 5, 9, 9]]), class_id=ids and np.array(ids), data=data)


@pytest.mark.parametrize(
    ("ids", "names", "classes", "labels", "known"),
    [
        (None, None, None, [0, 0], ("object",)),
        ([2, 0], None, None, [2, 0], ("0", "1", "2")),
        ([2, 0], ["bus", "car"], None, [2, 0], ("car", "1", "bus")),
        (None, ["bus", "car"], None, [0, 1], ("bus", "car")),
        ([0, 0], ["bus", "car"], None, [0, 1], ("bus", "car")),
        ([0, 5], ["car", "car"], None, [0, 0], ("car",)),
        ([0, 1], ["fly", "moth"], CLASSES, [3, 0], CLASSES),
        ([3, 1], None, CLASSES, [3, 1], CLASSES),
    ],
)
def test_the_classes_of_other_tools_boxes(ids, names, classes, labels, known):
    found = motes.from_supervision(boxes(ids, names), classes)
    assert (found.labels.tolist(), found.classes) == (labels, known)
    assert (found.scores.tolist(), found.boxes.dtype.kind) == ([1, 1], "f")


@pytest.mark.parametrize(
    ("theirs", "message"),
    [
        (boxes([0, 4]), "class id 4 is not from 0 to 3"),
        (boxes([0, -1]), "class id -1"),
        (boxes([0, 1], ["moth", "wasp"]), "unknown class 'wasp'"),
        (boxes(), "no class_id"),
    ],
)
def test_a_box_of_no_known_class_is_refused(theirs, message):
    with pytest.raises(motes.MotesError, match=message):
        motes.from_supervision(theirs, CLASSES)


@pytest.mark.parametrize("columns", [(), ("corners",), ("corners", "uncertainty", "tracks")])
@pytest.mark.parametrize("frames", [(None, None, None), (None, 1, 2)])
def test_the_frame_holds_what_the_csv_does(columns, frames):
    found = made(3, columns), made(0, columns), made(5, columns)
    predictions = [Prediction(f"{n}.jpg", (99, 99), found[n], frame=frame) for n, frame in enumerate(frames)]
    write_predictions(predictions, text := io.StringIO(), "csv", CLASSES, range(4))
    kinds = {"label": str, "frame": "Int64", "track": "Int64"}
    written = pd.read_csv(io.StringIO(text.getvalue()), dtype=kinds, keep_default_na=False, na_values=[""])
    pd.testing.assert_frame_equal(motes.to_pandas(iter(predictions)), written)


def test_frames_of_bare_detections_and_of_nothing():
    found = replace(made(2, ()), classes=("=1+1",) * 4)
    assert motes.to_pandas(found).label.tolist() == ["=1+1"] * 2
    assert list(motes.to_pandas(made(0, ()))) == ["label", "score", "x1", "y1", "x2", "y2"]
    assert motes.to_pandas([]).shape == (0, 7)


def test_the_map_frame_is_in_the_rasters_own_system(tmp_path):
    raster = write_raster(tmp_path / "field.tif", painted((64, 64), [(10, 20, 18, 24)]), 0.5)
    frame = motes.to_geopandas(stand_in().stream(raster))
    assert isinstance(frame, geopandas.GeoDataFrame)
    assert (frame.crs.to_epsg(), frame.image.tolist(), frame.label.tolist()) == (32633, ["field.tif"], ["thing"])
    assert frame.geometry[0].equals(shapely.box(500005, 4999988, 500009, 4999990))
    assert frame.area_m2[0] == pytest.approx(8, rel=0.002)

    bare = write_raster(tmp_path / "bare.tif", painted((64, 64), []), 0.5)
    nothing = motes.to_geopandas(next(stand_in().stream(bare)))
    assert (len(nothing), nothing.crs, list(nothing)) == (0, frame.crs, list(frame))


def test_what_has_no_place_on_a_map_is_refused():
    with pytest.raises(motes.MotesError, match=r"a\.jpg has no georeference"):
        motes.to_geopandas(Prediction("a.jpg", (9, 9), made(1)))
    with pytest.raises(motes.MotesError, match=r"detector\.stream"):
        motes.to_geopandas(made(1))


@pytest.mark.parametrize("classes", [{2: "fly", 0: "moth"}, np.array(["moth", "1", "fly"])])
def test_class_names_may_come_by_id_or_as_an_array(classes):
    given = sv.Detections(np.array([[0.0, 0, 4, 4]] * 2), class_id=np.array([2, 0]))
    assert motes.from_supervision(given, classes).names.tolist() == ["fly", "moth"]
