"""From a folder to its images and the labels to start from."""

import logging
from pathlib import Path
from typing import Any

from motes.datasets.discovery.loading import open_dataset
from motes.datasets.names import LABELLING_FILE
from motes.io.images import find_images
from motes.labelling import coco
from motes.labelling.labels import LabelClass, Labels
from motes.labelling.project import is_inside
from motes.labelling.store import LabelStore
from motes.utils.errors import MotesError, NoLabels
from motes.utils.ledger import Ledger

logger = logging.getLogger(__name__)


def list_images(folder: Path) -> dict[str, Path]:
    """By their path below the folder."""
    paths, ledger = {}, Ledger()
    for path in find_images(folder, ledger):
        name = path.relative_to(folder).as_posix()
        if not is_inside(path, folder):
            ledger.leave_out(path, "it is a link that leads out of the folder, and the page serves nothing there")
        elif name.encode(errors="replace").decode() != name:
            ledger.leave_out(path, "its name is not valid Unicode")
        else:
            paths[name] = path
    ledger.log()
    if not paths:
        raise MotesError(f"{folder} holds no images to label")
    return paths


def open_store(
    folder: Path, paths: dict[str, Path], classes: tuple[str, ...], import_options: dict[str, Any] | None
) -> LabelStore:
    """The labels that were saved in the folder, or else a copy of those that it holds in any other format.

    Args:
        classes: the names to start with if there are no labels.
        import_options: arguments of `open_dataset`, or None to leave other labels unread.
    """
    file = folder / LABELLING_FILE
    labels = Labels({key: LabelClass(name) for key, name in enumerate(classes, 1)})
    if file.exists():
        if import_options:
            raise MotesError(f"{file} holds this folder's labels now, so `{next(iter(import_options))}` has no use")
        labels = coco.read(file)
    elif import_options is not None:
        try:
            dataset = open_dataset(folder, **{"unlabelled": "skip", **import_options})
        except NoLabels:
            if import_options:
                raise
        except MotesError as error:
            raise MotesError(f"{error}; to start without the folder's labels, pass `fresh=True`") from error
        else:
            imported = coco.from_dataset(dataset, {path.resolve(): name for name, path in paths.items()})
            labels = Labels(imported.classes or labels.classes, imported.images)
            logger.info(
                "opened the %s labels of %d images: their files stay as they are", dataset.format, len(labels.images)
            )
    return LabelStore(file, labels)
