"""The description of a file format, which is all that the rest of Motes knows of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, TextIO

from motes.datasets.dataset import Dataset
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.result_builder import ResultBuilder
from motes.datasets.parsing.tree import File, Tree
from motes.datasets.parsing.writing import ImageBoxes, open_text
from motes.io.prediction import Prediction

type Feature = Literal["oriented boxes", "ignored objects", "ignored regions", "class ids", "areas"]


class ResultTarget(NamedTuple):
    """Where predictions are to be written, and the classes that their labels index.

    Attributes:
        path: a new file or an empty folder, which moves into place once the writer returns.
        image_ids: the id of each image's name, if the user gave any.
    """

    path: Path
    classes: Sequence[str]
    class_ids: Sequence[int]
    image_ids: Mapping[str, int | str] | None = None


type ResultWriter = Callable[[Iterable[Prediction], ResultTarget], None]


@dataclass(frozen=True)
class Format:
    """A format of labels, of predictions, or of both. Give only the functions that it needs.

    Attributes:
        name: what `format` takes in `predict` and `convert`.
        suffix: that of its files, in lower case, such as ".csv". `predict` chooses the format by it. None for a
            format that writes a folder.
        per_image: whether each image has a label file of its own, so that one file stands for its whole folder.
        has_fields: whether its reader takes the class from the column or attribute that `label_field` names.
        last_resort: whether its files are often by-products of other labels, and so count only if there are none.
        find: picks its label files from a dataset's folder. By default these are all files with the `suffix`.
        read_labels: adds the images and boxes of those files to the builder, and returns `builder.build(name)`.
        write_labels: for `convert`, writes the labels of a dataset whose images are already in the folder.
        image_folder: where `convert` puts the images.
        holds: what `write_labels` can keep. `convert` removes the rest beforehand, and warns of it.
        find_results: like `find`, for the predictions on a dataset, if those look different from labels.
        read_results: for `eval`, adds the detections in those files to the builder.
        write_results: for `predict`, writes predictions as they arrive.
    """

    name: str
    suffix: str | None = None
    aliases: tuple[str, ...] = ()
    per_image: bool = False
    has_fields: bool = False
    last_resort: bool = False
    find: Callable[[Tree], list[File]] | None = None
    read_labels: Callable[[Tree, list[File], Builder], Dataset] | None = None
    write_labels: Callable[[Dataset, Path], None] | None = None
    image_folder: str = "images/{split}"
    holds: tuple[Feature, ...] = ()
    find_results: Callable[[Tree, Dataset], list[File]] | None = None
    read_results: Callable[[Tree, list[File], ResultBuilder], None] | None = None
    write_results: ResultWriter | None = None

    def files_in(self, tree: Tree) -> list[File]:
        return self.find(tree) if self.find else tree.files(self.suffix[1:]) if self.suffix else []


def to_folder(write: Callable[[Iterable[ImageBoxes], Path, Sequence[str]], None]) -> ResultWriter:
    return lambda predictions, out: write(map(ImageBoxes.of, predictions), out.path, out.classes)


def to_file(write: Callable[[Iterable[ImageBoxes], TextIO, Sequence[str]], None]) -> ResultWriter:
    def write_file(predictions: Iterable[Prediction], out: ResultTarget) -> None:
        with open_text(out.path) as stream:
            write(map(ImageBoxes.of, predictions), stream, out.classes)

    return write_file
