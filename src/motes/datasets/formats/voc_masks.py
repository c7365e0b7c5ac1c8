"""The polygons and brush masks of CVAT's VOC export, which are not in its XML files but in two PNG files.

In SegmentationObject each object has a colour of its own. In SegmentationClass it has the colour that labelmap.txt
gives its class, in rows `name:r,g,b:parts:actions`.
"""

from collections.abc import Mapping

import numpy as np

from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.text import read_text
from motes.datasets.parsing.tree import File, Folder, Tree
from motes.datasets.parsing.xml import load_xml, texts
from motes.datasets.problems import Problems
from motes.io.images import open_image
from motes.utils.errors import ImageError

SIDES = ("xmin", "ymin", "xmax", "ymax")
_RGB = (1 << 16, 1 << 8, 1)


def add_cvat_masks(tree: Tree, images: Mapping[int, File], builder: Builder) -> None:
    """Add a box around each mask. `images` maps each image's index in the builder to its XML file."""
    names = {x.folder: _class_colours(tree.path(x), builder) for x in tree.files("txt") if x.name == "labelmap.txt"}
    known = set(tree.images) if names else set()
    for image, file in images.items() if names else ():
        home: Folder = file.folder[: file.folder.index("Annotations")] if "Annotations" in file.folder else ()
        inner, name = file.folder[len(home) + 1 :], f"{file.stem}.png"
        masks = [File((*home, kind, *inner), name) for kind in ("SegmentationObject", "SegmentationClass")]
        if home in names and known.issuperset(masks):
            try:
                _add_objects(image, tree.path(file), list(map(tree.path, masks)), names[home], builder)
            except (ImageError, ValueError) as error:
                builder.problems.malformed(tree.path(masks[0]), error)


def _class_colours(file: str, builder: Builder) -> dict[int, str]:
    rows = (line.rsplit(":", 3) for line in read_text(file, builder.problems).splitlines() if not line.startswith("#"))
    colours = ((row[0], row[1].split(",")) for row in rows if len(row) == 4)
    valid = ((name, rgb) for name, rgb in colours if len(rgb) == 3 and all(x.strip().isdecimal() for x in rgb))
    return {sum(int(x) * weight for x, weight in zip(rgb, _RGB, strict=True)): name for name, rgb in valid}


def _colours(file: str) -> np.ndarray:
    with open_image(file) as image:
        return np.asarray((image.read().values * np.array(_RGB, np.int32)).sum(axis=2))


def _add_objects(image: int, source: str, files: list[str], names: Mapping[int, str], builder: Builder) -> None:
    from scipy.ndimage import find_objects

    builder.ledger.used.update(files)
    objects, classes = map(_colours, files)
    if objects.shape != classes.shape:
        raise ValueError("its size is not that of its twin in SegmentationClass")
    # A mask that is grouped with a box is in the XML file already.
    stated = (map(texts(box).get, SIDES) for box in load_xml(source, Problems(strict=False)).iter("bndbox"))
    boxes = np.reshape([[float(side or "nan") for side in sides] for sides in stated], (-1, 4))
    colours, numbered = np.unique(objects, return_inverse=True)
    for colour, (rows, columns) in zip(colours, find_objects(numbered.reshape(objects.shape) + 1), strict=True):
        box = columns.start, rows.start, columns.stop, rows.stop
        if colour and not (np.abs(boxes - box) <= 2).all(axis=1).any():
            if (own := int(classes[rows, columns][objects[rows, columns] == colour][0])) not in names:
                raise ValueError("an object has a class colour that labelmap.txt lacks")
            builder.box(image, builder.label(names[own]), box, 0)
