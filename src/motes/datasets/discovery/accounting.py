"""What becomes of the images that have no labels, and of the files that no reader used."""

import logging
from collections import defaultdict
from dataclasses import replace

from motes.datasets.dataset import Dataset
from motes.datasets.discovery.detect import LabelSearch, find_labels
from motes.datasets.discovery.merging import Reading
from motes.datasets.label_options import LabelOptions
from motes.datasets.names import LABELLING_FILE, loose
from motes.datasets.parsing import sidecars
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.pairing import NOT_LABELS
from motes.datasets.parsing.tree import OUTPUT, File, Tree
from motes.datasets.problems import Problems
from motes.io.images import why_not_an_image
from motes.utils.errors import MotesError

logger = logging.getLogger(__name__)

NO_LABELS = "no labels"
# YOLO datasets give a background image no label file. More missing files than this suggest unfinished labelling.
_FEW_MISSING, _FEW_MISSING_FRACTION = 3, 0.25
_MOSTLY_EMPTY_FRACTION, _MOSTLY_EMPTY_IMAGES = 0.75, 10


def unlisted_images(search: LabelSearch, readings: list[Reading], problems: Problems, options: LabelOptions) -> Reading:
    """The images that no label file mentions, in the folders of those that one does, as background."""
    tree, builder = search.tree, Builder(search.root, problems, options)
    splits, listed = defaultdict(set), {entry.file for entry in problems.ledger.entries} | problems.ledger.used
    for reading in readings:
        for split, samples in reading.dataset.splits.items():
            listed.update(str(sample.path) for sample in samples)
            for folder in {sample.path.parent for sample in samples}:
                splits[folder].add(split)
    for image in tree.images:
        if (path := tree.path(image)) not in listed and (own := splits[tree.root.joinpath(*image.folder)]):
            builder.image(own.copy().pop() if len(own) == 1 else None, path, None)
    return Reading(builder.build(readings[0].dataset.format), per_image=True)


def settle_unlabelled(dataset: Dataset, choice: str | None) -> Dataset:
    """Keep the images that have no label file as background, or leave them out. Raises if that is in doubt."""
    splits = {}
    for split, samples in dataset.splits.items():
        missing = [sample for sample in samples if sample.label_file is None]
        if choice is None and len(missing) > max(_FEW_MISSING, _FEW_MISSING_FRACTION * len(samples)):
            raise MotesError(
                f"{len(missing)} of {len(samples)} {split} images have no label file, such as {missing[0].path}: "
                'pass `unlabelled="skip"` if nobody has labelled them yet, '
                'or `unlabelled="background"` if they show no object'
            )
        for sample in missing:
            if choice == "skip":
                dataset.ledger.leave_out(sample.path, NO_LABELS, "image")
            else:
                dataset.ledger.assume(sample.path, "no label file, so it is background", "image")
        if kept := [sample for sample in samples if sample.label_file] if choice == "skip" else samples:
            splits[split] = kept
    dataset = replace(dataset, splits=splits)
    samples = dataset.samples
    empty = sum(not len(sample.annotations.labels) for sample in samples)
    if choice != "background" and empty > max(_MOSTLY_EMPTY_IMAGES, _MOSTLY_EMPTY_FRACTION * len(samples)):
        message = "the labels list %d of %d images with no object, so those are background: were all of them labelled?"
        logger.warning(message, empty, len(samples))
    return dataset


def note_similar_classes(dataset: Dataset, problems: Problems) -> None:
    first: dict[str, str] = {}
    for name in dataset.classes:
        # Single letters may be glyphs, whose case matters.
        if len(name) > 1 and (other := first.setdefault(loose(name), name)) != name:
            message = f"{other!r} and {name!r} are two classes: if they are one, merge them with `rename`"
            problems.note("similar class names", dataset.root, message)


def account_for_the_rest(search: LabelSearch, problems: Problems) -> None:
    """Give every file that has neither been used nor listed yet its entry in the ledger."""
    ledger = problems.ledger
    listed = {entry.file for entry in ledger.entries} | {problem.file for problem in problems}
    label_suffixes = None
    for tree in (search.tree, *search.tree.outside):
        for path, reason in tree.skipped.items():
            if path not in listed:
                ledger.not_needed(path, reason)
                listed.add(path)
        rest = [file for files in tree.folders.values() for file in files if tree.path(file) not in ledger.used]
        rest = _use_sidecars(tree, [file for file in rest if tree.path(file) not in listed], problems)
        others = {file for file in rest if not file.is_image and not NOT_LABELS.fullmatch(file.name)}
        unread = {x for found in find_labels(tree.only(others.__contains__)) for x in found.files} if others else ()
        if others and label_suffixes is None:
            label_suffixes = {path.rpartition(".")[2].lower() for path in ledger.used}
        # What the user excluded is no loss, but a file that describes the dataset may well be out of date.
        by_choice = (
            ledger.leave_out if (search.chosen_by or "").lower().endswith(("yaml", "yml")) else ledger.not_needed
        )
        for file in rest:
            listed.add(path := tree.path(file))
            if path in tree.outputs:
                ledger.not_needed(path, OUTPUT)
            elif file.is_image:
                chosen = search.chosen_by not in (None, LABELLING_FILE)
                (by_choice if chosen else ledger.leave_out)(path, NO_LABELS, "image")
            elif file in unread and search.chosen_by:
                by_choice(path, f"other labels than those of {search.chosen_by}")
            elif file in unread:
                ledger.leave_out(path, "read as labels only if `labels` names it")
            elif advice := why_not_an_image(file.name):
                ledger.leave_out(path, advice)
            elif file in others and file.name.rpartition(".")[2].lower() in (label_suffixes or ()):
                ledger.leave_out(path, "not recognised as labels")
            else:
                ledger.not_needed(path, "neither an image nor labels")


def _use_sidecars(tree: Tree, files: list[File], problems: Problems) -> list[File]:
    """Count the sidecars of used files as used, and return the other files."""
    used = problems.ledger.used
    owners = {
        File(folder, name)
        for folder in {file.folder for file in files if sidecars.owner(file.name)}
        for file in tree.folders[folder]
        if tree.path(file) in used
        for name in sidecars.owner_names(file.name)
    }
    used.update(tree.path(file) for file in files if File(file.folder, sidecars.owner(file.name) or "") in owners)
    return [file for file in files if tree.path(file) not in used]
