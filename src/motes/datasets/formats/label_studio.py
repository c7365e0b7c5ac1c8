"""Label Studio: a JSON list of tasks, in full or as JSON-MIN. Its shapes are read in label_studio_regions."""

import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TextIO
from urllib.parse import parse_qs, quote, unquote, urlsplit

import numpy as np

from motes.datasets.dataset import Dataset
from motes.datasets.formats.format import Format, to_file
from motes.datasets.formats.label_studio_regions import GEOMETRY, Record, regions_of, shapes_of
from motes.datasets.label_options import DEFAULT_OPTIONS, LabelOptions
from motes.datasets.names import path_parts
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.classes import declare_classes
from motes.datasets.parsing.masks import SEPARATE_PATCHES
from motes.datasets.parsing.result_builder import ResultBuilder
from motes.datasets.parsing.tasks import (
    Shape,
    Task,
    add_results,
    read_tasks,
    rectangles,
    rotated_by_quarters,
    without_video,
)
from motes.datasets.parsing.text import RECORD_ERRORS, explain, glance, load
from motes.datasets.parsing.tree import File, Tree
from motes.datasets.parsing.writing import ImageBoxes, xml_text
from motes.datasets.problems import Problems
from motes.geometry.oriented import rectangle_to_corners
from motes.io.images import is_image

logger = logging.getLogger(__name__)

_SIGNS = re.compile(rb'"(original_width|annotator)"\s*:|"data"\s*:\s*\{')
_CORRECTED = re.compile(rb'"(annotations|completions|annotator)"\s*:')
_UPLOAD_HASH = re.compile(r"^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}-|^[0-9a-f]{8}-")


def find(tree: Tree) -> list[File]:
    ends = ((file, glance(tree.path(file))) for file in tree.files("json") if not tree.images_named(file.stem))
    return [file for file, text in ends if text[:1] == b"[" and _SIGNS.search(text) and b'"category_id"' not in text]


def _report(problems: Problems, file: str, fault: object, number: int) -> None:
    problems.malformed(file, f"task {number}: {explain(fault) if isinstance(fault, Exception) else fault}")


def _tasks(
    file: str,
    problems: Problems,
    original: Callable[[str], str],
    predicted: bool,
    options: LabelOptions = DEFAULT_OPTIONS,
) -> Iterator[Task]:
    """A task for each image that has an answer: its ground truth, or else its latest."""
    known, records = len(problems), load(file, problems)
    if not isinstance(records, list):
        if len(problems) == known:
            problems.malformed(file, "Label Studio's JSON is a list of tasks")
        return

    def shapes(regions: list[Record], number: int, size: tuple[int, int] | None) -> Iterator[tuple[int, Shape]]:
        for region in regions:
            try:
                width, height = size or (int(region["original_width"]), int(region["original_height"]))
                if not (found := shapes_of(region, width, height, options)):
                    problems.ledger.not_needed(file, "an empty mask", "object", line=number)
                elif len(found) > 1:
                    problems.ledger.assume(file, SEPARATE_PATCHES, "mask", line=number)
                yield from ((number, shape) for shape in found)
            except RECORD_ERRORS as error:
                _report(problems, file, error, number)

    best: dict[str, tuple[tuple[bool, str], Task]] = {}
    for number, record in enumerate(records, 1):
        try:
            answers, image = _answers(record, predicted), _image(record, original)
            if not answers:
                problems.ledger.leave_out(file, "skipped or not annotated in Label Studio", "task", line=number)
            for answer in answers:
                rank = bool(answer.get("ground_truth")), str(answer.get("updated_at") or answer.get("created_at") or "")
                if image in best:
                    reason = "another annotation of its image is later, or is the ground truth"
                    problems.ledger.leave_out(file, reason, "annotation", line=number)
                if image not in best or rank >= best[image][0]:
                    note = partial(problems.ledger.not_needed, file, part="answer", line=number)
                    regions = regions_of(answer, options.label_field, note)
                    sizes = (
                        (int(x["original_width"]), int(x["original_height"])) for x in regions if "original_width" in x
                    )
                    best[image] = rank, Task(image, next(sizes, None), number, partial(shapes, regions, number))
        except RECORD_ERRORS as error:
            _report(problems, file, error, number)
    yield from (task for _, task in best.values())


def _answers(record: Record, predicted: bool) -> list[Record]:
    if predicted:
        return list(record.get("predictions") or ())
    if isinstance(record.get("data"), dict):
        answers = record.get("annotations") or record.get("completions") or []
    else:  # JSON-MIN has a record an annotation, with a list of values under each control's name.
        lists = ((name, values) for name, values in record.items() if isinstance(values, list))
        results = [{"from_name": name, "value": x} for name, values in lists for x in values if isinstance(x, dict)]
        answers = [record | {"result": results}] if results or record.get("annotation_id") else []
    return [answer for answer in answers if not answer.get("was_cancelled") and not answer.get("skipped")]


def _image(record: Record, original: Callable[[str], str]) -> str:
    data = record["data"] if isinstance(record.get("data"), dict) else record
    for address in (data.get("image"), *data.values()):
        if isinstance(address, str) and is_image(path := _path(address)):
            return original(path.rpartition("/")[2]) if "/upload/" in f"/{path}" else path
    raise ValueError("it names no image")


def _path(address: str) -> str:
    if not re.match(r"/data/|\w+://", address):
        return address
    parts = urlsplit(address)
    if "/local-files" in parts.path:
        return parse_qs(parts.query.replace("+", "%2B"), errors="surrogateescape").get("d", [""])[0]
    return unquote(parts.path).lstrip("/")


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    declare_classes(tree, files, builder)
    as_uploaded = {re.sub(r"[^-\w.]", "", image.name.replace(" ", "_")): image.name for image in tree.images}

    def original(uploaded: str) -> str:
        """An upload gets a hash before its name, and loses its spaces and punctuation."""
        name = uploaded if tree.images_named(uploaded) else _UPLOAD_HASH.sub("", uploaded)
        return name if tree.images_named(name) else as_uploaded.get(name, name)

    def parse(file: str) -> Iterator[Task]:
        if (predicted := not _CORRECTED.search(glance(file))) and builder.holds_results(file):
            return iter(())
        return _tasks(file, builder.problems, original, predicted, builder.options)

    return read_tasks(tree, files, builder, "label-studio", parse, partial(_report, builder.problems))


def read_results(tree: Tree, files: list[File], results: ResultBuilder) -> None:
    for file in files:
        tasks = _tasks(tree.path(file), results.problems, partial(_UPLOAD_HASH.sub, ""), predicted=True)
        add_results(tasks, results, partial(_report, results.problems))


def labelling_config(classes: Sequence[str]) -> str:
    labels = "".join(f'<Label value="{xml_text(name)}"/>' for name in classes)
    image = '<Image name="image" value="$image" zoom="true" zoomControl="true"/>'
    return f'<View>{image}<RectangleLabels name="label" toName="image">{labels}</RectangleLabels></View>'


def write(items: Iterable[ImageBoxes], stream: TextIO, classes: Sequence[str]) -> None:
    """Images are addressed as local files. Label Studio serves only from folders below its root, not from the root."""
    roots: dict[str, None] = {}
    stream.write("[")
    for number, item in enumerate(without_video(items, "Label Studio")):
        steps = path_parts(item.name)
        if item.path:
            parts = (
                item.path.absolute().parent.resolve() if ".." in item.path.parts else item.path.absolute().parent
            ).parts
            start = max(1, len(parts) - len(steps))
            steps, roots[str(Path(*parts[:start]))] = (*parts[start:], item.path.name), None
        address = "/data/local-files/?d=" + quote("/".join(steps), errors="surrogateescape")
        task = {"data": {"image": address}, "predictions": [_prediction(item, classes)]}
        stream.write((",\n" if number else "\n") + json.dumps(task))
    stream.write("\n]\n")
    logger.info("a Label Studio project for these needs the labelling config: %s", labelling_config(classes))
    if len(roots) > 1:
        logger.warning("Label Studio serves from one root, but these images have %d: predict on one folder", len(roots))
    elif roots:
        logger.info("and its local files need LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT=%s", *roots)


def _prediction(item: ImageBoxes, classes: Sequence[str]) -> Record:
    assert item.scores is not None
    found = rectangles(item)
    if item.corners is not None:
        # Percentages should run from 0 to 100, so a box that crosses the edge is anchored at a corner inside.
        corners = rectangle_to_corners(found)
        found = rotated_by_quarters(found, ((corners >= 0) & (corners <= item.size)).all(axis=2).argmax(axis=1))
    percents = np.hstack([rectangle_to_corners(found)[:, 0], found[:, 2:4]]) * 100 / np.tile(item.size, 2)
    table = np.column_stack([percents, np.degrees(found[:, 4]) % 360]).round(8) + 0.0
    shared = {"type": "rectanglelabels", "from_name": "label", "to_name": "image", "image_rotation": 0}
    shared |= {"original_width": int(item.size[0]), "original_height": int(item.size[1])}
    results = []
    for row, (values, label, score) in enumerate(zip(table.tolist(), item.labels, item.scores.tolist(), strict=True)):
        value = dict(zip(GEOMETRY, values, strict=False), rectanglelabels=[classes[label]])
        extra = {} if item.uncertainty is None else {"uncertainty": item.uncertainty[row].item()}
        results.append({"id": f"box{row}", **shared, "score": score, **extra, "value": value})
    return {"model_version": "motes", "score": round(float(item.scores.mean()), 6) if results else 0, "result": results}


FORMATS = (
    Format(
        "label-studio",
        ".json",
        ("labelstudio",),
        has_fields=True,
        find=find,
        read_labels=read,
        read_results=read_results,
        write_results=to_file(write),
    ),
)
