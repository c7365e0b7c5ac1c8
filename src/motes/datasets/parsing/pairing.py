"""Finds the one label file of each image."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from motes.datasets.names import SPLITS, TRAINVAL, Endings, path_parts, scene, split_of_root, stem_of
from motes.datasets.parsing.text import first_rows, read_text
from motes.datasets.parsing.tree import File, Tree
from motes.datasets.problems import LEAK, MISSING, ORPHAN, Problems

logger = logging.getLogger(__name__)

NO_IMAGE = "no image has this name, so it is left out"
NOT_LABELS = re.compile(r"(classes|labels|readme.*|licen[cs]e.*|notes?|train|val|valid|test|trainval)\.txt", re.I)


class ImageClaims:
    """For formats with a file a split: keeps an image that several files label from being counted twice."""

    def __init__(self) -> None:
        self._splits: dict[str, set[str | None]] = defaultdict(set)
        self._divided: set[str] = set()

    def __contains__(self, path: str) -> bool:
        return path in self._splits

    def take(self, path: str, split: str | None) -> bool:
        """Whether the image is new to its split. Files that name a split must come before those that name none."""
        name = path.rpartition(os.sep)[2]
        # A trainval folder holds copies of the other two.
        if (split == TRAINVAL and name in self._divided) or (path in self and split in {None, *self._splits[path]}):
            return False
        self._splits[path].add(split)
        if split in ("train", "val"):
            self._divided.add(name)
        return True

    @staticmethod
    def log_skipped(file: str, skipped: int, listed: int) -> None:
        if skipped:
            logger.warning("%s: skipped %d of its %d images, which another file labels", file, skipped, listed)


def in_label_folder(file: File) -> bool:
    return len(scene(file.folder)) < len(file.folder)


def text_labels(tree: Tree) -> list[File]:
    """The text files that may hold an image's labels."""
    return [
        file
        for file in tree.files("txt")
        if (file.stem in tree.image_names or not NOT_LABELS.fullmatch(file.name)) and "ImageSets" not in file.folder
    ]


def text_labels_like(tree: Tree, is_row: Callable[[list[str]], bool]) -> list[File]:
    """The text files of images, if the first row of most of them passes a test."""
    files = text_labels(tree)
    named = [file for file in files if file.stem in tree.image_names or not tree.images]
    rows = first_rows(map(tree.path, [file for file in named if in_label_folder(file)] or named))
    return files if 2 * sum(map(is_row, rows)) > len(rows) else []


def labelled_images(
    tree: Tree, labels: list[File], problems: Problems
) -> Iterator[tuple[str | None, str, File | None]]:
    """The split, path and label file of each image. Where there is no image at all, labels stand alone for scoring."""
    if tree.images:
        pairs = _pair(tree, labels)
        _report_unpaired(tree, labels, pairs, problems)
    else:
        pairs = {File(label.folder, f"{label.stem}.png"): label for label in labels}
    splits = {image: tree.split(image.folder) or (label and tree.split(label.folder)) for image, label in pairs.items()}
    if len(set(splits.values())) == 1 and (listed := _listed_splits(tree, list(pairs), problems)):
        if len(listed) < len(pairs):
            logger.warning("left out %d images that are in none of the lists of splits", len(pairs) - len(listed))
        splits = {image: listed[image] for image in pairs if image in listed}
    divided = {image.stem for image, split in splits.items() if split in ("train", "val")}
    for image, split in splits.items():
        if split != TRAINVAL or image.stem not in divided:
            yield split, tree.path(image), pairs[image]


def _pair(tree: Tree, labels: list[File]) -> dict[File, File | None]:
    """The label file, if any, of each image in a folder that has labels.

    Files pair by stem and scene. If a split has no such pair, its files pair by stem alone where that is unique.
    """
    by_scene = {(scene(label.folder), label.stem): label for label in reversed(labels)}
    pairs = {
        image: by_scene.get((scene(image.folder), image.name)) or by_scene.get((scene(image.folder), image.stem))
        for image in tree.images
    }
    paired_splits = {tree.split(folder) for folder in {image.folder for image, label in pairs.items() if label}}
    if unpaired := [image for image in pairs if tree.split(image.folder) not in paired_splits]:
        taken, by_stem = set(pairs.values()), defaultdict(list)
        for label in labels:
            if label not in taken:
                by_stem[label.stem].append(label)
        namesakes = Counter((tree.split(image.folder), image.stem) for image in unpaired)
        for image in unpaired:
            split = tree.split(image.folder)
            if namesakes[split, image.stem] == 1:
                found = [
                    label for label in by_stem[image.stem] if not split or tree.split(label.folder) in (split, None)
                ]
                pairs[image] = found[0] if len(found) == 1 else None
    labelled = {image.folder for image, label in pairs.items() if label}
    return {image: label for image, label in pairs.items() if image.folder in labelled}


def _report_unpaired(tree: Tree, labels: list[File], pairs: dict[File, File | None], problems: Problems) -> None:
    used = set(pairs.values())
    folders = {label.folder for label in used if label}
    copies = []
    for label in labels:
        if label in used:
            continue
        if label.folder not in folders and label.stem in tree.image_names:
            copies.append(label)
        elif label.folder in folders or in_label_folder(label):
            problems.note(ORPHAN, tree.path(label), NO_IMAGE)
    if copies:
        logger.info(
            "not reading %d other files that are named after images, such as %s", len(copies), tree.path(copies[0])
        )
    if backgrounds := sum(label is None for label in pairs.values()):
        logger.info("%d of %d images have no label file, and count as background", backgrounds, len(pairs))
    if left := [image for image in tree.images if image not in pairs]:
        logger.warning("left out %d images in folders with no label file, such as %s", len(left), tree.path(left[0]))


def _listed_splits(tree: Tree, images: list[File], problems: Problems) -> dict[File, str]:
    """Each image's split, from lists such as ImageSets/Main/val.txt."""
    lists = {
        file: split
        for file in tree.files("txt")
        if (not file.folder or file.folder[-1] == "ImageSets" or file.folder[-2:] == ("ImageSets", "Main"))
        and (split := split_of_root(file.stem))
        and file.stem not in tree.image_names
    }
    stems = Endings([(*image.folder, image.stem) for image in images] if lists else [])
    splits: dict[File, str] = {}
    for file, split in sorted(lists.items(), key=lambda item: (*SPLITS, TRAINVAL).index(item[1])):
        for line, text in enumerate(read_text(tree.path(file), problems).splitlines(), 1):
            if not (steps := path_parts(text)):
                continue
            found = stems.find(steps)[0] or stems.find((*steps[:-1], stem_of(steps[-1])))[0]
            if not found and split != TRAINVAL:
                problems.note(MISSING, tree.path(file), f"there is no image {text.strip()}", line)
            for position in found:
                first = splits.setdefault(images[position], "train" if split == TRAINVAL else split)
                if split not in (first, TRAINVAL):
                    message = f"{text.strip()} is listed for {first} as well, and is used only there"
                    problems.note(LEAK, tree.path(file), message, line)
    return splits
