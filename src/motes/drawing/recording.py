"""Saving drawings of results as they go by."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path

import numpy as np

from motes.drawing.boxes import draw
from motes.drawing.images import ENCODINGS, save_drawing
from motes.geometry.homography import transform_points
from motes.io.frames import TrackedFrame
from motes.io.images import open_image
from motes.io.prediction import Prediction
from motes.io.video import VideoWriter, is_video, read_frames
from motes.utils.errors import ImageError, MotesError


def record[P: Prediction](
    predictions: Iterable[P], folder: Path, marks: Mapping[str, np.ndarray] | None = None
) -> Iterator[P]:
    """Pass `predictions` through, and save a drawing of each image and an annotated copy of each video or stream.

    A drawing has its source's name, with .jpg or .mp4 added where the format differs. A video appears once its last
    frame has gone by. Pixels that a prediction does not carry are read again from its path.

    Args:
        marks: lines and zones by name, as (N, 2) paths in the first frame. They follow a tracked camera's motion.
    """
    taken: set[str] = set()
    for source, group in itertools.groupby(predictions, key=lambda prediction: prediction.path):
        first = next(group)
        results = itertools.chain([first], group)  # noqa: B031
        if source:
            refuse_drawing_over(source, folder)
        if isinstance(first, TrackedFrame) and first.pixels is not None:
            with VideoWriter(folder / _free_name(first.name if source else "live", [".mp4"], taken), source) as writer:
                for frame in results:
                    assert isinstance(frame, TrackedFrame) and frame.pixels is not None
                    writer.write(
                        draw(frame.pixels, frame.detections, _moved(marks, frame)), 0 if source else frame.start
                    )
                    yield frame
        elif source is None:
            raise MotesError(f"{first.name} is not a file: draw it with motes.drawing.draw")
        elif first.frame is not None and is_video(source):
            yield from _record_video(results, source, folder / _free_name(first.name, [".mp4"], taken))
        else:
            for prediction in results:
                with open_image(source, prediction.page) as image:
                    out = folder / _free_name(prediction.name, [*ENCODINGS], taken)
                    save_drawing(image, prediction.detections, out, _moved(marks, prediction))
                yield prediction


def _moved(marks: Mapping[str, np.ndarray] | None, frame: Prediction) -> dict[str, np.ndarray]:
    if not marks or not isinstance(frame, TrackedFrame) or frame.from_first is None:
        return {}
    return {name: transform_points(path, frame.from_first) for name, path in marks.items()}


def refuse_drawing_over(source: Path, folder: Path) -> None:
    """Raise if `source` lies in `folder`, where a drawing could take its place."""
    if folder.exists() and any(map(folder.samefile, (source, *source.absolute().parents, *source.resolve().parents))):
        raise MotesError(f"{folder} holds the input {source}, which a drawing could replace: draw into another folder")


def _record_video[P: Prediction](predictions: Iterable[P], source: Path, out: Path) -> Iterator[P]:
    with VideoWriter(out, like=source) as writer, closing(read_frames(source)) as frames:
        numbered = enumerate(frames, 1)
        for prediction in predictions:
            for number, frame in numbered:
                if number == prediction.frame:
                    writer.write(draw(frame, prediction.detections))
                    break
                writer.write(frame)
            else:
                raise ImageError(f"{source}: frame {prediction.frame} is missing or out of order")
            yield prediction


def _free_name(name: str, suffixes: list[str], taken: set[str]) -> Path:
    """A relative path that ends in one of `suffixes`, by default the first, and is new even where case is ignored."""
    parts = [part.replace(":", "_") for part in re.split(r"[/\\]", name) if part.strip(". ")]
    path = Path(*parts or ["image"])
    if path.suffix.lower() not in suffixes:
        path = path.with_name(path.name + suffixes[0])
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    free = next(option for option in itertools.chain([path], numbered) if str(option).casefold() not in taken)
    taken.add(str(free).casefold())
    return free
