"""Nothing that goes into a dataset's folder is missing from the ledger."""

import json
from collections import Counter

from hypothesis import event, given, settings
from hypothesis import strategies as st

from motes.datasets.discovery.loading import open_dataset
from motes.utils.errors import MotesError
from tests.datasets.lab_files import RECT, labelme, qupath, roi, roi_set, via
from tests.datasets.layouts import IMAGE, YOLO_ROW, coco, voc, write

STEMS, CLASSES = "abcde", ("car", "person")
CLUTTER = {
    "README.md": "Hello",
    ".hidden.png": IMAGE,
    "images/raw.cr2": "raw",
    "images/a.pgw": "1\n0\n0\n-1\n0\n0\n",
    "images/broken.png": "no image",
    "unsorted/z.png": IMAGE,
    "notes/weather.csv": "day,rain\n1,0\n",
    "__MACOSX/a.txt": "x",
}
# The suffix of an image's file, and its content for pairs of a class and a box.
LAB_FILES = {
    "labelme": (".json", lambda own: labelme(*((name, "rectangle", [box[:2], box[2:]]) for name, box in own))),
    "qupath": (".geojson", lambda own: [qupath([0, 0, 9, 9], None, "tile"), *(qupath(box, name) for name, box in own)]),
    "imagej-roi": ("_rois.zip", lambda own: roi_set({name: roi(box=box) for name, box in own})),
}


def label_files(format, home, objects, scored):
    """Each file's content and number of objects. `objects` gives each image's classes. A class has one box."""
    boxes = {stem: [(own, 20 + 80 * own) for own in classes] for stem, classes in objects.items()}
    if format == "yolo":
        row = "{} {} 0.25 0.2 0.3" + " 0.5" * scored + "\n"
        texts = {
            f"{home}/{x}.txt": "".join(row.format(c, (at + 20) / 200) for c, at in own) for x, own in boxes.items()
        }
    elif format == "voc":
        box = "<bndbox><xmin>{}</xmin><ymin>11</ymin><xmax>{}</xmax><ymax>40</ymax></bndbox>"
        row = f"<object><name>{{}}</name>{'<score>0.5</score>' * scored}{box}</object>"
        rows = {x: "".join(row.format(CLASSES[c], at + 1, at + 40) for c, at in own) for x, own in boxes.items()}
        texts = {f"{home}/{stem}.xml": f"<annotation>{text}</annotation>" for stem, text in rows.items()}
    if format in ("yolo", "voc"):
        return {name: (text, len(own)) for (name, text), own in zip(texts.items(), boxes.values(), strict=True)}
    corners = {x: [(CLASSES[c], [at, 10, at + 40, 40]) for c, at in own] for x, own in boxes.items()}
    if format in LAB_FILES:
        suffix, content = LAB_FILES[format]
        return {f"{home}/{stem}{suffix}": (content(own), len(own)) for stem, own in corners.items()}
    if format == "via":
        regions = {f"{x}.png": [(RECT | {"x": box[0]}, {"class": c}) for c, box in own] for x, own in corners.items()}
        return {f"{home}.json": (via(regions), sum(map(len, corners.values())))}
    flat = [(position, stem, *box) for position, (stem, own) in enumerate(boxes.items()) for box in own]
    if format == "csv":
        rows = (f"{stem}.png,{CLASSES[c]},{at},10,40,30,{0.5 if scored else ''}\n" for _, stem, c, at in flat)
        return {f"{home}.csv": ("image,label,x,y,w,h,score\n" + "".join(rows), len(flat))}
    extra = {"score": 0.5} if scored else {}
    records = [{"image_id": image, "category_id": c + 1, "bbox": [at, 10, 40, 30]} | extra for image, _, c, at in flat]
    return {f"{home}.json": (coco([f"{stem}.png" for stem in boxes], records), len(flat))}


label_sets = st.tuples(
    st.sampled_from(["yolo", "voc", "csv", "coco", "via", *LAB_FILES]),
    st.dictionaries(st.sampled_from(STEMS + "x"), st.sets(st.integers(0, 1)), min_size=1, max_size=3),
    st.sampled_from([False, False, False, True]),
)


@settings(max_examples=60, derandomize=True)
@given(
    sets=st.lists(label_sets, min_size=1, max_size=3),
    clutter=st.sets(st.sampled_from(list(CLUTTER))),
    unlabelled=st.sampled_from(["skip", "background"]),
    classes=st.sampled_from([None, ["car"]]),
    choose=st.booleans(),
)
def test_every_file_and_object_is_used_or_listed(tmp_path_factory, sets, clutter, unlabelled, classes, choose):
    root = tmp_path_factory.mktemp("set")
    labels = [label_files(format, f"set{at}", objects, scored) for at, (format, objects, scored) in enumerate(sets)]
    named = [next(iter(own)) for own in labels] if choose else None
    labels = {name: file for own in labels for name, file in own.items()}
    files = {f"images/{stem}.png": IMAGE for stem in STEMS} | {"classes.txt": "\n".join(CLASSES)}
    files |= {name: CLUTTER[name] for name in clutter} | {name: content for name, (content, _) in labels.items()}
    try:
        dataset = open_dataset(write(root, files), labels=named, unlabelled=unlabelled, classes=classes)
    except MotesError as error:
        assert any(words in str(error) for words in ("`labels`", "no labels", "no image has this name")), error
        event("stopped")
        return
    entries = [entry for entry in dataset.ledger.entries if entry.status != "assumed"]
    whole = {entry.file for entry in entries if entry.part in ("file", "image")}
    in_samples = {str(sample.path) for sample in dataset.samples}
    for name in files:
        path = root / name
        accounted = in_samples if name.endswith(".png") else dataset.ledger.used
        assert str(path) in accounted or str(path) in whole or str(path.parent) in whole, name
    given_objects = sum(count for name, (_, count) in labels.items() if str(root / name) not in whole)
    kept = sum(len(sample.annotations.labels) for sample in dataset.samples)
    assert kept + sum(entry.count for entry in entries if entry.part == "object") == given_objects


def test_check_shows_the_ledger(cli, tmp_path):
    write(tmp_path, {"a.png": IMAGE, "a.xml": voc(), "README.md": ""})
    assert "No problems found" in cli("check", tmp_path).out
    write(tmp_path, {"more/b.png": IMAGE, "c.cr2": "raw", "run/a.txt": YOLO_ROW[:-1] + " 0.5"})
    printed = cli("check", tmp_path).out
    assert "No problems" not in printed
    assert "left out 1 image: no labels" in printed and "only if --labels names them" in printed
    summary = json.loads(cli("check", tmp_path, "--json").out)
    assert Counter(entry["status"] for entry in summary["ledger"]) == {"left out": 3, "not needed": 1}
