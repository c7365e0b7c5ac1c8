"""Saving drawings of results as they go by."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from motes.drawing.boxes import draw
from motes.drawing.images import ENCODINGS, save_drawing
from motes.geometry.lines import Line
from motes.io.images import open_image
from motes.io.prediction import Prediction
from motes.io.video import VideoWriter, is_video, read_frames
from motes.utils.errors import ImageError, MotesError


def record(predictions: Iterable[Prediction], folder: Path, lines: Sequence[Line] = ()) -> Iterator[Prediction]:
    """Pass `predictions` through, and save a drawn image for each picture and an annotated video for each video.

    A drawing has its source's name, with .jpg or .mp4 added where the format differs. The pixels are read again from
    `Prediction.path`. A video appears once its last frame has gone by.
    """
    taken: set[str] = set()
    for source, group in itertools.groupby(predictions, key=lambda prediction: prediction.path):
        rest = iter(group)
        first = next(rest)
        if source is None:
            raise MotesError(f"{first.name} is not a file: draw it with motes.drawing.draw")
        refuse_drawing_over(source, folder)
        results = itertools.chain([first], rest)
        if first.frame is not None and is_video(source):
            yield from _record_video(results, source, folder / _free_name(first.name, [".mp4"], taken), lines)
            continue
        for prediction in results:
            with open_image(source) as picture:
                out = folder / _free_name(prediction.name, [*ENCODINGS], taken)
                save_drawing(picture, prediction.detections, out, lines)
            yield prediction


def refuse_drawing_over(source: Path, folder: Path) -> None:
    """Raise if `source` lies in `folder`, where a drawing could take its place."""
    if folder.exists() and any(map(folder.samefile, (source, *source.absolute().parents, *source.resolve().parents))):
        raise MotesError(f"{folder} holds the input {source}, which a drawing could replace: draw into another folder")


def _record_video(
    predictions: Iterable[Prediction], source: Path, out: Path, lines: Sequence[Line]
) -> Iterator[Prediction]:
    with VideoWriter(out, like=source) as writer, closing(read_frames(source)) as frames:
        numbered = enumerate(frames, 1)
        for prediction in predictions:
            for number, frame in numbered:
                if number == prediction.frame:
                    writer.write(draw(frame, prediction.detections, lines))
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
