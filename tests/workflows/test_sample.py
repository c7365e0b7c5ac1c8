"""`motes sample` and `motes estimate`, from photos to intervals."""

import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
import shapely

import motes
from motes.survey import SampleFolder
from tests.made import painted, stand_in, write_raster
from tests.survey.sites import SIZE, check, read_rows, write_rows, write_site


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    truth = write_site(folder)
    motes.sample(folder / "photos", folder / "sample", predictions=folder / "found.csv", patches=14, gsd=0.5)
    return folder, truth


@pytest.fixture
def drawn(site, tmp_path):
    return shutil.copytree(site[0] / "sample", tmp_path / "sample")


def test_the_table_is_blank_and_each_picture_shows_its_patch(site):
    header, *rows = read_rows(site[0] / "sample/patches.csv")
    assert header == ["image", "x1", "y1", "x2", "y2", "deer", "hare"]
    for row, patch in zip(rows, SampleFolder.open(site[0] / "sample").patches, strict=True):
        assert row == [patch.image, *map(str, patch.box), "", ""]
        source = cv2.imread(site[0] / "photos" / patch.image)[patch.window.slices]
        assert np.array_equal(cv2.imread(patch.clean) > 128, source > 128)
        assert patch.picture.is_file()


def test_an_estimate_has_intervals_that_add_up_and_hold_the_truth(cli, site, drawn):
    check(drawn, site[1])
    result = json.loads(cli("estimate", drawn, "--json").out)
    assert result["total"]["low"] < 360 < result["total"]["high"]
    assert sum(x["estimate"] for x in result["classes"].values()) == pytest.approx(result["total"]["estimate"])
    assert result["hectares"] == pytest.approx(6 * SIZE[0] * SIZE[1] * 0.25 / 1e4)
    assert result["per_ha"]["total"]["high"] == pytest.approx(result["total"]["high"] / 18)
    assert (result["detections"], result["patches_checked"]) == (288, 14)
    printed = cli("estimate", drawn).out
    assert f"{result['total']['low']:.0f} to {result['total']['high']:.0f}" in result["methods"]
    assert result["methods"] in printed
    assert f"--add {result['patches_needed']}" in printed


def test_more_patches_continue_the_same_draw_and_keep_the_users_work(cli, site, drawn, tmp_path):
    rows = [[*row, note] for row, note in zip(check(drawn, site[1]), ["notes", *"abcdefghijklmn"], strict=True)]
    write_rows(drawn / "patches.csv", rows, delimiter=";")
    before = motes.estimate(drawn)
    assert cli("sample", "--out", drawn, "--add", 3).code == 0
    at_once = motes.sample(site[0] / "photos", tmp_path / "other", predictions=site[0] / "found.csv", patches=17)
    lines = [line.split(";") for line in (drawn / "patches.csv").read_text().splitlines()]
    assert lines[:15] == rows
    assert [line[:5] for line in lines] == [row[:5] for row in read_rows(at_once.table_path)]
    assert motes.estimate(drawn).total == before.total


def test_checking_every_patch_gives_the_exact_counts(site, tmp_path):
    motes.sample(site[0] / "photos", tmp_path, predictions=site[0] / "found.csv", patch_size=400)
    check(tmp_path, site[1])
    result, deer = motes.estimate(tmp_path), sum(points[:, 2].sum() for points in site[1].values())
    assert list(vars(result.total).values()) == [360] * 3
    assert list(vars(result.classes["deer"]).values()) == [deer] * 3
    assert result.patches_needed == 0


@pytest.mark.parametrize(
    "resave",
    [
        lambda rows: [rows[0], *sorted(rows[1:])],
        lambda rows: [row[::-1] for row in rows],
        lambda rows: [["My survey"], [], [cell.upper() for cell in rows[0]], *rows[1:], [], ["Total", *[""] * 4, 9, 9]],
        lambda rows: [rows[0], *([row[0], *(f" {cell},0 " for cell in row[1:])] for row in rows[1:])],
    ],
)
@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_resaved_table_gives_the_same_estimate(site, drawn, resave, delimiter):
    rows = check(drawn, site[1])
    expected = motes.estimate(drawn)
    write_rows(drawn / "patches.csv", resave(rows), delimiter=delimiter)
    assert motes.estimate(drawn) == expected


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        (5, "many", "row 4: 'many' is not a number"),
        (5, "-1", "row 4: '-1' is not a whole number"),
        (5, "2.5", "row 4: '2.5' is not a whole number"),
        (5, "1,000", "row 4: '1,000' could be two different numbers"),
        (5, "", r"blanks among the checked patches \(row 4\)"),
        (1, "7", "row 4: .* is no patch of this sample"),
    ],
)
def test_a_faulty_cell_is_named(site, drawn, column, cell, message):
    rows = check(drawn, site[1])
    rows[3][column] = cell
    write_rows(drawn / "patches.csv", rows)
    with pytest.raises(motes.MotesError, match=message):
        motes.estimate(drawn)


def test_blanks_are_never_guessed(site, drawn):
    with pytest.raises(motes.MotesError, match="needs 10 checked patches, but the table has counts for 0"):
        motes.estimate(drawn)
    check(drawn, site[1], 11)
    unfinished = motes.estimate(drawn)
    rows = check(drawn, site[1])
    assert motes.estimate(drawn, first=11).total == unfinished.total
    whole = motes.estimate(drawn)
    write_rows(drawn / "patches.csv", [[*row[:5], *(cell.strip("0") and cell for cell in row[5:])] for row in rows])
    assert motes.estimate(drawn, blanks="zero") == whole
    write_rows(drawn / "patches.csv", rows[:2] + rows[3:])
    with pytest.raises(motes.MotesError, match="the deleted row of patch 2"):
        motes.estimate(drawn)
    assert motes.estimate(drawn, blanks="skip").patches_checked == 13
    write_rows(drawn / "patches.csv", [*rows, rows[1]])
    with pytest.raises(motes.MotesError, match=r"row 16: .* repeats an earlier row"):
        motes.estimate(drawn)


def test_a_class_whose_column_is_deleted_is_left_out(site, drawn, caplog):
    write_rows(drawn / "patches.csv", [row[:-1] for row in check(drawn, site[1])])
    result = motes.estimate(drawn)
    assert list(result.classes) == ["deer"]
    assert result.classes["deer"].estimate == pytest.approx(result.total.estimate)
    assert "no column for hare" in caplog.text


def test_counts_can_be_filled_in_from_python_and_are_never_overwritten(site, drawn):
    folder = SampleFolder.open(drawn)
    folder.fill(1, [3, 0])
    assert folder.counts()[:3] == [None, [3, 0], None]
    with pytest.raises(motes.MotesError, match="edited"):
        motes.sample(site[0] / "photos", drawn, predictions=site[0] / "found.csv", seed=1, overwrite=True)
    assert SampleFolder.open(drawn).counts()[1] == [3, 0]


def test_names_that_a_spreadsheet_would_run_stay_text(tmp_path):
    cv2.imwrite(tmp_path / "=cmd.png", painted((64, 64), [(5, 5, 15, 15)]))
    folder = motes.sample(tmp_path / "=cmd.png", tmp_path / "s", model=stand_in(classes=("-x", "image")))
    assert read_rows(folder.table_path) == [
        ["image", "x1", "y1", "x2", "y2", "'-x", "class_image"],
        ["'=cmd.png", "0", "0", "64", "64", "", ""],
    ]
    folder.table_path.write_text("image,x1,y1,x2,y2,-x,class_image\n=cmd.png,0,0,64,64,2,1\n")
    assert [count.estimate for count in motes.estimate(folder.path).classes.values()] == [2, 1]


def test_a_detector_that_found_nothing_still_gives_a_sample(site, tmp_path):
    (tmp_path / "none.csv").write_text("image,label,score,x1,y1,x2,y2\n")
    motes.sample(site[0] / "photos", tmp_path / "s", predictions=tmp_path / "none.csv", classes=["hare", "deer"])
    check(tmp_path / "s", site[1])
    total = motes.estimate(tmp_path / "s").total
    assert total.low < 360 < total.high


def plots(path, **shapes):
    """Zones, given in pixels of a `write_raster` of metre pixels."""
    features = [
        {
            "type": "Feature",
            "properties": {"name": name},
            "geometry": shapely.transform(shape, lambda points: points * (1, -1) + (500000, 5000000)).__geo_interface__,
        }
        for name, shape in shapes.items()
    ]
    crs = {"type": "name", "properties": {"name": "EPSG:32633"}}
    path.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}))
    return path


def test_zones_are_sampled_where_the_raster_has_data(cli, tmp_path):
    boxes = np.array([(x, y, x + 4, y + 4) for x in range(3, 190, 20) for y in range(10, 190, 20)])
    pixels = painted((200, 200), boxes).clip(min=1)
    pixels[:, 160:] = 0
    raster = write_raster(tmp_path / "ortho.tif", pixels, 1, nodata=0)
    shapes = {"wedge": shapely.Polygon([(0, 0), (100, 0), (0, 200)]), "east": shapely.box(100, 0, 200, 100)}
    zones = plots(tmp_path / "plots.geojson", **shapes)
    folder = motes.sample(raster, tmp_path / "s", model=stand_in(), zones=zones, patches=10, patch_size=40)
    points = (boxes[:, :2] + 2.0)[boxes[:, 0] < 160]

    def check_all():
        for index, patch in enumerate(folder.patches):
            shape = shapely.Polygon(patch.outline[0]) if patch.outline else shapely.box(*patch.box)
            folder.fill(index, [int(shapely.contains_xy(shape, points + 0.01).sum())])
        return motes.estimate(folder.path)

    result = check_all()
    assert sum(zone.total.estimate for zone in result.zones.values()) == pytest.approx(result.total.estimate)
    assert [zone.hectares for zone in result.zones.values()] == pytest.approx([1, 0.6], rel=0.01)
    assert "wedge" in cli("estimate", folder.path).out
    folder.extend(100)
    for name, zone in check_all().zones.items():
        assert zone.total.low == zone.total.high == shapely.contains_xy(shapes[name], points).sum()

    nested = plots(tmp_path / "nested.geojson", field=shapely.box(0, 0, 99, 99), plot=shapely.box(0, 0, 50, 50))
    with pytest.raises(motes.MotesError, match="field and plot overlap"):
        motes.sample(raster, tmp_path / "t", model=stand_in(), zones=nested)


def test_neither_command_loads_torch(site, drawn, tmp_path):
    check(drawn, site[1])
    code = (
        "import sys, motes; a, b, c, d = sys.argv[1:]; motes.sample(a, b, predictions=c, patches=1); motes.estimate(d)"
    )
    arguments = site[0] / "photos", tmp_path / "s", site[0] / "found.csv", drawn
    subprocess.run([sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules", *arguments], check=True)


def test_rasters_are_sampled_without_scipy(tmp_path):
    raster = write_raster(tmp_path / "ortho.tif", painted((200, 200), [(10, 10, 20, 20)]), 1)
    (found := tmp_path / "found.csv").write_text("image,label,score,x1,y1,x2,y2\northo.tif,oak,0.9,10,10,20,20\n")
    code = "import sys; sys.modules['scipy'] = sys.modules['torch'] = None; import motes; a, b, c = sys.argv[1:]"
    code += "; motes.sample(a, b, predictions=c, patches=3, patch_size=40)"
    subprocess.run([sys.executable, "-c", code, raster, tmp_path / "s", found], check=True)
    assert len(SampleFolder.open(tmp_path / "s").patches) == 3
