"""SODA-A: a JSON file for each image, with a polygon for each object."""

from motes.datasets.dataset import ANY_CLASS, Dataset
from motes.datasets.formats.format import Format
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.pairing import labelled_images
from motes.datasets.parsing.text import RECORD_ERRORS, explain, load, read_text
from motes.datasets.parsing.tree import File, Tree
from motes.datasets.problems import Problems

CLASSES = (
    *("airplane", "helicopter", "small-vehicle", "large-vehicle", "ship", "container", "storage-tank"),
    *("swimming-pool", "windmill"),
)


def find(tree: Tree) -> list[File]:
    files = tree.files("json")
    named = [file for file in files if tree.images_named(file.stem) or not tree.images]
    texts = (read_text(tree.path(file), Problems(strict=False)) for file in named[:: max(1, len(named) // 5)])
    in_use = {file.folder for file in named}
    files = [file for file in files if file.folder in in_use]
    return files if any('"poly"' in text and '"annotations"' in text for text in texts) else []


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    labels = dict(enumerate([*(builder.label(name, class_id) for class_id, name in enumerate(CLASSES)), ANY_CLASS]))
    for split, path, file in labelled_images(tree, files, builder.problems):
        image = builder.image(split, path, file and tree.path(file))
        content = load(tree.path(file), builder.problems) if file else None
        if file is None or content is None:
            continue
        if not isinstance(content, dict) or not isinstance(records := content.get("annotations"), list):
            builder.problems.malformed(tree.path(file), "it has no list of `annotations`")
            continue
        for number, record in enumerate(records, 1):
            try:
                points, class_id = list(map(float, record["poly"])), record["category_id"]
                if class_id not in labels:
                    raise ValueError(f"category {class_id} is not among the categories 0 to {len(CLASSES)}")
                if len(points) < 6 or len(points) % 2:
                    raise ValueError("`poly` must be x, y of three corners or more")
                # The benchmark neither trains on other polygons nor scores them.
                builder.outline(image, labels[class_id] if len(points) == 8 else ANY_CLASS, points, number)
            except RECORD_ERRORS as error:
                builder.problems.malformed(tree.path(file), f"entry {number} of `annotations`: {explain(error)}")
    return builder.build("soda-a", "soda-a")


FORMATS = (Format("soda-a", per_image=True, find=find, read_labels=read),)
