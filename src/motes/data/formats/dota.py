"""DOTA: a text file an image, with rows `x1 y1 x2 y2 x3 y3 x4 y4 class difficult`."""

from functools import cache, partial

from motes.data.dataset import Dataset
from motes.data.formats.builder import Builder
from motes.data.formats.classes import ClassFiles
from motes.data.formats.pairing import add_images
from motes.data.formats.text import is_number, numbers, parse_rows, wrong_width
from motes.data.formats.tree import File, Tree
from motes.data.names import loose

CLASSES = (
    *("plane", "baseball-diamond", "bridge", "ground-track-field", "small-vehicle", "large-vehicle", "ship"),
    *("tennis-court", "basketball-court", "storage-tank", "soccer-ball-field", "roundabout", "harbor"),
    *("swimming-pool", "helicopter"),
)
HEADERS = ("imagesource", "gsd", "acquisition")


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    listed = ClassFiles(tree, builder.problems).near(())
    for class_id, name in enumerate(listed):
        builder.label(name, class_id)
    spelling = {loose(name): name for name in listed}
    label = cache(lambda name: builder.label(name if name in listed else spelling.get(loose(name), name)))

    def add(image: int, fields: list[str], line: int) -> None:
        if fields[0].lower().startswith(HEADERS):
            return
        if len(fields) < 9:
            raise wrong_width(fields, "x1 y1 x2 y2 x3 y3 x4 y4 class difficult")
        points, words = numbers(fields[:8]), fields[8:]
        difficult = len(words) > 1 and is_number(words[-1]) and float(words.pop()) != 0
        builder.outline(image, label(" ".join(words)), points, line, difficult)

    for split, path, file in add_images(tree, files, builder):
        image = builder.image(split, path, file and tree.path(file))
        if file:
            parse_rows(tree.path(file), partial(add, image), builder.problems)

    official = set(builder.classes) <= set(CLASSES) and all(file.stem[:1] == "P" for file in files[:1])
    if official and not listed:
        for class_id, name in enumerate(CLASSES):
            builder.label(name, class_id)
    return builder.build("dota", "dota" if official else None)
