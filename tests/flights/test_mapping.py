import json
from copy import replace
from datetime import datetime

import numpy as np
import pyogrio
import pytest
import shapely
from PIL import Image
from pyproj import Transformer

from motes.datasets.formats.geo import write_geojson, write_geopackage
from motes.flights.config import FlightConfig
from motes.flights.mapping import map_flights
from motes.flights.merging import confirmed
from motes.geometry.detections import Detections
from motes.io.prediction import Prediction
from tests.flights.rendering import colonies, dji, fly, small_scene

SCENE, BOXES = small_scene()


@pytest.fixture(scope="module")
def rendered(tmp_path_factory):
    return fly(tmp_path_factory.mktemp("flight"), SCENE, BOXES)


@pytest.fixture(scope="module")
def mapped(rendered):
    return map_flights(rendered.predictions)


def assert_each_object_once(mapped, rendered, metres=4):
    ids = np.hstack([photo.detections.objects for photo in mapped.predictions])
    pairs = np.unique(np.column_stack([ids, np.hstack(rendered.truth)]), axis=0)
    assert len(pairs) == mapped.count == rendered.count > 50 and ids.min() == 1
    [flight] = mapped.flights
    truth = np.transpose(Transformer.from_crs(4326, flight.crs, always_xy=True).transform(*rendered.degrees.T))
    assert np.linalg.norm(flight.objects.centres - truth[pairs[:, 1]], axis=1).mean() < metres


def test_close_neighbours_stay_apart_and_each_is_counted_once(mapped, rendered):
    assert_each_object_once(mapped, rendered)
    assert mapped.flights[0].objects.sightings.sum() == len(np.hstack(rendered.truth)) > 2 * rendered.count


@pytest.mark.parametrize(
    "hardship",
    [
        {"pitch": -55},
        {"relief": 8},
        {"distortion": 0.12},
        {"heading": 150},
        {"ground": 18},
        {"xmp": lambda height, *_: f'drone-dji:RelativeAltitude="{height:.1f}">'},
    ],
    ids=["tilted", "hills", "barrel distortion", "wrong headings", "below a cliff", "no angles"],
)
def test_hard_flights(tmp_path, hardship):
    rendered = fly(tmp_path, SCENE, BOXES, seed=1, **hardship)
    mapped = map_flights(rendered.predictions)
    assert_each_object_once(mapped, rendered, metres=6)
    assert mapped.flights[0].placement.cameras[0].distortion == pytest.approx(hardship.get("distortion", 0), abs=0.015)


def test_the_objects_own_pattern_matches_photos_of_blank_ground(tmp_path):
    rendered = fly(tmp_path, 0 * SCENE, colonies(SCENE.shape[1::-1], 8, 30, 5))
    assert_each_object_once(map_flights(rendered.predictions), rendered)


def test_photos_that_do_not_match_are_named_and_merged_by_gps(tmp_path, caplog):
    rendered = fly(tmp_path, 0 * SCENE, [(200, 200, 208, 208), (560, 400, 568, 408)])
    assert map_flights(rendered.predictions).count == 2
    assert "could not be matched to all that they overlap (0000.jpg, " in caplog.text


def test_views_settle_the_class_and_drop_false_positives(rendered):
    random, noisy = np.random.default_rng(0), []
    for photo in rendered.predictions:
        found = photo.detections[random.random(len(photo.detections)) < 0.9]
        corners = random.uniform((150, 110), (330, 250), (3, 2))
        boxes = np.vstack([found.boxes + random.normal(0, 0.4, found.boxes.shape), np.hstack([corners, corners + 8])])
        wrong = np.full(len(boxes), photo.name == "0005.jpg")
        noisy.append(replace(photo, detections=Detections(boxes, 0.6 + 0.3 * wrong, wrong.astype(int), ("a", "b"))))
    mapped, everything = map_flights(noisy), map_flights(noisy, FlightConfig(min_sightings=1))
    assert mapped.count == pytest.approx(rendered.count, rel=0.03) and everything.count > 1.15 * rendered.count
    objects = mapped.flights[0].objects
    assert len(noisy[5].detections) > 10 and not objects.labels[objects.sightings > 2].any()
    assert "more left out" in str(mapped)


def test_a_detector_that_misses_much_keeps_its_single_sightings():
    sightings = np.random.default_rng(0).binomial(6, 0.3, 500)
    sightings = sightings[sightings > 0]
    assert (sightings == 1).sum() > 100 and confirmed(sightings, np.full(len(sightings), 6)).all()


def test_an_animal_that_moves_by_its_length_is_still_one(tmp_path):
    still = fly(tmp_path, SCENE, [(380, 300, 392, 312)])
    step = np.array([12, 0, 12, 0], np.float32)
    moved = [
        replace(photo, detections=replace(photo.detections, boxes=photo.detections.boxes + step * (number > 5)))
        for number, photo in enumerate(still.predictions)
    ]
    assert map_flights(moved, FlightConfig(min_sightings=1)).count == 1


def test_the_photos_shares_show_all_the_ground_once(mapped, rendered):
    [flight], counts = mapped.flights, np.zeros(len(BOXES), int)
    shares = flight.shares()
    assert shapely.area(shares).sum() == pytest.approx(flight.area_seen.area)
    regions = [flight.in_pixels(photo, share) for photo, share in enumerate(shares)]
    for region, photo, truth in zip(regions, rendered.predictions, rendered.truth, strict=True):
        counts[truth] += shapely.intersects_xy(region, photo.detections.centres)
    assert (counts == 1).sum() >= 0.97 * rendered.count and counts.sum() == pytest.approx(rendered.count, abs=2)


def test_flights_on_two_days_are_counted_apart(rendered, tmp_path):
    again = fly(tmp_path, SCENE, BOXES, start=datetime(2026, 6, 2))
    mapped = map_flights(rendered.predictions + again.predictions)
    assert [len(flight.objects) for flight in mapped.flights] == [rendered.count] * 2
    assert mapped.flights[1].objects.objects.min() == rendered.count + 1 and "2 flights" in str(mapped)


def test_photos_that_cannot_be_placed_are_named_with_the_reason(rendered, tmp_path):
    Image.new("RGB", (9, 9)).save(tmp_path / "plain.jpg")
    plain = Prediction("plain.jpg", (9, 9), Detections.empty(("thing",)), tmp_path / "plain.jpg")
    one = SCENE[:360, :480]
    kinds = {"level": lambda *_: dji(40, 10, -3), "low": lambda *_: dji(0.2, 10, -90), "bare": lambda *_: ">"}
    odd = [replace(fly(tmp_path / x, one, BOXES, xmp=xmp).predictions[0], name=x) for x, xmp in kinds.items()]
    reasons = map_flights([rendered.predictions[0], plain, *odd]).unplaced
    expected = {"plain.jpg": "GPS position", "level": "horizon", "low": "0.2 m", "bare": "give `height`"}
    assert list(reasons) == list(expected) and all(text in reasons[name] for name, text in expected.items())
    assert "no heading" in map_flights(odd[2:], FlightConfig(height=40)).unplaced["bare"]


def test_maps_hold_each_object_once_and_the_area_seen(mapped, rendered, tmp_path):
    write_geopackage(mapped.on_map(), tmp_path / "a.gpkg")
    write_geojson(mapped.on_map(), tmp_path / "a.geojson")
    table = pyogrio.read_dataframe(tmp_path / "a.gpkg", layer="detections")
    assert sorted(table.object_id) == list(range(1, rendered.count + 1)) and (table.views >= table.sightings).all()
    assert table.length_m.median() == pytest.approx(0.8, rel=0.15)
    area = pyogrio.read_dataframe(tmp_path / "a.gpkg", layer="area_seen").geometry[0]
    assert area.area == pytest.approx(SCENE[..., 0].size * 0.01, rel=0.25) and table.intersects(area).all()
    document = json.loads((tmp_path / "a.geojson").read_text())
    assert len(document["features"]) == rendered.count
    assert shapely.geometry.shape(document["area_seen"]).intersects(shapely.Point(rendered.degrees.mean(axis=0)))


def test_a_flight_without_objects(rendered):
    mapped = map_flights(replace(photo, detections=photo.detections[:0]) for photo in rendered.predictions[:3])
    assert mapped.count == 0 and "0 distinct objects from 0 sightings in 3 photos" in str(mapped)


def test_the_real_flight_whose_middle_strip_was_turned_in_an_editor(real_data):
    paths = sorted((real_data / "flight").glob("*.JPG"))
    [flight] = map_flights(Prediction(path.name, (1600, 900), Detections.empty(), path) for path in paths).flights
    assert len(set(flight.placement.blocks)) == 1
    # The top of every photo is to the north-east, although the tags of six say south-west.
    assert all((-camera.rotation[1, :2] > 0.5).all() for camera in flight.placement.cameras)
