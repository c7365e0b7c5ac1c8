"""The labelling page in a real browser."""

import csv
import io
import json

import numpy as np
import pytest
import rasterio

import motes
from tests.browser import PHONE, VIEWER, camera, colour_at, downloaded, expect, on_screen, pinch, port_of, settle, touch
from tests.flights.rendering import dji, save_photo
from tests.labelling.made import LEFT, RIGHT, WHOLE_B, saved, served, write_images
from tests.made import painted, stand_in

pytestmark = pytest.mark.usefixtures("pupil")
MARKUP = "<img src=x onerror=alert(1)>"


def opened(browse, address, image="a.png", patch=LEFT, **options):
    return visit(browse(address, **options), address, image, patch)


def visit(page, address, image, patch):
    page.goto("about:blank")
    page.goto(f"{address}/#image={image}&patch={','.join(map(str, patch))}")
    expect(page.locator("#image-name")).to_contain_text(image)
    settle(page)
    return page


def drag(page, x1, y1, x2, y2):
    page.mouse.move(*on_screen(page, x1, y1))
    page.mouse.down()
    page.mouse.move(*on_screen(page, x2, y2), steps=2)
    page.mouse.up()


def click(page, x, y, **options):
    page.mouse.click(*on_screen(page, x, y), **options)


def stored(page, folder):
    settle(page)
    expect(page.locator("#saved")).to_have_text("Saved")
    return saved(folder)


def near(boxes):
    return [pytest.approx(box, abs=1) for box in boxes]


def test_from_unlabelled_images_to_counts(browse, folder, pupil):
    with served(folder) as address:
        page = opened(browse, address)
        title = page.locator("#patch-title")
        expect(page.locator("#train")).to_be_disabled()
        drag(page, 100, 100, 130, 120)
        drag(page, 330, 230, 300, 200)
        page.keyboard.press("Enter")
        expect(page.locator("#train-hint")).to_contain_text("2 objects in finished patches")
        assert stored(page, folder) == {"a.png": (near([[100, 100, 130, 120], [300, 200, 330, 230]]), [LEFT])}

        visit(page, address, "sub/b.png", WHOLE_B)
        pupil.free.clear()
        page.keyboard.press("t")
        expect(page.locator("#train-job")).to_contain_text("7 s left")
        drag(page, 10, 350, 40, 380)  # Labelling goes on meanwhile.
        assert len(stored(page, folder)["sub/b.png"][0]) == 1
        pupil.free.set()
        expect(title).to_have_text("1 object, 3 suggestions")
        expect(page.locator("#score")).to_contain_text("AP50: 88")
        ((sample,),) = (dataset.samples for dataset in pupil.datasets)
        assert (sample.area.bounds, len(sample.annotations.boxes)) == (tuple(LEFT), 2)

        click(page, 65, 65, button="right")
        drag(page, 195, 95, 235, 135)
        expect(title).to_have_text("2 objects, 1 suggestion")
        page.reload()
        expect(title).to_have_text("2 objects, 1 suggestion")
        assert len(saved(folder)["sub/b.png"][0]) == 2
        page.keyboard.press("Enter")
        expect(page.locator("#image-name")).to_contain_text("a.png")
        expect(title).to_have_text("0 objects, 1 suggestion")
        boxes = near([[10, 350, 40, 380], [195, 95, 235, 135], [300, 300, 330, 330]])
        assert stored(page, folder)["sub/b.png"] == (boxes, [WHOLE_B])

        expect(page.locator("#score")).to_contain_text("on 3 objects in 1 patch")

        page.click("#count")
        expect(page.locator("#counts-title")).to_have_text("6 objects in 2 images")
        assert downloaded(page, "[value='counts.csv']") == b"image,object\na.png,3\nsub/b.png,3\n"
        rows = list(csv.DictReader(io.StringIO(downloaded(page, "[value='boxes.csv']").decode("utf-8-sig"))))
        assert [(row["image"], row["x1"]) for row in rows if float(row["score"]) < 1] == [("a.png", "700")]
        assert len(json.loads(downloaded(page, "[value='boxes.json']"))["annotations"]) == len(rows) == 6
    # The suggestion in the unfinished patch was counted, but never became a label.
    assert sum(len(sample.annotations.boxes) for sample in motes.open_dataset(folder).samples) == 5


def test_moving_resizing_classes_and_undo(browse, folder):
    with served(folder) as address:
        page = opened(browse, address)
        drag(page, 100, 100, 160, 160)
        click(page, 130, 130)
        drag(page, 130, 130, 140, 150)
        drag(page, 170, 180, 200, 190)
        assert stored(page, folder)["a.png"][0] == near([[110, 120, 200, 190]])

        page.click("#add-class")
        page.fill("#class-name", MARKUP)
        page.keyboard.press("Enter")
        expect(page.locator("#classes [aria-checked=true]")).to_contain_text(MARKUP)
        page.keyboard.press("2")
        expect(page.locator("#classes output")).to_have_text(["0", "1"])
        page.keyboard.press("Delete")
        assert stored(page, folder) == {} and page.locator("img").count() == 0
        for _ in range(4):
            page.keyboard.press("Control+z")
        assert stored(page, folder)["a.png"][0] == near([[100, 100, 160, 160]])
        page.keyboard.press("Control+Shift+z")
        assert stored(page, folder)["a.png"][0] == near([[110, 120, 170, 180]])

        # Undoing a finished patch goes back to it.
        page.click("#finish")
        expect(page.locator("#patch-title")).to_have_text("0 objects")
        settle(page)
        page.click("#undo")
        expect(page.locator("#patch-title")).to_have_text("1 object")
        assert stored(page, folder)["a.png"][1] == []


def test_the_keyboard_alone_labels_and_reviews(browse, folder):
    with served(folder, stand_in()) as address:
        page = opened(browse, address)
        expect(page.locator("#patch-title")).to_have_text("0 objects, 2 suggestions")
        for key in ("j", "a", "j", "Delete", "c", "ArrowRight", "Shift+ArrowDown", "Escape"):
            page.keyboard.press(key)
        assert stored(page, folder)["a.png"][0] == near([[100, 100, 130, 120], [245, 188, 269, 213]])
        expect(page.locator("#patch-title")).to_have_text("2 objects")


def test_suggestions_out_of_sight_are_not_accepted(browse, folder):
    with served(folder, stand_in()) as address:
        page = opened(browse, address)
        for key in ("+", "+", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#notice")).to_contain_text("This is the whole patch")
        page.click("#finish-image")
        expect(page.locator("#notice")).to_contain_text("Accept or reject")
        assert not (folder / "motes-labels.json").exists()
        page.click("#reject-rest")
        assert stored(page, folder) == {"a.png": ([], [LEFT])}


def test_a_finished_image_reopens_patch_by_patch(browse, folder):
    with served(folder) as address:
        page = opened(browse, address)
        page.on("dialog", lambda dialog: dialog.accept())
        page.click("#finish-image")
        assert stored(page, folder)["a.png"][1] == [[0, 0, 1024, 400]]
        visit(page, address, "a.png", LEFT).click("#reopen")
        assert stored(page, folder)["a.png"][1] == [RIGHT]


def test_a_phone_draws_points_erases_and_pinches(browse, folder):
    with served(folder) as address:
        page = opened(browse, address, device=PHONE)
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        start, end = on_screen(page, 100, 100), on_screen(page, 160, 150)
        touch(page, [start], [(start[0] + 20, start[1] + 20)], [end])
        before = camera(page)
        pinch(page, 2)
        assert camera(page) == pytest.approx(before | {"zoom": 2 * before["zoom"]}, rel=0.005)
        assert stored(page, folder)["a.png"][0] == near([[100, 100, 160, 150]])

        page.tap("[data-tool=point]")
        for x in (220, 300):
            page.touchscreen.tap(*on_screen(page, x, 200))
        page.tap("[data-tool=erase]")
        page.touchscreen.tap(*on_screen(page, 220, 200))
        assert stored(page, folder)["a.png"][0] == near([[100, 100, 160, 150], [288, 188, 312, 212]])


def test_edits_outlive_a_dead_server_and_a_closed_tab(browse, folder, tmp_path):
    with served(folder) as address:
        page = opened(browse, address)
    drag(page, 100, 100, 130, 120)
    expect(page.locator("#patch-title")).to_have_text("1 object")
    expect(page.locator("#saved")).to_have_text("1 edit not saved")
    expect(page.locator("#notice")).to_contain_text("Motes is not answering")

    other = write_images(tmp_path / "other")
    with served(other, port=port_of(address)):
        expect(page.locator("#notice")).to_contain_text("another folder")
    assert not (other / "motes-labels.json").exists()
    context = page.context
    page.close()
    with served(folder, port=port_of(address)):
        page = visit(context.new_page(), address, "a.png", LEFT)
        assert stored(page, folder)["a.png"][0] == near([[100, 100, 130, 120]])


def test_two_tabs_keep_each_others_edits(browse, folder):
    with served(folder) as address:
        first, second = (opened(browse, address) for _ in range(2))
        drag(first, 100, 100, 160, 160)
        drag(second, 300, 200, 330, 230)
        for page in (first, second):
            expect(page.locator("#patch-title")).to_have_text("2 objects")
        click(second, 130, 130)
        drag(second, 130, 130, 150, 130)
        stored(second, folder)
        first.wait_for_function(f"() => {VIEWER}.layers[0].shapes.some(({{ box }}) => Math.abs(box[0] - 120) < 1)")
        first.keyboard.press("Control+z")  # It would remove the box that the other tab has moved since.
        assert stored(first, folder)["a.png"][0] == near([[120, 100, 180, 160], [300, 200, 330, 230]])


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_bands_and_contrast_of_a_deep_raster(browse, tmp_path):
    bands = np.full((5, 300, 300), 1000, np.uint16)
    bands[:, :20], bands[:, -20:] = 0, 4000
    bands[4, 100:200, 100:200] = 2000
    with rasterio.open(tmp_path / "deep.tif", "w", "GTiff", 300, 300, 5, dtype="uint16") as file:
        file.write(bands)
    with served(tmp_path) as address:
        page = opened(browse, address, "deep.tif", [0, 0, 300, 300])
        assert colour_at(page, 150, 150) == pytest.approx([64, 64, 64], abs=3)
        page.select_option("[aria-label=Red]", index=4)
        assert colour_at(page, 150, 150) == pytest.approx([128, 64, 64], abs=3)
        page.select_option("#band", "4")
        page.fill("#contrast", "1")
        assert colour_at(page, 150, 150) == pytest.approx([191] * 3, abs=3)
        assert colour_at(page, 50, 150) == pytest.approx([64] * 3, abs=3)


@pytest.mark.slow
def test_checking_a_sample_fills_its_table_and_narrows_the_interval(browse, tmp_path):
    corners = np.random.default_rng(0).choice(900, 300, replace=False)
    corners = np.column_stack(np.divmod(corners, 30)) * 20 + 5
    write_images(tmp_path / "field", {"f.png": ((600, 600), np.hstack([corners, corners + 8]))})
    sample = motes.sample(tmp_path / "field", tmp_path / "sample", model=stand_in(), patches=11, patch_size=100)
    with served(sample.path) as address:
        page = browse(address)
        for number, patch in enumerate(sample.patches, 1):
            expect(page.locator("#image-name")).to_contain_text(f"{number} of 11")
            expect(page.locator("#finish")).to_contain_text("Accept")
            if number == 1:
                click(page, *np.subtract(patch.box[:2], patch.origin) + 19)  # An object that the model missed.
            page.keyboard.press("Enter")
        expect(page.locator("#checked")).to_have_text("11 of 11 checked")
        truth = [[int(((corners + 4 >= x.box[:2]) & (corners + 4 < x.box[2:])).all(1).sum())] for x in sample.patches]
        truth[0][0] += 1
        assert sample.counts() == truth
        total = motes.estimate(sample.path).total
        expect(page.locator("#estimate-interval")).to_contain_text(f"{total.low:.0f} to {total.high:.0f}")
        assert len(page.get_attribute("#estimate-chart polygon", "points").split()) == 4

        page.click("#reopen")
        expect(page.locator("#checked")).to_have_text("10 of 11 checked")
        page.keyboard.press("Enter")
        page.click("#extend")
        expect(page.locator("#image-name")).to_contain_text("12 of 31")


def test_the_count_of_drone_photos_is_called_sightings(browse, tmp_path):
    for name in ("a.jpg", "b.jpg"):
        save_photo(tmp_path / name, painted((400, 400), [(16, 16, 48, 48)]), 15, 45, dji(30, 0, -90))
    with served(tmp_path, stand_in()) as address:
        page = opened(browse, address, "a.jpg", WHOLE_B)
        page.click("#count")
        expect(page.locator("#counts-title")).to_have_text("2 sightings in 2 images")
        expect(page.locator("#counts-command")).to_be_visible()
        expect(page.locator("#counts-command")).to_contain_text("--out objects.gpkg")
