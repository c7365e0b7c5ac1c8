"""Finds each image's label file, in formats that have one an image."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache

from motes.data.formats.builder import Builder
from motes.data.formats.text import read_text
from motes.data.formats.tree import File, Folder, Tree
from motes.data.names import TRAINVAL, path_parts, split_of_file, stem_of
from motes.data.problems import LEAK, MISSING, ORPHAN

logger = logging.getLogger(__name__)

# Folders named for the kind of file in them, which say nothing of which scene a file belongs to.
_KIND = re.compile(r"(jpeg|png)?_?(images?|imgs?)|labels?|annotations?|anns?|xmls?|labeltxt(-v1\.0)?|part\d", re.I)
_NOT_LABELS = re.compile(r"(classes|labels|readme.*|licen[cs]e.*|notes?|train|val|valid|test|trainval)\.txt", re.I)


@lru_cache(maxsize=4096)
def scene(folder: Folder) -> Folder:
    """What `images/train`, `labels/train` and `train/labelTxt` have in common."""
    return tuple(part.lower() for part in folder if not _KIND.fullmatch(part))


def in_label_folder(file: File) -> bool:
    return len(scene(file.folder)) < len(file.folder)


def text_labels(tree: Tree) -> list[File]:
    """The text files that may hold an image's labels."""
    return [
        file
        for file in tree.files("txt")
        if (file.stem in tree.image_names or not _NOT_LABELS.fullmatch(file.name)) and "ImageSets" not in file.folder
    ]


def _pair(tree: Tree, labels: list[File]) -> tuple[dict[File, File | None], list[File]]:
    """The label file of each image of the labelled folders, and the label files that lack an image.

    Files pair by stem and scene. If a split has no such pair, its files pair by stem alone where that is unique.
    """
    by_scene: dict[tuple[Folder, str], File] = {}
    for label in labels:
        by_scene.setdefault((scene(label.folder), label.stem), label)
    pairs = {
        image: by_scene.get((scene(image.folder), image.stem)) or by_scene.get((scene(image.folder), image.name))
        for image in tree.images
    }
    paired_splits = {tree.split(image.folder) for image, label in pairs.items() if label}
    if loose := [image for image in pairs if tree.split(image.folder) not in paired_splits]:
        taken, by_stem = set(pairs.values()), defaultdict(list)
        for label in labels:
            if label not in taken:
                by_stem[label.stem].append(label)
        namesakes = Counter((tree.split(image.folder), image.stem) for image in loose)
        for image in loose:
            split = tree.split(image.folder)
            found = [label for label in by_stem.get(image.stem, ()) if tree.split(label.folder) in (split, None)]
            if len(found) == 1 == namesakes[split, image.stem]:
                pairs[image] = found[0]

    used = set(pairs.values())
    labelled = {image.folder for image, label in pairs.items() if label}
    label_folders = {label.folder for label in used if label}
    pairs = {image: label for image, label in pairs.items() if image.folder in labelled}
    spare = [label for label in labels if label not in used]
    if not pairs:
        return {}, [] if tree.images else spare
    return pairs, [label for label in spare if label.folder in label_folders]


def add_images(tree: Tree, labels: list[File], builder: Builder) -> Iterator[tuple[str | None, str, File | None]]:
    """Yield the split, path and label file of each image. Labels with no image at all stand alone, for scoring."""
    pairs, orphans = _pair(tree, labels)
    if pairs:
        for orphan in orphans:
            builder.problems.note(ORPHAN, tree.path(orphan), "no image has this name, so it is left out")
        _log_unlabelled(tree, pairs)
    else:
        pairs = {File(label.folder, f"{label.stem}.png"): label for label in orphans}
    listed = _listed_splits(tree, builder)
    splits = {
        image: listed.get(image.stem) if listed else tree.split(image.folder) or (label and tree.split(label.folder))
        for image, label in pairs.items()
    }
    if listed and not any(splits.values()):
        splits, listed = {image: tree.split(image.folder) for image in pairs}, {}
    named = {image.stem for image, split in splits.items() if split in ("train", "val")}
    unlisted = 0
    for image, label in pairs.items():
        split = splits[image]
        if listed and not split:
            unlisted += 1
        elif split != TRAINVAL or image.stem not in named:
            yield split, tree.path(image), label
    if unlisted:
        logger.warning("%d images are in none of the split lists, and are left out", unlisted)


def _log_unlabelled(tree: Tree, pairs: dict[File, File | None]) -> None:
    if backgrounds := sum(label is None for label in pairs.values()):
        logger.info("%d of %d images have no label file, and count as background", backgrounds, len(pairs))
    if left := [image for image in tree.images if image not in pairs]:
        logger.warning("left out %d images in folders with no label file, such as %s", len(left), tree.path(left[0]))


def _listed_splits(tree: Tree, builder: Builder) -> dict[str, str]:
    """The split of each stem, from lists such as ImageSets/Main/val.txt."""
    lists = [
        file
        for file in tree.files("txt")
        if file.stem.lower() in ("train", "val", "valid", "test", TRAINVAL)
        and (not file.folder or file.folder[-1] == "ImageSets" or file.folder[-2:] == ("ImageSets", "Main"))
    ]
    stems = {image.stem for image in tree.images} if lists else set()
    splits: dict[str, str] = {}
    for file in sorted(lists, key=lambda file: (file.stem.lower() == TRAINVAL, file.stem.lower() != "train")):
        split = str(split_of_file(file.stem))
        for line, text in enumerate(read_text(tree.path(file), builder.problems).splitlines(), 1):
            if parts := path_parts(text):
                stem = parts[-1] if parts[-1] in stems else stem_of(parts[-1])
                first = splits.setdefault(stem, "train" if split == TRAINVAL else split)
                if split not in (first, TRAINVAL):
                    message = f"{stem} is listed for {first} as well, and is used only there"
                    builder.problems.note(LEAK, tree.path(file), message, line)
                elif stems and stem not in stems and split == first:
                    builder.problems.note(MISSING, tree.path(file), f"there is no image {stem}", line)
    return splits
