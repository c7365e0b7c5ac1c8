"""UAVDT: a text file for each sequence, with rows `frame,track,x,y,w,h,out_of_view,occlusion,class`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from motes.datasets.dataset import ANY_CLASS, Dataset
from motes.datasets.formats.format import Format, to_folder
from motes.datasets.names import stem_of
from motes.datasets.parsing.boxes import check_box
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.classes import listed_classes
from motes.datasets.parsing.pairing import text_labels
from motes.datasets.parsing.result_builder import ResultBuilder
from motes.datasets.parsing.text import first_rows, numbers, parse_rows, whole, wrong_width
from motes.datasets.parsing.tree import File, Tree
from motes.datasets.parsing.writing import ImageBoxes, UniqueStems, format_rows, lines, official_ids, save
from motes.utils.errors import MotesError

CLASSES = ("car", "truck", "bus")
TEST_SEQUENCES = (
    *("M0203", "M0205", "M0208", "M0209", "M0403", "M0601", "M0602", "M0606", "M0701", "M0801", "M0802", "M1001"),
    *("M1004", "M1007", "M1009", "M1101", "M1301", "M1302", "M1303", "M1401"),
)
_MAX_FRAME = 999_999
_WHOLE, _IGNORE = "_gt_whole.txt", "_gt_ignore.txt"


def find(tree: Tree) -> list[File]:
    """The benchmark keeps other text files beside the ground truth, which no other format should take."""
    files = tree.files("txt")
    is_uavdt = any(file.name.endswith(_WHOLE) for file in files)
    return [file for file in files if not tree.images_named(file.stem)] if is_uavdt else []


def find_results(tree: Tree, dataset: Dataset) -> list[File]:
    """A file for each sequence. Other formats have a file for each frame, such as img000001.txt."""
    files = text_labels(tree) if dataset.format == "uavdt" else []
    wide = all(len(row) > 6 for row in first_rows(map(tree.path, files)))
    return files if wide and not any("img" in file.name for file in files[:1]) else []


def _frame_of(name: str) -> int | None:
    found = re.search(r"(\d{1,15})\D*$", stem_of(name))
    return int(found[1]) if found else None


def _frame_name(frame: int) -> str:
    return f"img{frame:06}.jpg"


def _parse_row(fields: list[str], columns: str) -> tuple[int, tuple[float, ...], list[float]]:
    """The frame, the box and the columns after it."""
    if len(fields) <= columns.count(","):
        raise wrong_width(fields, columns)
    frame, _, x, y, width, height, *rest = numbers(fields)
    return whole(frame, "frame"), (x, y, x + width, y + height), rest


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    for class_id, name in enumerate(CLASSES, 1):
        builder.label(name, class_id)
    frames: dict[str, dict[int | None, str]] = defaultdict(dict)
    for image in tree.images:
        # Some mirrors put the frames in a folder `img1`.
        sequence = next((part for part in reversed(image.folder) if part != "img1"), "")
        frames[sequence].setdefault(_frame_of(image.name), tree.path(image))
    texts = set(tree.files("txt"))
    listed = {file.name.partition("_")[0].strip(): tree.split(file.folder) for file in texts if "_attr" in file.name}
    for file in (file for file in files if not file.name.endswith((_WHOLE, _IGNORE))):
        builder.ledger.not_needed(tree.path(file), "not the ground truth of UAVDT's detection task")
    files = [file for file in files if file.name.endswith(_WHOLE)]
    for sequence, file in sorted({file.name.removesuffix(_WHOLE): file for file in files}.items()):
        split = listed.get(sequence) or ("test" if sequence in TEST_SEQUENCES else "train")
        regions = File(file.folder, sequence + _IGNORE)
        sources = [tree.path(source) for source in (file, regions) if source in texts]
        _read_sequence(sources, frames[sequence], tree.root / sequence, split, builder)
    return builder.build("uavdt", "uavdt")


def _read_sequence(
    sources: list[str], frames: dict[int | None, str], folder: Path, split: str, builder: Builder
) -> None:
    images = {frame: builder.image(split, path, sources[0]) for frame, path in frames.items()}
    rows = []

    def parse(is_region: bool, fields: list[str], line: int) -> None:
        frame, box, rest = _parse_row(fields, "frame,id,x,y,w,h" + ",out_of_view,occlusion,class" * (not is_region))
        if not is_region and rest[2] not in (1, 2, 3):
            raise ValueError(f"class {rest[2]:g} is not among the classes 1 to 3")
        if not 1 <= frame <= _MAX_FRAME:
            raise ValueError(f"frames count from 1 to at most {_MAX_FRAME:,}, so {frame} is none")
        check_box(*box)
        rows.append((frame, ANY_CLASS if is_region else int(rest[2]) - 1, box, line))

    for source in sources:
        parse_rows(source, partial(parse, source.endswith(_IGNORE)), builder.problems)
    # Without the images, frames that hold no vehicle still count, since a detection on one is false.
    labelled = {row[0] for row in rows}
    for frame in sorted(labelled - images.keys() if images else range(1, max(labelled, default=0) + 1)):
        images[frame] = builder.image(split, str(folder / _frame_name(frame)), sources[0])
    for frame, label, box, line in rows:
        builder.box(images[frame], label, box, line)


def read_results(tree: Tree, files: list[File], results: ResultBuilder) -> None:
    """The official rules do not tell classes apart, so a row need not state one."""
    names = listed_classes(tree, (), results.problems) or CLASSES

    def add(sequence: str, fields: list[str], line: int) -> None:
        frame, box, (score, *rest) = _parse_row(fields, "frame,id,x,y,w,h,score")
        name = names[int(rest[0]) - 1 if rest and 1 <= rest[0] <= len(names) else 0]
        results.add(results.image(f"{sequence}/{_frame_name(frame)}"), name, score, box)

    for file in files:
        parse_rows(tree.path(file), partial(add, file.key), results.problems)


def write_results(items: Iterable[ImageBoxes], folder: Path, classes: Sequence[str]) -> None:
    """A sequence is a video, or a folder of images whose names end in their frame numbers."""
    ids, stems = official_ids(folder, classes, CLASSES), UniqueStems()
    sequences: dict[str, tuple[Path, set[int]]] = {}
    for item in items:
        if item.frame is None:
            parent, _, name = item.name.rpartition("/")
            sequence = parent.removesuffix("/img1") or (item.path.absolute().parent.name if item.path else "sequence")
            frame = _frame_of(name)
        else:
            sequence, frame = item.name, item.frame
        if sequence not in sequences:
            sequences[sequence] = folder / f"{stems.claim(sequence)}.txt", set()
        file, seen = sequences[sequence]
        if frame is None or frame in seen:
            raise MotesError(f"{item.name} has no frame number of its own, which the uavdt format needs")
        seen.add(frame)
        tracks = np.full(len(item.boxes), -1) if item.tracks is None else item.tracks
        rows = format_rows(tracks, item.xywh, item.scores, ids[item.labels], separator=",")
        save(file, lines(f"{frame},{row},-1" for row in rows), "a")


FORMATS = (
    Format(
        "uavdt",
        find=find,
        read_labels=read,
        find_results=find_results,
        read_results=read_results,
        write_results=to_folder(write_results),
    ),
)
