"""Small datasets, written out file by file."""

import io
import json
import zlib

import numpy as np
from PIL import Image

SIZE = (200, 100)
YAML = "train: images/train\nval: images/val\nnames: [car, person]\n"
# The same box, of the second class, in each format.
BOX = [20, 10, 60, 40]
YOLO_ROW = "1 0.2 0.25 0.2 0.3\n"
DOTA_ROW = "20 10 60 10 60 40 20 40 person 0\n"
DIAMOND = [[40, 10], [60, 30], [40, 50], [20, 30]]
IMAGE = object()


def png(seed=0, size=SIZE):
    stream = io.BytesIO()
    Image.new("RGB", size, tuple(seed.to_bytes(4))[:3]).save(stream, "PNG", compress_level=1)
    return stream.getvalue()


def write(root, files):
    """`files` maps a path to text, bytes, JSON content or IMAGE, which gives each path a picture of its own."""
    for name, content in files.items():
        if content is IMAGE:
            content = png(zlib.crc32(name.encode()))
        elif isinstance(content, dict | list):
            content = json.dumps(content)
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def coco(images, annotations=({},), categories=((1, "car"), (2, "person"))):
    """Each annotation is BOX, of the last category on the first image, but for what it states itself."""
    usual = {"image_id": 0, "category_id": categories[-1][0], "bbox": [20, 10, 40, 30]}
    return {
        "images": [{"id": i, "file_name": name, "width": SIZE[0], "height": SIZE[1]} for i, name in enumerate(images)],
        "annotations": [{"id": i, **usual, **own} for i, own in enumerate(annotations)],
        "categories": [{"id": class_id, "name": name} for class_id, name in categories],
    }


def voc(*objects, name="person"):
    box = "<bndbox><xmin>21</xmin><ymin>11</ymin><xmax>60</xmax><ymax>40</ymax></bndbox>"
    rows = "".join(f"<object><name>{name}</name>{own}{box}</object>\n" for own in objects or [""])
    return f"<annotation>\n{rows}</annotation>\n"


def contents(dataset):
    """Split, then image name, then a row a label: class name (None for a region), box and whether it is ignored."""

    def rows(labels):
        names = [dataset.classes[label] if label >= 0 else None for label in labels.labels]
        return list(zip(names, np.round(labels.boxes, 3).tolist(), labels.ignored.tolist(), strict=True))

    return {split: {s.name: rows(s.annotations) for s in samples} for split, samples in dataset.splits.items()}
