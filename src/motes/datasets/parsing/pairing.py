"""For formats with a label file for each image: which file belongs to which image."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache

from motes.datasets.names import SPLITS, TRAINVAL, Endings, path_parts, scene, split_of_folder, split_of_root
from motes.datasets.parsing.text import first_rows, read_text
from motes.datasets.parsing.tree import File, Folder, Tree, base_name
from motes.datasets.problems import LEAK, MISSING, ORPHAN, Problems

NO_IMAGE = "no image has this name, so it is left out"
NOT_LABELS = re.compile(r"(classes|labels|readme.*|licen[cs]e.*|notes?|train|val|valid|test|trainval)\.txt", re.I)


def in_label_folder(file: File) -> bool:
    return len(scene(file.folder)) < len(file.folder)


def text_labels(tree: Tree) -> list[File]:
    """The text files that may hold an image's labels."""
    return [
        file
        for file in tree.files("txt")
        if (not NOT_LABELS.fullmatch(file.name) or _is_images_own(tree, file)) and "ImageSets" not in file.folder
    ]


def _is_images_own(tree: Tree, file: File) -> bool:
    return any(file.stem == image.stem for image in tree.images_named(file.stem))


def _text_sets(tree: Tree) -> list[tuple[list[File], list[list[str]]]]:
    return [
        (files, first_rows(tree.path(x) for x in files if not tree.images or tree.images_named(x.stem)))
        for files in tree.label_sets(text_labels(tree))
    ]


def find_text(tree: Tree, accept: Callable[[File, list[list[str]]], bool]) -> list[File]:
    """The sets of text files that pass a test of their first file, and of the first row of some of their files."""
    return [file for files, rows in tree.cached(_text_sets) if accept(files[0], rows) for file in files]


def mostly(is_row: Callable[[list[str]], bool], rows: list[list[str]]) -> bool:
    return 2 * sum(map(is_row, rows)) > len(rows)


def labelled_images(
    tree: Tree, labels: list[File], problems: Problems
) -> Iterator[tuple[str | None, str, File | None]]:
    """The split and path of each image in a folder that has labels, once for each label file, or once with None.

    If there is no image at all, each label file stands for one, so that saved predictions can be scored.
    """
    if tree.images:
        pairs = _pair(tree, labels, problems)
    else:
        pairs = {File(label.folder, f"{label.stem}.png"): [label] for label in labels}
    splits = {x: tree.split(x.folder) or (tree.split(own[0].folder) if own else None) for x, own in pairs.items()}
    if len(set(splits.values())) == 1 and (listed := _listed_splits(tree, list(pairs), problems)):
        for image in (image for image in pairs if image not in listed):
            problems.ledger.leave_out(tree.path(image), "in none of the lists of splits", "image")
            for label in pairs[image]:
                problems.ledger.leave_out(tree.path(label), "its image is in none of the lists of splits")
        splits = {image: listed[image] for image in pairs if image in listed}
    for image, split in splits.items():
        for label in pairs[image]:
            yield split, tree.path(image), label
        if not pairs[image]:
            yield split, tree.path(image), None


def closest_names(label: File, images: list[File]) -> list[File]:
    """Of one folder's images with the label's base name, those whose names agree with it best."""
    if len(images) < 2:
        return images
    ranks = [(x.name == label.stem, x.stem == label.stem, x.name.casefold() == label.stem.casefold()) for x in images]
    return [image for image, rank in zip(images, ranks, strict=True) if rank == max(ranks)]


def _pair(tree: Tree, labels: list[File], problems: Problems) -> dict[File, list[File]]:
    places = {part for folder in {x.folder for x in tree.images} for part in scene(folder) if not split_of_root(part)}

    @cache
    def closeness(label: Folder, image: Folder) -> tuple[bool, bool, int] | None:
        """None if the label's folders name another split or place than the image's."""
        splits = {split_of_folder(label), split_of_folder(image)} - {None}
        if len(splits) > 1 or not places.intersection(scene(label)).issubset(scene(image)):
            return None
        return scene(label) == scene(image), label == image, len(set(label) & set(image))

    found: dict[File, list[File]] = {}
    for label in labels:
        images = [x for x in tree.images_named(label.stem) if closeness(label.folder, x.folder)]
        if len(images) > 1:
            best = max(filter(None, (closeness(label.folder, x.folder) for x in images)))
            images = [x for x in images if closeness(label.folder, x.folder) == best]
        found[label] = images
    mirrors = {x.folder for x, images in found.items() if images and scene(x.folder) == scene(images[0].folder)}

    @cache
    def keeps_to_its_place(folder: Folder) -> bool:
        """Beside labels/south for images/south, labels/north is for images/north, even if that is missing."""
        alike = (other for other in mirrors if len(other) == len(folder))
        return any(all(a == b or b.lower() in places for a, b in zip(folder, x, strict=True)) for x in alike)

    pairs: dict[File, list[File]] = defaultdict(list)
    orphans = []
    for label, images in found.items():
        if not images or (scene(label.folder) != scene(images[0].folder) and keeps_to_its_place(label.folder)):
            orphans.append(label)
            continue
        if others := [x for x in images if x.folder != images[0].folder and not _are_copies(tree, x, images[0])]:
            problems.malformed(tree.path(label), f"it could be for {tree.path(images[0])} or {tree.path(others[0])}")
            continue
        for image in closest_names(
            label, [x for x in images if x.folder == images[0].folder] if images[1:] else images
        ):
            pairs[image].append(label)
    for image, own in pairs.items():
        if len(own) > 1:  # With a.png.txt there, a.txt is only for a.jpg.
            exact = {label.folder for label in own if label.stem == image.name}
            own[:] = [x for x in own if x.folder not in exact or x.stem == image.name or len(found[x]) == 1]
    in_use = {label.folder for own in pairs.values() for label in own}
    for label in orphans:
        if label.folder in in_use or in_label_folder(label) or found[label]:
            problems.note(ORPHAN, tree.path(label), NO_IMAGE)
    labelled = {image.folder for image in pairs}
    return {image: pairs.get(image, []) for image in tree.images if image.folder in labelled}


def _are_copies(tree: Tree, first: File, second: File) -> bool:
    paths = tree.path(first), tree.path(second)
    return all(map(os.path.isfile, paths)) and filecmp.cmp(*paths, shallow=False)


def _listed_splits(tree: Tree, images: list[File], problems: Problems) -> dict[File, str]:
    """Each image's split, from lists such as ImageSets/Main/val.txt."""
    lists = {
        file: split
        for file in tree.files("txt")
        if (not file.folder or file.folder[-1] == "ImageSets" or file.folder[-2:] == ("ImageSets", "Main"))
        and (split := split_of_root(file.stem))
        and not _is_images_own(tree, file)
    }
    stems = Endings([(*image.folder, base_name(image.stem)) for image in images] if lists else [])
    splits: dict[File, str] = {}
    for file, split in sorted(lists.items(), key=lambda item: (*SPLITS, TRAINVAL).index(item[1])):
        for line, text in enumerate(read_text(tree.path(file), problems).splitlines(), 1):
            if not (steps := path_parts(text)):
                continue
            found = stems.find((*steps[:-1], base_name(steps[-1])))[0]
            if not found and split != TRAINVAL:
                problems.note(MISSING, tree.path(file), f"there is no image {text.strip()}", line)
            for position in found:
                first = splits.setdefault(images[position], "train" if split == TRAINVAL else split)
                if split not in (first, TRAINVAL):
                    message = f"{text.strip()} is listed for {first} as well, and is used only there"
                    problems.note(LEAK, tree.path(file), message, line)
    return splits
