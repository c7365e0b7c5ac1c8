import json
import shlex
import signal
import subprocess
import sys
import uuid
from contextlib import contextmanager
from unittest.mock import Mock

import cv2
import httpx
import numpy as np
import pytest

import motes
from motes.labelling.app import create_app
from motes.utils.errors import MotesError
from motes.workflows.label import open_project
from tests.browser import running
from tests.flights.rendering import dji, save_photo
from tests.labelling.made import LEFT, RIGHT, WHOLE_B, saved, write_images
from tests.made import painted, stand_in, write_raster
from tests.serving.made import wait_until

pytestmark = pytest.mark.usefixtures("pupil")
TILE = {"level": 0, "column": 0, "row": 0}


@contextmanager
def client_of(folder, model=None, **options):
    with (
        open_project(folder, model, import_options=options) as project,
        running(create_app(project)) as address,
        httpx.Client(base_url=f"{address}/api/", headers={"X-Motes-Project": project.id}, timeout=60) as client,
    ):
        client.project = project
        yield client


def edit(client, image, edit_id=None, **changes):
    return client.post("edits", json={"id": edit_id or uuid.uuid4().hex, "image": image, "changes": changes})


def thing(*box, label=1):
    return {"kind": "object", "box": box, "label": label}


def finished(box):
    return {"kind": "finished", "box": box}


def run_job(client, name, **body):
    assert client.post(name, json=body).status_code == 200
    wait_until(lambda: not client.get("state").json()["job"])
    return client.get("state").json()


def test_other_sites_and_files_outside_the_folder_are_refused(folder, tmp_path):
    secret = write_images(tmp_path / "private") / "a.png"
    (folder / "link.png").symlink_to(secret)
    with client_of(folder) as client:
        assert client.get("tile", params=TILE | {"image": "a.png"}).status_code == 200
        for name in ("../private/a.png", str(secret), "link.png"):
            assert client.get("tile", params=TILE | {"image": name}).status_code == 404
            assert edit(client, name, k=thing(1, 1, 5, 5)).status_code == 404
        (folder / "a.png").unlink()
        (folder / "a.png").symlink_to(secret)
        assert client.get("tile", params=TILE | {"image": "a.png"}).status_code == 404
        embedded = {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "image"}
        for headers in ({"Origin": "http://localhost:1"}, {"Host": "example.test"}, embedded):
            assert client.get("state", headers=headers).status_code == 403
        assert client.post("next", json={}, headers={"X-Motes-Project": "another"}).status_code == 409


def test_bad_edits_change_nothing_and_a_repeated_one_undoes_nothing(folder):
    with client_of(folder) as client:
        for mark in (thing(9, 9, 1, 1), thing(0, 0, 1e12, 5), thing(1, 1, 5, 5, label=-3), {"kind": "object"}):
            assert edit(client, "a.png", k=mark).status_code == 422
        assert not (folder / "motes-labels.json").exists()
        for edit_id, left in (("first", 1), ("second", 2), ("first", 1)):
            edit(client, "a.png", edit_id, k=thing(left, 1, 5, 5))
        assert saved(folder)["a.png"][0] == [[2, 1, 5, 5]]


def test_existing_labels_open_and_stay_as_they_are(folder):
    (folder / "classes.txt").write_text("seed\nhusk\n")
    (folder / "a.txt").write_text("1 0.25 0.5 0.125 0.25\n")
    before = {path: path.read_bytes() for path in folder.rglob("*.*")}
    with client_of(folder) as client:
        assert [(x["name"], x["objects"]) for x in client.get("state").json()["classes"]] == [("seed", 0), ("husk", 1)]
        assert client.post("next", json={}).json() == {"image": "sub/b.png", "patch": WHOLE_B}
        edit(client, "sub/b.png", k=thing(1, 1, 5, 5, label=0))
    assert saved(folder) == {"a.png": ([[192, 150, 320, 250]], [[0, 0, 1024, 400]]), "sub/b.png": ([[1, 1, 5, 5]], [])}
    assert all(path.read_bytes() == content for path, content in before.items())


def test_a_file_of_the_same_name_from_elsewhere_is_never_replaced(folder):
    (folder / "motes-labels.json").write_text('{"images": [], "annotations": [], "categories": []}')
    with pytest.raises(MotesError, match="cannot be edited"), open_project(folder):
        pass


def test_a_second_server_is_refused(folder):
    with open_project(folder), pytest.raises(MotesError, match="already open"), open_project(folder):
        pass


def test_a_replaced_image_does_not_get_the_old_ones_labels(folder):
    with client_of(folder) as client:
        edit(client, "a.png", k=thing(1, 1, 5, 5))
        cv2.imwrite(str(folder / "a.png"), painted((300, 200), []))
        assert "was labelled at 1024 x 400" in client.get("image", params={"name": "a.png"}).json()["detail"]


def test_every_patch_with_content_is_offered_once_and_skipped_ones_return(folder):
    write_images(folder, {"blank.png": ((300, 300), [])})
    (folder / "broken.png").write_bytes(b"no image")
    with client_of(folder) as client:
        skipped, offered = client.post("next", json={}).json(), []
        place = client.post("next", json={"skip": skipped}).json()
        while place:
            offered.append(place)
            edit(client, place["image"], **{str(place["patch"]): finished(place["patch"])})
            place = client.post("next", json={}).json()
    assert sorted(place["patch"] for place in offered) == [WHOLE_B, LEFT, RIGHT] and offered[-1] == skipped


def test_the_patch_with_most_doubt_is_offered_first(folder):
    with client_of(folder, stand_in()) as client:
        wait_until(lambda: len(client.project.model.patches) == 3)
        assert client.post("next", json={}).json() == {"image": "sub/b.png", "patch": WHOLE_B}


def test_stopping_keeps_the_model_which_outlives_a_restart_and_a_renamed_class(folder, pupil):
    with client_of(folder) as client:
        assert "finish a patch" in client.post("train", json={"seconds": 5}).json()["detail"]
        assert "train a model first" in client.post("count").json()["detail"]
        edit(client, "a.png", k=thing(100, 100, 130, 120), f=finished(LEFT))
        model = run_job(client, "train", seconds=5)["model"]
        pupil.free.clear()
        client.post("train", json={"seconds": 5})
        assert "busy" in client.post("count").json()["detail"]
        assert run_job(client, "stop")["model"] == model
        client.post("classes", json={"id": 1, "name": "seed"})
    with client_of(folder) as client:
        wait_until(lambda: not client.get("state").json()["job"])
        (suggestion,) = client.post("suggestions", json={"image": "a.png", "patch": RIGHT}).json()
        assert (suggestion["box"], suggestion["label"]) == ([700, 100, 730, 130], 1)


def test_the_held_out_score_is_of_patches_finished_after_training(folder):
    with client_of(folder) as client:
        edit(client, "a.png", k=thing(100, 100, 130, 120), f=finished(LEFT))
        assert run_job(client, "train", seconds=5)["model"]["new_patches"] is None
        edit(client, "a.png", f=None)
        for patch in (LEFT, RIGHT):
            client.post("suggestions", json={"image": "a.png", "patch": patch})
        # The model finds the first of these two, with no false positive.
        edit(client, "a.png", l=thing(700, 100, 730, 130), m=thing(900, 9, 920, 29), f=finished((0, 0, 1024, 400)))
        score = client.get("state").json()["model"]["new_patches"]
        assert score == {"AP50": pytest.approx(50, abs=1), "patches": 1, "objects": 2}


def test_counts_join_labels_and_detections_and_name_what_is_left_out(tmp_path):
    boxes = [(10, 10, 20, 20), (100, 10, 110, 20), (150, 10, 160, 20), (180, 10, 190, 20)]
    write_raster(tmp_path / "field.tif", painted((200, 100), boxes), 1)
    (tmp_path / "broken.png").write_bytes(b"no image")
    with client_of(tmp_path, stand_in()) as client:
        run_job(client, "count")
        rejected = {"kind": "rejected", "box": boxes[2]}
        edit(client, "field.tif", f=finished((0, 0, 50, 100)), k=thing(101, 10, 111, 20), r=rejected)
        table = client.get("counts").json()
        assert (table["totals"], table["left_out"], table["georeferenced"]) == ([2], ["broken.png"], True)
        assert table["merging_command"] is None
        found = client.get("results/boxes.json").json()["annotations"]
        assert [each["bbox"] for each in found] == [[101, 10, 10, 10], [180, 10, 10, 10]]
        assert len(client.get("results/boxes.geojson").json()["features"]) == 2


def test_tiles_of_every_level_show_the_same_place(tmp_path, monkeypatch):
    monkeypatch.setattr("motes.labelling.tiles._OVERVIEW_BYTES", 5e5)
    monkeypatch.setattr("motes.labelling.tiles._SLOW_SECONDS", 0)
    write_raster(tmp_path / "large.tif", painted((2601, 2203), [(2080, 1600, 2400, 1920)]), 1, tiled=True)
    for _ in ("made", "read from the cache"):
        with client_of(tmp_path) as client:
            for level in range(4):
                column, row = (side // 2**level // 512 for side in (2080, 1600))
                query = {"image": "large.tif", "level": level, "column": column, "row": row}
                tile = cv2.imdecode(np.frombuffer(client.get("tile", params=query).content, np.uint8), 0)
                x, y, width, height = np.multiply(cv2.boundingRect((tile > 127).astype(np.uint8)), 2**level)
                place = x + column * 512 * 2**level, y + row * 512 * 2**level, width, height
                assert place == pytest.approx((2080, 1600, 320, 320), abs=2**level)
        assert len(list(tmp_path.glob(".motes-label/overview-*"))) == 1


@pytest.mark.slow
def test_the_command_loses_nothing_when_it_is_killed(folder):
    command = [sys.executable, "-m", "motes", "label", folder, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(word for line in server.stderr for word in line.split() if word.startswith("http://"))
            assert address.startswith("http://127.0.0.1:")
            with httpx.Client(base_url=f"{address}/api/", timeout=120) as client:
                client.headers["X-Motes-Project"] = client.get("state").json()["project"]
                assert edit(client, "a.png", k=thing(1, 2, 5, 6)).status_code == 200
        finally:
            server.send_signal(signal.SIGKILL)
    with client_of(folder) as client:
        assert client.get("image", params={"name": "a.png"}).json()["marks"]["k"]["box"] == [1, 2, 5, 6]
    assert json.loads((folder / "motes-labels.json").read_text())["annotations"][0]["bbox"] == [1, 2, 4, 4]


def test_only_the_given_area_of_a_partly_labelled_raster_is_finished(cli, tmp_path, monkeypatch):
    (folder := tmp_path / "survey").mkdir()
    write_raster(folder / "field.tif", painted((200, 100), [(10, 10, 20, 20), (150, 10, 160, 20)]), 1)
    (folder / "boxes.csv").write_text("image,label,x1,y1,x2,y2\nfield.tif,oak,10,10,20,20\n")
    ring = [[500_000 + x, 5_000_000 - y] for x, y in ((0, 0), (50, 0), (50, 100), (0, 100), (0, 0))]
    feature = {"type": "Feature", "properties": {}, "geometry": {"type": "Polygon", "coordinates": [ring]}}
    crs = {"type": "name", "properties": {"name": "EPSG:32633"}}
    (area := tmp_path / "done.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "crs": crs, "features": [feature]})
    )
    opened = []
    monkeypatch.setattr("motes.labelling.app.create_app", lambda project: opened.append(project.store.labels))
    monkeypatch.setattr("motes.workflows.label.http_server", lambda _: Mock())
    cli("label", folder, "--port", "0", "--no-browser", "--area", area, "--rename", "oak=tree")
    (labels,) = opened
    assert labels.images["field.tif"].finished_fraction == pytest.approx(0.25)
    assert [each.name for each in labels.classes.values()] == ["tree"]
    with pytest.raises(MotesError, match="`area` has no use"):
        motes.label(folder, fresh=True, options=motes.LabelOptions(area=area))


@pytest.mark.parametrize("focal_35mm", [24, 0])
def test_counts_of_drone_photos_come_with_the_command_for_distinct_objects(tmp_path, focal_35mm):
    folder = tmp_path / "first flight"
    for name in ("a.jpg", "b.jpg"):
        save_photo(folder / name, painted((200, 100), [(16, 16, 32, 32)]), 15, 45, dji(30, 0, -90), focal_35mm)
    with client_of(folder) as client:
        command = shlex.split(client.get("counts").json()["merging_command"])
    model = folder / ".motes-label/model.safetensors"
    assert command == ["motes", "predict", str(folder), "--model", str(model), "--out", "objects.gpkg"]
