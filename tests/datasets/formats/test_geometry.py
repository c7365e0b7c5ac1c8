"""Where each tool means its boxes to be."""

import io

import numpy as np
import pytest
import shapely
from PIL import Image, ImageOps
from shapely.affinity import rotate

from motes.datasets.discovery.loading import open_dataset
from tests.datasets.layouts import BOX, DIAMOND, IMAGE, SIZE, coco, contents, voc, write

DIAMOND_ROW = "0 0.2 0.1 0.3 0.3 0.2 0.5 0.1 0.3"


def rows(root, name="a.png", **options):
    return contents(open_dataset(root, **options))["train"][name]


def voc_box(box, extra=""):
    sides = "".join(f"<{tag}>{x}</{tag}>" for tag, x in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
    return f"<annotation><object><name>person</name><bndbox>{sides}</bndbox>{extra}</object></annotation>"


def encoded(pixels, format="PNG", **options):
    Image.fromarray(pixels).save(stream := io.BytesIO(), format, **options)
    return stream.getvalue()


@pytest.mark.parametrize("degrees", [0, 30, 90])
@pytest.mark.parametrize("format", ["coco", "voc"])
def test_cvat_keeps_a_boxs_rotation_in_an_attribute(tmp_path, format, degrees):
    attribute = f"<attributes><attribute><name>rotation</name><value>{degrees}</value></attribute></attributes>"
    files = {"coco": {"x.json": coco(["a.png"], [{"attributes": {"rotation": degrees}}])}}
    files["voc"] = {"a.xml": voc_box(BOX, attribute)}
    dataset = open_dataset(write(tmp_path, {"a.png": IMAGE} | files[format]))
    expected, labels = rotate(shapely.box(*BOX), degrees), dataset.samples[0].annotations
    np.testing.assert_allclose(labels.boxes, [expected.bounds], atol=1e-9)
    assert dataset.oriented == (degrees == 30)
    assert degrees != 30 or shapely.hausdorff_distance(shapely.Polygon(labels.corners[0]), expected) < 1e-9


def test_a_cvat_mask_in_coco_is_one_object_and_any_other_is_a_crowd(tmp_path):
    mask = {"iscrowd": 1, "segmentation": {"counts": [0, 20000], "size": [100, 200]}}
    records = [mask | {"attributes": {"occluded": False}}, mask, mask | {"attributes": {"occluded": 0, "is_crowd": 1}}]
    write(tmp_path, {"a.png": IMAGE, "x.json": coco(["a.png"], records)})
    assert [ignored for _, _, ignored in rows(tmp_path)] == [False, True, True]


def test_cvat_masks_in_voc_come_from_its_images(tmp_path):
    objects, classes = np.zeros((2, 100, 200, 3), np.uint8)
    objects[10:40, 20:60], objects[50:55, 70:76], objects[50:55, 76:80] = (128, 0, 0), (0, 128, 0), (128, 128, 0)
    classes[objects.any(axis=2)] = (250, 50, 83)
    files = {"JPEGImages/a.png": IMAGE, "Annotations/a.xml": voc_box(BOX, "<attributes/>")}
    files |= {"SegmentationObject/a.png": encoded(objects), "SegmentationClass/a.png": encoded(classes)}
    files["labelmap.txt"] = "# label:color_rgb:parts:actions\nbackground:0,0,0::\nperson:250,50,83::\n"
    assert [box for _, box, _ in rows(write(tmp_path, files))] == [BOX, [70, 50, 76, 55], [76, 50, 80, 55]]


def test_one_zero_shows_that_a_whole_voc_set_counts_from_zero(tmp_path):
    write(tmp_path, {"a.png": IMAGE, "a.xml": voc_box(BOX)})
    assert rows(tmp_path)[0][1] == [19, 9, 60, 40]
    assert rows(write(tmp_path, {"b.png": IMAGE, "b.xml": voc_box([0, 5, 6, 9])}))[0][1] == BOX
    assert rows(tmp_path, "b.png")[0][1] == [0, 5, 6, 9]


def test_voc_that_motes_wrote_counts_from_one_even_across_the_edge(cli, tmp_path):
    source = write(tmp_path / "set", {"a.png": IMAGE, "x.json": coco(["a.png"], [{}, {"bbox": [-1, -1, 5, 5]}])})
    cli("convert", source, tmp_path / "out", "--format", "voc")
    assert rows(tmp_path / "out") == rows(source)


def test_a_closed_ring_is_a_quadrilateral_and_another_polygon_is_named(tmp_path, caplog):
    write(tmp_path, {"a.png": IMAGE, "a.txt": f"{DIAMOND_ROW}\n{DIAMOND_ROW} 0.2 0.1"})
    np.testing.assert_allclose(open_dataset(tmp_path).samples[0].annotations.corners, [DIAMOND] * 2)
    assert not open_dataset(write(tmp_path, {"a.txt": f"{DIAMOND_ROW}\n{DIAMOND_ROW} 0.1 0.1"})).oriented
    assert "without four corners" in caplog.text and "a.txt:2" in caplog.text


def rotated_photo(orientation, box):
    """A photo with `box` painted on its stored pixels, and the box in which Pillow shows the paint."""
    pixels, exif = np.zeros((*SIZE[::-1], 3), np.uint8), Image.Exif()
    pixels[box[1] : box[3], box[0] : box[2]], exif[274] = 255, orientation
    content = encoded(pixels, exif=exif)
    return content, list(ImageOps.exif_transpose(Image.open(io.BytesIO(content))).getbbox())


@pytest.mark.parametrize("orientation", range(1, 9))
def test_labels_drawn_before_exif_rotation_are_turned_with_the_photo(tmp_path, orientation):
    photo, expected = rotated_photo(orientation, BOX)
    write(tmp_path / "yolo", {"a.png": photo, "a.txt": "0 0.2 0.25 0.2 0.3"})
    assert rows(tmp_path / "yolo", stored_pixels=True)[0][1] == expected
    if orientation > 4:  # The size that COCO states shows it.
        assert rows(write(tmp_path / "coco", {"a.png": photo, "x.json": coco(["a.png"])}))[0][1] == expected


@pytest.mark.parametrize("sign", ["a box", "the tool", "the option"])
def test_a_stored_size_may_come_with_upright_boxes(tmp_path, sign):
    photo, _ = rotated_photo(6, BOX)
    content = coco(["a.png", "b.png"], [{}, {"image_id": 1, "bbox": [5, 150 if sign == "a box" else 5, 9, 9]}])
    content["info"] = {"contributor": "Label Studio" if sign == "the tool" else ""}
    write(tmp_path, {"a.png": photo, "b.png": photo, "x.json": content})
    assert rows(tmp_path, stored_pixels=False if sign == "the option" else None) == [("person", BOX, False)]


def test_a_swapped_size_with_no_exif_rotation_is_wrong(tmp_path):
    size = "<size><width>100</width><height>200</height></size></annotation>"
    write(tmp_path, {"a.png": IMAGE, "a.xml": voc().replace("</annotation>", size)})
    assert not open_dataset(tmp_path).samples[0].readable
